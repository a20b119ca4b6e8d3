"""Restores a store to its committed state after a kill, corruption, an inconsistent copy or a redo."""

import re
import time
from collections.abc import Mapping

import numpy as np

from simstudy.engine.store.arrays import ROOT_KEY, CorruptChunkError
from simstudy.engine.store.backend import PARTIAL_SUFFIX, FileInfo, map_in_threads
from simstudy.engine.store.chunks import ChunkIndex
from simstudy.engine.store.lease import LEASE_SECONDS
from simstudy.engine.store.manifest import JOURNAL_PREFIX
from simstudy.engine.store.redundancy import find_invalid_incidents, make_redundant_entries, restore_attempted
from simstudy.engine.store.snapshot import compute_root_checksum
from simstudy.engine.store.study_store import CREATING_KEY, StudyStore
from simstudy.engine.store.tables import ALL_CELLS
from simstudy.engine.store.validation import find_outdated_chunks, get_chunk_keys, read_checksums
from simstudy.engine.store.variables import ReplicateOutcome

# In a larger store, only the checksum at the end of each chunk is read, unless `verify` is set.
CHECK_ALL_BYTES = 256 << 20


def recover_store(store: StudyStore, verify: bool) -> list[str]:
    """Repair `store`, and return the keys of its corrupt files. A kill during recovery is harmless."""
    file_infos = store.backend.list_files()
    corrupt_keys = [store.arrays[name].get_chunk_key() for name in store.corrupt_tables]
    _restore_metadata(store)
    has_manifest = store.manifest.checksums is not None
    has_lost_manifest = not has_manifest and "epoch" in store.attrs
    if store.corrupt_tables or has_lost_manifest:
        _restore_tables(store)
    keys = get_chunk_keys(store)
    verify = (
        verify
        or not has_manifest
        or sum(file_info.size for file_info in file_infos.values()) < CHECK_ALL_BYTES
    )
    valid = read_checksums(store, keys, verify)
    invalid = {
        key: chunk_index for key, chunk_index in keys.items() if key not in valid
    } | find_outdated_chunks(store)
    if invalid:
        _truncate_at_corrupt_chunks(store, list(invalid.values()))
    _remove_uncommitted_data(store, file_infos, check_all=bool(store.corrupt_tables) or not has_manifest)
    _rebuild_manifest(store)
    return corrupt_keys + list(invalid)


def discard_cells(store: StudyStore, cells: np.ndarray) -> None:
    """Delete the replicates, attributes and metrics of `cells`."""
    store.cells.discard_cells(cells, lambda: _remove_uncommitted_data(store, store.backend.list_files()))


def _restore_metadata(store: StudyStore) -> None:
    """Rewrite each array's metadata file that differs from the root, as after an unfinished commit."""

    def restore_file(file: tuple[str, bytes]) -> None:
        if store.backend.read(file[0]) != file[1]:
            store.backend.write(*file)

    map_in_threads(restore_file, [array.render_metadata_file() for array in store.arrays.values()])


def _restore_tables(store: StudyStore) -> None:
    """Restore the counts from the manifest or from `outcome`, and invalidate all attributes and metrics.

    Coordinates are left as they are: the next commit writes them from the labels in the root.
    """
    store.cells.invalidate_preparation(ALL_CELLS, ["precision_digest"])
    store.cells.invalidate_metrics(ALL_CELLS)
    store.tables.clear(
        [name for name in store.corrupt_tables if store.arrays[name].role and name != "incidents"], ALL_CELLS
    )
    manifest = store.manifest
    if "attempted" in store.corrupt_tables:
        if manifest.checksums is None:
            store.tables.assign("attempted", ALL_CELLS, _count_outcomes(store))
        else:
            counts = restore_attempted(manifest, store.arrays["attempted"])
            store.tables.assign("attempted", ALL_CELLS, np.minimum(counts, store.arrays["outcome"].shape[-1]))
    if "requested" in store.corrupt_tables:
        store.tables.assign("requested", ALL_CELLS, store.arrays["outcome"].shape[-1])
    if "incidents" in store.corrupt_tables:
        if manifest.checksums is None:
            is_invalid = store.cells.completed < store.cells.attempted
        else:
            is_invalid = find_invalid_incidents(manifest, store.cells.incidents)
        store.cells.schedule_recomputation(is_invalid)
        store.tables.clear(["attempted", "incidents", "target_met"], is_invalid)
    store.tables.write_invalidations()


