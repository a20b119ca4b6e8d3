"""The main loop: keeps a bounded number of tasks in flight, and passes their results to the recorder."""

import math
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from simstudy.engine.cluster.pool import FinishedTask, WorkerPool
from simstudy.engine.halts import Interrupted, OutOfTime
from simstudy.engine.labels import format_cell_labels
from simstudy.engine.progress import ProgressReporter
from simstudy.engine.run import sizing, smoke_test
from simstudy.engine.run.checks import Checks
from simstudy.engine.run.crashes import CrashIsolator
from simstudy.engine.run.groups import CellGroup
from simstudy.engine.run.in_flight import TaskTracker
from simstudy.engine.run.recorder import ResultRecorder
from simstudy.engine.run.replicate_truths import has_outdated_truths, update_replicate_truths
from simstudy.engine.store.variables import ReplicateOutcome
from simstudy.engine.study import Simulator
from simstudy.engine.worker import Task, WorkItem, WorkResult

# A crashed or interrupted job is split into at most this many parts.
SPLIT_FACTOR = 16
# From this thread count, unrelated worker failures are common, so a job is retried once before isolation.
LARGE_CLUSTER_THREADS = 16
PROGRESS_INTERVAL_SECONDS = 0.2
WAIT_NOTICE_SECONDS = 30


