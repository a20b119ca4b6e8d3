"""What a stopped run leaves for the next, besides the committed replicates.

The journal is a set of files at the top level of the store, which only `run` uses. They are listed in the
manifest, so one from another time is ignored. Losing any of them costs only the work that it records.
"""

import io
import json
import uuid
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from simstudy.engine.incidents import IncidentGroup
from simstudy.engine.store.manifest import CHECKSUM_BYTES, JOURNAL_PREFIX, get_checksum
from simstudy.engine.store.study_store import StudyStore
from simstudy.engine.worker import WorkItem, WorkResult

REPLAY_KEY = f"{JOURNAL_PREFIX}replay"
INTERRUPTED_KEY = f"{JOURNAL_PREFIX}interrupted"
SEGMENT_PREFIX = f"{JOURNAL_PREFIX}results-"
# Above this count, the smaller half of the segments is merged into one.
MAX_SEGMENTS = 32


@dataclass(frozen=True)
class PendingResult:
    """Finished replicates that cannot be committed yet. The rows of `result` are cell indices."""

    result: WorkResult
    # The digest of the definitions, source files and versions that computed them.
    code_digest: str
    # Whether all the cells had committed replicates, whose replay after a change then covers these too.
    has_prefix: bool


def slice_result(result: WorkResult, positions: Sequence[int], start: int, stop: int) -> WorkResult:
    """Return the rows of `result` at `positions`, over the replicates from `start` to `stop`."""
    positions, columns = list(positions), slice(start - result.start, stop - result.start)
    incident_groups: dict[int, list[IncidentGroup]] = {}
    for new_position, position in enumerate(positions):
        for group in result.incident_groups.get(position, ()):
            if replicates := [replicate for replicate in group.replicates if start <= replicate < stop]:
                incident_groups.setdefault(new_position, []).append(replace(group, replicates=replicates))
    fraction = (stop - start) / (result.stop - result.start)
    return WorkResult(
        tuple(result.rows[position] for position in positions),
        start,
        stop,
        {name: values[positions, columns] for name, values in result.values.items()},
        incident_groups,
        None if result.seconds is None else result.seconds[positions] * fraction,
    )


def _convert_indices(
    indices: Iterable[int], old_sizes: Mapping[str, int], new_sizes: Mapping[str, int]
) -> tuple[int, ...]:
    """Map cell indices to a grown grid. Axes grow at their end, and cells take a new axis's first label."""
    flat = np.fromiter(indices, dtype=int)
    offsets = dict(zip(old_sizes, np.unravel_index(flat, tuple(old_sizes.values())), strict=True))
    position = tuple(offsets.get(axis, np.zeros_like(flat)) for axis in new_sizes)
    return tuple(np.ravel_multi_index(position, tuple(new_sizes.values())).tolist())


