"""Helpers for the tests of saved models and caches."""

from pathlib import Path

from photos import FAST

from facil_lt.core.workspace import Workspace
from facil_lt.runner.experiment import run_plan
from facil_lt.runner.plan import make_plan


def train(dataset, results, **given):
    plan = make_plan(FAST | {"dataset": str(dataset)} | given, Workspace(results=results, device="cpu"))
    return plan.folder, run_plan(plan)


def zero_part(file, share=0.5):
    content = bytearray(Path(file).read_bytes())
    start = int(share * len(content))
    content[start : start + 400] = bytes(len(content[start : start + 400]))
    Path(file).write_bytes(content)
