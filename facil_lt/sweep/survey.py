"""What a sweep has to do: which runs are finished, which cannot start, and which share a base task."""

import dataclasses
import math
from collections.abc import Iterable
from dataclasses import dataclass, field

import torch

from facil_lt.config.setup import Setup, resolve
from facil_lt.core.devices import find_device, native_precision
from facil_lt.core.errors import FacilError
from facil_lt.core.workspace import Workspace
from facil_lt.data.catalog import DatasetAbsent
from facil_lt.networks.network import build_backbone
from facil_lt.papers.grids import Given
from facil_lt.runner.learner import Learner
from facil_lt.runner.plan import Plan, RunFolders, make_plan
from facil_lt.sweep.expand import spell_all
from facil_lt.sweep.runs import Run, labelled
from facil_lt.sweep.work import Work, work_per_task
from facil_lt.training.fingerprint import Fingerprint
from facil_lt.training.images import Images, ImageStore
from facil_lt.training.task import Task


@dataclass(frozen=True)
class Entry:
    run: Run
    settings: Setup
    work: list[Work]
    image_bytes: int
    finished: bool
    started: bool
    other_code: bool
    """Whether it was finished by other training code than today's."""


@dataclass
class Survey:
    entries: list[Entry] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)
    """The cause for each run that cannot start."""
    absent: dict[str, int] = field(default_factory=dict)
    """The number of runs skipped for each dataset that is not here."""
    to_download: set[str] = field(default_factory=set)

    @property
    def pending(self) -> list[Entry]:
        return [entry for entry in self.entries if not entry.finished]


def survey(runs: Iterable[Given], workspace: Workspace, download: bool, skip_absent: bool) -> Survey:
    """Downloads and decodes data and pretrained weights here, before any worker or job needs them."""
    found, seen, fetched, folders = Survey(), set(), set(), RunFolders(workspace.results)
    why_absent: dict[str, str] = {}
    either = ["bf16", "fp32"] if native_precision(find_device(workspace.device)) == "bf16" else ["fp32", "bf16"]
    # Plans are made on the CPU, which leaves the GPUs to the workers.
    workspace = dataclasses.replace(workspace, device="cpu")
    for given in runs:
        settings = resolve(given)
        spec = settings.dataset_spec
        present = spec.name not in why_absent and spec.is_present(workspace.data_dir)
        if not present and not spec.download and skip_absent:
            why_absent.setdefault(spec.name, f"{spec.name} is not in {workspace.data_dir}: see `facil-lt data`.")
        blank = spec.download.blank() if spec.download and not (present or download) else None
        found.to_download |= {spec.name} if blank else set()
        try:
            plan = None if spec.name in why_absent else make_plan(given, workspace, folders, blank)
            entry = plan and _entry(given, plan, either if settings.precision == "auto" else [settings.precision])
            if entry and entry.run.name not in seen:
                seen.add(entry.run.name)
                needs_hub = settings.pretrained and not settings.weights and not entry.finished
                if download and needs_hub and settings.network not in fetched:
                    build_backbone(entry.settings)
                    fetched.add(settings.network)
                found.entries.append(entry)
        except DatasetAbsent as error:
            why_absent[spec.name] = str(error)
        except FacilError as error:
            found.failed[spell_all(given)] = str(error)
        if spec.name in why_absent:
            found.absent[spec.name] = found.absent.get(spec.name, 0) + 1
            if not skip_absent:
                break
    if why_absent and not (skip_absent and (found.entries or found.failed)):
        raise DatasetAbsent(next(iter(why_absent.values())))
    named = zip(found.entries, labelled([entry.run for entry in found.entries]), strict=True)
    found.entries = [dataclasses.replace(entry, run=run) for entry, run in named]
    return found


def _entry(given: Given, plan: Plan, precisions: list[str]) -> Entry:
    plans = [dataclasses.replace(plan, settings=plan.settings.replace(precision=each)) for each in precisions]
    plan = plans[0]
    record = next(filter(None, (each.finished_record() for each in plans)), None)
    finished, other_code = bool(record), bool(record and record.get("source_digest") != plan.code_digest)
    run = Run(given, [each.name for each in plans], plan.name if finished else base_key(plan))
    work = work_per_task(list(zip(plan.epochs_per_task, plan.training_images(), strict=True)), plan.describe())
    images = sum(map(len, plan.scenario.train + plan.scenario.test))
    image_bytes = images * math.prod(plan.dataset.train.images.shape[1:])
    return Entry(run, plan.settings, work, image_bytes, finished, plan.folder.exists(), other_code)


def base_key(plan: Plan) -> str:
    """The fingerprint of the run's first phase, built on the smallest network to save time.

    It only guides scheduling and estimates: what is really shared is decided by the training loop.
    """
    settings, scenario, cpu = plan.settings, plan.scenario, torch.device("cpu")
    if not (plan.workspace.cache_gb and 0 in plan.trained_tasks):
        return plan.name
    store, classes = ImageStore(plan.dataset.train.images, plan.dataset.digest, cpu), scenario.classes_of(0)
    new, held = (Images.of_classes(store, rows, classes) for rows in (scenario.train, scenario.validation))
    task = Task(0, new, Images.of_classes(store, [], []), held, settings.seed)
    try:
        phase = next(Learner(settings.replace(network="resnet8"), cpu).first_stage(task, len(classes)))
    except Exception:  # A faulty plug-in fails again in its own worker, which reports it.
        return plan.name
    return Fingerprint((phase, settings.seed, settings.network, settings.pretrained, settings.weights)).key
