"""The checks that must pass before a run changes its store. They run beside the run's new work."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from simstudy.engine.progress import ProgressReporter
from simstudy.engine.run import recorder
from simstudy.engine.run.replay_check import ReplayCheck
from simstudy.engine.run.smoke_test import SmokeTest

# How long finished work waits for the determinism check, whose replicate may be a very slow one.
REPEAT_WAIT_SECONDS = 2
REPORT_INTERVAL_SECONDS = 10


@dataclass
class Checks:
    """Calls `commit_run` once `replay` agrees and `smoke_test` has passed. Until then, results are held.

    Without `commit_run` this is a dry run, which ends at that point.
    """

    replay: ReplayCheck
    smoke_test: SmokeTest
    commit_run: Callable[[], None] | None
    progress: ProgressReporter
    has_passed: bool = False

    def __post_init__(self) -> None:
        self._reported_at = time.monotonic()
        self._agreed_at: float | None = None

    def is_ready(self, is_repeat_in_flight: bool) -> bool:
        """Return whether the run may commit now."""
        if not (self.replay.is_finished and self.smoke_test.is_finished):
            return False
        self._agreed_at = self._agreed_at or time.monotonic()
        return not is_repeat_in_flight or time.monotonic() > self._agreed_at + REPEAT_WAIT_SECONDS

    def report_progress(self) -> None:
        """Save and show the progress of a slow replay."""
        now, replay = time.monotonic(), self.replay
        if now > replay.unsaved_since + recorder.FLUSH_SECONDS and not replay.is_finished:
            replay.save_progress()
        if not replay.is_finished and now > self._reported_at + REPORT_INTERVAL_SECONDS:
            self._reported_at = now
            self.progress.log_message(
                f"Replayed {replay.total_count - replay.remaining_count:,} of {replay.total_count:,} stored "
                "replicates, which must agree before new ones are stored."
            )
