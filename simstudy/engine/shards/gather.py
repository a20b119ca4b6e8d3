"""Collects the replicates of some cells from several stores, and compares those that overlap."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from simstudy.engine.errors import StoreConflictError, StoreError
from simstudy.engine.incidents import IncidentGroup, read_listed_groups
from simstudy.engine.metrics.inference import STANDARD_OUTPUTS
from simstudy.engine.rounding import is_equal_to_rounding
from simstudy.engine.run.timings import has_timing_name
from simstudy.engine.shards.layout import ReplicateMap
from simstudy.engine.shards.simulator import INDEX_OUTPUT
from simstudy.engine.shards.sources import MergeSource
from simstudy.engine.store.variables import ReplicateOutcome

_NO_SOURCE = -1


class GatheredReplicates:
    """The replicates of `cells` in `sources`. Of several copies of a replicate, the first source's is used.

    Parameters
    ----------
    sources : sequence of MergeSource
        With whole stores before shards.
    cells : ndarray of shape (row_count,)
        Indices into the merged grid.
    limits : ndarray of shape (row_count,)
        Replicates from this index on are ignored.
    volatile_outputs : collection of str
        Additional outputs that may differ between two copies of a replicate.

    Attributes
    ----------
    values : dict of str to ndarray of shape (row_count, max(limits))
        "outcome", and the outputs.

    Raises
    ------
    StoreConflictError
        If two copies of a replicate differ by more than rounding.
    """

    def __init__(
        self,
        sources: Sequence[MergeSource],
        cells: np.ndarray,
        limits: np.ndarray,
        volatile_outputs: Collection[str],
    ) -> None:
        self._sources, self._cells, self._limits = sources, cells, limits
        self._volatile_outputs = set(volatile_outputs) - set(STANDARD_OUTPUTS)
        self._owners = np.full((len(cells), int(limits.max())), _NO_SOURCE, dtype=np.int32)
        self.values = {"outcome": np.zeros(self._owners.shape, dtype=np.int8)}
        for position, source in enumerate(sources):
            for rows, replicate_map in self._group_rows(source):
                self._add_replicates(position, rows, replicate_map)
            source.store.chunks.clear_cache()

    def count_contiguous(self) -> np.ndarray:
        """Return, for each row, the number of replicates before the first that no source has."""
        return np.asarray(np.logical_and.accumulate(self._owners != _NO_SOURCE, axis=1).sum(axis=1))

    def list_shard_incidents(self, row: int, stop: int) -> list[IncidentGroup]:
        """Return the incidents of the replicates below `stop` that come from shards, in their order."""
        groups = []
        for position, source in enumerate(self._sources):
            index = source.cell_indices[self._cells[row]]
            if not source.shard or index < 0 or not (replicate_map := source.replicate_maps[index]):
                continue
            for group in read_listed_groups(source.store.cells.incidents[index]):
                indices = replicate_map.to_study_indices(np.array(group.replicates))
                indices = indices[indices < stop]
                if replicates := sorted(indices[self._owners[row, indices] == position].tolist()):
                    groups.append(replace(group, replicates=replicates))
        return sorted(groups, key=lambda group: group.replicates[0])

    def compute_mean_seconds(self, row: int, replicates: slice) -> float:
        """Return the estimator's mean running time in the sources of `replicates`, or NaN if unmeasured."""
        positions, counts = np.unique(self._owners[row, replicates], return_counts=True)
        seconds = [self._read_mean_seconds(self._sources[position], row) for position in positions]
        return float(np.average(seconds, weights=counts))

    def _read_mean_seconds(self, source: MergeSource, rows: int | np.ndarray) -> np.ndarray:
        if "mean_seconds" not in source.store.arrays:
            return np.full(np.shape(rows), np.nan)
        return np.asarray(
            source.store.cells.get_column("mean_seconds")[source.cell_indices[self._cells[rows]]]
        )

    def _group_rows(self, source: MergeSource) -> Iterator[tuple[np.ndarray, ReplicateMap | None]]:
        """Yield the rows that have replicates in `source`, grouped by their map."""
        rows_by_map: dict[ReplicateMap | None, list[int]] = {}
        attempted = source.store.cells.attempted
        for row, index in enumerate(source.cell_indices[self._cells].tolist()):
            if index >= 0 and attempted[index]:
                rows_by_map.setdefault(source.replicate_maps[index] if source.shard else None, []).append(row)
        return ((np.array(rows), replicate_map) for replicate_map, rows in rows_by_map.items())

    def _add_replicates(self, position: int, rows: np.ndarray, replicate_map: ReplicateMap | None) -> None:
        source = self._sources[position]
        chunks, source_cells = source.store.chunks, source.cell_indices[self._cells[rows]]
        counts = source.store.cells.attempted[source_cells, None]
        local_indices = np.arange(counts.max())
        study_indices = replicate_map.to_study_indices(local_indices) if replicate_map else local_indices
        is_stored = (local_indices < counts) & (study_indices < self._limits[rows, None])
        row_offsets, columns = np.nonzero(is_stored)
        target = rows[row_offsets], study_indices[columns]
        values = {
            name: chunks.read(name, source_cells, 0, len(local_indices))[is_stored] for name in chunks.arrays
        }
        if replicate_map and INDEX_OUTPUT in values:
            recorded_indices = values.pop(INDEX_OUTPUT)
            if (np.isfinite(recorded_indices) & (recorded_indices != target[1])).any():
                raise StoreError(f"{source.location} is damaged: delete it, and run the shard again")
        for name in values.keys() - self.values.keys():
            self.values[name] = np.full(self._owners.shape, np.nan)

        is_new = self._owners[target] == _NO_SOURCE
        lost = ReplicateOutcome.LOST.value
        overlap = np.flatnonzero(
            ~is_new & (values["outcome"] != lost) & (self.values["outcome"][target] != lost)
        )
        if overlap.size:
            overlap_values = {name: array[overlap] for name, array in values.items()}
            self._compare_overlap(source, (target[0][overlap], target[1][overlap]), overlap_values)
        new_target = target[0][is_new], target[1][is_new]
        self._owners[new_target] = position
        for name, array in values.items():
            self.values[name][new_target] = array[is_new]

    def _compare_overlap(
        self, source: MergeSource, target: tuple[np.ndarray, np.ndarray], values: dict[str, np.ndarray]
    ) -> None:
        for name in sorted(
            self.values.keys() - self._volatile_outputs, key=lambda name: name not in STANDARD_OUTPUTS
        ):
            expected = self.values[name][target]
            actual = values.get(name, np.full(len(expected), np.nan))
            if has_timing_name(name) and np.isfinite(self._read_mean_seconds(source, target[0])).all():
                continue
            if (different := np.flatnonzero(~is_equal_to_rounding(actual, expected))).size:
                index = different[0]
                row, replicate = target[0][index], target[1][index]
                other = self._sources[self._owners[row, replicate]]
                cell = source.store.describe_cell(source.cell_indices[self._cells[row]])
                message = (
                    f"two stores have different results for one replicate, so nothing was merged:\n"
                    f"  {cell}: {name} of replicate {replicate} is\n"
                    f"  {expected[index]:.17g} in {other.location}\n"
                    f"  {actual[index]:.17g} in {source.location}\n"
                    "They were computed with different libraries, environment variables or files. "
                    "Delete the wrong store, and compute it again."
                )
                if name not in (*STANDARD_OUTPUTS, "outcome"):
                    message += f" If {name} is not reproducible, set `volatile_outputs: [{name}]`."
                raise StoreConflictError(message)
