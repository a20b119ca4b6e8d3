"""Reads and writes the per-replicate arrays through a bounded write-back cache of their chunks."""

import math
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from simstudy.engine.store.arrays import ArrayMetadata, make_fill_array
from simstudy.engine.store.backend import map_in_threads
from simstudy.engine.store.manifest import Manifest
from simstudy.engine.store.variables import ReplicateOutcome

CACHE_BYTES = 160 << 20

ChunkIndex = tuple[int, int]
"""A chunk: its block of cells, and its column along the replicates."""


def choose_chunk_shape(shape: Sequence[int], replicates: int, group_size: int) -> tuple[int, ...]:
    """Return a shape of about 1 MB of floats, so that a group's chunks fit the cache and axes can grow."""
    value_count = 1 << (18 if math.prod(shape) * replicates > 1 << 26 else 17)
    max_length = max(min((1 << 21) // group_size, 1 << 15), 128)
    length = _compute_part_size(replicates, max_length) if replicates > 1024 else min(1024, max_length)
    capacity, block_shape = value_count // length, []
    for size in reversed(shape):
        block_shape.append(_compute_part_size(size, capacity))
        capacity //= block_shape[-1]
    while capacity > 1:
        block_shape[block_shape.index(min(block_shape))] *= 2
        capacity //= 2
    return (*reversed(block_shape), length)


def _compute_part_size(size: int, max_size: int) -> int:
    """Return the part size that splits `size` into the fewest equal parts of at max_counts `max_size`."""
    return math.ceil(size / math.ceil(size / max_size))


class ReplicateChunks:
    """The outputs and outcomes of replicates, by cell index.

    A block is the set of cells that share chunks. `block` gives each cell's block, and `length` the number of
    replicates in a chunk. `attempted` distinguishes a missing chunk from one that was never written.
    """

    def __init__(
        self,
        manifest: Manifest,
        arrays: Mapping[str, ArrayMetadata],
        attempted: np.ndarray,
        renew_lease: Callable[[], None],
    ) -> None:
        self.arrays = dict(arrays)
        self._manifest, self._attempted, self._renew_lease = manifest, attempted, renew_lease
        *self._shape, _ = arrays["outcome"].shape
        *self._block_shape, self.length = arrays["outcome"].chunks
        self._grid_shape = [
            math.ceil(size / block_size)
            for size, block_size in zip(self._shape, self._block_shape, strict=True)
        ]
        positions = np.unravel_index(np.arange(len(attempted)), self._shape)
        blocks, rows = np.divmod(positions, np.array(self._block_shape)[:, None])
        self.block = np.ravel_multi_index(tuple(blocks), self._grid_shape)
        self._row = np.ravel_multi_index(tuple(rows), self._block_shape)
        self._cells_by_block = np.argsort(self.block, kind="stable")
        self._block_bounds = np.searchsorted(
            self.block[self._cells_by_block], np.arange(math.prod(self._grid_shape) + 1)
        )
        self._cache: OrderedDict[tuple[str, ChunkIndex], np.ndarray] = OrderedDict()
        self._cached_bytes = 0
        self._dirty: set[ChunkIndex] = set()

    @property
    def outputs(self) -> list[str]:
        return [name for name in self.arrays if name != "outcome"]

    def get_block_cells(self, block: int) -> np.ndarray:
        return self._cells_by_block[self._block_bounds[block] : self._block_bounds[block + 1]]

    def get_grid_position(self, chunk_index: ChunkIndex) -> tuple[int, ...]:
        return (*map(int, np.unravel_index(chunk_index[0], self._grid_shape)), chunk_index[1])

    def list_chunk_indices(self, counts: np.ndarray) -> list[ChunkIndex]:
        """Return the chunks that contain each cell's first `counts` replicates."""
        max_counts = np.maximum.reduceat(counts[self._cells_by_block], self._block_bounds[:-1])
        return [
            (block, column)
            for block, max_count in enumerate(max_counts)
            for column in range(math.ceil(max_count / self.length))
        ]

    def read(self, name: str, cells: np.ndarray, start: int, stop: int) -> np.ndarray:
        """Return the replicates from `start` to `stop` of the array `name`, with one row for each cell."""
        values = np.empty((len(cells), stop - start), self.arrays[name].dtype)
        for chunk_index, array_part, chunk_part in self._iterate_parts(cells, start, stop):
            values[array_part] = self._load_chunk(name, chunk_index)[chunk_part]
            self._evict_chunks()
        return values

    def write(self, cells: np.ndarray, start: int, values: Mapping[str, np.ndarray]) -> None:
        """Cache replicates from `start` on. `values` must have "outcome"; missing outputs become NaN."""
        for chunk_index, array_part, chunk_part in self._iterate_parts(
            cells, start, start + values["outcome"].shape[1]
        ):
            for name, chunk in self._open_for_writing(chunk_index).items():
                chunk[chunk_part] = values[name][array_part] if name in values else math.nan
            self._evict_chunks()

    def write_output(self, name: str, cells: np.ndarray, start: int, values: np.ndarray) -> None:
        """Replace one output of stored replicates from `start` on."""
        for chunk_index, array_part, chunk_part in self._iterate_parts(cells, start, start + values.shape[1]):
            self._open_for_writing(chunk_index)[name][chunk_part] = values[array_part]
            self._evict_chunks()

    def truncate_chunk(self, chunk_index: ChunkIndex, counts: np.ndarray) -> None:
        """Erase the replicates beyond each cell's count, and the outputs of incomplete ones."""
        row_counts = np.zeros(math.prod(self._block_shape), dtype=int)
        row_counts[self._row[self.get_block_cells(chunk_index[0])]] = counts - chunk_index[1] * self.length
        is_uncommitted = np.arange(self.length) >= row_counts[:, None]
        outcome = self._load_chunk("outcome", chunk_index)
        has_no_output = is_uncommitted | (outcome != ReplicateOutcome.COMPLETED.value)
        if outcome[is_uncommitted].any() or any(
            not np.isnan(self._load_chunk(name, chunk_index)[has_no_output]).all() for name in self.outputs
        ):
            chunks = self._open_for_writing(chunk_index)
            chunks.pop("outcome")[is_uncommitted] = ReplicateOutcome.NOT_RUN
            for chunk in chunks.values():
                chunk[has_no_output] = math.nan
        self._evict_chunks()

    def flush(self) -> None:
        """Write the dirty chunks of every output, then of `outcome`. A missing chunk is thus an error."""
        if not self._dirty:
            return
        self._renew_lease()
        for names in (self.outputs, ["outcome"]):
            keys = [(name, chunk_index) for chunk_index in self._dirty for name in names]
            self._manifest.write_files(dict(map_in_threads(self._encode_chunk, keys)))
        self._dirty.clear()

    def clear_cache(self) -> None:
        """Empty the cache, which must have no dirty chunks."""
        self._cache.clear()
        self._cached_bytes = 0

    def _encode_chunk(self, key: tuple[str, ChunkIndex]) -> tuple[str, bytes]:
        array = self.arrays[key[0]]
        return array.get_chunk_key(self.get_grid_position(key[1])), array.encode(self._cache[key])

    def _open_for_writing(self, chunk_index: ChunkIndex) -> dict[str, np.ndarray]:
        chunks = {name: self._load_chunk(name, chunk_index) for name in self.arrays}
        self._dirty.add(chunk_index)
        return chunks

    def _iterate_parts(
        self, cells: np.ndarray, start: int, stop: int
    ) -> Iterator[tuple[ChunkIndex, tuple[np.ndarray, slice], tuple[np.ndarray, slice]]]:
        """Yield each chunk in the range, with its part's indices in the caller's array and in the chunk."""
        blocks = self.block[cells]
        for block in dict.fromkeys(blocks.tolist()):
            selected = np.flatnonzero(blocks == block)
            rows = self._row[cells[selected]]
            for column in range(start // self.length, math.ceil(stop / self.length)):
                offset = column * self.length
                low, high = max(start, offset), min(stop, offset + self.length)
                array_part, chunk_part = slice(low - start, high - start), slice(low - offset, high - offset)
                yield (block, column), (selected, array_part), (rows, chunk_part)

    def _load_chunk(self, name: str, chunk_index: ChunkIndex) -> np.ndarray:
        if (name, chunk_index) in self._cache:
            self._cache.move_to_end((name, chunk_index))
            return self._cache[name, chunk_index]
        array, position = self.arrays[name], self.get_grid_position(chunk_index)
        content = self._manifest.read_file(array.get_chunk_key(position))
        if (
            content is None
            and self._attempted[self.get_block_cells(chunk_index[0])].max() <= chunk_index[1] * self.length
        ):
            values = make_fill_array(array.dtype, math.prod(array.chunks))
        else:
            values = array.decode(self._manifest.backend, content, position)
        self._cache[name, chunk_index] = values.reshape(-1, self.length)
        self._cached_bytes += values.nbytes
        return self._cache[name, chunk_index]

    def _evict_chunks(self) -> None:
        while self._cached_bytes > CACHE_BYTES:
            oldest = next(iter(self._cache))
            if oldest[1] in self._dirty:
                self.flush()
            self._cached_bytes -= self._cache.pop(oldest).nbytes
