"""What each array task asks Slurm for. Flags beat the user's SBATCH_ variables, and those beat our defaults."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from facil_lt.core.errors import FacilError
from facil_lt.core.workspace import Workspace
from facil_lt.sweep.slots import Slots, cores_per_gpu_run, gigabytes_per_run, jobs_for_gpus

Options = dict[str, str | bool]

WARNING_SECONDS = 120
"""How long before its time limit a job is told to save. Slurm may tell it up to a minute sooner."""
SHORTEST_SECONDS, CPU_JOBS, MOST_GIGABYTES_OF_IMAGES = 300, 4, 32
SET_BY_SWEEP = {"array", "job-name", "output", "error", "open-mode", "signal", "nodes", "ntasks", "ntasks-per-node"}
OWN_FLAGS = {name: name for name in ("partition", "account", "time", "mem")} | {
    "cpus-per-task": "cpus",
    "cpus-per-gpu": "cpus",
}
IRREGULAR_VARIABLES = {"array-inx": "array", "mem-per-node": "mem", "timelimit": "time"}


@dataclass(frozen=True)
class Request:
    gpus: int
    cpus: int
    jobs: int
    max_parallel: int
    options: Options
    variables: dict[str, str]
    """The SBATCH_ variables that stay. sbatch lets them override a script, so none may clash with `options`."""

    @property
    def slots(self) -> Slots:
        # Each GPU is named, so a node that lacks one fails instead of training on its CPU.
        return Slots(self.jobs, self.cpus, [f"cuda:{index}" for index in range(self.gpus)] or ["cpu"])

    def parameters(self) -> dict[str, Any]:
        """As submitit takes them."""
        return {
            "time": None,
            "wckey": None,
            "ntasks_per_node": 1,
            "cpus_per_task": self.cpus,
            # Since Slurm 22.05, srun does not take this over from sbatch.
            "srun_args": [f"--cpus-per-task={self.cpus}"],
            "array_parallelism": self.max_parallel,
            "signal_delay_s": WARNING_SECONDS,
            "stderr_to_stdout": True,
            "additional_parameters": self.options,
        }


def make_request(
    asked: Mapping[str, Any], workspace: Workspace, environment: Mapping[str, str], image_size: int, image_bytes: int
) -> Request:
    """`asked` holds the flags that were given, and `image_bytes` is the size of the largest run's decoded images."""
    options, device = _given_options(asked), workspace.device.lower()
    decided = {_subject(*option) for option in options.items()} | options.keys() | SET_BY_SWEEP
    decided |= {"memory"} if "mem" in asked else set()
    decided |= {"gpus"} if "gpus" in asked or device == "cpu" else set()
    variables = {
        name: value
        for name, value in environment.items()
        if name.startswith("SBATCH_") and value and not decided & {_option_of(name), _subject(_option_of(name), value)}
    }
    wanted = options | {_option_of(name): value for name, value in variables.items()}

    counts = {_gpu_count(name, str(value)) for name, value in wanted.items() if _subject(name, value) == "gpus"}
    if len(counts := counts | {asked["gpus"]} if "gpus" in asked else counts) > 1:
        raise FacilError(f"The job is to have {' and '.join(map(str, sorted(counts)))} GPUs at once: give one number.")
    gpus = counts.pop() if counts else int(device != "cpu")
    if device not in ("auto", "cuda" if gpus else "cpu"):
        raise FacilError(f"--device {workspace.device} does not fit --gpus {gpus}. On Slurm, give --gpus alone.")
    threads, jobs = workspace.threads or 1, asked.get("jobs")
    if not jobs:
        fitting = max(1, asked["cpus"] // threads) if "cpus" in asked else None
        usual = jobs_for_gpus(gpus, image_size)
        jobs = min(usual, fitting or usual) if gpus else fitting or CPU_JOBS
    cpus = asked.get("cpus", jobs * max(threads, cores_per_gpu_run(image_size) if gpus else 1))

    # A job's limit covers the files that it keeps in memory, and images that do not fit are read again every epoch.
    gigabytes = jobs * gigabytes_per_run(image_size) + min(round(image_bytes / 1e9), MOST_GIGABYTES_OF_IMAGES)
    defaults: Options = {"time": "240", "requeue": True}
    defaults |= {} if "mem" in asked else {"mem": f"{gigabytes}G"}
    defaults |= {"gpus-per-node": str(gpus)} if gpus else {}
    taken = {_subject(*option) for option in wanted.items()}
    options |= {name: value for name, value in defaults.items() if _subject(name, value) not in taken}
    return Request(gpus, cpus, jobs, asked.get("max_parallel", 16), options, variables)


def _given_options(asked: Mapping[str, Any]) -> Options:
    pairs = [text.removeprefix("--").partition("=") for text in asked.get("sbatch", ())]
    options: Options = {}
    for name, _, value in pairs:
        if name in SET_BY_SWEEP:
            raise FacilError(f"--sbatch {name}: the sweep sets this itself, to follow and requeue its jobs.")
        if name in OWN_FLAGS:
            raise FacilError(f"--sbatch {name}: give --{OWN_FLAGS[name]} instead.")
        if options.setdefault(name, value or True) != (value or True):
            raise FacilError(f"--sbatch {name} is given twice. Where sbatch takes a list, join the values with commas.")
    options |= {name: asked[name] for name in ("partition", "account") if name in asked}
    if "time" in asked:
        if asked["time"] < SHORTEST_SECONDS:
            raise FacilError("--time must be at least 5m: a job spends up to its last three minutes on requeueing.")
        options["time"] = str(math.ceil(asked["time"] / 60))
    if (memory := asked.get("mem", "none").upper()) != "NONE":
        options["mem"] = memory.removesuffix("B")
    if len(of_memory := sorted(name for name in options if _subject(name, "") == "memory")) > 1:
        raise FacilError(f"Slurm takes only one of {' and '.join(of_memory)}.")
    return options


def _option_of(variable: str) -> str:
    name = variable.removeprefix("SBATCH_").lower().replace("_", "-")
    return IRREGULAR_VARIABLES.get(name, name)


def _subject(name: str, value: str | bool) -> str:
    """Options with one subject are ways to say the same thing, so one of them replaces another."""
    if name.startswith("gpus") or (name == "gres" and _gpu_count(name, str(value))):
        return "gpus"
    return "memory" if name in ("mem", "mem-per-cpu", "mem-per-gpu") else name.removeprefix("no-")


def _gpu_count(name: str, value: str) -> int:
    """Of a list such as `gpu:a100:2,scratch:10` for gres, or `a100:2` for the others. A count may be left out."""
    items = [item.split(":") for item in value.split(",")]
    of_gpus = (item for item in items if name != "gres" or re.fullmatch("(gres/)?gpu", item[0]))
    return sum(int(item[-1]) if item[-1].isdecimal() else 1 for item in of_gpus)
