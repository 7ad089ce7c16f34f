"""The task loop: from a plan to a record."""

import copy
import functools
import math
import time
import uuid
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from facil_lt.core.devices import tune_process
from facil_lt.core.files import write_atomically
from facil_lt.core.provenance import provenance
from facil_lt.core.records import FORMAT_VERSION, Record, write_record
from facil_lt.runner.evaluator import Evaluator, last_layer
from facil_lt.runner.finishing import save_model
from facil_lt.runner.learner import Learner
from facil_lt.runner.metrics import summarise
from facil_lt.runner.plan import Plan
from facil_lt.runner.saved_model import MODEL_NAME, SavedModel
from facil_lt.runner.search import searched_first_stage
from facil_lt.training.cache import Cache, load_state, our_files, save_state
from facil_lt.training.feature_cache import SharedFeatures
from facil_lt.training.features import FeatureStore
from facil_lt.training.images import Images
from facil_lt.training.loop import Trainer, holding
from facil_lt.training.observer import Observer
from facil_lt.training.phase import Phase
from facil_lt.training.task import Task
from facil_lt.training.tensorboard import TensorBoardLog

CHECKPOINT_NAME = "checkpoint.pt"
REPEAT_MARK = "repeating"
"""Present while `--force` repeats a run, whose old record stays until the new one replaces it."""


def run_plan(plan: Plan, observer: Observer | None = None, force: bool = False) -> Record:
    """Train what is left of a run and return its record. A finished run is read back, unless `force` repeats it."""
    observer, mark = observer or Observer(), plan.folder / REPEAT_MARK
    waiting = "Waiting for another process that is training this run."
    with holding(plan.folder / "lock", observer, waiting), ExitStack() as cleanup:
        if not (force or mark.exists()) and (record := plan.finished_record()):
            code = "" if record.get("source_digest") == plan.code_digest else ", by other training code"
            model = "" if (plan.folder / MODEL_NAME).exists() else f" Its {MODEL_NAME} is gone."
            observer.message(f"Already finished{code}: {plan.folder}.{model} Give --force to train it again.")
            return record
        cleanup.callback(torch.set_num_threads, torch.get_num_threads())
        tune_process(plan.device, plan.workspace.threads or plan.settings.dataset_spec.threads)
        if plan.workspace.tensorboard:
            observer = cleanup.enter_context(closing(TensorBoardLog(plan.folder / "tensorboard", observer)))
        if force:
            discard_progress(plan.folder)
            write_atomically(mark, uuid.uuid4().hex)
        experiment = Experiment(plan, observer, mark.read_text() if mark.exists() else "")
        record = experiment.run()
        experiment.save()
        write_record(plan.folder, record)
        discard_progress(plan.folder)
        return record


def own_cache(folder: Path) -> Cache:
    """The progress within a run's current task."""
    return Cache(folder / "phases", math.inf)


def discard_phases(folder: Path) -> None:
    phases = own_cache(folder).folder
    for path in our_files(phases):
        path.unlink()
    with suppress(OSError):
        phases.rmdir()


def discard_progress(folder: Path) -> None:
    for name in (CHECKPOINT_NAME, REPEAT_MARK):
        (folder / name).unlink(missing_ok=True)
    discard_phases(folder)


