"""The exceptions that end a run early, and the signal handling that raises them."""

import _thread
import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

# Planning may overrun the time limit by this much, so that a small study still records its run.
PLANNING_GRACE_SECONDS = 1


class RunError(Exception):
    """The run cannot continue. Stored results are kept."""


class ClusterError(RunError):
    """The cluster failed. The results in the driver's memory are valid and can be stored."""


class OutOfTime(Exception):
    """`max_time` elapsed."""


class Interrupted(KeyboardInterrupt):
    """A deferred signal, raised when the store is in a consistent state."""


class CancellationMonitor:
    """Turns SIGINT, SIGTERM and SIGHUP into `KeyboardInterrupt`, and a time limit into `OutOfTime`."""

    def __init__(self, max_seconds: float | None = None) -> None:
        self._deadline = math.inf if max_seconds is None else time.monotonic() + max_seconds
        self._deferring = self._signalled = False

    def raise_if_cancelled(self) -> None:
        if self._signalled:
            raise Interrupted
        if time.monotonic() > self._deadline:
            raise OutOfTime

    def _handle_signal(self, signum: int, frame: object) -> None:
        is_repeated, self._signalled = self._signalled, True
        # A closing terminal may send SIGHUP twice, and the second must not abort the cleanup.
        if is_repeated and signum != signal.SIGINT:
            return
        if is_repeated or not self._deferring:
            raise KeyboardInterrupt

    @contextmanager
    def install_handlers(self) -> Iterator[None]:
        """Handle the signals within this context. Ignored signals, as under nohup, stay ignored."""
        in_main_thread = threading.current_thread() is threading.main_thread()
        signums = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if in_main_thread else ()
        handled = [signum for signum in signums if signal.getsignal(signum) not in (signal.SIG_IGN, None)]
        previous = {signum: signal.signal(signum, self._handle_signal) for signum in handled}
        try:
            yield
        finally:
            for signum, handler in previous.items():
                signal.signal(signum, handler)

    @contextmanager
    def enforce_time_limit(self) -> Iterator[None]:
        """Raise `OutOfTime` at any point of code that does not poll, and that is safe to kill."""
        if self._deadline == math.inf or threading.current_thread() is not threading.main_thread():
            yield
            return
        is_active = True

        def raise_out_of_time(signum: int, frame: object) -> None:
            if is_active and not self._deferring:
                raise OutOfTime

        # No signal is sent: `interrupt_main` only schedules the handler.
        previous = signal.signal(signal.SIGABRT, raise_out_of_time)
        delay = min(max(self._deadline - time.monotonic(), 0) + PLANNING_GRACE_SECONDS, threading.TIMEOUT_MAX)
        timer = threading.Timer(delay, _thread.interrupt_main, [signal.SIGABRT])
        try:
            timer.start()
            yield
        finally:
            is_active = False
            timer.cancel()
            timer.join()
            signal.signal(signal.SIGABRT, previous or signal.SIG_DFL)

    @contextmanager
    def defer_signals(self) -> Iterator[None]:
        """Defer a signal to the next `raise_if_cancelled`, unless Ctrl-C is pressed again."""
        self._deferring = True
        try:
            yield
        finally:
            self._deferring = False
