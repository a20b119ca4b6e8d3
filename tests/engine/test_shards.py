"""Shards and merges, through the public functions."""

import json
import shutil

import numpy as np
import pytest

import simstudy
from simstudy.engine.shards.layout import ReplicateMap, parse_shard
from simstudy.engine.store import chunks
from simstudy.engine.store.backend import LocalBackend
from tests.engine.fake_study import assert_datasets_equal

DENSITY = {
    "seed": 5,
    "replicates": 90,
    "dimensions": [2],
    "sample_sizes": [100, 1000],
    "densities": {"normal": {"family": "normal"}},
    "estimators": {"knn": {"kind": "knn", "k": 10}},
}
METHODS = """
import os, pathlib, warnings

if marker := os.environ.get("IMPORT_MARKER"):
    pathlib.Path(marker).touch()

def draw(rng, n):
    return rng.normal(size=n)

def mean(data):
    return {"estimate": data.mean() + float(os.environ.get("OFFSET", 0)), "se": data.std() / len(data) ** 0.5}

def fragile(data):
    if data[0] > 1:
        raise ValueError(f"first value {data[0]:.3f} is too large")
    if data[1] > 0.5:
        warnings.warn("second value is large")
    return data[0]

def draw_block(rng, n, replicates):
    return rng.normal(size=(replicates, n))

def mean_block(data):
    return data.mean(axis=1)

def spread(estimates):
    return estimates.max() - estimates.min()
"""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "methods.py").write_text(METHODS)


def make_custom_config(**keys):
    estimators = {name: {"use": f"methods.py:{name}"} for name in ("mean", "fragile")}
    config = {"seed": 2, "replicates": 70, "factors": {"n": [5, 9]}, "generate": "methods.py:draw"}
    return config | {"truth": 0, "estimators": estimators, "metrics": ["bias", "coverage"]} | keys


def run_study(config, store="study.zarr", **options):
    return simstudy.run(config, store=store, workers=1, quiet=True, **options)


def run_shards(config, count, indices=None):
    return [run_study(config, shard=(index, count)) for index in indices or range(1, count + 1)]


def merge_study(config, *stores):
    return simstudy.merge(config, *stores, store="study.zarr")


def assert_matches_plain_run(config):
    datasets = simstudy.open("study.zarr").dataset, run_study(config, "plain.zarr").dataset
    digests = ["settings_digest", "environment_digest"]
    assert_datasets_equal(*(dataset.drop_vars(digests, errors="ignore").load() for dataset in datasets))
    assert simstudy.status("study.zarr").state == "complete"


@pytest.mark.parametrize("unit_size", [1, 8])
@pytest.mark.parametrize(("shard_count", "replicate_count"), [(1, 50), (3, 2), (7, 1000), (500, 100_000)])
def test_replicate_maps_partition_the_replicates_evenly(shard_count, replicate_count, unit_size):
    maps = [ReplicateMap(shard_count, unit_size, slot) for slot in range(shard_count)]
    parts = [item.to_study_indices(np.arange(item.count_assigned(replicate_count))) for item in maps]
    np.testing.assert_array_equal(np.sort(np.concatenate(parts)), np.arange(replicate_count))
    sizes = list(map(len, parts))
    assert max(sizes) - min(sizes) <= max(unit_size, max(sizes) / 16)


@pytest.mark.parametrize("value", ["0/4", "5/4", "4", "1/2/3", "a/b", "-1/4", (1.5, 4), "1/1000000"])
def test_parse_shard_invalid_value_raises(value):
    with pytest.raises(simstudy.InvalidArgumentError, match="shard must be I/N"):
        parse_shard(value)


def test_merge_density_shards_equals_plain_run():
    shards = run_shards(DENSITY, 4)
    counts = [int(shard.dataset["attempted"].sum()) for shard in shards]
    assert max(counts) - min(counts) <= 2
    assert np.isnan(shards[0].dataset["bias"]).all()
    merge_study(DENSITY)
    assert_matches_plain_run(DENSITY)


def test_merge_custom_shards_keeps_incidents_and_imports_no_user_code(monkeypatch, tmp_path):
    config = make_custom_config(metrics=["bias", "coverage", {"median": "se"}])
    run_shards(config, 2)
    monkeypatch.setenv("IMPORT_MARKER", str(tmp_path / "imported"))
    (tmp_path / "methods.py").write_text(METHODS + "\n")
    dataset = merge_study(config).dataset
    assert not (tmp_path / "imported").exists()
    assert dataset["failed"].sum() > 0 and dataset["warnings"].sum() > 0
    assert_matches_plain_run(config)


def test_merge_twice_counts_no_replicate_twice():
    run_shards(DENSITY, 2)
    merge_study(DENSITY)
    run_shards(DENSITY | {"replicates": 60}, 3)
    merge_study(DENSITY)
    assert_matches_plain_run(DENSITY)


