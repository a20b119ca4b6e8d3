"""Detects array names that a file system treats as one directory, such as `n` and `N` on macOS."""

import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from itertools import combinations

from simstudy.engine.errors import StoreError
from simstudy.engine.store.arrays import ArrayMetadata
from simstudy.engine.store.backend import PARTIAL_SUFFIX, StorageBackend


def check_new_names(backend: StorageBackend, names: Iterable[str]) -> None:
    """Raise `StoreError` if the file system would merge two of `names`. Writes a temporary file."""
    for first, second in _find_similar_names(names):
        backend.write(first + PARTIAL_SUFFIX, b"")
        is_merged = backend.read(second + PARTIAL_SUFFIX) is not None
        backend.delete(first + PARTIAL_SUFFIX)
        if is_merged:
            raise StoreError(
                f"{backend.location} is on a file system that does not distinguish the names {first!r} and "
                f"{second!r}: rename one of them, or put the store on a case-sensitive file system"
            )


def check_stored_names(backend: StorageBackend, arrays: Mapping[str, ArrayMetadata]) -> None:
    """Raise `StoreError` if two arrays share a directory, as on a case-insensitive file system."""
    for first, second in _find_similar_names(arrays):
        expected = dict(arrays[name].render_metadata_file() for name in (first, second))
        actual = set(map(backend.read, expected))
        if len(actual) < len(set(expected.values())) and None not in actual:
            raise StoreError(
                f"{backend.location} is on a file system that does not distinguish the names {first!r} and "
                f"{second!r}, so one array has overwritten the other: copy the original store to a "
                "case-sensitive file system"
            )


def _find_similar_names(names: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yield the pairs that differ only in case or in Unicode normalization."""
    groups: dict[str, list[str]] = {}
    for name in sorted(names):
        groups.setdefault(unicodedata.normalize("NFD", name.upper().casefold()), []).append(name)
    for group in groups.values():
        yield from combinations(group, 2)
