"""Limits a store to one writer. The owner renews a lease, which expires if the owner is killed."""

import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, replace

import psutil

from simstudy.engine.errors import StoreError
from simstudy.engine.halts import RunError
from simstudy.engine.store.backend import LOCK_KEY, LockConflictError, StorageBackend

LEASE = ".simstudy-lease"
LEASE_SECONDS = 60

_held_tokens: set[str] = set()


@dataclass(frozen=True)
class LeaseOwner:
    """The content of the lease file. The field names are stored."""

    host: str
    pid: int
    started: float
    renewed: float
    # `StorageBackend.get_identity` of the leased store. A copy of the store has the lease file too.
    store: str = ""
    # Identifies one `Lease`, among all that its process has had.
    token: str = ""

    @property
    def is_active(self) -> bool:
        if self.host != socket.gethostname():
            return time.time() - self.renewed < LEASE_SECONDS
        if self.pid == os.getpid():  # the file remains if the storage was down when the lease was released
            return self.token in _held_tokens
        try:
            process = psutil.Process(self.pid)
            return abs(process.create_time() - self.started) < 5 and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    def __str__(self) -> str:
        return f"process {self.pid} on {self.host}"


def _parse_owner(content: bytes | None) -> LeaseOwner | None:
    try:
        return LeaseOwner(**json.loads(content or b""))
    except ValueError, TypeError:
        return None


def _parse_active_owner(backend: StorageBackend, content: bytes | None) -> LeaseOwner | None:
    if (owner := _parse_owner(content)) is None:
        return None
    # Another host may mount the same directory under another identity, so there the lease must expire.
    if owner.store and owner.host == socket.gethostname() and owner.store != backend.get_identity():
        return None
    return owner if owner.is_active else None


def read_active_owner(backend: StorageBackend) -> LeaseOwner | None:
    return _parse_active_owner(backend, backend.read(LEASE))


class Lease:
    """A lease that this process owns. Creating it raises `LockConflictError` if another is active."""

    def __init__(self, backend: StorageBackend) -> None:
        self._backend = backend
        started = psutil.Process().create_time()
        self._owner = LeaseOwner(
            socket.gethostname(), os.getpid(), started, 0, backend.get_identity(), uuid.uuid4().hex
        )
        self._write_lock = threading.Lock()
        self._content = backend.read(LEASE)
        if _parse_active_owner(backend, self._content):
            raise LockConflictError
        _held_tokens.add(self._owner.token)
        try:
            self._write_lease()
        except BaseException:
            _held_tokens.discard(self._owner.token)
            raise

    def _is_own(self, content: bytes | None) -> bool:
        return (owner := _parse_owner(content)) is not None and owner.token == self._owner.token

    def _write_lease(self) -> None:
        with self._write_lock:
            content = json.dumps(asdict(replace(self._owner, renewed=time.time()))).encode()
            try:
                self._backend.compare_and_swap(LEASE, self._content, content)
            except LockConflictError:
                # An earlier write may have succeeded although it reported an error.
                if not self._is_own(current := self._backend.read(LEASE)):
                    raise
                self._backend.compare_and_swap(LEASE, current, content)
            self._content = content

    def renew(self) -> None:
        """Renew the lease, or raise `RunError`. Call before writing: a suspended run may have lost it."""
        try:
            self._write_lease()
        except LockConflictError:
            raise RunError(f"{self._backend.location} was removed or taken over by another run") from None

    def renew_periodically(self, stop_event: threading.Event) -> None:
        while not stop_event.wait(LEASE_SECONDS / 6):
            with suppress(OSError, RunError):  # the next write gets the same error, and reports it
                self.renew()

    def release(self) -> None:
        _held_tokens.discard(self._owner.token)
        with suppress(OSError):
            if self._is_own(self._backend.read(LEASE)):
                self._backend.delete(LEASE)


@contextmanager
def acquire_lease(backend: StorageBackend) -> Iterator[Lease]:
    """Hold and renew the store's lease. Raise `StoreError` if another run has it."""
    with ExitStack() as stack:
        try:
            _enter_lock(stack, backend)
            lease = Lease(backend)
        except LockConflictError:
            raise StoreError(_format_conflict_message(backend)) from None
        stack.callback(lease.release)
        stop_event = threading.Event()
        renewal_thread = threading.Thread(target=lease.renew_periodically, args=(stop_event,), daemon=True)
        renewal_thread.start()
        stack.callback(renewal_thread.join)
        stack.callback(stop_event.set)
        yield lease


def _enter_lock(stack: ExitStack, backend: StorageBackend) -> None:
    try:
        stack.enter_context(backend.acquire_lock())
    except LockConflictError:
        owner = _parse_owner(backend.read(LEASE))
        if owner is None or owner.host == socket.gethostname() or owner.is_active:
            raise
        # An NFS server can keep a dead node's lock indefinitely. A new file has a new lock.
        backend.delete(LOCK_KEY)
        stack.enter_context(backend.acquire_lock())


def _format_conflict_message(backend: StorageBackend) -> str:
    owner = read_active_owner(backend)
    message = f"{backend.location} is in use by another run" + (f": {owner}" if owner else "")
    if owner and owner.host != socket.gethostname():
        remaining_seconds = owner.renewed + LEASE_SECONDS - time.time()
        message += f". If that run was killed, its lease runs out in {remaining_seconds:.0f} s"
    return message
