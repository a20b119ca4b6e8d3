"""Rewrites the replicates of a store that has outgrown the chunk shape chosen at its creation."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from simstudy.engine.store.backend import map_in_threads
from simstudy.engine.store.chunks import choose_chunk_shape
from simstudy.engine.store.study_store import StudyStore
from simstudy.engine.store.validation import get_chunk_keys

# A store is rewritten if it would need twice the chunks of a new one, and this many more.
MIN_EXCESS_CHUNKS = 16


def rechunk_if_outgrown(store: StudyStore, group_size: int) -> None:
    """Give a committed `store` the chunk shape of a new one, if its requested replicates need that.

    The new chunks take the unused key encoding, and one write of the root activates them. After a kill,
    recovery removes the chunks of whichever layout the root does not describe.
    """
    outcome, old_chunks, attempted = store.arrays["outcome"], store.chunks, store.cells.attempted
    chunk_shape = choose_chunk_shape(store.shape, outcome.shape[-1], group_size)
    chunk_count = _count_chunks(outcome.shape, outcome.chunks)
    if chunk_count <= 2 * _count_chunks(outcome.shape, chunk_shape) + MIN_EXCESS_CHUNKS:
        return
    # Not if most chunks are already written, or if few cells are requested: the copy would save nothing.
    final_indices = old_chunks.list_chunk_indices(np.maximum(attempted, store.cells.requested))
    if len(final_indices) <= 2 * len(old_chunks.list_chunk_indices(attempted)) + MIN_EXCESS_CHUNKS:
        return
    old_keys = get_chunk_keys(store)
    encoding = "v2" if outcome.chunk_key_encoding == "default" else "default"
    arrays = {
        name: replace(array, chunks=chunk_shape, chunk_key_encoding=encoding)
        for name, array in old_chunks.arrays.items()
    }
    new_chunks = store.open_empty_chunks(arrays)
    for block, column in new_chunks.list_chunk_indices(attempted):
        cells, start = new_chunks.get_block_cells(block), column * new_chunks.length
        stop = min(start + new_chunks.length, int(attempted[cells].max()))
        new_chunks.write(cells, start, {name: old_chunks.read(name, cells, start, stop) for name in arrays})
    new_chunks.flush()
    store.commit_chunk_layout(arrays)
    map_in_threads(store.backend.delete, old_keys)
    store.manifest.remove_entries(old_keys)


def _count_chunks(shape: Sequence[int], chunk_shape: Sequence[int]) -> int:
    return math.prod(math.ceil(size / length) for size, length in zip(shape, chunk_shape, strict=True))
