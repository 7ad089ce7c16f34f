import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from sweep_support import (
    QUICK_FLAGS,
    base_tasks_trained,
    by_seed,
    obedient_approach,
    outcomes,
    records,
    states,
    unshared_outcomes,
)

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX signals and a shell")


def test_a_sweep_trains_each_base_task_once_and_equals_unshared_runs(cli, tmp_path):
    command = ("sweep", *QUICK_FLAGS, "--exemplars", "5,10,20", "--seed", "0,1", "--jobs", 2)
    result, results = cli(*command), tmp_path / "results"
    assert result.exit_code == 0
    runs = [{"exemplars": exemplars, "seed": seed} for exemplars in (5, 10, 20) for seed in (0, 1)]
    assert outcomes(results) == unshared_outcomes(tmp_path / "plain", runs)
    assert base_tasks_trained(results) == 2
    assert {path.name for path in results.iterdir()} == {"runs", "cache", "sweeps"}

    # The second worker takes the other seed instead of waiting for the first one's base task.
    started = [line for line in result.output.splitlines() if line.startswith("Started")]
    assert started[:2] == ["Started   exemplars=5,seed=0", "Started   exemplars=5,seed=1"]
    assert {path.stem for path in results.glob("sweeps/*/*.log")} == {line.split()[1] for line in started}
    logs = "".join(path.read_text() for path in results.glob("sweeps/*/*.log"))
    assert "Waiting" not in logs
    assert len({line.split()[3] for line in logs.splitlines() if " Process " in line}) == 2

    before = records(results)
    assert "6 finished, 0 to do" in cli(*command).output
    assert records(results) == before
    assert cli("status").output == "6 finished, 0 running, 0 queued, 0 stopped, 0 failed.\n"


def test_the_cache_stays_within_its_limit(cli, tmp_path):
    assert cli("sweep", *QUICK_FLAGS, "--seed", "0,1,2", "--cache-gb", 0.0015, "--jobs", 1).exit_code == 0
    sizes = [path.stat().st_size for path in tmp_path.glob("results/cache/*.facil-lt")]
    assert 0 < len(sizes) < 3
    assert sum(sizes) <= 1_500_000


def test_a_failure_is_named_and_stops_nothing_else(cli, tmp_path):
    result = cli("sweep", *QUICK_FLAGS, "--lr", "1e30,0.05", "--base-classes", "4,11", "--jobs", 1)
    assert result.exit_code == 1
    assert "3 runs failed" in result.stderr
    assert "The loss became" in result.stderr
    assert "need at least 13 classes" in result.stderr
    assert [record["settings"]["lr"] for record in records(tmp_path / "results").values()] == [0.05]
    (failed,) = (run for run in states(cli).values() if run["state"] == "failed")
    assert "The loss became" in failed["detail"]


def test_killed_and_crashed_workers_are_replaced(cli, tmp_path):
    approach = obedient_approach(tmp_path, "0.die-once", "1.die", "2.raise")
    command = ("sweep", *QUICK_FLAGS, "--approach", approach.name, "--seed", "0,1,2,3", "--jobs", 1)
    assert cli(*command).exit_code == 1
    runs = by_seed(cli)
    assert [runs[seed]["state"] for seed in range(4)] == ["finished", "failed", "failed", "finished"]
    assert "signal 9" in runs[1]["detail"]
    assert "KeyError: 'a bug in the approach'" in runs[2]["detail"]

    (tmp_path / "1.die").unlink()
    (tmp_path / "2.raise").unlink()
    assert cli(*command).exit_code == 0
    plain = unshared_outcomes(tmp_path / "plain", [{"approach": approach.name, "seed": seed} for seed in range(4)])
    assert outcomes(tmp_path / "results") == plain
    assert [record["resumed_from"] for record in records(tmp_path / "results").values()] == [2, 2, 2, None]


@pytest.mark.parametrize("order", ["full-once", "busy-once"])
def test_a_crowded_gpu_gets_fewer_runs_at_once(cli, tmp_path, order):
    """Three runs fail together, so the last to report has the device to itself by then."""
    approach = obedient_approach(tmp_path, *(f"{seed}.{order}" for seed in range(3)))
    result = cli("sweep", *QUICK_FLAGS, "--approach", approach.name, "--seed", "0,1,2", "--jobs", 3)
    assert result.exit_code == 0
    assert re.findall(r"going on with (\d) at once", result.output) == ["2", "1", "1"]
    assert [record["resumed_from"] for record in records(tmp_path / "results").values()] == [2, 2, 2]


def test_a_run_that_does_not_fit_a_gpu_alone_fails_and_stops_nothing_else(cli, tmp_path):
    approach = obedient_approach(tmp_path, "0.full")
    result = cli("sweep", *QUICK_FLAGS, "--approach", approach.name, "--seed", "0,1", "--jobs", 2)
    assert result.exit_code == 1
    assert result.output.count("Retrying  seed=0") == 1
    assert "seed=0\n    The GPU ran out of memory" in result.stderr
    assert [run["state"] for _, run in sorted(by_seed(cli).items())] == ["failed", "finished"]


def test_with_no_usable_gpu_left_every_run_fails_at_once(cli, tmp_path):
    approach = obedient_approach(tmp_path, "0.busy-once")
    result = cli("sweep", *QUICK_FLAGS, "--approach", approach.name, "--seed", "0,1", "--jobs", 1)
    assert result.output.count("Started") == 1
    assert "seed=0\n  seed=1\n    It may be in exclusive mode." in result.stderr


def test_sigterm_and_a_time_budget_stop_a_sweep_that_then_resumes(cli, tmp_path):
    approach = obedient_approach(tmp_path, "0.crawl", "0.terminate")
    command = ("sweep", *QUICK_FLAGS, "--approach", approach, "--seed", "0,1", "--epochs", 6, "--jobs", 1)
    assert cli(*command).exit_code == 143
    assert [run["state"] for run in states(cli).values()] == ["stopped", "stopped"]
    assert len(list(tmp_path.glob("results/runs/*/phases/*.facil-lt"))) == 1

    result = cli(*command, "--time-budget", "3s")
    assert result.exit_code == 0
    assert "0 failed, 2 left" in result.output

    (tmp_path / "0.crawl").unlink()
    assert cli(*command).exit_code == 0
    runs = [{"approach": str(approach), "seed": seed, "epochs": 6} for seed in (0, 1)]
    assert outcomes(tmp_path / "results") == unshared_outcomes(tmp_path / "plain", runs)
    assert [record["resumed_from"] for record in records(tmp_path / "results").values()] == [2, None]


def test_two_shell_sweeps_share_one_results_folder(tmp_path):
    """Both begin with the same run, at the same moment."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "SEEDS": "0 1", "EXEMPLARS": "20 5"}
    scripts = (Path(__file__).parents[2] / "benchmarks" / name for name in ("sweep_seeds.sh", "sweep_exemplars.sh"))
    shells = [subprocess.Popen([script, *QUICK_FLAGS], cwd=tmp_path, env=environment) for script in scripts]
    assert [shell.wait() for shell in shells] == [0, 0]
    plain = unshared_outcomes(tmp_path / "plain", [{}, {"seed": 1}, {"exemplars": 5}])
    assert outcomes(tmp_path / "results") == plain
    assert base_tasks_trained(tmp_path / "results") == 2
