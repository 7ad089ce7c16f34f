"""A run's result.json: the only link from training to reports. docs/records.md explains each field."""

import itertools
import json
import statistics
from pathlib import Path
from typing import Annotated, Any, NotRequired, TypedDict

import msgspec

from facil_lt.core.errors import FacilError
from facil_lt.core.files import write_atomically
from facil_lt.core.settings import CORE_OPTIONS

FORMAT_VERSION = 1
RECORD_NAME = "result.json"

Record = dict[str, Any]
"""As JSON gives it, so that no field is lost. `read_record` has checked it against `RecordFields`."""

Percent = Annotated[float, msgspec.Meta(ge=0, le=100)]
Change = Annotated[float, msgspec.Meta(ge=-100, le=100)]
Amount = Annotated[float, msgspec.Meta(ge=0, le=1e12)]
Number = Annotated[float, msgspec.Meta(ge=-1e12, le=1e12)]
Count = Annotated[int, msgspec.Meta(ge=1, le=10**12)]
Whole = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
Finite = Annotated[float, msgspec.Meta(ge=-1e300, le=1e300)]
Point = tuple[Change, Change]


class PhaseFields(TypedDict):
    task: int
    name: str
    main: NotRequired[bool]
    epochs: int
    images: int
    seconds: Amount
    cpu_seconds: Amount


class ProjectionFields(TypedDict):
    classes: list[int]
    labels: list[int]
    features: list[Point]
    classifiers_before: list[Point]
    classifiers_after: list[Point]


class RecordFields(TypedDict):
    settings: dict[str, bool | Whole | Finite | str | list[Finite | str]]
    method: NotRequired[dict[str, str]]
    data_digest: str
    copies_left_out: NotRequired[Whole]
    class_names: list[str]
    classes_per_task: Annotated[list[Count], msgspec.Meta(min_length=1)]
    images_per_class: list[Count]
    test_images_per_class: list[Count]
    source_digest: NotRequired[str]
    device: str
    hardware: str
    threads: Count
    seconds: Amount
    seconds_unshared: Amount
    phases: list[PhaseFields]
    avg_inc_acc: Percent
    avg_inc_acc_task_mean: Percent
    avg_inc_acc_ncm: Percent
    accuracy: list[Percent]
    balanced_accuracy: list[Percent]
    ncm_accuracy: list[Percent]
    task_mean_accuracy: list[Percent]
    validation_accuracy: list[Percent | None]
    many_shot_accuracy: list[Percent | None]
    medium_shot_accuracy: list[Percent | None]
    few_shot_accuracy: list[Percent | None]
    forgetting: list[Change]
    per_class_accuracy: list[list[Percent]]
    exemplars_stored: list[int]
    parameters: NotRequired[list[int]]
    stored_bytes: NotRequired[list[int]]
    confusions: NotRequired[list[tuple[int, int, Count]]]
    per_class_accuracy_before_stage2: NotRequired[list[list[Percent]]]
    projection: NotRequired[ProjectionFields | None]
    head_weight_norms: NotRequired[list[Number] | None]
    head_biases: NotRequired[list[Number] | None]


# A record may be older than any setting but those that say what ran.
_SETTING_TYPES = msgspec.defstruct(
    "Settings",
    [
        (name, type(option.default), msgspec.NODEFAULT if name in ("dataset", "approach", "stage2", "seed") else None)
        for name, option in CORE_OPTIONS.items()
    ],
    kw_only=True,
)
_BY_CLASS = ("class_names", "images_per_class", "test_images_per_class", "head_weight_norms", "head_biases")
_BY_TASK = ("forgetting", "exemplars_stored", "parameters", "stored_bytes")
_BY_TASK_AND_CLASS = ("per_class_accuracy", "per_class_accuracy_before_stage2")


def to_json(record: Record) -> str:
    """One field a line: short, and still readable in a diff."""
    fields = (f" {json.dumps(name)}: {json.dumps(value, allow_nan=False)}" for name, value in record.items())
    return "{\n" + ",\n".join(fields) + "\n}\n"


def write_record(folder: Path, record: Record) -> None:
    write_atomically(folder / RECORD_NAME, to_json(record))


def find_records(results: Path, reference: bool = False) -> list[Path]:
    """The user's records, or the reference ones. Folders copied in may lie at any depth."""
    return sorted((results / ("reference" if reference else "runs")).glob(f"**/*/{RECORD_NAME}"))


def _misfits(record: Record) -> list[str]:
    """The fields that disagree with the record's own tasks and classes."""
    seen = list(itertools.accumulate(record["classes_per_task"]))
    by_task = [*_BY_TASK, *(name for name in RecordFields.__annotations__ if name.endswith("accuracy"))]
    lengths = dict.fromkeys(_BY_CLASS, seen[-1]) | dict.fromkeys(by_task, len(seen))
    fits = {name: len(record[name]) == length for name, length in lengths.items() if record.get(name) is not None}
    fits |= {name: list(map(len, record[name])) == seen for name in _BY_TASK_AND_CLASS if name in record}
    fits["avg_inc_acc"] = abs(record["avg_inc_acc"] - statistics.fmean(record["accuracy"] or [0])) < 0.01
    fits["confusions"] = all(0 <= label < seen[-1] for *pair, _ in record.get("confusions", ()) for label in pair)
    if plane := record.get("projection"):
        sizes = {len(plane[name]) for name in ("classes", "classifiers_before", "classifiers_after")}
        labelled = len(plane["features"]) == len(plane["labels"]) and set(plane["labels"]) <= set(plane["classes"])
        fits["projection"] = labelled and len(sizes) == 1
    return [name for name, fit in fits.items() if not fit]


def read_record(path: Path) -> Record:
    try:
        record = json.loads(path.read_bytes())
        if not (isinstance(record, dict) and isinstance(version := record.get("format_version"), int)):
            raise FacilError(f"{path} is not a run record: it has no format version.")
        if version > FORMAT_VERSION:
            raise FacilError(f"{path} has format {version}, which needs a newer facil-lt.")
        msgspec.convert(msgspec.convert(record, RecordFields)["settings"], _SETTING_TYPES)
    except (OSError, ValueError, RecursionError, msgspec.ValidationError) as error:
        raise FacilError(f"{path} is damaged: {error}.") from error
    if misfits := _misfits(record):
        raise FacilError(f"{path} is damaged: it has no valid {misfits[0]}.")
    return record


def main_phases(record: Record) -> list[Record]:
    """Before phases had a role, the main ones all had one title."""
    return [phase for phase in record["phases"] if phase.get("main", phase["name"] == "stage 1")]
