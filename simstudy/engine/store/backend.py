"""Key-value access to a store's files, with atomic writes."""

import errno
import os
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, Protocol
lazy import fcntl  # reading a store must also work where there is none

from simstudy.engine.errors import StoreError
from simstudy.engine.store.retry import retry_transient_errors
lazy from simstudy.engine.store.s3 import S3Backend  # an optional extra

Location = str | os.PathLike[str]

PARTIAL_SUFFIX = ".partial"
LOCK_KEY = ".simstudy-lock"
# Not hidden, so that `cp -r store/* copy` includes it.
MANIFEST = "simstudy.manifest"


class FileInfo(NamedTuple):
    size: int
    modified: float


class LockConflictError(Exception):
    """Another process holds the lock, or has changed the key."""


class StorageBackend(Protocol):
    """A local directory or an S3 prefix. Keys are paths relative to `location`."""

    location: str

    def read(self, key: str) -> bytes | None: ...

    def read_suffix(self, key: str, byte_count: int) -> bytes | None:
        """Return the last `byte_count` bytes, or None if the key is missing."""

    def get_identity(self) -> str:
        """Return what distinguishes this store from its copies, on one host."""

    def write(self, key: str, content: bytes) -> None:
        """Write atomically. The content is durable when this returns."""

    def compare_and_swap(self, key: str, expected: bytes | None, content: bytes) -> None:
        """Write if the key's content is `expected`, else raise `LockConflictError`."""

    def delete(self, key: str) -> None: ...

    def list_top_level(self) -> list[str]:
        """Return the names of the files and directories at the top level."""

    def list_files(self) -> dict[str, FileInfo]:
        """Return the files at the top level and one level below, by key."""

    def get_modified_time(self, key: str) -> float: ...

    def acquire_lock(self) -> AbstractContextManager[None]:
        """Hold an exclusive lock, where the medium has locks. Raise `LockConflictError` if it is held."""


def map_in_threads[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Map `function` in a thread pool: compression, syncing and requests all release the GIL."""
    with ThreadPoolExecutor(8) as threads:
        return list(threads.map(function, items))


def is_url(location: Location) -> bool:
    return "://" in os.fspath(location)


def open_backend(location: Location) -> StorageBackend:
    if not is_url(location):
        return LocalBackend(Path(location).expanduser())
    return S3Backend(os.fspath(location))


class LocalBackend:
    def __init__(self, root: Path) -> None:
        self.location = str(root)
        self._root = root.absolute()
        if root.is_symlink() and not root.exists():
            raise StoreError(f"{root} is a link to {root.readlink()}, which does not exist")
        if root.exists() and not root.is_dir():
            raise StoreError(f"{root} is a file, not a simstudy store")

    @retry_transient_errors
    def read(self, key: str) -> bytes | None:
        try:
            return (self._root / key).read_bytes()
        except FileNotFoundError, NotADirectoryError:
            return None

    @retry_transient_errors
    def read_suffix(self, key: str, byte_count: int) -> bytes | None:
        try:
            with (self._root / key).open("rb") as file:
                file.seek(max(file.seek(0, os.SEEK_END) - byte_count, 0))
                return file.read()
        except FileNotFoundError, NotADirectoryError:
            return None

    def get_identity(self) -> str:
        stat = self._root.stat()
        return f"{stat.st_dev}:{stat.st_ino}"

    @retry_transient_errors
    def write(self, key: str, content: bytes) -> None:
        path = self._root / key
        path.parent.mkdir(exist_ok=True)
        partial = path.with_name(uuid.uuid4().hex + PARTIAL_SUFFIX)
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
        descriptor = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some file systems cannot sync a directory
                raise
        finally:
            os.close(descriptor)

    def compare_and_swap(self, key: str, expected: bytes | None, content: bytes) -> None:
        if self.read(key) != expected:
            raise LockConflictError
        self.write(key, content)

    @retry_transient_errors
    def delete(self, key: str) -> None:
        (self._root / key).unlink(missing_ok=True)

    @retry_transient_errors
    def list_top_level(self) -> list[str]:
        return os.listdir(self._root) if self._root.is_dir() else []

    @retry_transient_errors
    def list_files(self) -> dict[str, FileInfo]:
        files = {}
        for path in (*self._root.glob("*"), *self._root.glob("*/*")):
            # The lease's own partial file may be renamed at any moment.
            with suppress(FileNotFoundError):
                if path.is_file():
                    stat = path.stat()
                    files[path.relative_to(self._root).as_posix()] = FileInfo(stat.st_size, stat.st_mtime)
        return files

    @retry_transient_errors
    def get_modified_time(self, key: str) -> float:
        return (self._root / key).stat().st_mtime

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        new_directories = [
            directory for directory in (self._root, *self._root.parents) if not directory.exists()
        ]
        try:
            self._root.mkdir(parents=True, exist_ok=True)
            lock = (self._root / LOCK_KEY).open("ab")
        except OSError as error:
            raise StoreError(f"cannot write a store at {self.location}: {error.strerror}") from None
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(0.1)  # for the owner to write its lease
                raise LockConflictError from None
            except OSError:
                pass  # a file system without locks: only the lease protects it
            if os.fstat(lock.fileno()).st_nlink == 0:
                raise LockConflictError
            try:
                yield
            finally:
                if self.list_top_level() == [LOCK_KEY]:
                    self.delete(LOCK_KEY)
                    with suppress(OSError):
                        for directory in new_directories:
                            directory.rmdir()