class Journal:
    """The journal of a recovered `store`, for a run whose code has the digest `code_digest`.

    `truth_digest` identifies the per-replicate truths, which no replay compares after they have changed.

    Attributes
    ----------
    interrupted_jobs : list of WorkItem
        Jobs that earlier runs ran for long and did not finish. Their rows are cell indices.
    replayed : dict of int to int
        By cell, a bit mask of the replicates that this code has reproduced in an unfinished replay. Its
        indices are always those of the stored layout.
    """

    def __init__(self, store: StudyStore, code_digest: str, truth_digest: str) -> None:
        self._store, self._code_digest, self._truth_digest = store, code_digest, truth_digest
        self._sizes = self._stored_sizes = dict(zip(store.axes, store.shape, strict=True))
        self._keys = {key for key in store.backend.list_top_level() if key.startswith(JOURNAL_PREFIX)}
        self._segments: dict[str, list[PendingResult]] = {}
        self.interrupted_jobs: list[WorkItem] = []
        self.replayed: dict[int, int] = {}
        for key in self._keys:
            if store.exists and (content := self._read_file(key)):
                self._load_records(key, *content)

    @property
    def results(self) -> list[WorkResult]:
        """The pending results that are valid for this run. Their rows are cell indices."""
        return [record.result for records in self._segments.values() for record in records]

    def follow_layout(self) -> None:
        """Convert the cell indices after the store was reshaped."""
        old_sizes, self._sizes = self._sizes, dict(zip(self._store.axes, self._store.shape, strict=True))
        for item in self.results:
            item.rows = _convert_indices(item.rows, old_sizes, self._sizes)
        self.interrupted_jobs = [
            replace(job, rows=_convert_indices(job.rows, old_sizes, self._sizes))
            for job in self.interrupted_jobs
        ]

    def discard_cells(self, mask: np.ndarray) -> None:
        """Delete the records of the cells in `mask`. Call this before the store discards them."""
        self.interrupted_jobs = [job for job in self.interrupted_jobs if not mask[list(job.rows)].any()]
        old_keys = {key for key in self._keys if key.startswith(SEGMENT_PREFIX)}
        records = [record for key in old_keys for record in self._segments.pop(key, ())]
        self._write_segment([part for record in records for part in _select_rows(record, ~mask)])
        self._delete_files(old_keys)

    def append_results(self, results: Iterable[WorkResult]) -> None:
        """Save `results`, and delete the segments that are wholly committed. Flush the store first."""
        attempted = self._store.cells.attempted
        self._write_segment(
            [
                PendingResult(result, self._code_digest, bool(attempted[list(result.rows)].all()))
                for result in results
            ]
        )
        for records in self._segments.values():
            records[:] = [
                record for record in records if attempted[list(record.result.rows)].min() < record.result.stop
            ]
        live_keys = sorted(
            filter(self._segments.get, self._segments), key=lambda key: len(self._segments[key])
        )
        dead_keys = {key for key in self._keys if key.startswith(SEGMENT_PREFIX)} - set(live_keys)
        if len(live_keys) > MAX_SEGMENTS:
            merged_keys = live_keys[: MAX_SEGMENTS // 2]
            self._write_segment([record for key in merged_keys for record in self._segments[key]])
            dead_keys.update(merged_keys)
        self._delete_files(dead_keys)

    def save_interrupted_jobs(self, jobs: Sequence[WorkItem]) -> None:
        """Replace the saved jobs with `jobs`, whose rows are cell indices."""
        if jobs:
            fields = [[job.rows, job.start, job.stop, job.interruptions, job.wasted_seconds] for job in jobs]
            self._write_file(INTERRUPTED_KEY, {"sizes": self._sizes, "jobs": fields})
        else:
            self._delete_files({INTERRUPTED_KEY})

    def save_replayed(self) -> None:
        """Save `replayed`. Even when it is empty, the file tells `status` that a replay is unfinished."""
        header = {"code_digest": self._code_digest, "replayed": list(self.replayed.items())}
        self._write_file(REPLAY_KEY, {"sizes": self._stored_sizes, **header})

    def finish_replay(self) -> None:
        self.replayed.clear()
        self._delete_files({REPLAY_KEY})

    def _load_records(self, key: str, header: dict[str, Any], arrays: Iterator[np.ndarray]) -> None:
        sizes = header["sizes"]
        if any(size > self._sizes.get(axis, 0) for axis, size in sizes.items()):
            return  # a copy whose root is older than this file
        if key == REPLAY_KEY:
            if (header["code_digest"], sizes) == (self._code_digest, self._sizes):
                self.replayed = dict(header["replayed"])
        elif key == INTERRUPTED_KEY:
            for rows, start, stop, count, seconds in header["jobs"]:
                job = WorkItem(0, _convert_indices(rows, sizes, self._sizes), start, stop)
                self.interrupted_jobs.append(replace(job, interruptions=count, wasted_seconds=seconds))
        elif header["truth_digest"] == self._truth_digest:
            self._segments[key] = []
            for fields in header["results"]:
                result = WorkResult(
                    _convert_indices(fields["rows"], sizes, self._sizes),
                    fields["start"],
                    fields["stop"],
                    {name: next(arrays) for name in fields["names"]},
                    {
                        row: [IncidentGroup(**group) for group in groups]
                        for row, groups in fields["incidents"]
                    },
                    None if fields["seconds"] is None else np.array(fields["seconds"]),
                )
                record = PendingResult(result, fields["code_digest"], fields["has_prefix"])
                if record.code_digest == self._code_digest:
                    self._segments[key].append(record)
                elif record.has_prefix:
                    self._segments[key] += _select_rows(record, self._store.cells.attempted > 0)

    def _write_segment(self, records: list[PendingResult]) -> None:
        if not records:
            return
        key, results, arrays = SEGMENT_PREFIX + uuid.uuid4().hex, [], list[np.ndarray]()
        for record in records:
            result = record.result
            arrays += result.values.values()
            results.append(
                {
                    "rows": result.rows,
                    "start": result.start,
                    "stop": result.stop,
                    "names": list(result.values),
                    "incidents": [
                        (int(row), list(map(asdict, groups)))
                        for row, groups in result.incident_groups.items()
                    ],
                    "seconds": None if result.seconds is None else result.seconds.tolist(),
                    "code_digest": record.code_digest,
                    "has_prefix": record.has_prefix,
                }
            )
        self._write_file(
            key, {"sizes": self._sizes, "truth_digest": self._truth_digest, "results": results}, arrays
        )
        self._segments[key] = records

    def _write_file(self, key: str, header: dict[str, Any], arrays: Iterable[np.ndarray] = ()) -> None:
        """Write a line of JSON, then each array in NumPy's format, then a CRC-32."""
        buffer = io.BytesIO()
        buffer.write(json.dumps(header).encode() + b"\n")
        for array in arrays:
            np.save(buffer, array, allow_pickle=False)
        body = buffer.getvalue()
        self._store.write_file(key, body + zlib.crc32(body).to_bytes(CHECKSUM_BYTES))
        self._keys.add(key)

    def _read_file(self, key: str) -> tuple[dict[str, Any], Iterator[np.ndarray]] | None:
        content = self._store.backend.read(key) or b""
        body, checksum = content[:-CHECKSUM_BYTES], content[-CHECKSUM_BYTES:]
        is_listed = self._store.manifest.accepts_checksum(key, get_checksum(content))
        if not is_listed or zlib.crc32(body).to_bytes(CHECKSUM_BYTES) != checksum:
            return None
        buffer = io.BytesIO(body)

        def read_arrays() -> Iterator[np.ndarray]:
            while True:
                yield np.load(buffer, allow_pickle=False)

        return json.loads(buffer.readline()), read_arrays()

    def _delete_files(self, keys: set[str]) -> None:
        for key in keys & self._keys:
            self._store.backend.delete(key)
            self._segments.pop(key, None)
        self._store.manifest.remove_entries(keys)
        self._keys -= keys


def _select_rows(record: PendingResult, cell_mask: np.ndarray) -> list[PendingResult]:
    """Return `record` with only the cells in `cell_mask`, or nothing if it has none of them."""
    result = record.result
    positions = np.flatnonzero(cell_mask[list(result.rows)]).tolist()
    if not positions:
        return []
    return [replace(record, result=slice_result(result, positions, result.start, result.stop))]
