"""Corrupt files, leases, full disks and locations that are not stores."""

import errno
import json
import time

import numpy as np
import pytest

from simstudy.engine.errors import StoreError
from simstudy.engine.halts import RunError
from simstudy.engine.run.status import read_status
from simstudy.engine.store import chunks, lease, open_dataset, recovery
from simstudy.engine.store.backend import LocalBackend, open_backend
from tests.engine.fake_study import assert_datasets_equal

CONFIG = {"n": [1, 2], "estimators": {"plain": {}, "other": {"fail_every": 7, "extra_from": 5}}}


def flip_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.fixture
def three_chunks(run, store):
    run(store, replicates=10, **CONFIG)
    return run(store, replicates=2500, **CONFIG)


@pytest.mark.parametrize(
    "corrupt", [flip_bit, lambda path: path.unlink(), lambda path: path.write_bytes(b"")]
)
@pytest.mark.parametrize("key", ["estimate/c.0.0.1", "outcome/c.0.0.2", "attempted/c.0.0", "bias/c.0.0"])
def test_corrupt_file_raises_on_read_and_is_recomputed(run, store, three_chunks, corrupt, key):
    corrupt(store / key)
    with pytest.raises(StoreError, match="damaged or missing"):
        open_dataset(store).load()
    assert_datasets_equal(run(store, replicates=10, **CONFIG), three_chunks)


@pytest.mark.slow
def test_run_restores_any_single_file_except_root(run, store):
    expected = run(store, replicates=30, **CONFIG)
    for path in [*sorted(store.glob("*/c.*")), store / "bias" / "zarr.json"]:
        flip_bit(path)
        assert_datasets_equal(run(store, replicates=30, **CONFIG), expected)
    assert json.loads((store / "bias" / "zarr.json").read_text())["data_type"] == "float64"


def test_run_on_large_store_repairs_chunk_when_read_or_verified(
    run, run_in_new_store, store, three_chunks, monkeypatch
):
    monkeypatch.setattr(recovery, "CHECK_ALL_BYTES", 0)
    flip_bit(store / "estimate/c.0.0.0")
    with pytest.raises(StoreError, match="--verify"):
        # The run does not read the chunk, but loading its dataset does.
        run(store, replicates=2500, **CONFIG)
    assert_datasets_equal(run(store, replicates=2500, verify=True, **CONFIG), three_chunks)
    flip_bit(store / "estimate/c.0.0.0")
    assert_datasets_equal(run(store, replicates=2600, **CONFIG), run_in_new_store(replicates=2600, **CONFIG))


def test_chunk_cache_size_does_not_affect_results(run_in_new_store, three_chunks, store, run, monkeypatch):
    expected = run_in_new_store(replicates=5000, **CONFIG)
    monkeypatch.setattr(chunks, "CACHE_BYTES", 1)
    assert_datasets_equal(run(store, replicates=5000, **CONFIG), expected)


def test_run_on_full_disk_keeps_stored_replicates(run, run_in_new_store, store, three_chunks, monkeypatch):
    write = LocalBackend.write

    def write_or_fail(self, key, content):
        if key == "estimate/c.0.0.3":
            raise OSError(errno.ENOSPC, "No space left on device")
        write(self, key, content)

    with monkeypatch.context() as patch:
        patch.setattr(LocalBackend, "write", write_or_fail)
        with pytest.raises(RunError, match="No space left"):
            run(store, replicates=4000, **CONFIG)
    np.testing.assert_array_equal(open_dataset(store).estimate[..., :2500], three_chunks.estimate)
    assert_datasets_equal(run(store, replicates=4000, **CONFIG), run_in_new_store(replicates=4000, **CONFIG))


def test_run_on_leased_store_raises_with_owner(run, store):
    run(store, replicates=10)
    with lease.acquire_lease(open_backend(store)):
        assert read_status(store, {}).state == "running"
        with pytest.raises(StoreError, match=r"in use by another run: process \d+ on "):
            run(store, replicates=20)
    assert read_status(store, {}).state == "complete"


def test_lease_from_another_host_is_active_until_expiry(run, store):
    def write_remote_lease(age):
        owner = {"host": "elsewhere", "pid": 1, "started": 0, "renewed": time.time() - age}
        (store / lease.LEASE).write_text(json.dumps(owner))

    run(store, replicates=10)
    write_remote_lease(age=0)
    with pytest.raises(StoreError, match=r"process 1 on elsewhere.*runs out in"):
        run(store, replicates=20)
    write_remote_lease(age=lease.LEASE_SECONDS + 1)
    assert run(store, replicates=20).attempted == 20
    with lease.acquire_lease(open_backend(store)) as local_lease:
        write_remote_lease(age=0)
        with pytest.raises(RunError, match="taken over"):
            local_lease.renew()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("thesis.tex", "user_data", "not a simstudy store"),
        ("zarr.json", '{"zarr_format": 3}', "simstudy did not make"),
        ("zarr.json", '{"attributes": {"simstudy_format": 99}}', "format 99.*upgrade simstudy"),
        ("zarr.json", "{", "zarr.json is damaged"),
    ],
)
def test_run_on_foreign_directory_raises_and_writes_nothing(run, tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(StoreError, match=message):
        run(tmp_path, replicates=10)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: content}


def test_run_on_store_without_root_raises(run, store):
    run(store, replicates=10)
    (store / "zarr.json").unlink()
    with pytest.raises(StoreError, match=r"lost its zarr\.json"):
        run(store, replicates=10)


def test_open_dataset_rejects_unknown_codec(run, store):
    run(store, replicates=10)
    root = store / "zarr.json"
    root.write_text(root.read_text().replace('"zstd"', '"numcodecs.pickle"'))
    with pytest.raises(StoreError, match="damaged"):
        open_dataset(store)


@pytest.mark.parametrize(
    ("shape", "replicates", "group_size"),
    [((20, 10, 10, 10), 5000, 10), ((10, 3), 3_400_000, 3), ((10_000, 2), 5000, 20_000)],
)
def test_choose_chunk_shape_limits_chunk_size_and_count(shape, replicates, group_size):
    chunk_shape = chunks.choose_chunk_shape(shape, replicates, group_size)
    assert np.prod(chunk_shape) <= 1 << 18
    assert np.prod(np.ceil(np.array([*shape, replicates]) / chunk_shape)) < 1000


def test_outdated_chunk_error_advises_plain_run_on_large_store(run, store, monkeypatch):
    monkeypatch.setattr(recovery, "CHECK_ALL_BYTES", 0)
    run(store, replicates=10, **CONFIG)
    path = store / "estimate/c.0.0.0"
    outdated = path.read_bytes()
    expected = run(store, replicates=20, **CONFIG)
    path.write_bytes(outdated)
    with pytest.raises(StoreError, match="`simstudy run` computes"):
        open_dataset(store).load()
    assert_datasets_equal(run(store, replicates=20, **CONFIG), expected)