class Experiment:
    """A resumed run loads the end of its last whole task and replays the next, whose saved phases are skipped."""

    def __init__(self, plan: Plan, observer: Observer, attempt: str = "") -> None:
        self.plan, self.observer, self.folder = plan, observer, plan.folder
        settings, workspace, dataset, device = plan.settings, plan.workspace, plan.dataset, plan.device
        shared = Cache(workspace.results / "cache", workspace.cache_gb * 1e9, attempt) if workspace.cache_gb else None
        self.features = SharedFeatures(plan.name, attempt) if shared and not plan.trained_tasks else None
        self.learner = Learner(settings, device)
        fixed = settings.pretrained and self.learner.refits
        store = functools.partial(
            FeatureStore, device=device, observer=observer, shared=self.features, fixed_backbone=fixed
        )
        self.store = store(dataset.train.images, dataset.digest)
        test = self.store if settings.score_on == "tuning" else store(dataset.test.images, f"{dataset.digest}/test")
        self.evaluator = Evaluator(plan.scenario, test, self.store)
        own = own_cache(self.folder)
        self.trainer = Trainer(device, settings.seed, plan.name, own, shared, observer, workspace.cuda_graphs)
        self.provenance = {"source_digest": plan.code_digest, **provenance(device)}
        self.kept = Images.of_classes(self.store, [], [])
        self.auxiliary = None
        if extra := plan.auxiliary:
            labels = extra.train.labels
            self.auxiliary = Images(store(extra.train.images, extra.digest), np.arange(len(labels)), labels)
        self.history: list[dict[str, Any]] = []
        self.phases: list[dict[str, Any]] = []
        self.earlier_attempts: list[dict[str, Any]] = []
        self.resumed_from: int | None = None
        self._started = time.perf_counter()

    @property
    def seconds(self) -> float:
        """Spent on this run over all its attempts, less any wait for another run."""
        return time.perf_counter() - self._started - self.trainer.seconds_waited

    def run(self) -> Record:
        self._resume()
        if self.plan.trained_tasks:
            # Here and not in the first step, so that no phase's time includes it.
            for store in (self.store, self.evaluator.test):
                store.keep()
        for index in range(len(self.history), len(self.plan.scenario.classes_per_task)):
            self._learn(index)
            self._checkpoint()
            self.observer.task_done(index, self.history[-1])
        return self._record()

    def save(self) -> None:
        scenario, dataset = self.plan.scenario, self.plan.dataset
        names = [dataset.class_names[label] for label in scenario.class_order]
        trained_on, held = (
            Images.of_classes(self.store, rows, range(len(names))) for rows in (scenario.train, scenario.validation)
        )
        model = SavedModel(self.learner, names, dataset.preprocessing)
        save_model(self.folder, model, trained_on, held, self.kept, refit=self.plan.settings.pretrained)

    def _learn(self, index: int) -> None:
        scenario, settings = self.plan.scenario, self.plan.settings
        classes = scenario.classes_of(index)
        new, held = (Images.of_classes(self.store, rows, classes) for rows in (scenario.train, scenario.validation))
        task = Task(index, new, self.kept, held, settings.seed, self.auxiliary)

        def train(phase: Phase) -> None:
            entry = self.trainer.train(index, phase)
            self.phases.append(entry)
            if entry["restored_seconds"] and not entry["cached"]:
                self._started -= entry["restored_seconds"]
                self.resumed_from = index

        skip, chosen = index in self.plan.skipped_tasks, None
        if index < settings.search_tasks and len(held) and not skip:
            self.learner, chosen = searched_first_stage(self.learner, task, len(classes), train)
        else:
            for phase in self.learner.first_stage(task, len(classes), skip):
                train(phase)
        learner = self.learner
        self.kept = learner.remember(task)
        head_before_stage2 = copy.deepcopy(learner.network.head)
        learner.second_stage(task, train)
        extras = learner.sizes(self.kept) | ({"searched": chosen} if settings.search_tasks else {})
        self.history.append(self.evaluator.score(learner, index, head_before_stage2) | extras)

    def _checkpoint(self) -> None:
        state = {
            "learner": self.learner.state_dict(),
            "kept": torch.tensor(np.stack([self.kept.rows, self.kept.labels])),
            "history": self.history,
            "phases": self.phases,
            "projection": self.evaluator.projection,
            "confusions": self.evaluator.confusions,
            "seconds": self.seconds,
            "attempts": [*self.earlier_attempts, self.provenance | {"last_task": len(self.history) - 1}],
        }
        save_state(self.folder / CHECKPOINT_NAME, state)
        discard_phases(self.folder)

    def _resume(self) -> None:
        path = self.folder / CHECKPOINT_NAME
        if (state := load_state(path)) is None:
            if path.exists():
                self.observer.message(f"{path} is damaged, so the run starts again.")
            return
        self.history, self.phases, self.evaluator.projection = state["history"], state["phases"], state["projection"]
        self.learner.restore(self.plan.scenario.classes_per_task[: len(self.history)], state["learner"])
        self.evaluator.confusions = state.get("confusions", [])
        self.kept = Images(self.store, *state["kept"].numpy())
        self._started -= state["seconds"]
        self.resumed_from = len(self.history)
        self.observer.message(f"Resuming after task {len(self.history) - 1}.")
        self.earlier_attempts = state["attempts"]
        if self.earlier_attempts[-1]["source_digest"] != self.plan.code_digest:
            self.observer.message(
                "Those tasks were trained by other code, as the record will say. --force redoes them."
            )
        elif self.provenance.items() <= self.earlier_attempts[-1].items():
            self.earlier_attempts.pop()

    def _record(self) -> Record:
        phases = self.phases + (self.features.borrowed_phases() if self.features else [])
        seconds, borrowed = self.seconds, sum(phase["restored_seconds"] for phase in phases if phase["cached"])
        return {
            "format_version": FORMAT_VERSION,
            **self.plan.describe(),
            **self.provenance,
            "seconds": round(seconds, 2),
            "seconds_unshared": round(seconds + borrowed, 2),
            "resumed_from": self.resumed_from,
            **({"earlier_attempts": self.earlier_attempts} if self.earlier_attempts else {}),
            **summarise(self.history),
            "phases": phases,
            "projection": self.evaluator.projection,
            "confusions": self.evaluator.confusions,
            **last_layer(self.learner.network.head),
        }
