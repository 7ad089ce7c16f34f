"""Running experiments and reading their records from Python."""

import dataclasses
import warnings
from pathlib import Path
from typing import Any

import pandas as pd

from facil_lt.core.errors import FacilError, explaining_full_gpu
from facil_lt.core.records import RECORD_NAME, Record, read_record
from facil_lt.core.settings import CORE_OPTIONS
from facil_lt.core.workspace import Workspace
from facil_lt.runner.experiment import run_plan
from facil_lt.runner.plan import make_plan

_FINAL_SCORES = ("accuracy", "balanced_accuracy", "few_shot_accuracy", "forgetting")


@explaining_full_gpu()
def run(*, force: bool = False, **options: Any) -> Record:
    """Do what `facil-lt train` does, and return the record. Keywords are its flags, with underscores."""
    places = {field.name: options.pop(field.name) for field in dataclasses.fields(Workspace) if field.name in options}
    places |= {name: Path(places[name]).expanduser() for name in ("results", "data_dir") if name in places}
    places["device"] = str(places.get("device", "auto"))
    return run_plan(make_plan(options, Workspace(**places)), force=force)


def load_results(folder: str | Path = "results/runs", score_on: str = "test") -> pd.DataFrame:
    """One row for each record under a folder: its settings, then its other fields. A damaged one is warned of.

    Tuning runs never mix with test runs: `score_on="tuning"` gives those in their place.
    """
    score_on = CORE_OPTIONS["score_on"].convert(score_on)
    if not Path(folder).is_dir():
        raise FacilError(f"{folder} is not a folder.")
    rows = []
    for path in sorted(Path(folder).rglob(RECORD_NAME)):
        try:
            record = read_record(path)
        except FacilError as error:
            warnings.warn(f"Left out: {error}", stacklevel=2)
            continue
        final = {f"last_{name}": record[name][-1] for name in _FINAL_SCORES}
        settings = record.pop("settings")
        settings["class_order_file"] = settings.pop("class_order", "")
        rows.append({"score_on": "test", **settings, **final, **record, "path": str(path)})
    chosen = [row for row in rows if row["score_on"] == score_on]
    if rows and not chosen:
        warnings.warn(f"No run was scored on {score_on} images: give score_on={rows[0]['score_on']!r}.", stacklevel=2)
    return pd.DataFrame(chosen)
