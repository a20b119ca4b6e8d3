"""Stores on storage that fails for a moment, or that lacks POSIX features."""

import errno
import fcntl
import json
import os
import stat
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest

import simstudy
from simstudy.engine.store import lease, retry
from simstudy.engine.store.backend import LOCK_KEY, open_backend

FIXTURE = Path(__file__).parents[1] / "fixtures" / "custom.zarr"


@pytest.fixture
def backend(tmp_path):
    return open_backend(tmp_path)


def make_failing(function, error_number, failure_count):
    """Return `function`, except that its first `failure_count` calls raise `OSError`."""
    errors = [OSError(error_number, os.strerror(error_number))] * failure_count

    def call_or_fail(*arguments):
        if errors:
            raise errors.pop()
        return function(*arguments)

    return call_or_fail


def test_read_retries_stale_file_handle(backend, monkeypatch):
    backend.write("key", b"content")
    monkeypatch.setattr(Path, "read_bytes", make_failing(Path.read_bytes, errno.ESTALE, 2))
    assert backend.read("key") == b"content"


@pytest.mark.parametrize(("error_number", "failure_count"), [(errno.ENOSPC, 1), (errno.ESTALE, 100)])
def test_write_raises_lasting_error(backend, monkeypatch, error_number, failure_count):
    monkeypatch.setattr(retry, "RETRY_SECONDS", 0.2)
    monkeypatch.setattr(os, "fsync", make_failing(os.fsync, error_number, failure_count))
    with pytest.raises(OSError, match=os.strerror(error_number)):
        backend.write("key", b"content")


def test_write_accepts_directory_that_cannot_be_synced(backend, monkeypatch):
    def sync_files_only(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "fsync", sync_files_only)
    backend.write("key", b"content")
    assert backend.read("key") == b"content"


def test_lease_that_could_not_be_released_does_not_block_its_process(backend, monkeypatch):
    with monkeypatch.context() as patch, lease.acquire_lease(backend):
        patch.setattr(backend, "delete", make_failing(backend.delete, errno.EACCES, 1))
    assert backend.read(lease.LEASE) is not None
    with lease.acquire_lease(backend):
        assert lease.read_active_owner(backend).pid == os.getpid()


def test_renew_accepts_own_write_whose_reply_was_lost(backend, monkeypatch):
    def write_and_fail(*arguments):
        type(backend).compare_and_swap(backend, *arguments)
        raise OSError(errno.ETIMEDOUT, "timed out")

    with lease.acquire_lease(backend) as held_lease:
        with monkeypatch.context() as patch, pytest.raises(OSError, match="timed out"):
            patch.setattr(backend, "compare_and_swap", write_and_fail)
            held_lease.renew()
        held_lease.renew()
    assert backend.read(lease.LEASE) is None


def test_lock_of_other_host_lasts_only_as_long_as_its_lease(backend, tmp_path):
    owner = {"host": "other-node", "pid": 1, "started": 0}
    with (tmp_path / LOCK_KEY).open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        backend.write(lease.LEASE, json.dumps({**owner, "renewed": time.time()}).encode())
        with pytest.raises(simstudy.StoreError, match="other-node"), lease.acquire_lease(backend):
            pass
        backend.write(lease.LEASE, json.dumps({**owner, "renewed": time.time() - 61}).encode())
        with lease.acquire_lease(backend):
            assert lease.read_active_owner(backend).pid == os.getpid()


def test_reading_a_store_needs_no_posix_module():
    # Libraries that select their own implementation by platform are imported first.
    script = (
        "import sys, pandas, psutil, xarray, zarr\n"
        "sys.modules.update(dict.fromkeys(['fcntl', 'resource', 'pwd', 'grp', 'termios']))\n"
        "import simstudy\n"
        "print(simstudy.summary(sys.argv[1]), simstudy.status(sys.argv[1]))"
    )
    assert "complete" in subprocess.check_output([sys.executable, "-c", script, FIXTURE], text=True)


def test_open_zip_archive_raises_with_cause(tmp_path):
    with zipfile.ZipFile(tmp_path / "study.zip", "w") as archive:
        archive.writestr("study.zarr/zarr.json", "{}")
    with pytest.raises(simstudy.InvalidArgumentError, match="zip archive"):
        simstudy.open(tmp_path / "study.zip")


def test_open_dangling_link_raises_with_its_target(tmp_path):
    (tmp_path / "study.zarr").symlink_to(tmp_path / "unmounted")
    with pytest.raises(simstudy.StoreError, match=r"link to .*unmounted"):
        simstudy.open(tmp_path / "study.zarr")
