from collections import Counter

import numpy as np
import pytest
import xarray as xr
from zarr.storage import MemoryStore

from simstudy.analysis import Results, replicates
from tests.analysis.datasets import build_dataset

READS = Counter()
AXES = {"n": [50, 10, 40, 20, 30, 60], "estimator": ["a", "b", "c", "d"]}
ESTIMATE = np.random.default_rng(1).standard_normal((6, 4, 40))

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata", "ignore:The data type")


class CountingStore(MemoryStore):
    async def get(self, key, prototype=None, byte_range=None):
        if key.startswith("estimate/c"):
            READS[key] += 1
        return await super().get(key, prototype, byte_range)


@pytest.fixture
def stored():
    store = CountingStore()
    build_dataset(AXES, ESTIMATE, baseline="c").to_zarr(store, encoding={"estimate": {"chunks": (2, 2, 20)}})
    READS.clear()
    return Results(xr.open_zarr(store, chunks=None))


def test_stored_metrics_read_no_replicates(stored):
    stored.summary(), stored.select(n=10).summary(format="csv"), stored.failures(), stored.rates()
    assert not READS


def test_reader_reads_each_chunk_once_after_sorting_an_axis(stored, monkeypatch):
    monkeypatch.setattr(replicates, "MAX_BLOCK_VALUES", 2 * 2 * 40)
    frame = stored.frame(metrics="mae")
    assert sorted(READS.values()) == [1] * 12
    np.testing.assert_array_equal(frame["mae"], np.abs(ESTIMATE).mean(-1)[np.argsort(AXES["n"])].ravel())


def test_reader_reads_only_selected_chunks(stored):
    stored.summary({"n": 40, "estimator": "d"}, "mae")
    assert set(READS) == {"estimate/c/1/1/0", "estimate/c/1/1/1"}


@pytest.mark.parametrize("max_values", [1, 130, 400, 10**6])
def test_reader_respects_block_size_without_changing_results(stored, monkeypatch, max_values):
    monkeypatch.setattr(replicates, "MAX_BLOCK_VALUES", max_values)
    sizes = [
        len(rows) * len(columns)
        for rows, columns in replicates.ReplicateReader(stored.dataset).iterate_blocks()
    ]
    assert sum(sizes) == 24
    assert max(sizes) * 40 <= max(max_values, 40)
    variances = ESTIMATE[np.argsort(AXES["n"])].var(-1, ddof=1)
    gains = stored.frame(metrics="relative_precision")["relative_precision"]
    np.testing.assert_allclose(gains, (variances[:, [2]] / variances - 1).ravel())
    ratios = stored.compare("c", metrics="variance").frame["ratio"]
    np.testing.assert_allclose(ratios, (variances[:, [0, 1, 3]] / variances[:, [2]]).ravel())


def test_paired_metric_finds_baseline_outside_selection(stored):
    unselected = stored.frame(metrics="relative_precision").query("estimator == 'a'")
    selected = stored.frame({"estimator": "a"}, "relative_precision")
    assert selected["relative_precision"].tolist() == unselected["relative_precision"].tolist()
