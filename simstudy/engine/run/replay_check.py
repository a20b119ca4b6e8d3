"""Recomputes probes as tasks that run beside new work, and remembers which replicates have agreed."""

import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import batched, count, groupby

from simstudy.engine.run import sizing
from simstudy.engine.run.journal import Journal
from simstudy.engine.run.probes import Outputs, Probe
from simstudy.engine.run.verification import Comparison, compare_probes
from simstudy.engine.study import Study
from simstudy.engine.worker import Task, WorkItem, WorkResult


class _RecomputationNeeded(Exception):
    """A comparison needs one more computation of its probes."""


@dataclass
class _ProbeGroup:
    """Probes that one job computes, and the outputs of each computation so far."""

    probes: list[Probe]
    is_remembered: bool
    computations: list[dict[Probe, Outputs | None]] = field(default_factory=list)


def _slice_probe(probe: Probe, start: int, stop: int) -> Probe:
    columns = slice(start - probe.replicates.start, stop - probe.replicates.start)
    stored = {name: values[columns] for name, values in probe.stored.items()}
    return replace(probe, replicates=range(start, stop), stored=stored)


def _list_unreplayed_parts(probe: Probe, replayed_mask: int) -> Iterator[Probe]:
    """Yield the consecutive parts of `probe` whose replicates have no bit in `replayed_mask`."""
    for is_replayed, run in groupby(probe.replicates, lambda replicate: replayed_mask >> replicate & 1):
        if not is_replayed:
            replicates = list(run)
            yield _slice_probe(probe, replicates[0], replicates[-1] + 1)


class ReplayCheck:
    """A source of tasks for the dispatcher. Its jobs have a negative `group_index`.

    Parameters
    ----------
    study : Study
    journal : Journal
        Remembers the replicates of `change_probes` that agree, until all of them have.
    change_probes : sequence of Probe
        The replay after an edit or an upgrade.
    extension_probes : sequence of Probe
        The replay that every run makes before it adds replicates.
    report_mismatch : callable
        Receives each comparison that differs, and whether its probe is one of `change_probes`.
    """

    def __init__(
        self,
        study: Study,
        journal: Journal,
        change_probes: Sequence[Probe],
        extension_probes: Sequence[Probe],
        report_mismatch: Callable[[Comparison, bool], None],
    ) -> None:
        self._study, self._journal, self._report_mismatch = study, journal, report_mismatch
        self._groups: dict[int, _ProbeGroup] = {}
        self._group_indices = count(-1, -1)
        self._pending: deque[WorkItem] = deque()
        self._batcher = sizing.JobBatcher()
        self._volatile_outputs: dict[str, set[str]] = {}
        # When the oldest agreement that is not in the journal's file was found.
        self.unsaved_since = math.inf
        self.total_count = sum(len(probe.replicates) for probe in (*change_probes, *extension_probes))
        parts = (
            part
            for probe in change_probes
            for part in _list_unreplayed_parts(probe, journal.replayed.get(probe.index, 0))
        )
        self._queue_probes(parts, is_remembered=True)
        # Last, because a run that is stopped before the replay ends would repeat them.
        self._queue_probes(extension_probes, is_remembered=False)

    @property
    def is_finished(self) -> bool:
        return not self._groups

    @property
    def remaining_count(self) -> int:
        return sum(len(probe.replicates) for group in self._groups.values() for probe in group.probes)

    def take_task(self, thread_count: int) -> Task | None:
        """Return the next task. It has a time limit, so that slow replicates come back one at a time."""
        if not self._pending:
            return None
        return Task(self._batcher.take_batch(self._pending, thread_count), sizing.TASK_SECONDS)

    def record_task(self, task: Task, results: Sequence[WorkResult], thread_count: int) -> None:
        self._batcher.update_batch_size(results, thread_count)
        self._pending.extendleft(reversed(task.jobs[len(results) :]))
        for job, result in zip(task.jobs, results, strict=False):
            self.record_result(job, result)

    def record_result(self, job: WorkItem, result: WorkResult | None) -> None:
        """Compare `result` with the store. It is None if `job` crashes workers."""
        group = self._groups.pop(job.group_index)
        if result is not None and result.stop < job.stop:
            for replicates in reversed(
                list(batched(range(result.stop, job.stop), result.stop - job.start, strict=False))
            ):
                parts = [_slice_probe(probe, replicates[0], replicates[-1] + 1) for probe in group.probes]
                self._pending.appendleft(self._make_job(_ProbeGroup(parts, group.is_remembered)))
            parts = [_slice_probe(probe, job.start, result.stop) for probe in group.probes]
            group = _ProbeGroup(parts, group.is_remembered)
        group.computations.append(_extract_outputs(group.probes, result))
        try:
            comparisons = list(self._compare_group(group))
        except _RecomputationNeeded:
            self._pending.appendleft(self._make_job(group))
            return
        for comparison in comparisons:
            probe, replayed = comparison.probe, self._journal.replayed
            if comparison.mismatch:
                self._report_mismatch(comparison, group.is_remembered)
            elif group.is_remembered:
                mask = (1 << len(probe.replicates)) - 1 << probe.replicates.start
                replayed[probe.index] = replayed.get(probe.index, 0) | mask
                self.unsaved_since = min(self.unsaved_since, time.monotonic())

    def save_progress(self) -> None:
        self._journal.save_replayed()
        self.unsaved_since = math.inf

    def _compare_group(self, group: _ProbeGroup) -> Iterable[Comparison]:
        computations = iter(group.computations)

        def recompute_probes(probes: Sequence[Probe]) -> list[tuple[Probe, Outputs | None]]:
            if not probes:
                return []
            if (outputs := next(computations, None)) is None:
                raise _RecomputationNeeded
            return [(probe, outputs[probe]) for probe in probes if probe in outputs]

        return compare_probes(self._study, group.probes, recompute_probes, self._volatile_outputs)

    def _queue_probes(self, probes: Iterable[Probe], is_remembered: bool) -> None:
        probes_by_job: dict[tuple[str | int, range], list[Probe]] = defaultdict(list)
        for probe in probes:
            probes_by_job[probe.cell.data_key or probe.index, probe.replicates].append(probe)
        self._pending += (
            self._make_job(_ProbeGroup(group, is_remembered)) for group in probes_by_job.values()
        )

    def _make_job(self, group: _ProbeGroup) -> WorkItem:
        self._groups[index := next(self._group_indices)] = group
        return WorkItem.from_cells(index, [probe.cell for probe in group.probes], group.probes[0].replicates)


def _extract_outputs(probes: Sequence[Probe], result: WorkResult | None) -> dict[Probe, Outputs | None]:
    """Return the outputs by probe. Cells that can no longer be run are omitted."""
    if result is None:
        return dict.fromkeys(probes)
    outputs_by_probe: dict[Probe, Outputs | None] = {}
    for position, row in enumerate(result.rows):
        outputs = {name: values[position] for name, values in result.values.items()}
        if result.seconds is not None:
            outputs["mean_seconds"] = result.seconds[position] / (result.stop - result.start)
        outputs_by_probe[probes[row]] = outputs
    return outputs_by_probe
