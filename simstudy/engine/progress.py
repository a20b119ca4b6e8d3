"""Progress output: messages go to the `simstudy` logger and to stderr, and a terminal also gets a bar."""

import logging
import sys
import time
from collections.abc import Sequence
from contextlib import suppress

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from simstudy.engine.labels import escape_multiline_text
from simstudy.engine.redaction.credentials import mask_credentials

LOG_INTERVAL_SECONDS = 30
MAX_LIST_LINES = 20

logger = logging.getLogger("simstudy")


def format_indented_list(items: Sequence[object]) -> str:
    """Format each of the first `MAX_LIST_LINES` items on a new, indented line."""
    lines = list(items[:MAX_LIST_LINES])
    if len(items) > MAX_LIST_LINES:
        lines.append(f"and {len(items) - MAX_LIST_LINES:,} more")
    return "".join(f"\n  {line}" for line in lines)


class ProgressReporter:
    """Reports one run's progress. Write errors are ignored, so a closed terminal cannot abort the run.

    Parameters
    ----------
    quiet : bool
        Write nothing to stderr. Messages are still logged at level INFO, which by default is discarded.
        The logger's level and handlers belong to the application, and are never changed.
    """

    def __init__(self, quiet: bool = False) -> None:
        self._quiet = quiet
        self._bar: Progress | None = None
        self._logged_at = time.monotonic()

    def log_message(self, message: str) -> None:
        """Report `message`, with credentials masked and control characters escaped."""
        text = escape_multiline_text(mask_credentials(message))
        logger.info("%s", text)
        if not self._quiet:
            with suppress(OSError):
                print(text, file=sys.stderr, flush=True)

    def update_counts(self, attempted: int, requested: int, failed: int, waiting: int = 0) -> None:
        """Redraw the bar with these replicate counts. Without a bar, log them periodically."""
        text = f"{attempted:,} of {requested:,} replicates" + (f", {failed:,} failed" if failed else "")
        if waiting:
            text += f", {waiting:,} more finished"
        if not self._quiet and sys.stderr.isatty():
            with suppress(OSError):
                bar = self._bar or self._start_bar()
                bar.update(
                    bar.task_ids[0], completed=attempted, total=requested, description=text, refresh=True
                )
        else:
            self.log_periodically(text)

    def log_periodically(self, message: str) -> None:
        """Report `message` if `LOG_INTERVAL_SECONDS` have passed since the last such report."""
        if time.monotonic() - self._logged_at > LOG_INTERVAL_SECONDS:
            self._logged_at = time.monotonic()
            self.log_message(message)

    def close(self) -> None:
        if self._bar:
            with suppress(OSError):
                self._bar.stop()
            self._bar = None

    def _start_bar(self) -> Progress:
        columns = BarColumn(), TaskProgressColumn(), TextColumn("{task.description}"), TimeElapsedColumn()
        self._bar = Progress(*columns, console=Console(stderr=True), transient=True, auto_refresh=False)
        self._bar.add_task("")
        self._bar.start()
        return self._bar
