"""Finds the chunks of replicates that do not agree with a store's progress. Nothing here writes."""

import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress

import numpy as np

from simstudy.engine.store.arrays import CorruptChunkError, has_valid_checksum
from simstudy.engine.store.backend import map_in_threads
from simstudy.engine.store.chunks import ChunkIndex
from simstudy.engine.store.manifest import CHECKSUM_BYTES, get_checksum
from simstudy.engine.store.study_store import StudyStore
from simstudy.engine.store.variables import ReplicateOutcome

# The probability, for one cell, output and chunk, that valid NaNs are taken for an outdated file.
FALSE_ALARM_PROBABILITY = 1e-9
# Fixed by store format 1, the only one without a manifest. It is read without a study to supply them.
_PRIMARY_OUTPUTS = ("estimate", "lower", "upper", "p_value", "ise")


def get_chunk_keys(store: StudyStore) -> dict[str, ChunkIndex]:
    """Return the keys of the chunks that hold replicates below `attempted`."""
    indices = {
        chunk_index: store.chunks.get_grid_position(chunk_index)
        for chunk_index in store.chunks.list_chunk_indices(store.cells.attempted)
    }
    return {
        array.get_chunk_key(index): chunk_index
        for array in store.chunks.arrays.values()
        for chunk_index, index in indices.items()
    }


def read_checksums(store: StudyStore, keys: Collection[str], verify: bool) -> dict[str, str]:
    """Return the checksums of the `keys` that match the manifest. Only `verify` reads whole files."""

    def read_checksum(key: str) -> str | None:
        content = store.backend.read(key) if verify else store.backend.read_suffix(key, CHECKSUM_BYTES)
        if not content or (verify and not has_valid_checksum(content)):
            return None
        return get_checksum(content) if store.manifest.accepts_checksum(key, get_checksum(content)) else None

    checksums = zip(keys, map_in_threads(read_checksum, keys), strict=True)
    return {key: checksum for key, checksum in checksums if checksum is not None}


def check_store(store: StudyStore) -> None:
    """Raise `CorruptChunkError` unless every table and chunk is present and agrees with the progress."""
    if store.corrupt_tables:
        raise CorruptChunkError(store.backend, store.arrays[store.corrupt_tables[0]].get_chunk_key())
    keys = get_chunk_keys(store).keys()
    invalid = keys - read_checksums(store, keys, verify=False).keys() | find_outdated_chunks(store).keys()
    # If the manifest has changed, a live run has replaced those chunks since.
    if invalid and not store.manifest.reload_entries():
        raise CorruptChunkError(store.backend, min(invalid))


def find_outdated_chunks(store: StudyStore) -> dict[str, ChunkIndex]:
    """For a store without a manifest: infer from their values which chunks are older than `attempted`."""
    if store.manifest.checksums is not None:
        return {}
    chunks, outdated = store.chunks, {}
    # By cell: the replicates completed in earlier chunks, and how many of them have each output.
    counts = {name: np.zeros_like(store.cells.attempted) for name in chunks.arrays}
    for chunk_index in chunks.list_chunk_indices(store.cells.attempted):
        with suppress(CorruptChunkError):  # corrupt and missing chunks have their own check
            for name in _find_outdated_arrays(store, chunk_index, counts):
                outdated[chunks.arrays[name].get_chunk_key(chunks.get_grid_position(chunk_index))] = (
                    chunk_index
                )
    return outdated


def _find_outdated_arrays(
    store: StudyStore, chunk_index: ChunkIndex, counts: Mapping[str, np.ndarray]
) -> Iterator[str]:
    chunks = store.chunks
    cells, start = chunks.get_block_cells(chunk_index[0]), chunk_index[1] * chunks.length
    stop = start + chunks.length
    is_attempted = np.arange(start, stop) < store.cells.attempted[cells, None]
    outcome = chunks.read("outcome", cells, start, stop)
    if (is_attempted & (outcome == ReplicateOutcome.NOT_RUN)).any():
        yield "outcome"
    is_completed = is_attempted & (outcome == ReplicateOutcome.COMPLETED)
    counts["outcome"][cells] += is_completed.sum(axis=1)
    lacks_primary = is_completed.copy()
    for name in chunks.outputs:
        has_value = is_completed & ~np.isnan(chunks.read(name, cells, start, stop))
        if name in _PRIMARY_OUTPUTS:
            lacks_primary &= ~has_value
        counts[name][cells] += has_value.sum(axis=1)
        is_trailing = ~np.logical_or.accumulate(has_value[:, ::-1], axis=1)[:, ::-1]
        trailing_counts = (is_completed & is_trailing).sum(axis=1)
        if any(
            _is_improbable(counts["outcome"][cells[row]], counts[name][cells[row]], trailing_counts[row])
            for row in np.flatnonzero(trailing_counts * counts[name][cells])
        ):
            yield name
    # A completed replicate has a primary output, unless it omits an estimand or has only further outputs.
    has_any, has_standard = np.zeros((2, len(cells)), dtype=bool)
    for name in chunks.outputs:
        has_any |= counts[name][cells] > 0
        if name in (*_PRIMARY_OUTPUTS, "se"):
            has_standard |= counts[name][cells] > 0
    if "estimand" not in store.axes and (lacks_primary.any(axis=1) & (has_standard | ~has_any)).any():
        yield from (name for name in chunks.outputs if name in _PRIMARY_OUTPUTS)


def _is_improbable(completed_count: int, value_count: int, trailing_count: int) -> bool:
    """Whether exchangeable replicates would hardly ever leave the last `trailing_count` without a value."""

    def log_permutations(count: int) -> float:
        return math.lgamma(count + 1) - math.lgamma(count - value_count + 1)

    log_probability = log_permutations(completed_count - trailing_count) - log_permutations(completed_count)
    return log_probability < math.log(FALSE_ALARM_PROBABILITY)
