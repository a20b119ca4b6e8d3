"""The single-chunk arrays of a store (per-cell columns and coordinates), buffered in memory."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from simstudy.engine.store.arrays import ArrayMetadata
from simstudy.engine.store.backend import map_in_threads
from simstudy.engine.store.manifest import Manifest
from simstudy.engine.store.redundancy import make_redundant_entries
from simstudy.engine.store.variables import SUMMARY_ROLES, WriteStage, get_write_stage

# Anything that indexes a flat NumPy array: an index, an array of indices, a mask or a slice.
CellSelector = Any
ALL_CELLS = slice(None)


class TableBuffer:
    """Flat arrays by name, with dirty tracking and the two write orders. Internal to this package."""

    def __init__(
        self, manifest: Manifest, arrays: Mapping[str, ArrayMetadata], renew_lease: Callable[[], None]
    ) -> None:
        self.values: dict[str, np.ndarray] = {}
        self.dirty: set[str] = set()
        self._manifest, self._arrays, self._renew_lease = manifest, arrays, renew_lease
        self._written_hashes: dict[str, bytes] = {}
        # For each dirty table that metric evaluation writes, its values as of the last write.
        self._previous: dict[str, np.ndarray] = {}

    def __getitem__(self, name: str) -> np.ndarray:
        return self.values[name]

    def list_variables(self, *roles: str) -> list[str]:
        return [name for name, array in self._arrays.items() if array.role in roles]

    def assign(self, name: str, cells: CellSelector, values: Any) -> None:
        if name not in self.dirty:
            self.dirty.add(name)
            if name == "summarised" or self._arrays[name].role in SUMMARY_ROLES:
                self._previous[name] = self.values[name].copy()
        self.values[name][cells] = values

    def clear(self, names: Iterable[str], cells: CellSelector) -> None:
        for name in names:
            self.assign(name, cells, self._arrays[name].fill_value)

    def write_progress(self) -> None:
        """Write the dirty tables in ascending `WriteStage`: a claim follows the data that it describes."""
        batches = self._group_dirty_tables()
        for stage in WriteStage:
            if stage is WriteStage.METRIC_BASIS:
                self._retract_superseded_metrics()
            self.write_batch(batches[stage])
        self._mark_clean()

    def write_invalidations(self, is_store_visible: bool = True) -> None:
        """Write the dirty tables in descending `WriteStage`, or in one batch if the store has no root."""
        batches = self._group_dirty_tables()
        if is_store_visible:
            for stage in reversed(WriteStage):
                self.write_batch(batches[stage])
        else:
            self.write_batch({name: self.values[name] for name in self.dirty})
        self._mark_clean()

    def write_batch(self, tables: Mapping[str, np.ndarray]) -> None:
        """Write, in any order, those of `tables` that differ from what this buffer last wrote."""
        if not tables:
            return
        encoded = map_in_threads(lambda name: self._arrays[name].encode(tables[name]), tables)
        contents, hashes, checksums = {}, {}, dict[str, str]()
        for name, content in zip(tables, encoded, strict=True):
            key, content_hash = self._arrays[name].get_chunk_key(), hashlib.sha256(content).digest()
            if self._written_hashes.get(key) != content_hash:
                contents[key], hashes[key] = content, content_hash
                checksums |= make_redundant_entries(self._arrays[name], tables[name])
        self._manifest.write_files(contents, checksums)
        self._written_hashes.update(hashes)

    def _group_dirty_tables(self) -> dict[WriteStage, dict[str, np.ndarray]]:
        if self.dirty:
            self._renew_lease()
        batches: dict[WriteStage, dict[str, np.ndarray]] = {stage: {} for stage in WriteStage}
        for name in self.dirty:
            batches[get_write_stage(name, self._arrays[name].role)][name] = self.values[name]
        return batches

    def _retract_superseded_metrics(self) -> None:
        """Erase on disk the metric values of cells whose standard errors or counts are about to change.

        They are separate files, so overwriting them in any order would pair a value with another's error.
        """
        is_superseded = np.zeros(len(self.values["summarised"]), dtype=bool)
        for name, previous in self._previous.items():
            is_set = ~np.isnan(previous) if previous.dtype.kind == "f" else previous.astype(bool)
            is_superseded |= is_set & (previous != self.values[name])
        if not is_superseded.any():
            return
        for names in (["summarised"], self.list_variables("metric")):
            tables = {name: self._previous[name].copy() for name in names if name in self._previous}
            for name, values in tables.items():
                values[is_superseded] = self._arrays[name].fill_value
            self.write_batch(tables)

    def _mark_clean(self) -> None:
        self.dirty.clear()
        self._previous.clear()
