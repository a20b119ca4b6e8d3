from functools import partial

import pytest
from distributed import Client

from simstudy.engine.cluster.options import ClusterOptions
from tests.engine import fake_study


@pytest.fixture(scope="module")
def client() -> Client:
    with ClusterOptions(2).connect(needs_processes=False) as (client, *_):
        yield client


@pytest.fixture
def store(tmp_path):
    return tmp_path / "study.zarr"


@pytest.fixture(scope="module")
def run(client):
    """A function that runs the fake study on the module's cluster, and returns the dataset."""
    return partial(fake_study.run_study, cluster_options=ClusterOptions(client=client))


@pytest.fixture(scope="module")
def run_in_new_store(run, tmp_path_factory):
    return lambda **config: run(tmp_path_factory.mktemp("new_store") / "study.zarr", **config)


@pytest.fixture
def simulated(monkeypatch):
    """The replicates that workers in this process compute, as (options, range) pairs."""
    calls, simulate = [], fake_study.FakeSimulator.simulate_replicates

    def record_call(self, plans, replicates, debug=False):
        calls.extend((options, replicates) for _, options in plans)
        return simulate(self, plans, replicates, debug)

    monkeypatch.setattr(fake_study.FakeSimulator, "simulate_replicates", record_call)
    return calls
