"""The tests with the `slurm` fixture run on the private cluster of `.ci/slurm`, and on no other."""

import os
import random
import subprocess
import time
from pathlib import Path

import pytest
from sweep_support import QUICK_FLAGS, base_tasks_trained, by_seed, obedient_approach, outcomes, records, states

from facil_lt.core.workspace import Workspace
from facil_lt.sweep.journal import Journal
from facil_lt.sweep.request import make_request
from facil_lt.sweep.runs import Run
from facil_lt.sweep.slurm import batches

SWEEP = ("sweep", *QUICK_FLAGS, "--engine", "slurm")


@pytest.fixture(autouse=True)
def _no_real_cluster(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path / "no-commands"))
    for name in [name for name in os.environ if name.startswith(("SLURM_", "SBATCH_"))]:
        monkeypatch.delenv(name)


@pytest.fixture
def slurm(_no_real_cluster, monkeypatch, tmp_path):
    commands = Path(os.environ.get("FACIL_LT_TEST_SLURM") or tmp_path) / "bin"
    if not (commands / "sbatch").exists():
        pytest.skip("the private Slurm is not up: run `.ci/slurm run pytest` as root")
    pytest.importorskip("submitit")
    monkeypatch.setenv("PATH", f"{commands}:/usr/bin:/bin")
    monkeypatch.setenv("SLURM_CONF", str(commands.with_name("slurm.conf")))

    def call(name, *arguments):
        return subprocess.run([commands / name, *arguments], check=True, capture_output=True, text=True).stdout

    assert "facil-lt-test" in call("scontrol", "show", "config")
    yield call
    for journal in Journal.all(tmp_path / "results"):
        call("scancel", "--name", journal.job_name)


