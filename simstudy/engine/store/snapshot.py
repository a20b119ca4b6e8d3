"""Reads a store's root and per-cell tables as they were at one instant, also while a run writes them."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from simstudy.engine.hashing import compute_digest
from simstudy.engine.store.arrays import ROOT_KEY, ArrayMetadata, parse_root
from simstudy.engine.store.backend import StorageBackend, map_in_threads
from simstudy.engine.store.manifest import Manifest, get_checksum
from simstudy.engine.store.names import check_stored_names
from simstudy.engine.store.redundancy import INCIDENT_CHECKSUMS
from simstudy.engine.store.variables import get_write_stage

# The attributes that give the per-cell tables their meaning. The others only describe runs.
_TABLE_ATTRIBUTES = ("axes", "definitions", "metrics", "settings")


@dataclass(frozen=True)
class Snapshot:
    root: bytes
    attrs: dict[str, Any]
    arrays: dict[str, ArrayMetadata]
    # By array name, each per-cell table and coordinate, or None if the file is missing.
    tables: dict[str, bytes | None]
    # The names of the tables that are missing or do not match the manifest.
    mismatched: set[str]


def read_snapshot(backend: StorageBackend, manifest: Manifest) -> Snapshot:
    """Retry until the files match `manifest`, or until it stops changing and the mismatch is real."""
    contents: dict[str, bytes | None] = {}

    def is_current(array: ArrayMetadata) -> bool:
        content = contents.get(array.get_chunk_key())
        return content is not None and manifest.accepts_checksum(array.get_chunk_key(), get_checksum(content))

    def get_stage(array: ArrayMetadata) -> int:
        return get_write_stage(array.name, array.role)

    while True:
        root = backend.read(ROOT_KEY)
        attrs, arrays = parse_root(backend, root)
        tables = [array for array in arrays.values() if not array.per_replicate]
        # Without a manifest, only the reverse of the write order gives a consistent read.
        for _, batch in groupby(sorted(tables, key=get_stage, reverse=True), get_stage):
            keys = [array.get_chunk_key() for array in batch if not is_current(array)]
            contents.update(zip(keys, map_in_threads(backend.read, keys), strict=True))
        is_root_current = manifest.accepts_checksum(ROOT_KEY, compute_root_checksum(attrs, arrays))
        if (is_root_current and all(map(is_current, tables))) or not manifest.reload_entries():
            break
    check_stored_names(backend, arrays)
    if not is_root_current:
        _remove_foreign_entries(manifest, attrs, arrays)
    assert root is not None
    mismatched = {array.name for array in tables if not is_current(array)}
    return Snapshot(
        root, attrs, arrays, {array.name: contents[array.get_chunk_key()] for array in tables}, mismatched
    )


def compute_root_checksum(attrs: Mapping[str, Any], arrays: Mapping[str, ArrayMetadata]) -> str:
    """Return "EPOCH:LAYOUT". Replicates are valid within one epoch, and tables within one layout."""
    layout = [
        (name, array.dims, array.shape, array.chunks, array.dtype, array.chunk_key_encoding)
        for name, array in sorted(arrays.items())
    ]
    text = json.dumps([layout, [attrs.get(name) for name in _TABLE_ATTRIBUTES]])
    return f"{attrs.get('epoch', '')}:{zlib.crc32(text.encode()):08x}"


def compute_epoch(
    attrs: Mapping[str, Any],
    arrays: Mapping[str, ArrayMetadata],
    old_attrs: Mapping[str, Any],
    old_arrays: Mapping[str, ArrayMetadata],
) -> str:
    """Keep the old epoch if the new root only adds cells or replicates; otherwise derive a new one."""

    def describe_root(attrs: Mapping[str, Any], arrays: Mapping[str, ArrayMetadata]) -> tuple[str, set[str]]:
        outputs = sorted(
            (name, array.dims, array.chunks) for name, array in arrays.items() if array.per_replicate
        )
        definitions = json.loads(attrs.get("definitions", "[]"))
        return json.dumps([attrs.get("revision"), outputs]), set(map(json.dumps, definitions))

    outputs, definitions = describe_root(attrs, arrays)
    old_outputs, old_definitions = describe_root(old_attrs, old_arrays)
    if "epoch" in old_attrs and outputs == old_outputs and old_definitions <= definitions:
        return str(old_attrs["epoch"])
    return compute_digest(old_attrs.get("epoch", ""), outputs, sorted(definitions))


def _remove_foreign_entries(
    manifest: Manifest, attrs: Mapping[str, Any], arrays: Mapping[str, ArrayMetadata]
) -> None:
    """The manifest describes another root: keep only the entries that also hold under this one."""
    checksums = manifest.checksums or {}
    epochs = {checksum.partition(":")[0] for checksum in checksums.get(ROOT_KEY, ())}
    if epochs == {attrs.get("epoch", "")}:
        manifest.remove_entries(array.get_chunk_key() for array in arrays.values() if not array.per_replicate)
        if checksums.get(INCIDENT_CHECKSUMS) != [""]:
            manifest.remove_entries([INCIDENT_CHECKSUMS])
    else:
        manifest.remove_entries(checksums.keys() - {ROOT_KEY})