class Dispatcher:
    """Executes `checks` and the work plan of `recorder` on `pool`.

    A group is first prepared, by a job that may also time some replicates. It is then active until the
    recorder finalizes it. An active group is ready while it may have a job to submit. Until `checks` have
    passed, the recorder receives nothing, and every result stays in its group.
    """

    def __init__(
        self,
        pool: WorkerPool,
        recorder: ResultRecorder,
        checks: Checks,
        simulator: Simulator,
        progress: ProgressReporter,
    ) -> None:
        self._pool, self._recorder, self._checks, self._progress = pool, recorder, checks, progress
        self._store, self._groups = recorder.store, recorder.plan.groups
        self._block_size, self._runs_user_code = simulator.block_size, simulator.runs_user_code
        # A block of user code is one call, so a crash cannot be attributed to a part of it.
        self._split_unit = simulator.block_size if simulator.runs_user_code else 1
        self._isolator, self._batcher, self._tracker = CrashIsolator(pool), sizing.JobBatcher(), TaskTracker()
        self._needs_idle_commit = has_outdated_truths(self._store, recorder.plan.request)
        self._smoke_test = checks.smoke_test
        self._is_smoke_testing = not self._smoke_test.is_finished
        self._unprepared_groups = deque(
            (self._groups[index] for index in self._smoke_test.group_indices)
            if self._is_smoke_testing
            else self._groups
        )
        self._active_groups: set[int] = set()
        self._ready_groups: dict[int, CellGroup] = {}
        # Groups whose first job crashed. They are prepared again without any replicate.
        self._prepare_only_groups: set[int] = set()
        self._retried_keys: set[object] = set()
        self._buffered_value_count = 0
        self._reported_at = self._next_wait_notice = 0.0

    def execute_plan(self) -> None:
        """Return when every group is finalized, or in a dry run when the checks have passed."""
        try:
            self._run_loop()
        except OutOfTime, Interrupted:
            self._keep_checked_work()
            raise

    def _run_loop(self) -> None:
        checks = self._checks
        while True:
            if self._can_commit and checks.is_ready(self._tracker.has_required_repeat):
                if checks.commit_run is None:
                    return
                self._commit_run()
            if self._is_smoke_testing and self._smoke_test.is_finished:
                self._end_smoke_test()
            if checks.has_passed and not (
                self._unprepared_groups or self._active_groups or self._isolator.is_busy
            ):
                return
            self._submit_tasks()
            if self._is_smoke_testing and not self._isolator.is_busy:
                self._smoke_test.finish_trials()
            if finished := self._isolator.wait_for_task():
                self._handle_task(finished)
            if not checks.has_passed:
                checks.report_progress()
            elif self._recorder.flush_if_due():
                self.save_journal(is_final=False)
            self._report_progress()

    @property
    def _can_commit(self) -> bool:
        return not self._checks.has_passed and not (self._needs_idle_commit and self._isolator.is_busy)

    def _keep_checked_work(self) -> None:
        """After a stop: save an unfinished replay, or commit results that only wait for the smoke test."""
        checks = self._checks
        if not checks.replay.is_finished:
            checks.replay.save_progress()
        elif (
            checks.commit_run
            and self._buffered_value_count
            and not (checks.has_passed or self._needs_idle_commit)
        ):
            self._commit_run()

    def list_held_results(self) -> list[WorkResult]:
        """Return the results of a dry run. Their rows are cell indices."""
        return [
            group.locate_rows(result)
            for group in self._groups
            for result in group.buffered_results
            if result.rows
        ]

    def save_journal(self, is_final: bool) -> None:
        """Save the results that wait for earlier replicates, and the jobs that have run for long."""
        jobs = [
            self._groups[job.group_index].locate_rows(job)
            for job in self._tracker.list_unfinished_jobs(self._pool.thread_count, self._block_size)
        ]
        self._recorder.save_journal(jobs, is_final)

    def _commit_run(self) -> None:
        assert self._checks.commit_run is not None
        self._checks.commit_run()
        self._checks.has_passed = True
        update_replicate_truths(self._store, self._pool, self._recorder.plan.request)
        for index in sorted(self._active_groups):
            self._record_results(self._groups[index])
            self._update_group_state(self._groups[index])

    def _end_smoke_test(self) -> None:
        """Return to the plan's order of groups, and lift the limit on their replicates."""
        started = set(self._smoke_test.group_indices) - {group.index for group in self._unprepared_groups}
        self._unprepared_groups = deque(group for group in self._groups if group.index not in started)
        self._ready_groups = {index: self._groups[index] for index in sorted(self._active_groups)}
        self._is_smoke_testing = False

    def _report_progress(self) -> None:
        if (now := time.monotonic()) - self._reported_at < PROGRESS_INTERVAL_SECONDS:
            return
        self._reported_at, table = now, self._store.cells
        waiting_count = sum(self._groups[index].buffered_replicate_count for index in self._active_groups)
        self._progress.update_counts(
            int(table.attempted.sum()), int(table.requested.sum()), int(table.failed.sum()), waiting_count
        )
        oldest = self._tracker.oldest
        if oldest and now > max(self._next_wait_notice, oldest.submitted_at + WAIT_NOTICE_SECONDS):
            seconds = now - oldest.submitted_at
            self._next_wait_notice = now + seconds
            self._progress.log_message(
                f"Waiting for {self._describe_task(oldest.task)}: {seconds:,.0f} s so far."
            )

    def _describe_task(self, task: Task) -> str:
        job = task.jobs[0]
        cells = job.cells or self._groups[job.group_index].cells
        cell_labels = cells[job.rows[0] if job.rows else 0].labels
        text = format_cell_labels(self._store.axes, cell_labels)
        if (other_count := sum(len(other.rows or other.cells or ()) for other in task.jobs) - 1) > 0:
            text += f" and {other_count:,} more {'cell' if other_count == 1 else 'cells'}"
        if job.start == job.stop:
            return f"the preparation of {text}"
        if job.stop - job.start == 1:
            replicates = f"replicate {job.start}"
        else:
            replicates = f"one of replicates {job.start} to {job.stop - 1}"
        return f"{'the replay of ' if job.group_index < 0 else ''}{replicates} of {text}"

    @property
    def _has_capacity(self) -> bool:
        # An adaptive cluster grows only if tasks are queued.
        has_free_thread = self._pool.is_adaptive or self._tracker.has_free_thread(self._pool.thread_count)
        return has_free_thread and self._isolator.has_capacity

    def _submit_tasks(self) -> None:
        thread_count = self._pool.thread_count
        while self._has_capacity and (task := self._checks.replay.take_task(thread_count)):
            self._submit_task(task, is_short=len(task.jobs) > 1)
        # New work would be wasted in a dry run, and would delay a commit that needs an idle pool.
        is_waiting = not self._checks.has_passed and (self._needs_idle_commit or not self._checks.commit_run)
        if is_waiting and not self._is_smoke_testing:
            return
        if self._is_smoke_testing:  # one replicate of every group comes before a second of any
            self._submit_prepare_tasks()
        self._submit_interrupted_jobs(has_other_work=True)
        self._submit_simulation_tasks()
        self._submit_prepare_tasks()
        self._submit_interrupted_jobs(has_other_work=False)

    def _submit_task(self, task: Task, is_short: bool, plans: bytes = b"") -> None:
        self._tracker.add_task(task, is_short)
        self._pool.submit_task(task, plans)

    def _submit_job(self, group: CellGroup, job: WorkItem) -> None:
        task_seconds = sizing.get_task_seconds(self._pool.thread_count)
        is_short = not job.interruptions and (job.cost or math.inf) < task_seconds
        task = Task([self._smoke_test.require_repeat(group, job)], 4 * task_seconds)
        self._submit_task(task, is_short, group.plans)

    def _submit_interrupted_jobs(self, has_other_work: bool) -> None:
        tracker, thread_count = self._tracker, self._pool.thread_count
        while self._has_capacity and (job := tracker.take_interrupted_job(thread_count, has_other_work)):
            self._submit_job(self._groups[job.group_index], job)

    def _submit_simulation_tasks(self) -> None:
        while self._ready_groups and self._has_capacity:
            group = next(iter(self._ready_groups.values()))
            if job := self._take_job(group):
                group.in_flight_count += 1
                self._submit_job(group, job)
            else:
                del self._ready_groups[group.index]
                if not group.in_flight_count and self._checks.has_passed:
                    self._update_group_state(group)

    def _submit_prepare_tasks(self) -> None:
        thread_count = self._pool.thread_count
        is_blocked = self._is_buffer_full and self._isolator.is_busy and not self._checks.has_passed
        while self._unprepared_groups and self._has_capacity and not is_blocked:
            # A replicate of user code may be slow, and its group could use no other thread until it returns.
            has_spare_threads = self._runs_user_code and len(self._unprepared_groups) < thread_count
            jobs = []
            for group in self._batcher.take_batch(self._unprepared_groups, thread_count):
                size = sizing.get_max_replicates(len(group.cell_indices), thread_count)
                if has_spare_threads or group.saved_work or group.index in self._prepare_only_groups:
                    size = 0
                job = group.make_prepare_job(min(size, 1) if self._is_smoke_testing else size)
                jobs.append(self._smoke_test.require_repeat(group, job))
            # With fewer groups than threads, the remaining threads are idle until these tasks finish.
            task = Task(jobs, sizing.get_task_seconds(min(thread_count, len(self._groups))))
            self._submit_task(task, is_short=len(jobs) > 1 or not self._runs_user_code)

    @property
    def _is_buffer_full(self) -> bool:
        return self._buffered_value_count > sizing.WINDOW_VALUES

    def _take_job(self, group: CellGroup) -> WorkItem | None:
        if self._is_buffer_full and (
            group.in_flight_count or (self._isolator.is_busy and not self._checks.has_passed)
        ):
            return None
        size = 1
        if group.cost is not None:
            thread_count, remaining_per_thread = self._pool.thread_count, math.inf
            if not self._unprepared_groups:
                remaining_per_thread = group.unissued_count * len(self._active_groups) / thread_count
            size = sizing.compute_task_size(group.cost, len(group.cells), thread_count, remaining_per_thread)
        if self._is_smoke_testing:
            size = min(size, smoke_test.MAX_REPLICATES - group.next_replicate)
        return group.take_job(size, self._block_size) if size > 0 else None

    def _handle_task(self, finished: FinishedTask) -> None:
        self._tracker.remove_task(finished.task)
        jobs = [replace(job, is_repeat_required=False) for job in finished.task.jobs]
        if jobs[0].group_index < 0:
            self._handle_replay_task(finished)
        elif finished.crash_count:
            handle_crash = self._handle_prepare_crash if jobs[0].cells else self._handle_simulation_crash
            for job in jobs:
                self._smoke_test.record_crash(self._groups[job.group_index])
                handle_crash(self._groups[job.group_index], job)
        else:
            for job, result in zip(jobs, finished.results, strict=False):
                self._handle_result(job, result)
            if jobs[0].cells is not None:
                self._batcher.update_batch_size(finished.results, self._pool.thread_count)
                for skipped_job in reversed(jobs[len(finished.results) :]):
                    self._unprepared_groups.appendleft(self._groups[skipped_job.group_index])

    def _handle_replay_task(self, finished: FinishedTask) -> None:
        if not finished.crash_count:
            self._checks.replay.record_task(finished.task, finished.results, self._pool.thread_count)
            return
        for job in finished.task.jobs:
            if not self._isolator.retry_in_isolation(job):
                self._checks.replay.record_result(job, None)

    def _handle_result(self, job: WorkItem, result: WorkResult) -> None:
        group = self._groups[job.group_index]
        if result.prepared is None:
            group.in_flight_count -= 1
            group.requeue_job(replace(job, start=result.stop, interruptions=0))
        else:
            group.record_preparation(result)
            self._active_groups.add(group.index)
        group.cost = result.cost or group.cost
        self._buffer_result(group, result)
        self._record_results(group)
        self._recorder.track_unsaved_result(group, result)
        self._update_group_state(group)

    def _buffer_result(self, group: CellGroup, result: WorkResult) -> None:
        self._smoke_test.record_result(group, result)
        group.buffered_results.append(result)
        self._buffered_value_count += result.value_count

    def _record_results(self, group: CellGroup) -> None:
        """Take up what the journal has below the group's limit, and record the contiguous results."""
        for item in group.take_saved_work():
            if isinstance(item, WorkResult):
                self._buffer_result(group, item)
            else:
                parts = list(_split_replicates(item, self._split_unit))
                self._tracker.interrupted_jobs += parts
                group.in_flight_count += len(parts)
        if not self._checks.has_passed:
            return
        if group.unrecorded_preparation is not None:
            self._recorder.record_prepared_cells(group, group.unrecorded_preparation)
            group.unrecorded_preparation = None
            if self._recorder.plan.request.retry:
                group.requeue_lost_replicates()
        for result in group.pop_contiguous_results():
            self._buffered_value_count -= result.value_count
            self._recorder.record_result(group, result)

    def _update_group_state(self, group: CellGroup) -> None:
        """Finalize `group` if it has no work left, and otherwise mark it ready."""
        while self._checks.has_passed and not group.in_flight_count and not group.has_jobs:
            if self._recorder.finalize_group(group):
                self._active_groups.discard(group.index)
                self._ready_groups.pop(group.index, None)
                self._pool.release_plans(group.plans)
                group.plans = b""
                return
            self._record_results(group)
        self._ready_groups[group.index] = group

    def _handle_prepare_crash(self, group: CellGroup, job: WorkItem) -> None:
        if group.index not in self._prepare_only_groups:
            self._prepare_only_groups.add(group.index)
            self._unprepared_groups.appendleft(group)
        elif not self._isolator.retry_in_isolation(job):
            cell = self._store.describe_cell(group.cell_indices[0])
            self._progress.log_message(f"Preparing {cell} killed two workers.")
            self._store.cells.mark_unrunnable(group.cell_indices, "preparing this cell killed two workers")
            self._active_groups.add(group.index)
            self._update_group_state(group)

    def _handle_simulation_crash(self, group: CellGroup, job: WorkItem) -> None:
        """Split `job` until it is one replicate of one cell, then isolate it, then record it as lost."""
        parts = list(split_job(replace(job, interruptions=0), self._split_unit))
        should_requeue = len(parts) > 1 or not group.filter_runnable_rows(job.rows)
        if not should_requeue and self._pool.thread_count >= LARGE_CLUSTER_THREADS:
            should_requeue = job.key not in self._retried_keys
            self._retried_keys.add(job.key)
        if should_requeue:
            group.in_flight_count -= 1
            for part in parts:
                group.requeue_job(part)
            self._update_group_state(group)
        elif not self._isolator.retry_in_isolation(job, group.plans):
            cell = self._store.describe_cell(group.cell_indices[job.rows[0]])
            self._progress.log_message(
                f"Replicate {job.start} of {cell} killed two workers, and is recorded as lost."
            )
            outcome = np.full((1, job.stop - job.start), ReplicateOutcome.LOST, dtype=np.int8)
            self._handle_result(job, WorkResult(job.rows, job.start, job.stop, {"outcome": outcome}))


def _split_replicates(job: WorkItem, unit: int) -> Iterator[WorkItem]:
    first_unit, last_unit = job.start // unit, (job.stop - 1) // unit
    step = unit * math.ceil((last_unit - first_unit + 1) / SPLIT_FACTOR)
    for start in range(first_unit * unit, job.stop, step):
        yield replace(job, start=max(start, job.start), stop=min(start + step, job.stop))


def split_job(job: WorkItem, unit: int) -> Iterator[WorkItem]:
    """Split `job` at multiples of `unit` replicates, or by rows if it lies within one unit."""
    if job.start // unit < (job.stop - 1) // unit:
        yield from _split_replicates(job, unit)
    else:
        for rows in np.array_split(job.rows, min(len(job.rows), SPLIT_FACTOR)):
            yield replace(job, rows=tuple(rows.tolist()))
