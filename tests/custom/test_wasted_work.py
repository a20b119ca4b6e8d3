"""How often user code is called beyond the replicates that are stored, and what a stopped run leaves."""

import time

import psutil
import pytest

import simstudy
from simstudy.custom.study import CustomStudy
from simstudy.engine import halts
from simstudy.engine.cluster.options import ClusterOptions

SOURCE = """
import os, subprocess, time

def log_call(text=""):
    with open(os.environ["CALL_LOG"], "a") as log:
        print(text, file=log)

def typo(data):
    log_call()
    return data.maen()

def needs_large_sample(data):
    return data.mean() if len(data) == 33 else data.maen()

def slow(data):
    log_call()
    time.sleep(0.03)
    return data.mean()

def slow_and_stateful(data, calls=[]):
    time.sleep(0.03)
    calls.append(None)
    return len(calls)

def waits_for_child(data):
    child = subprocess.Popen(["sleep", "300"])
    log_call(child.pid)
    child.wait()
"""


@pytest.fixture(scope="module")
def call_log(tmp_path_factory):
    path = tmp_path_factory.mktemp("calls") / "log"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CALL_LOG", str(path))
        yield path


@pytest.fixture(scope="module")
def client(call_log):
    with ClusterOptions(1).connect(needs_processes=False) as (client, *_):
        yield client


@pytest.fixture
def run_study(make_config, client, call_log):
    call_log.write_text("")
    return lambda estimator, **keys: simstudy.run(
        make_config(SOURCE, [estimator], **keys), store="s.zarr", client=client
    )


def test_typo_stops_run_after_about_one_call_for_each_cell(run_study, call_log, tmp_path):
    with pytest.raises(simstudy.UserCodeError, match="maen"):
        run_study("typo", factors={"n": list(range(2, 52))})
    assert 50 <= len(call_log.read_text().splitlines()) < 100
    assert not (tmp_path / "s.zarr").exists()


def test_estimator_that_completes_in_one_cell_is_not_refused(run_study):
    dataset = run_study("needs_large_sample", factors={"n": list(range(2, 52))}, replicates=2).dataset
    assert dataset.completed.sum() == dataset.completed.sel(n=33).sum() == 2


def test_slow_estimator_is_checked_once_in_each_run(run_study, call_log):
    for run_count, replicates in enumerate([12, 24], 1):
        run_study("slow", replicates=replicates)
        assert len(call_log.read_text().splitlines()) == replicates + run_count


def test_slow_estimator_with_state_is_refused(run_study):
    with pytest.raises(simstudy.UserCodeError, match=r"two different results|depend on earlier calls"):
        run_study("slow_and_stateful")


@pytest.mark.slow
def test_timeout_ends_subprocesses_of_estimator(run_study, call_log):
    assert run_study("waits_for_child", replicates=1, timeout=1).dataset.lost.sum() == 1
    pids = set(map(int, call_log.read_text().split()))
    assert pids
    running = [
        process
        for process in psutil.process_iter(["status"])
        if process.pid in pids and process.info["status"] != psutil.STATUS_ZOMBIE
    ]
    assert psutil.wait_procs(running, timeout=5)[1] == []


def test_time_limit_interrupts_planning(make_config, monkeypatch, tmp_path):
    def list_cells_slowly(self, design):
        for _ in range(3000):
            time.sleep(0.01)
        pytest.fail("planning was not interrupted")

    monkeypatch.setattr(CustomStudy, "list_cells", list_cells_slowly)
    monkeypatch.setattr(halts, "PLANNING_GRACE_SECONDS", 0)
    with pytest.raises(simstudy.OutOfTime):
        simstudy.run(make_config(), store="s.zarr", max_time=0.2)
    assert not (tmp_path / "s.zarr").exists()
