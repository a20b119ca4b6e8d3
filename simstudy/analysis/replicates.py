"""Reading a dataset's replicates in blocks that are aligned with its chunks."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import xarray as xr

from simstudy.analysis.cells import STORED_ORDER, build_cell_frame, get_axis_names, get_variables_by_role
from simstudy.engine.metrics import Replicates
from simstudy.engine.metrics.base import REPLICATE_TRUTH

MAX_BLOCK_VALUES = 8_000_000
# The role of a variable of packed bits, which marks the replicates that a filter kept.
MASK_ROLE = "mask"

CellIndex = tuple[int, ...]


class ReplicateReader:
    """A source of the replicates that each cell's stored metrics used, with one block in memory at a time.

    Parameters
    ----------
    dataset : xarray.Dataset
        A result of `sort_numeric_axes`, or a selection from one.
    outputs : sequence of str, optional
        The outputs to read, where the dataset has them, besides per-replicate truths. By default all.
    """

    def __init__(self, dataset: xr.Dataset, outputs: Sequence[str] | None = None) -> None:
        self.dataset = dataset
        self.axes = get_axis_names(dataset)
        self.shape = dataset["attempted"].shape
        self.outputs = [
            name
            for name in get_variables_by_role(dataset, "output")
            if outputs is None or name in (*outputs, REPLICATE_TRUTH)
        ]
        # An attribute has a trailing underscore if an axis has its name.
        attribute_names = [name.rstrip("_") for name in get_variables_by_role(dataset, "fact")]
        cells = build_cell_frame(dataset, attribute_names)
        self.counts = np.minimum(cells["summarised"], cells["attempted"]).to_numpy().reshape(self.shape)
        self.cell_attributes = {name: cells[name].to_numpy().reshape(self.shape) for name in attribute_names}
        self._masks = [dataset[name].values for name in get_variables_by_role(dataset, MASK_ROLE)]

    @property
    def is_filtered(self) -> bool:
        return bool(self._masks)

    def iterate_blocks(self) -> Iterator[list[list[int]]]:
        """Yield each block's indices along each axis. A chunk is split only if it exceeds the block size."""
        if not self.outputs:
            return
        chunk_sizes = self.dataset[self.outputs[0]].encoding.get("preferred_chunks", {})
        values_per_cell = max(int(self.counts.max()) * len(self.outputs), 1)
        capacity = max(MAX_BLOCK_VALUES // values_per_cell, 1)
        groups = {axis: self._group_by_chunk(axis, chunk_sizes.get(axis, math.inf)) for axis in self.axes}
        for axis in reversed(self.axes):
            groups[axis] = [
                list(part)
                for group in groups[axis]
                for part in itertools.batched(group, capacity, strict=False)
            ]
            capacity = max(capacity // max(map(len, groups[axis])), 1)
        # The remaining capacity merges small chunks into one read.
        for axis in reversed(self.axes):
            merge_count = min(capacity, len(groups[axis]))
            batches = itertools.batched(groups[axis], merge_count, strict=False)
            groups[axis] = [list(itertools.chain(*batch)) for batch in batches]
            capacity //= merge_count
        yield from map(list, itertools.product(*groups.values()))

    def _group_by_chunk(self, axis: str, chunk_size: float) -> list[list[int]]:
        stored_indices = {
            label: index for index, label in enumerate(self.dataset.encoding[STORED_ORDER][axis])
        }
        groups = defaultdict(list)
        for index, label in enumerate(self.dataset[axis].values.tolist()):
            groups[stored_indices[label] // chunk_size].append(index)
        return list(groups.values())

    def read_block(
        self, block: Sequence[Sequence[int]], start: int = 0, stop: float = math.inf
    ) -> dict[CellIndex, Replicates]:
        """Read the cells of `block` that have replicates from `start`, a multiple of 8, up to `stop`."""
        stop = int(min(stop, self.counts[np.ix_(*block)].max()))
        if stop <= start:
            return {}
        indexers = dict(zip(self.axes, map(_make_indexer, block), strict=True))
        indexers["replicate"] = slice(start, stop)
        outputs = {name: self.dataset[name].variable.isel(indexers).values for name in self.outputs}
        for packed in self._masks:
            mask = np.unpackbits(packed[np.ix_(*block)][..., start // 8 :], axis=-1, count=stop - start)
            outputs = {name: np.where(mask, array, np.nan) for name, array in outputs.items()}
        return {
            index: Replicates(
                {name: array[block_index][: self.counts[index] - start] for name, array in outputs.items()},
                {name: array[index] for name, array in self.cell_attributes.items()},
            )
            for block_index, index in zip(
                np.ndindex(*map(len, block)), itertools.product(*block), strict=True
            )
            if self.counts[index] > start
        }

    def iterate_windows(self) -> Iterator[tuple[int, dict[CellIndex, Replicates]]]:
        """Yield each block's first replicate and its cells. A cell that exceeds a block is read in parts."""
        length = max(MAX_BLOCK_VALUES // max(len(self.outputs), 1) // 8, 1) * 8
        for block in self.iterate_blocks():
            for start in range(0, int(self.counts[np.ix_(*block)].max()), length):
                yield start, self.read_block(block, start, start + length)

    def iterate_cells(self, baselines: np.ndarray | int = -1) -> Iterator[tuple[CellIndex, Replicates]]:
        """Yield each cell that has replicates. `baselines` is its baseline's estimator index, or -1."""
        for indices, cells in self.iterate_loaded_blocks(baselines):
            # Popped, so that each cell's cached intermediate results are freed.
            yield from ((index, cells.pop(index)) for index in indices)

    def iterate_loaded_blocks(
        self, baselines: np.ndarray | int = -1, reference: int = -1
    ) -> Iterator[tuple[list[CellIndex], dict[CellIndex, Replicates]]]:
        """Yield the indices of each block's cells that have replicates, and those cells by index.

        The mapping also has the cells of the estimator at index `reference`, unless that is -1.
        """
        baselines = np.broadcast_to(baselines, self.shape)
        for block in self.iterate_blocks():
            cells = self.read_block(block)
            estimators = [*block[-1], *({reference} - {-1})]
            required = {*estimators, *baselines[np.ix_(*block[:-1], estimators)].ravel().tolist()}
            missing = sorted(required - {-1, *block[-1]})
            loaded = cells | (self.read_block([*block[:-1], missing]) if missing else {})
            with_baselines = {
                index: Replicates(
                    cell.outputs, cell.cell_attributes, loaded.get((*index[:-1], int(baselines[index])))
                )
                for index, cell in loaded.items()
            }
            yield list(cells), with_baselines


def find_results(cell: Replicates) -> np.ndarray:
    """Return the mask of the replicates in which the estimator returned any output."""
    mask = np.zeros(len(cell.get_output("estimate")), dtype=bool)
    for name in cell.outputs.keys() - {REPLICATE_TRUTH}:
        mask |= ~np.isnan(cell.outputs[name])
    return mask


def _make_indexer(indices: Sequence[int]) -> slice | list[int]:
    """Return a slice for consecutive `indices`, which Zarr reads much faster than a list."""
    span = range(indices[0], indices[-1] + 1)
    return slice(span.start, span.stop) if list(span) == list(indices) else list(indices)
