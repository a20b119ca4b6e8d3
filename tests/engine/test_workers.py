"""Worker processes that are started, killed and replaced."""

import json

import numpy as np
import psutil
import pytest

from simstudy.engine.cluster import processes
from simstudy.engine.cluster.lifecycle import Cluster
from simstudy.engine.cluster.options import ClusterOptions
from simstudy.engine.cluster.pool import WorkerPool
from simstudy.engine.errors import InvalidArgumentError, Refusal
from simstudy.engine.halts import CancellationMonitor, ClusterError
from simstudy.engine.progress import ProgressReporter
from simstudy.engine.run import session
from simstudy.engine.worker import Task, WorkItem
from tests.engine import fake_study
from tests.engine.fake_study import assert_datasets_equal


def test_run_in_processes_matches_threads_and_leaves_no_child(run_in_new_store, store):
    config = {"replicates": 500, "n": [1, 2], "estimators": {"flaky": {"fail_every": 3}}}
    before = set(psutil.Process().children())
    assert_datasets_equal(fake_study.run_study(store, processes=True, **config), run_in_new_store(**config))
    assert set(psutil.Process().children()) <= before


@pytest.mark.slow
def test_run_loses_only_crashing_replicate_until_retry(run_in_new_store, store, tmp_path):
    (trigger_file := tmp_path / "crash").touch()
    crashing = {"kill_at": [37], "kill_if": str(trigger_file), "fail_every": 10}
    config = {"replicates": 100, "n": [1], "estimators": {"plain": {}, "crashing": crashing}}
    dataset = fake_study.run_study(store, processes=True, payload_bytes=100_000, **config).sel(n=1)
    assert np.argwhere(dataset.outcome.values == 3).tolist() == [[1, 37]]
    assert (dataset.lost.values.tolist(), dataset.failed.values.tolist()) == ([0, 1], [0, 11])
    assert [group["kind"] for group in json.loads(dataset.incidents[1].item())["groups"]] == ["error", "lost"]
    trigger_file.unlink()
    assert fake_study.run_study(store, **config).lost.sum() == 1
    assert_datasets_equal(fake_study.run_study(store, retry=True, **config), run_in_new_store(**config))


@pytest.mark.slow
def test_run_skips_always_crashing_cell_until_retry(run_in_new_store, store, tmp_path):
    (trigger_file := tmp_path / "crash").touch()
    estimators = {"plain": {}, "crashing": {"kill_at": list(range(1000)), "kill_if": str(trigger_file)}}
    dataset = fake_study.run_study(store, replicates=1000, estimators=estimators, processes=True).sel(n=4)
    assert (dataset.completed.values.tolist(), dataset.lost.values.tolist()) == ([1000, 0], [0, 3])
    assert "given up" in dataset.note[1].item()
    trigger_file.unlink()
    config = {"replicates": 1000, "estimators": estimators}
    assert_datasets_equal(fake_study.run_study(store, retry=True, **config), run_in_new_store(**config))


def test_cancel_tasks_leaves_client_usable(client):
    study = fake_study.FakeStudy(replicates=1)
    pool = WorkerPool(
        Cluster(ClusterOptions(client=client), ProgressReporter()), study.simulator, {}, CancellationMonitor()
    )
    task = Task([WorkItem(0, (0,), 0, 1, study.list_cells(study.build_design(None)))])
    for _ in range(10):
        for _ in range(30):
            pool.submit_task(task)
        while (finished := pool.wait_for_task()) is None:
            pass
        pool.cancel_tasks()
        assert finished.results[0].stop == 1
    assert client.submit(abs, -1).result(30) == 1


def test_run_raises_when_workers_cannot_start(store, monkeypatch):
    monkeypatch.setattr(processes.sys, "executable", "false")
    with pytest.raises(ClusterError, match="exit during startup"):
        fake_study.run_study(store, replicates=10, processes=True)


def test_run_on_worker_with_other_versions_raises_with_its_name(run, store, monkeypatch):
    monkeypatch.setattr(session, "get_study_versions", lambda study: {"simstudy": "99"})
    with pytest.raises(Refusal, match=r"worker 0 differs from the driver \(simstudy 99 → "):
        run(store, replicates=10)


@pytest.mark.parametrize("options", [{"workers": 0}, {"workers": True}, {"workers": 2, "scheduler": "file"}])
def test_cluster_options_rejects_invalid_values(options):
    with pytest.raises(InvalidArgumentError, match="workers"):
        ClusterOptions(**options)