def until(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def logs(results):
    return "".join(path.read_text() for path in results.glob("sweeps/*/*.out"))


def test_requeued_and_killed_jobs_end_with_the_records_of_a_local_sweep(cli, slurm, tmp_path, monkeypatch):
    approach = obedient_approach(tmp_path, "0.crawl", "1.crawl", "2.crawl")
    runs = ("--approach", approach.name, "--seed", "0,1,2", "--exemplars", "20,10", "--epochs", 8, "--jobs", 1)
    command, results = (*SWEEP, *runs, "--partition", "test", "--time", "10m", "--mem", "2G"), tmp_path / "results"
    assert "6 submitted, 0 already queued" in cli(*command).output
    monkeypatch.setenv("SQUEUE_PARTITION", "urgent")
    assert "0 submitted, 6 already queued" in cli(*command).output

    until(lambda: len(list(tmp_path.glob("*.crawling"))) == 3)
    assert sorted(run["state"] for run in states(cli).values()) == ["queued"] * 3 + ["running"] * 3
    # Seed 2's job is killed outright, seed 0's is warned of its time limit, and seed 1's is pre-empted.
    (tmp_path / "2.kill-job").touch()
    slurm("scancel", "--signal=USR2", by_seed(cli)[0]["job"])
    until(lambda: "requeueing" in logs(results) and by_seed(cli)[2]["state"] == "failed")
    assert "Killed" in by_seed(cli)[2]["detail"]
    slurm("sbatch", "--partition=urgent", "--cpus-per-task=4", "--output=/dev/null", "--wrap=true")
    until(lambda: "PREEMPTION" in logs(results) and len(list(results.glob("runs/*/phases/*.facil-lt"))) == 2)
    for order in tmp_path.glob("*.crawl"):
        order.unlink()

    result = cli(*command, "--wait")
    assert "2 submitted" in result.output
    assert result.exit_code == 0
    assert cli("sweep", *QUICK_FLAGS, *runs, "--results", "local").exit_code == 0
    assert len(records(results)) == 6
    assert outcomes(results) == outcomes(tmp_path / "local")
    assert base_tasks_trained(results) == 3
    assert [r["resumed_from"] for r in records(results).values() if r["settings"]["exemplars"] == 20] == [2, 2, 2]


def test_a_refused_job_is_explained_and_leaves_nothing_queued(cli, slurm):
    result = cli(*SWEEP, "--partition", "missing")
    assert result.exit_code == 1
    assert "invalid partition" in result.stderr.lower()
    assert states(cli) == {}


@pytest.mark.parametrize(
    ("flags", "variables", "shown"),
    [
        ((), {}, ["TresPerNode=gres:gpu:1", "MinMemoryNode=12G", "TimeLimit=04:00:00", "Requeue=1"]),
        (
            ("--sbatch", "gres=gpu:a100:1", "--sbatch", "mem-per-cpu=2G"),
            {},
            ["TresPerNode=gres:gpu:a100:1", "MinMemoryCPU=2G"],
        ),
        (
            ("--time", "1h", "--mem", "none"),
            {"PARTITION": "urgent", "GRES": "gpu:a100:1", "TIMELIMIT": "9", "JOB_NAME": "mine", "MEM_PER_NODE": "1G"},
            ["Partition=urgent", "TresPerNode=gres:gpu:a100:1", "TimeLimit=01:00:00", "MinMemoryNode=0"],
        ),
    ],
)
def test_slurm_gets_what_the_user_asked_for(cli, slurm, monkeypatch, flags, variables, shown):
    for name, value in variables.items():
        monkeypatch.setenv(f"SBATCH_{name}", value)
    assert "1 submitted" in cli(*SWEEP, "--device", "auto", "--sbatch", "hold", *flags).output
    (run,) = states(cli).values()
    # Later releases write gres/gpu.
    assert set(shown) <= set(slurm("scontrol", "show", "job", run["job"]).replace("gres/", "gres:").split())


def request(variables=(), image_size=32, image_bytes=0, device="auto", **asked):
    return make_request(asked, Workspace(device=device), dict(variables), image_size, image_bytes)


@pytest.mark.parametrize(
    ("option", "gpus"),
    [("gres=gpu", 1), ("gres=scratch:10,gpu:a100:2", 2), ("gpus-per-node=v100:3", 3), ("gpus=2", 2)],
)
def test_a_user_s_gpus_replace_ours_and_are_all_used(option, gpus):
    name, value = option.split("=")
    made = request({"SBATCH_GPUS_PER_TASK": "8"}, sbatch=[option])
    assert made.options == {name: value, "time": "240", "requeue": True, "mem": f"{12 * gpus}G"}
    assert (len(made.slots.devices), made.jobs, made.variables) == (gpus, 4 * gpus, {})


def test_options_and_variables_replace_only_their_own_subject():
    assert request(sbatch=["gres=scratch:10"]).options["gpus-per-node"] == "1"
    assert request({"SBATCH_GRES": "gpu:2"}, sbatch=["gres=scratch:10"]).variables == {}
    assert "requeue" not in request(sbatch=["no-requeue"]).options
    made = request({"SBATCH_MEM_PER_CPU": "2G", "SBATCH_GRES": "gpu:2", "SBATCH_QOS": "low"}, device="cpu")
    assert (made.gpus, set(made.options)) == (0, {"time", "requeue"})
    assert made.variables == {"SBATCH_MEM_PER_CPU": "2G", "SBATCH_QOS": "low"}


def test_large_images_get_cores_to_read_them_and_memory_to_hold_them():
    made = [request(image_size=224, image_bytes=size) for size in (0, 27e9, 250e9)]
    assert {(each.jobs, each.cpus) for each in made} == {(1, 4)}
    assert [each.options["mem"] for each in made] == ["8G", "35G", "40G"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--engine", "slurm"), "sbatch, srun, squeue cannot be found"),
        (("--partition", "gpu"), "give --engine slurm"),
        (("--engine", "slurm", "--time-budget", "9m"), "--time sets"),
        (("--engine", "slurm", "--dry-run", "--time", "2m"), "at least 5m"),
        (("--engine", "slurm", "--dry-run", "--gpus", "1"), "--device cpu does not fit"),
        (("--engine", "slurm", "--dry-run", "--sbatch", "array=1-2"), "sets this itself"),
        (("--engine", "slurm", "--dry-run", "--gpus", "1", "--sbatch", "gres=gpu:2"), "1 and 2 GPUs"),
        (("--engine", "slurm", "--dry-run", "--mem", "1G", "--sbatch", "mem-per-cpu=1G"), "only one of"),
        (("--engine", "slurm", "--dry-run", "--sbatch", "qos=a", "--sbatch", "qos=b"), "given twice"),
        (("--engine", "slurm", "--account", "a\necho b"), "--account"),
        (("--engine", "slurm", "--sbatch", "comment=a\necho b"), "--sbatch"),
    ],
)
def test_nothing_trains_here_in_place_of_the_cluster(cli, tmp_path, flags, cause):
    result = cli("sweep", *QUICK_FLAGS, *flags)
    assert result.exit_code != 0
    assert cause in result.stderr
    assert not (tmp_path / "results").exists()


@pytest.mark.parametrize("seed", range(5))
def test_batches_hold_every_run_once_in_order_and_never_split_a_base_task(seed):
    draw = random.Random(seed)
    runs, jobs = [Run({}, [f"{index:02}"], str(draw.randrange(12))) for index in range(40)], draw.randint(1, 5)
    made = batches(runs, jobs)
    assert sorted(run.name for batch in made for run in batch) == [run.name for run in runs]
    assert all(batch == sorted(batch, key=lambda run: run.name) for batch in made)
    bases = [{run.base for run in batch} for batch in made]
    assert sum(map(len, bases)) == len({run.base for run in runs})
    assert {len(each) for each in bases[:-1]} == {jobs}
