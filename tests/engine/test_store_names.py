"""Array names that differ only in case, on an emulated file system that ignores case."""

import pytest

import simstudy
from simstudy.engine.errors import StoreError
from simstudy.engine.store import open_dataset
from simstudy.engine.store.backend import LocalBackend
from simstudy.engine.store.names import check_new_names


def generate_data(rng, n, N):
    return rng.normal(size=n) + N


def estimate_mean(data):
    return data.mean()


CONFIG = {
    "seed": 1,
    "replicates": 5,
    "factors": {"n": [10, 20], "N": [1000, 5000]},
    "generate": generate_data,
    "truth": 0,
    "estimators": {"mean": estimate_mean},
}


def ignore_case(monkeypatch):
    def fold_key(method):
        return lambda self, key, *arguments: method(self, key.lower(), *arguments)

    for name in ("read", "read_suffix", "write", "delete", "get_modified_time"):
        monkeypatch.setattr(LocalBackend, name, fold_key(getattr(LocalBackend, name)))


def test_run_rejects_merged_names_before_creating_store(store, monkeypatch):
    ignore_case(monkeypatch)
    with pytest.raises(StoreError, match="does not distinguish the names 'N' and 'n'"):
        simstudy.run(CONFIG, store=store, workers=1, quiet=True)
    assert not store.exists()


def test_store_copied_to_case_insensitive_file_system_is_rejected(store, tmp_path, monkeypatch):
    simstudy.run(CONFIG, store=store, workers=1, quiet=True)
    assert open_dataset(store)["N"].values.tolist() == [1000, 5000]
    copy = tmp_path / "copy.zarr"
    for path in sorted(path for path in store.rglob("*") if path.is_file()):
        target = copy / str(path.relative_to(store)).lower()
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(path.read_bytes())
    ignore_case(monkeypatch)
    for use_store in (simstudy.open, simstudy.status, lambda path: simstudy.run(CONFIG, store=path)):
        with pytest.raises(StoreError, match="one array has overwritten the other"):
            use_store(copy)


def test_check_new_names_accepts_distinct_names_on_case_insensitive_file_system(tmp_path, monkeypatch):
    ignore_case(monkeypatch)
    check_new_names(LocalBackend(tmp_path), ["n", "M", "bias"])
    assert list(tmp_path.iterdir()) == []
    with pytest.raises(StoreError, match="'SE' and 'se'"):
        check_new_names(LocalBackend(tmp_path), ["se", "SE"])
