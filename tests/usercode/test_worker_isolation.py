"""User code runs in a process that simstudy started, also on a worker that it did not start."""

import pytest
from numpy.testing import assert_array_equal

import simstudy
from simstudy.engine.cluster.options import ClusterOptions

SOURCE = """
import os, sys

def weighted(data, rng):
    return sum(len(name) * rng.normal() for name in {"x" * length for length in range(1, 20)})

def leaky(data):
    sys.leaked_count = getattr(sys, "leaked_count", 0) + 1
    if sys.leaked_count > 35:
        raise MemoryError("leaked")
    return data.mean()

def oversized(data):
    if os.path.exists(os.environ["LOW_MEMORY_FLAG"]) and data[0] == float(os.environ["OVERSIZED_VALUE"]):
        np.empty(2**55)
    return data[0]
"""


@pytest.fixture(scope="module")
def client():
    with ClusterOptions(1).connect(needs_processes=False) as (client, *_):
        yield client


def test_set_order_on_external_worker_matches_local_worker(make_config, client):
    config = make_config(SOURCE, ["weighted"])
    expected = simstudy.run(config, store="local.zarr", workers=1).dataset.estimate
    assert_array_equal(simstudy.run(config, store="external.zarr", client=client).dataset.estimate, expected)


@pytest.mark.parametrize("is_local", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_leaked_memory_is_retried_in_new_process(make_config, client, is_local):
    cluster_options = {"workers": 1} if is_local else {"client": client}
    dataset = simstudy.run(make_config(SOURCE, ["leaky"]), store="s.zarr", **cluster_options).dataset
    assert (dataset.completed.item(), dataset.failed.item()) == (40, 0)


@pytest.mark.slow
def test_persistent_memory_error_is_lost_until_retried(make_config, client, tmp_path, monkeypatch):
    flag, config = tmp_path / "low_memory", make_config(SOURCE, ["oversized"])
    monkeypatch.setenv("LOW_MEMORY_FLAG", str(flag))
    expected = simstudy.run(config, store="expected.zarr", client=client).dataset.estimate.values
    monkeypatch.setenv("OVERSIZED_VALUE", str(expected[0, 0, 1]))
    flag.touch()
    dataset = simstudy.run(config, store="s.zarr", client=client).dataset
    assert (dataset.completed.item(), dataset.lost.item()) == (39, 1)
    # An edit replays the first replicates, which must leave out the lost one.
    config = make_config(SOURCE + "def unrelated(): return 1", ["oversized"])
    assert simstudy.run(config, store="s.zarr", client=client).dataset.lost.item() == 1
    flag.unlink()
    retried = simstudy.run(config, store="s.zarr", client=client, retry=True).dataset
    assert_array_equal(retried.estimate, expected)
