"""From comma lists and grids to the settings of each run."""

import itertools
import math
import os
import tomllib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from facil_lt.config.identity import matching_preset
from facil_lt.config.parts import APPROACHES, STAGES
from facil_lt.config.protocols import split_of
from facil_lt.config.setup import draft, resolve
from facil_lt.core.errors import FacilError
from facil_lt.core.options import Option, flag, spell
from facil_lt.core.settings import FILE_SETTINGS
from facil_lt.data.catalog import DATASETS, find_dataset
from facil_lt.papers.grids import GRIDS, METHOD, Given, unique

MAX_RUNS = 20_000
MAX_FILE_BYTES = 2**22
SPELT_OUT = {"base_classes", "tasks", "task_sizes"}
"""What a protocol's name stands for."""


def expand(flags: Mapping[str, Any], grids: Sequence[str] = (), only: Sequence[str] = ()) -> list[Given]:
    """Each run's settings, most important first. Flags beat a grid, and `only` filters it before they do."""
    if only and not grids:
        raise FacilError("--only keeps part of a grid, so it needs --grid.")
    wanted = [_condition(text) for text in only]
    cells = [cell for grid in grids for cell in _read_grid(grid)] if grids else [{}]
    if not (cells := [cell for cell in cells if all(_has(cell, *condition) for condition in wanted)]):
        raise FacilError(f"No run of the grid has {' and '.join(only)}.")
    beaten = {*flags, *(SPELT_OUT if "protocol" in flags else ()), *(["protocol"] if flags.keys() & SPELT_OUT else ())}
    kept = unique({name: value for name, value in cell.items() if name not in beaten} for cell in cells)
    runs = _combine(kept, flags, Path.cwd())
    # A built-in grid's values give way to the flags that make them moot. The user's own must all find a use.
    asked = flags.keys() if all(grid.lower() in GRIDS for grid in grids) else {name for run in runs for name in run}
    runs = unique(_owned(runs, asked))
    for run in runs:
        with _naming(run):
            resolve(run)
    return runs


def spell_all(given: Mapping[str, Any]) -> str:
    return " ".join(itertools.starmap(spell, given.items())) or "the default settings"


def _key(text: str) -> str:
    return text.strip().lstrip("-").lower().replace("-", "_")


def _options(run: Given) -> dict[str, Option[Any]]:
    # Own data's default approach depends on whether it is pretrained.
    return draft({**_method(run), "pretrained": run.get("pretrained", bool(run.get("weights")))})[0].options


def _method(run: Mapping[str, Any]) -> Given:
    return {name: run[name] for name in METHOD if name in run}


def _owned(runs: list[Given], asked: Collection[str]) -> list[Given]:
    """Each run with only the settings that it can use. A value that no run can use is refused."""
    trimmed, used = [], set()
    reasons: dict[tuple[str, str], str] = {}
    for run in runs:
        with _naming(run):
            unused = _unused(run)
        trimmed.append({name: value for name, value in run.items() if name not in unused})
        reasons |= {(name, repr(run[name])): reason for name, reason in unused.items() if name in asked}
        used |= {(name, repr(value)) for name, value in trimmed[-1].items()}
    if refused := [reason for value, reason in reasons.items() if value not in used]:
        raise FacilError("\n".join(["No run of this sweep can use what was given.", *dict.fromkeys(refused)]))
    return trimmed


def _unused(run: Given) -> dict[str, str]:
    """Without one setting, another may lose its use."""
    unused = draft(run)[1]
    rest = {name: value for name, value in run.items() if name not in unused}
    return unused | _unused(rest) if len(rest) < len(run) else unused


@contextmanager
def _naming(run: Given) -> Iterator[None]:
    try:
        yield
    except FacilError as error:
        raise FacilError(f"{error}\nIn the run with: {spell_all(run)}") from error


def _combine(cells: Sequence[Given], axes: Mapping[str, Any], folder: Path) -> list[Given]:
    """Every cell with every combination of values. Seeds vary slowest, so that each cell gets one seed early."""
    # Methods come first, because they say which other settings are lists of their own.
    methods = {name: _values(name, value, False, folder) for name, value in _method(axes).items()}
    _check_size(len(cells), methods)
    lists = {
        name
        for cell in unique(map(_method, cells))
        for chosen in itertools.product(*methods.values())
        for name, option in _options(cell | dict(zip(methods, chosen, strict=True))).items()
        if isinstance(option.default, list)
    }
    values = {name: _values(name, value, name in lists, folder) for name, value in axes.items()}
    _check_size(len(cells), values)
    seeds = [{"seed": seed} for seed in values.pop("seed", ())] or [{}]
    others = [dict(zip(values, chosen, strict=True)) for chosen in itertools.product(*values.values())]
    return [cell | other | seed for seed in seeds for cell in cells for other in others]


