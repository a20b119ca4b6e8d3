"""A store that outgrows its chunk shape is rewritten, without changing any value."""

import shutil

import numpy as np
import pytest

from simstudy.engine.store import open_dataset
from simstudy.engine.store.backend import LocalBackend
from tests.engine.fake_study import assert_datasets_equal

CONFIG = {"n": [1, 2], "estimators": {"plain": {}, "extra": {"extra_from": 5}}}
GROWN = CONFIG | {"replicates": 40_000}


@pytest.fixture(autouse=True)
def skip_fsync(monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)


def count_chunks(store):
    return len(list((store / "estimate").iterdir())) - 1


@pytest.mark.parametrize("growth", [GROWN, GROWN | {"scenario": ["other", "base"]}])
def test_grown_store_has_few_chunks_and_earlier_reader_still_works(run, run_in_new_store, store, growth):
    expected = run(store, replicates=10, **CONFIG)
    earlier_reader = open_dataset(store)
    assert_datasets_equal(run(store, **growth), run_in_new_store(**growth))
    assert count_chunks(store) <= 5  # 40 without rechunking
    np.testing.assert_array_equal(earlier_reader.estimate, expected.estimate)


def test_kill_while_rechunking_loses_nothing(run, store, tmp_path, monkeypatch, simulated):
    expected = run(store, replicates=10, **CONFIG)
    copies, write = [], LocalBackend.write

    def copy_around_root(self, key, content):
        # The second root of the run activates the new chunks.
        if key == "zarr.json" and len(copies) < 4:
            copies.append(shutil.copytree(store, tmp_path / f"{len(copies)}.zarr"))
            write(self, key, content)
            copies.append(shutil.copytree(store, tmp_path / f"{len(copies)}.zarr"))
        else:
            write(self, key, content)

    with monkeypatch.context() as patch:
        patch.setattr(LocalBackend, "write", copy_around_root)
        run(store, **GROWN)
    simulated.clear()
    for copy in copies[2:]:
        assert count_chunks(copy) == 2
        assert_datasets_equal(run(copy, replicates=10, **CONFIG), expected)
        assert count_chunks(copy) == 1
    assert simulated == []
