"""Determines how many replicates, or how many small groups, go in one task."""

import math
from collections import deque
from collections.abc import Sequence

from simstudy.engine.worker import WorkResult

TASK_SECONDS = 0.5
# Tasks get longer on a large cluster, so that the driver handles at most about this many a second.
MAX_TASKS_PER_SECOND = 50
# Limits on the number of output values in one task, and in all tasks in flight.
TASK_VALUES = 1 << 20
WINDOW_VALUES = 1 << 25
MAX_BATCH_SIZE = 256


def get_task_seconds(thread_count: int) -> float:
    """Return the target duration of a task."""
    return max(TASK_SECONDS, thread_count / MAX_TASKS_PER_SECOND)


def get_max_replicates(row_count: int, thread_count: int) -> int:
    """Return the largest replicate count whose result is within the memory limits."""
    return max(min(TASK_VALUES, WINDOW_VALUES // thread_count) // row_count, 1)


def compute_task_size(
    replicate_seconds: float, row_count: int, thread_count: int, remaining_per_thread: float = math.inf
) -> int:
    """Return a task's replicate count. It shrinks at most tenfold to balance the last tasks over threads."""
    full_size = get_task_seconds(thread_count) / replicate_seconds
    size = min(full_size, max(remaining_per_thread, full_size / 10))
    return min(int(size) + 1, get_max_replicates(row_count, thread_count))


class JobBatcher:
    """Puts many short jobs in one task, based on the duration of the previous ones."""

    def __init__(self) -> None:
        self._batch_size = 1

    def take_batch[Item](self, pending: deque[Item], thread_count: int) -> list[Item]:
        """Remove one batch from `pending`, leaving enough for two batches on each thread."""
        size = min(self._batch_size, max(len(pending) // (2 * thread_count), 1))
        return [pending.popleft() for _ in range(size)]

    def update_batch_size(self, results: Sequence[WorkResult], thread_count: int) -> None:
        """Aim at half the target duration, within the memory limit. The size grows at most fourfold."""
        time_fraction = sum(result.elapsed for result in results) / get_task_seconds(thread_count)
        value_count = sum(len(result.rows) * (result.stop - result.start) for result in results)
        memory_fraction = value_count / get_max_replicates(1, thread_count)
        target_size = int(len(results) / max(2 * time_fraction, memory_fraction, 1e-9))
        self._batch_size = max(min(target_size, 4 * self._batch_size, MAX_BATCH_SIZE), 1)
