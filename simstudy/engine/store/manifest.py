"""The checksum that each file of a store must have, so that files from different times are never combined."""

import json
import threading
import zlib
from collections.abc import Iterable, Mapping

from simstudy.engine.store.backend import MANIFEST, StorageBackend, map_in_threads

CHECKSUM_BYTES = 4
# Starts the names of the files of `run.journal`.
JOURNAL_PREFIX = ".simstudy-journal-"


def get_checksum(content: bytes) -> str:
    """Return the CRC-32C that ends a chunk."""
    return content[-CHECKSUM_BYTES:].hex()


class Manifest:
    """A write-ahead record of the checksums that each key may have.

    Files are written in batches, and the manifest is saved before each. It lists both the old and the new
    checksum for the keys of that batch, and one checksum for every other key. So any set of files that
    matches a manifest is a state that a kill could have left, in whatever order the files were copied.

    A format-1 store has no manifest. Then `checksums` is None, and every file matches.
    """

    def __init__(self, backend: StorageBackend) -> None:
        self.backend = backend
        self.checksums: dict[str, list[str]] | None = None
        self._content: bytes | None = None
        self._sequence_number = 0
        self._lock = threading.Lock()
        self.reload_entries()

    def reload_entries(self) -> bool:
        """Read the manifest again, and return whether another process has changed it."""
        with self._lock:
            content = self.backend.read(MANIFEST)
            if content == self._content:
                return False
            self._content = content
            header, _, body = (content or b"").partition(b"\n")
            if header == b"%08x" % zlib.crc32(body):
                self._sequence_number, self.checksums = json.loads(body)
            else:
                self.checksums = None
            return True

    def accepts_checksum(self, key: str, checksum: str) -> bool:
        checksums = self.checksums
        return checksums is None or checksum in checksums.get(key, ())

    def read_file(self, key: str) -> bytes | None:
        """Return a chunk's bytes, or None if it is missing or does not match the manifest."""
        while True:
            manifest_content, content = self._content, self.backend.read(key)
            if content is not None and self.accepts_checksum(key, get_checksum(content)):
                return content
            self.reload_entries()  # a live run may have replaced both
            if self._content == manifest_content:
                return None

    def write_files(self, contents: Mapping[str, bytes], checksums: Mapping[str, str] | None = None) -> None:
        """Write one batch, in any order. `checksums` overrides or adds to those that end the `contents`."""
        new = {key: get_checksum(content) for key, content in contents.items()} | dict(checksums or {})
        if self.checksums is not None and new:
            for key, checksum in new.items():
                self.checksums[key] = sorted({*self.checksums.get(key, ()), checksum})
            self.save()
        map_in_threads(lambda item: self.backend.write(*item), contents.items())
        if self.checksums is not None:
            self.checksums.update({key: [checksum] for key, checksum in new.items()})

    def reset_entries(self, checksums: Mapping[str, str]) -> None:
        """Replace every entry, in memory."""
        self.checksums = {key: [checksum] for key, checksum in checksums.items()}

    def remove_entries(self, keys: Iterable[str]) -> None:
        """Stop accepting `keys`, in memory."""
        if self.checksums is not None:
            for key in list(keys):
                self.checksums.pop(key, None)

    def save(self) -> None:
        # The sequence number makes every version distinct, so a reader can tell that none came in between.
        self._sequence_number += 1
        body = json.dumps([self._sequence_number, self.checksums], separators=(",", ":")).encode()
        content = b"%08x\n%b" % (zlib.crc32(body), body)
        self.backend.write(MANIFEST, content)
        self._content = content
