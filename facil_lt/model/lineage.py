"""Which model a path means. A run's model and those that `learn` made from it form a line."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from facil_lt.core.errors import FacilError
from facil_lt.core.records import RECORD_NAME
from facil_lt.runner.saved_model import MODEL_NAME, stated_checksum

SUMMARY_NAME = "learned.json"


class _Summary(msgspec.Struct):
    extends: str
    old_classes: list[str]
    new_classes: list[str]
    images_per_new_class: list[int]
    new_test_accuracy: float | None
    finished: str = ""
    extends_checksum: str = ""


def read_summary(folder: Path) -> dict[str, Any]:
    try:
        summary = json.loads((path := folder / SUMMARY_NAME).read_bytes())
        msgspec.convert(summary, _Summary)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise FacilError(
            f"{path} is damaged ({error}). Name the model's own folder, or delete that folder and learn again."
        ) from error
    return summary


def results_of(model: Path) -> Path:
    """The folder that holds a model's line: its results folder, or else the one that its own folder lies in."""
    above = model.resolve().parents[1]
    results = above.parent if above.name in ("runs", "learned") else above
    return (
        results.relative_to(here) if not model.is_absolute() and results.is_relative_to(here := Path.cwd()) else results
    )


def _is_finished(folder: Path) -> bool:
    return any((folder / name).exists() for name in (RECORD_NAME, SUMMARY_NAME))


def _extends(summary: dict[str, Any], folders: list[Path]) -> str:
    """The earlier model's name, marked if `train --force` has put another model there, which starts a new line."""
    name = summary["extends"]
    for folder in (folder for folder in folders if folder.name == name):
        with suppress(FacilError):
            if stated_checksum(folder / MODEL_NAME) != (checksum := summary.get("extends_checksum", "")):
                return f"{name}/{checksum}"
    return name


def _newest_of_each_line(folders: list[Path]) -> list[Path]:
    """Lines without any model are left out, unless all are so."""
    summaries = {folder.name: read_summary(folder) for folder in folders if (folder / SUMMARY_NAME).exists()}
    parents = {name: _extends(summary, folders) for name, summary in summaries.items()}
    lines: dict[str, list[tuple[str, int, Path]]] = {}
    for folder in folders:
        line = [folder.name]
        while line[-1] in summaries and (earlier := parents[line[-1]]) not in line:
            line.append(earlier)
        lines.setdefault(line[-1], []).append((summaries.get(folder.name, {}).get("finished", ""), len(line), folder))
    usable = [line for line in lines.values() if any((folder / MODEL_NAME).exists() for *_, folder in line)]
    return [max(line)[-1] for line in usable or list(lines.values())[:1]]


def model_file(run: Path) -> Path:
    """That of a model's own folder, or the newest in a results folder that holds one line."""
    if run.is_file() and run.suffix == ".safetensors":
        return run
    folder = run.parent if run.is_file() else run
    if not (run.is_file() or (folder / MODEL_NAME).exists() or _is_finished(folder)):
        inside = (path for pattern in ("*/", "runs/*/", "learned/*/") for path in sorted(run.glob(pattern)))
        # A `learn` that was cut short has no summary yet.
        found = [p for p in inside if _is_finished(p) or ((p / MODEL_NAME).exists() and p.parent.name != "learned")]
        if len(newest := _newest_of_each_line(found)) > 1:
            raise FacilError(f"{run} holds several models. Give one of them:" + "".join(f"\n  {p}" for p in newest))
        folder = newest[0] if newest else run
    if (folder / MODEL_NAME).exists():
        return folder / MODEL_NAME
    if _is_finished(folder):
        is_run = (folder / RECORD_NAME).exists()
        remedy = "Repeat its `train` command with --force" if is_run else "Delete that folder, and learn again"
        raise FacilError(f"{folder} is finished, but its {MODEL_NAME} has been deleted. {remedy}.")
    raise FacilError(f"{run} has no {MODEL_NAME}. Give the folder of a finished run, as `train` prints it.")