def _rebuild_manifest(store: StudyStore) -> None:
    """List exactly the files that the recovered store has. The next write saves the result."""
    journal_keys = {key for key in store.manifest.checksums or () if key.startswith(JOURNAL_PREFIX)}
    checksums = read_checksums(store, _get_committed_keys(store) | journal_keys, verify=False)
    for name in ("attempted", "incidents"):
        checksums |= make_redundant_entries(store.arrays[name], store.tables[name])
    checksums[ROOT_KEY] = compute_root_checksum(store.attrs, store.arrays)
    is_root_current = store.manifest.accepts_checksum(ROOT_KEY, checksums[ROOT_KEY])
    store.manifest.reset_entries(checksums)
    if not is_root_current:
        store.manifest.save()


def _get_committed_keys(store: StudyStore) -> set[str]:
    table_keys = (array.get_chunk_key() for array in store.arrays.values() if not array.per_replicate)
    return {*get_chunk_keys(store), *table_keys}


def _count_outcomes(store: StudyStore) -> np.ndarray:
    """Return, by cell, the number of leading replicates that have an outcome."""
    chunks, counts = store.chunks, np.zeros_like(store.cells.attempted)
    for block, column in chunks.list_chunk_indices(np.full_like(counts, store.arrays["outcome"].shape[-1])):
        members, start = chunks.get_block_cells(block), column * chunks.length
        members = members[counts[members] == start]
        try:
            has_outcome = (
                chunks.read("outcome", members, start, start + chunks.length) != ReplicateOutcome.NOT_RUN
            )
        except CorruptChunkError:
            continue
        counts[members] += np.logical_and.accumulate(has_outcome, axis=1).sum(axis=1)
    chunks.clear_cache()
    return counts


def _truncate_at_corrupt_chunks(store: StudyStore, chunk_indices: list[ChunkIndex]) -> None:
    """A cell's replicates are a prefix, so it is truncated at the start of its first corrupt chunk."""
    counts = store.cells.attempted.copy()
    for block, column in chunk_indices:
        np.minimum.at(counts, store.chunks.get_block_cells(block), column * store.chunks.length)
    store.cells.truncate_cells(counts)


def _remove_uncommitted_data(
    store: StudyStore, file_infos: Mapping[str, FileInfo], check_all: bool = False
) -> None:
    """Remove the data beyond `attempted`. Unless `check_all`, look for it only in unfinished cells."""
    chunks, attempted = store.chunks, store.cells.attempted
    chunk_indices = chunks.list_chunk_indices(attempted)
    committed_keys = _get_committed_keys(store)
    orphan_keys = [
        key
        for key in file_infos
        if key not in committed_keys and _is_orphan_file(store, key, file_infos[key])
    ]
    map_in_threads(store.backend.delete, orphan_keys)
    store.manifest.remove_entries(orphan_keys)
    chunks.clear_cache()
    unfinished, has_lost = attempted < store.cells.requested, store.cells.lost > 0
    for block, column in chunk_indices:
        members = chunks.get_block_cells(block)
        ends_in_chunk = attempted[members] < (column + 1) * chunks.length
        if check_all or (unfinished[members] & ends_in_chunk | has_lost[members]).any():
            chunks.truncate_chunk((block, column), attempted[members])
    is_miscounted = store.cells.completed + store.cells.failed != attempted
    store.cells.recount_outcomes(np.flatnonzero(unfinished | has_lost | is_miscounted | check_all))
    has_orphan_incidents = (attempted == 0) & (store.cells.owed == 0) & (store.cells.incidents != "")
    if has_orphan_incidents.any():
        store.tables.clear(["incidents"], has_orphan_incidents)
    store.flush()


def _is_orphan_file(store: StudyStore, key: str, file_info: FileInfo) -> bool:
    """Return whether simstudy wrote the uncommitted file `key`, so that it may be deleted."""
    directory, _, name = key.rpartition("/")
    if not directory:  # a recent partial file here may be this run's lease
        return name == CREATING_KEY or (
            name.endswith(PARTIAL_SUFFIX) and time.time() - file_info.modified > LEASE_SECONDS
        )
    is_store_file = name.endswith(PARTIAL_SUFFIX) or re.fullmatch(r"(c\.)?[\d.]+", name) is not None
    return directory in store.arrays and name != ROOT_KEY and is_store_file
