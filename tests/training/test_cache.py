"""The phases that runs share."""

import pytest
from support import outcome, quick_plan

import facil_lt
from facil_lt.runner.experiment import run_plan
from facil_lt.training.cache import Cache, load_state, our_files, save_state


def cached(record):
    return [phase["cached"] for phase in record["phases"] if phase["main"]]


def test_only_our_own_files_are_deleted(tmp_path):
    plan = quick_plan(tmp_path)
    names = ("my_embeddings.pt", f"{'a' * 24}.pt", "notes.facil-lt")
    theirs = [folder / name for name in names for folder in (tmp_path / "cache", plan.folder / "phases")]
    for path in theirs:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(bytes(5000))
    facil_lt.run(dataset="digits", epochs=2, tasks=2, rho=0.1, precision="fp32", results=tmp_path, cache_gb=1e-6)
    assert sorted(
        path
        for folder in ("cache", "runs/*/phases")
        for path in tmp_path.glob(f"{folder}/*.[pf]*")
        if path.suffix != ".lock"
    ) == sorted(theirs)


def test_base_tasks_are_trimmed_last(tmp_path):
    keys = [f"base-{'0' * 24}", "1" * 24, "2" * 24]
    for key in keys:
        Cache(tmp_path, 0).path(key).write_bytes(bytes(10))
    Cache(tmp_path, 15).trim()
    assert [path.stem for path in our_files(tmp_path)] == keys[:1]


@pytest.mark.parametrize("approach", ["lucir", "tailor"])
def test_runs_that_differ_in_their_read_out_share_every_phase(tmp_path, approach):
    assert not any(cached(run_plan(quick_plan(tmp_path, approach=approach, stage2="none"))))
    given = {"approach": approach, "stage2": "lda", "lda_shrinkage": 0.5, "score_on": "tuning"}
    shared, fresh = (run_plan(quick_plan(folder, **given)) for folder in (tmp_path, tmp_path / "fresh"))
    assert cached(shared) == [True] * 3
    assert outcome(shared) == outcome(fresh)


def test_force_replaces_cached_phases(tmp_path):
    first = run_plan(quick_plan(tmp_path))
    for path in our_files(tmp_path / "cache"):
        saved = load_state(path)
        saved["state"]["tensors"] = [0 * tensor for tensor in saved["state"]["tensors"]]
        save_state(path, saved)
    assert outcome(run_plan(quick_plan(tmp_path), force=True)) == outcome(first)
    other = run_plan(quick_plan(tmp_path, exemplars=5))
    assert (cached(other)[0], other["accuracy"][0]) == (True, first["accuracy"][0])