def _check_size(cells: int, values: Mapping[str, list[Any]]) -> None:
    if (count := cells * math.prod(map(len, values.values()))) > MAX_RUNS:
        raise FacilError(f"This sweep has {count:,} runs or more, and the limit is {MAX_RUNS:,}. Split it.")


def _values(name: str, value: Any, is_list: bool, folder: Path) -> list[Any]:
    """The values that a setting takes in turn. A list setting takes several only as an array of arrays."""
    if is_list:
        nested = isinstance(value, list) and value and all(isinstance(item, list) for item in value)
        return value if nested else [value]
    if isinstance(value, str) and not ("," in value and os.path.exists(folder / value)):
        value = [item.strip() for item in value.split(",") if item.strip()]
    if value == []:
        raise FacilError(f"{flag(name)} has no value.")
    return [_absolute(name, item, folder) for item in (value if isinstance(value, list) else [value])]


def _absolute(name: str, value: Any, folder: Path) -> Any:
    """A path as it holds from any working folder."""
    text, path = str(value).lower(), folder / os.path.expanduser(str(value))
    is_plug_in = name in ("approach", "stage2") and text.endswith(".py")
    is_own_dataset = name == "dataset" and text not in DATASETS and os.path.exists(path)
    return str(path) if is_plug_in or is_own_dataset or (name in FILE_SETTINGS and text) else value


def _condition(text: str) -> tuple[str, str]:
    name, _, values = text.partition("=")
    if not values.strip(" ,"):
        raise FacilError(f"--only {text}: write it as SETTING=VALUE,VALUE, for example lt=shuffled.")
    return _key(name), values


def _has(cell: Given, name: str, text: str) -> bool:
    options = _options(cell)
    if name not in options:
        return False
    own = {setting: value for setting, value in cell.items() if setting in options}
    wanted = _values(name, text, isinstance(options[name].default, list), Path.cwd())
    if name in FILE_SETTINGS:
        return own.get(name) in wanted
    find: Any = {"dataset": find_dataset, "approach": APPROACHES.find, "stage2": STAGES.find}.get(name)
    settings = draft(own)[0]
    if name == "protocol":
        splits = (split_of(each, settings.dataset_spec.classes) for each in wanted)
        return any(all(settings.values[key] == value for key, value in split.items()) for split in splits)
    value = settings.values[name] if name in settings.values else matching_preset(settings)
    return value in [find(each).name if find else options[name].convert(each) for each in wanted]


def _read_grid(source: str) -> list[Given]:
    if source.lower() in GRIDS:
        return [dict(run) for run in GRIDS[source.lower()].runs]
    path = Path(source).expanduser().absolute()
    if not path.is_file():
        raise FacilError(f"--grid {source} is neither a file nor one of: {', '.join(GRIDS)}.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise FacilError(f"{source} is larger than {MAX_FILE_BYTES // 2**20} MB, so it is not a grid file.")
    try:
        common = _table(tomllib.loads(path.read_text(encoding="utf-8-sig")))
        if not common:
            raise FacilError("it holds no settings.")
        blocks = common.pop("runs", None) or [{}]
        if not isinstance(blocks, list) or not all(isinstance(block, dict) for block in blocks):
            raise FacilError("write each block of runs under a line [[runs]].")
        cells: list[Given] = []
        for block in blocks:
            axes = common | _table(block)
            if tables := [name for name, value in axes.items() if isinstance(value, dict)]:
                raise FacilError(f"[{tables[0]}] is not a setting. Settings go at the top or under [[runs]].")
            cells += _combine([{}], axes, path.parent)
            _check_size(len(cells), {})
    except (ValueError, RecursionError) as error:
        raise FacilError(f"{source} is not TOML in UTF-8: {error}.") from error
    except FacilError as error:
        raise FacilError(f"{source}: {error}") from error
    return cells


def _table(table: Mapping[str, Any]) -> Given:
    named: Given = {}
    for name, value in table.items():
        if _key(name) in named:
            raise FacilError(f"{name} is set twice.")
        named[_key(name)] = value
    return named