def test_shard_skips_what_the_store_has(monkeypatch):
    monkeypatch.setattr(chunks, "CACHE_BYTES", 1)
    run_study(DENSITY | {"replicates": 60})
    config = DENSITY | {"estimators": {**DENSITY["estimators"], "kernel": {"kind": "kernel"}}}
    shards = run_shards(config, 3)
    # 30 new replicates of each old cell, and one reference replicate in each shard.
    assert sum(int(shard.dataset["attempted"].sel(estimator="knn").sum()) for shard in shards) == 2 * 30 + 3
    merge_study(config)
    assert_matches_plain_run(config)


def test_shard_extends_its_store_after_a_merge():
    run_shards(DENSITY | {"replicates": 41}, 2)
    merge_study(DENSITY)
    run_shards(DENSITY, 2)
    merge_study(DENSITY)
    assert_matches_plain_run(DENSITY)


def test_merge_missing_shards_lists_them_and_keeps_the_prefix():
    run_shards(DENSITY, 5, [1, 5])
    with pytest.raises(simstudy.StoreError, match="missing shards of 5: 2-4"):
        merge_study(DENSITY)
    status = simstudy.status("study.zarr")
    assert (status.state, status.requested) == ("stopped", 180)
    run_shards(DENSITY, 5, [2, 3, 4])
    merge_study(DENSITY)
    assert_matches_plain_run(DENSITY)


def test_merge_shard_from_other_environment_raises(monkeypatch):
    config = make_custom_config(replicates=4)
    run_shards(config, 2, [1])
    monkeypatch.setenv("OFFSET", "100")
    run_shards(config, 2, [2])
    with pytest.raises(simstudy.StoreConflictError, match=r"(?s)estimate of replicate 0.*2-of-2"):
        merge_study(config)
    with pytest.raises(simstudy.StoreError):
        simstudy.open("study.zarr")


def test_merge_other_definition_raises_with_its_name():
    run_study(DENSITY)
    run_study(DENSITY | {"estimators": {"knn": {"kind": "knn", "k": 11}}}, "other.zarr")
    with pytest.raises(simstudy.StoreConflictError, match=r"(?s)other\.zarr.*estimator knn: .*10.*11"):
        merge_study(DENSITY, "other.zarr")


def test_merge_overlapping_stores_of_colleagues_equals_plain_run():
    points = {"points": {"line": {"line": {"from": 0, "to": 1, "count": 2}}}}
    config = DENSITY | points
    run_study(config | {"sample_sizes": [1000], "replicates": 30})
    run_study(config | {"sample_sizes": [100]}, "first.zarr")
    run_study(config | {"sample_sizes": [1000]}, "second.zarr")
    dataset = merge_study(config, "first.zarr", "second.zarr").dataset
    assert json.loads(dataset.attrs["runs"])[-1]["merged"] == ["first.zarr", "second.zarr"]
    assert_matches_plain_run(config)


def test_shard_with_stopping_rule_raises():
    with pytest.raises(simstudy.InvalidArgumentError, match="stopping rule"):
        run_shards(DENSITY | {"replicates": {"max": 1000, "until": {"mse": {"relative": 0.1}}}}, 2)


def test_shard_that_conflicts_with_the_store_raises_before_any_work():
    run_study(DENSITY)
    with pytest.raises(simstudy.StoreConflictError, match="estimator knn"):
        run_shards(DENSITY | {"estimators": {"knn": {"kind": "knn", "k": 11}}}, 2)


def test_shard_that_skipped_deleted_replicates_raises():
    run_study(DENSITY | {"replicates": 30})
    run_shards(DENSITY, 2, [1])
    shutil.rmtree("study.zarr")
    with pytest.raises(simstudy.StoreConflictError, match="delete it"):
        run_shards(DENSITY, 2, [1])


@pytest.mark.slow
def test_merge_vectorized_shards_with_user_metric_equals_plain_run():
    estimators = {"mean": {"use": "methods.py:mean_block"}}
    config = make_custom_config(generate="methods.py:draw_block", estimators=estimators, vectorized=8)
    config["metrics"] = ["bias", "methods.py:spread"]
    run_study(config | {"replicates": 11})
    run_shards(config, 3)
    merge_study(config)
    assert_matches_plain_run(config)


@pytest.mark.slow
def test_merge_killed_at_any_write_is_completed_by_the_next(monkeypatch):
    run_study(DENSITY | {"replicates": 20, "sample_sizes": [100]}, "initial.zarr")
    shutil.copytree("initial.zarr", "study.zarr")
    run_shards(DENSITY, 2)
    write, remaining_writes = LocalBackend.write, [0]

    def write_until_killed(self, key, content):
        remaining_writes[0] -= 1
        if remaining_writes[0] < 0:
            raise SystemExit
        write(self, key, content)

    for write_count in range(1, 1000, 5):
        shutil.rmtree("study.zarr")
        shutil.copytree("initial.zarr", "study.zarr")
        remaining_writes[0] = write_count
        with monkeypatch.context() as patch:
            patch.setattr(LocalBackend, "write", write_until_killed)
            try:
                merge_study(DENSITY)
                break
            except SystemExit:
                assert simstudy.open("study.zarr").dataset["attempted"].max() >= 20
        merge_study(DENSITY)
        assert_matches_plain_run(DENSITY)
    assert write_count > 20
