"""Invented records, which let the report's tests choose their numbers and need no training."""

import csv
import hashlib
import io
import itertools
import json

import numpy as np

from facil_lt.config.setup import resolve
from facil_lt.core.records import FORMAT_VERSION, RECORD_NAME, to_json
from facil_lt.core.settings import CORE_OPTIONS
from facil_lt.data.dataset import Dataset, Split
from facil_lt.data.scenario import build_scenario
from facil_lt.report.formats import to_csv
from facil_lt.report.leaderboards import leaderboards
from facil_lt.report.papers import Papers
from facil_lt.report.pivot import pivot_of
from facil_lt.report.runs import Library
from facil_lt.report.selection import Selection
from facil_lt.report.tables import make_table
from facil_lt.runner.metrics import Hits, summarise

TEST_IMAGES = 100
PHASE = {"task": 0, "name": "stage 1", "main": True, "epochs": 1, "images": 1, "seconds": 90.0, "cpu_seconds": 90.0}


def invented(per_class=None, classes=None, **given):
    """A record whose per-class accuracy is `per_class`: one value, one entry a task, or else random."""
    settings = resolve({"precision": "fp32"} | given)
    classes = classes or (10 if settings.dataset == "digits" else 100)
    split = Split(np.empty(0), np.repeat(np.arange(classes), 500))
    scenario = build_scenario(Dataset([f"c{label}" for label in range(classes)], split, split, "invented"), settings)
    sizes, counts = scenario.classes_per_task, np.array(scenario.images_per_class)
    random = np.random.default_rng(list(hashlib.sha256(repr(sorted(given.items())).encode()).digest()))
    skill, history = random.uniform(8, 13), []
    for task, seen in enumerate(itertools.accumulate(sizes)):
        correct = np.clip(skill * np.log(counts[:seen]) - 20 * seen / classes + random.normal(10, 8, seen), 0, 100)
        if per_class is not None:
            correct = np.broadcast_to(per_class if np.isscalar(per_class) else per_class[task], seen)
        hits = Hits(np.round(correct), np.full(seen, TEST_IMAGES))
        scores = dict.fromkeys(("accuracy", "balanced_accuracy"), hits.overall())
        scores |= dict.fromkeys(("task_agnostic_matrix", "task_aware_matrix"), hits.per_task(sizes[: task + 1]))
        scores |= dict.fromkeys(("per_class_accuracy", "per_class_accuracy_before_stage2"), hits.per_class())
        scores |= {"ncm_accuracy": 0.9 * hits.overall(), "lws_multipliers": random.uniform(0.5, 1.5, seen).tolist()}
        history.append(scores | hits.by_shots(counts) | {"validation_accuracy": None, "exemplars_stored": 20 * seen})
    new = list(range(sizes[0], sum(sizes[:2])))
    plane = {f"classifiers_{when}": random.normal(0, 0.3, (len(new), 2)).tolist() for when in ("before", "after")}
    plane |= {"classes": new, "labels": new, "features": random.normal(0, 0.3, (len(new), 2)).tolist()}
    return {
        "format_version": FORMAT_VERSION,
        "settings": dict(settings.values),
        "data_digest": scenario.digest,
        "class_names": [f"c{label}" for label in scenario.class_order],
        "classes_per_task": sizes,
        "images_per_class": scenario.images_per_class,
        "test_images_per_class": [TEST_IMAGES] * sum(sizes),
        "device": "cpu",
        "threads": 2,
        "hardware": "Invented",
        "seconds": 1.0,
        "seconds_unshared": 90.0,
        "phases": [PHASE | {"cpu_seconds": round(random.uniform(1, 9) * settings.epochs, 1)}],
        "projection": plane,
        "head_weight_norms": random.uniform(0.5, 1.5, sum(sizes)).tolist(),
        "head_biases": None,
        **summarise(history),
    }


def with_settings(record, **changes):
    return record | {"settings": record["settings"] | changes}


def save(results, *records, folder="runs"):
    paths = []
    for record in records:
        name = hashlib.sha256(json.dumps(record).encode()).hexdigest()[:12]
        paths.append(results / folder / name / RECORD_NAME)
        paths[-1].parent.mkdir(parents=True, exist_ok=True)
        paths[-1].write_text(to_json(record))
    return paths


def plug_in(per_class=None, **changes):
    """A record of a user's method `mine`, which calls itself Mine."""
    record = invented(per_class, **{name: value for name, value in changes.items() if name in CORE_OPTIONS})
    inherited = {name: value for name, value in record["settings"].items() if name in CORE_OPTIONS}
    settings = inherited | {"approach": "mine", "approach_source": "aaaa", "mine_weight": 2} | changes
    return record | {"settings": settings, "method": {"approach": "Mine", "stage2": "none", "colour": ""}}


def pivot(results, kind="table", **selection):
    return pivot_of(Selection(kind, **selection), Library(results))


def table(results, **selection):
    return make_table(pivot(results, **selection), "test")


def paper_table(results, name):
    library = Library(results)
    return next(each for each in Papers(library.own + library.added_reference).tables() if each.name == name)


def boards(results):
    return [board.table() for board in leaderboards(Library(results).own)]


def texts(table):
    return [["".join(span.text for span in cell) for cell in row] for row in table.rows]


def csv_rows(table, **wanted):
    rows = csv.DictReader(io.StringIO(to_csv(table)))
    return [row for row in rows if all(row[name] == str(value) for name, value in wanted.items())]
