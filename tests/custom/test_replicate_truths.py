"""Truth functions that take each replicate's data."""

import numpy as np
import pytest

import simstudy
from simstudy.engine.errors import UserCodeError

SOURCE = """
import os

def first(data):
    return data[0]

def second(n, data):
    if data[0] > 1:
        raise ValueError("too large")
    return data[1]

def all_values(*, data):
    return data

def identity(data):
    return {"x": data}

def logged_mean(data):
    with open(os.environ["CALL_LOG"], "a") as file:
        file.write(".")
    return data.mean()
"""
OPTIONS = {"workers": 1, "quiet": True}


def test_vector_truth_follows_each_replicate(make_harness):
    outputs = make_harness(SOURCE, ["identity"], truth={"x": "m.py:all_values"}).simulate_batch().outputs
    assert outputs["estimate"].shape == (5, 40)
    np.testing.assert_array_equal(outputs["replicate_truth"], outputs["estimate"])


def test_vectorized_truth_has_one_value_for_each_replicate(make_harness):
    source = """
def draw_block(rng, n, replicates): return rng.normal(size=(replicates, n))
def column(data): return data[:, 0]
"""
    keys = {"generate": "m.py:draw_block", "vectorized": 8}
    outputs = (
        make_harness(source, ["column"], truth="m.py:column", **keys).simulate_batch(range(5, 20)).outputs
    )
    np.testing.assert_array_equal(outputs["replicate_truth"], outputs["estimate"])
    with pytest.raises(UserCodeError, match=r"numbers of shape \(8,\)"):
        make_harness(source, ["column"], truth="m.py:mean", **keys)


def test_factor_named_data_keeps_its_meaning(make_harness):
    harness = make_harness("def echo(data): return data", factors={"n": 5, "data": 3}, truth="m.py:echo")
    assert harness.prepare_cells()[0].cell_attributes["truth"] == 3


def test_changed_truth_reruns_no_estimator(make_config, working_directory, monkeypatch):
    monkeypatch.setenv("CALL_LOG", str(log := working_directory / "calls"))
    config = make_config(SOURCE, ["logged_mean"], replicates=200)
    simstudy.run(config, store="s.zarr", **OPTIONS)
    call_count = len(log.read_text())
    for truth in ("m.py:first", "m.py:second"):
        results = simstudy.run(config | {"truth": truth}, store="s.zarr", **OPTIONS)
    assert len(log.read_text()) == call_count
    dataset = results.dataset.load().squeeze()
    errors = (dataset["estimate"] - dataset["replicate_truth"]).dropna("replicate").values
    assert dataset["completed"] == 200 > len(errors) == dataset["bias_count"] == 200 - dataset["warnings"]
    assert dataset["variance"] == pytest.approx(errors.var(ddof=1))
    assert dataset["truth"] == pytest.approx(np.nanmean(dataset["replicate_truth"]))

    final = config | {"truth": "m.py:first", "replicates": 300}
    extended, expected = (
        simstudy.run(final, store=name, **OPTIONS).dataset for name in ("s.zarr", "new.zarr")
    )
    for name in ("estimate", "replicate_truth", "truth", "bias", "variance", "warnings"):
        np.testing.assert_array_equal(extended[name], expected[name])
    [replayed] = simstudy.replay(final, where={}, replicate=3, store="s.zarr")
    assert replayed.note == "agrees with the store"
    assert replayed.outputs["replicate_truth"] == expected["replicate_truth"].squeeze()[3]

    dataset = simstudy.run(config, store="s.zarr", **OPTIONS).dataset.squeeze()
    assert dataset["bias"] == pytest.approx(dataset["estimate"].mean().item())


@pytest.mark.slow
def test_omitted_cell_loses_outdated_truth_and_regains_it(make_config):
    config = make_config(SOURCE, factors={"n": [5, 6]}, truth="m.py:first")
    simstudy.run(config, store="s.zarr", **OPTIONS)
    config["truth"] = "m.py:mean"
    dataset = simstudy.run(config | {"factors": {"n": 5}}, store="s.zarr", **OPTIONS).dataset
    np.testing.assert_array_equal(dataset["mse"].squeeze(), [0, np.nan])
    np.testing.assert_array_equal(simstudy.run(config, store="s.zarr", **OPTIONS).dataset["mse"].squeeze(), 0)


@pytest.mark.slow
def test_merged_shards_track_their_truth(make_config):
    config = make_config(SOURCE, truth="m.py:mean")
    for shard in ("1/2", "2/2"):
        simstudy.run(config, store="s.zarr", shard=shard, **OPTIONS)
    assert simstudy.merge(config, store="s.zarr").dataset["mse"].item() == 0
    dataset = simstudy.run(config | {"truth": 0}, store="s.zarr", **OPTIONS).dataset
    assert dataset["bias"].item() == pytest.approx(dataset["estimate"].mean().item())
