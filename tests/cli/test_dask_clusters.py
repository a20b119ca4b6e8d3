"""Runs on a caller's dask cluster that scales, pauses its workers, or expires silent ones."""

import ctypes
import logging
import threading
import time
from contextlib import contextmanager

import dask
import pytest
from distributed import Client, LocalCluster
from distributed.core import Status

import simstudy
from tests.cli.services import wait_until

pytestmark = pytest.mark.slow


@contextmanager
def start_client(worker_count, processes=False):
    loopback = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    workers = {"n_workers": worker_count, "threads_per_worker": 1, "processes": processes}
    with (
        LocalCluster(**workers, **loopback, worker_dashboard_address="127.0.0.1:0") as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def run_study(client, store, estimator, replicates):
    config = {"seed": 1, "replicates": replicates, "generate": lambda rng: rng.normal(), "truth": 0}
    return simstudy.run(config | {"estimators": {"e": estimator}}, store=store, client=client, quiet=True)


def test_run_on_adaptive_cluster_makes_it_grow(tmp_path):
    with start_client(0, processes=True) as client:
        adaptive = client.cluster.adapt(minimum=0, maximum=3, interval="200ms")
        run_study(client, tmp_path / "study.zarr", lambda data: time.sleep(0.1) or data, 300)
        assert max(entry.get("n", 0) for _, entry in adaptive.log) == 3


def test_run_on_paused_worker_reports_it(tmp_path, caplog):
    caplog.set_level(logging.INFO, "simstudy")
    with dask.config.set({"distributed.worker.memory.pause": False}), start_client(1) as client:
        (worker,) = client.cluster.workers.values()
        client.loop.add_callback(setattr, worker, "status", Status.paused)

        def resume_after_report():
            try:
                wait_until(lambda: "paused workers" in caplog.text, 60)
            finally:
                client.loop.add_callback(setattr, worker, "status", Status.running)

        threading.Thread(target=resume_after_report).start()
        run_study(client, tmp_path / "study.zarr", float, 5)
    assert f"paused workers, such as {worker.address}" in caplog.text


def test_call_that_holds_the_gil_past_worker_ttl_completes(tmp_path):
    def hold_gil(data):
        ctypes.PyDLL(None).sleep(7 if data < 0 else 0)
        return data

    with (
        dask.config.set({"distributed.scheduler.worker-ttl": "1s"}),
        start_client(1, processes=True) as client,
    ):
        dataset = run_study(client, tmp_path / "study.zarr", hold_gil, 2).dataset
    assert (dataset["estimate"] < 0).any()
    assert dataset["completed"].item() == 2
