"""Manifest entries for the two tables that cannot be computed from the replicates."""

import base64
import json
import zlib
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from simstudy.engine.store.arrays import ArrayMetadata
from simstudy.engine.store.manifest import Manifest

# No file has these keys.
ATTEMPTED_BACKUP = "attempted/backup"
INCIDENT_CHECKSUMS = "incidents/by-cell"
INCIDENT_BUCKET_COUNT = 1024


def make_redundant_entries(array: ArrayMetadata, values: np.ndarray) -> Mapping[str, str]:
    """Return the manifest entries to write in the same batch as the table `array`."""
    if array.name == "attempted":
        return {ATTEMPTED_BACKUP: json.dumps([array.shape, base64.b64encode(array.encode(values)).decode()])}
    if array.name == "incidents":
        return {INCIDENT_CHECKSUMS: _compute_incident_checksums(values)}
    return {}


def restore_attempted(manifest: Manifest, array: ArrayMetadata) -> np.ndarray:
    """Return the counts that `manifest` was saved with, or zeros, flat and in the shape of `array`.

    Counting `outcome` would not do: it is written before the incidents of its replicates.
    """
    versions = []
    for backup in (manifest.checksums or {}).get(ATTEMPTED_BACKUP, ()):
        shape, content = json.loads(backup)
        if len(shape) == len(array.shape):
            values = replace(array, chunks=shape).decode(manifest.backend, base64.b64decode(content))
            overlap = tuple(slice(size) for size in np.minimum(shape, array.shape))
            versions.append(np.zeros(array.shape, array.dtype))
            versions[-1][overlap] = values.reshape(shape)[overlap]
    return np.asarray(np.min(versions or [np.zeros(array.shape, array.dtype)], axis=0)).reshape(-1)


def find_invalid_incidents(manifest: Manifest, incidents: np.ndarray) -> np.ndarray:
    """Return a mask of the cells whose entry in the damaged table `incidents` may be wrong."""
    buckets = _get_buckets(len(incidents))
    empty = ["0"] * (buckets[-1] + 1)
    actual = np.array(_compute_incident_checksums(incidents).split() or empty)
    is_valid = np.zeros(len(actual), dtype=bool)
    for checksums in (manifest.checksums or {}).get(INCIDENT_CHECKSUMS, ()):
        if len(expected := checksums.split() or empty) == len(actual):
            is_valid |= actual == expected
    return np.asarray(~is_valid[buckets])


def _compute_incident_checksums(incidents: np.ndarray) -> str:
    """Return a checksum for each bucket of consecutive cells, or "" if no cell has an incident."""
    cells = np.flatnonzero(incidents != "")
    checksums = [0] * min(len(incidents), INCIDENT_BUCKET_COUNT) if cells.size else []
    for cell, bucket in zip(cells.tolist(), _get_buckets(len(incidents))[cells].tolist(), strict=True):
        checksums[bucket] = zlib.crc32(f"{cell}{incidents[cell]}".encode(), checksums[bucket])
    return " ".join(f"{checksum:x}" for checksum in checksums)


def _get_buckets(cell_count: int) -> np.ndarray:
    return np.arange(cell_count) * min(cell_count, INCIDENT_BUCKET_COUNT) // cell_count
