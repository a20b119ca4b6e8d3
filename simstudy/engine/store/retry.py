"""Retries storage operations after errors that a network file system or an object store recovers from."""

import errno
import functools
import logging
import time
from collections.abc import Callable

# Under the lease's lifetime, so that a delayed write cannot land in a store that another run has taken.
RETRY_SECONDS = 40
FIRST_DELAY_SECONDS = 0.1
_TRANSIENT_NAMES = "EAGAIN EBUSY ECONNREFUSED ECONNRESET EHOSTUNREACH EIO EREMOTEIO ESTALE ETIMEDOUT"
_TRANSIENT_ERRORS = {getattr(errno, name) for name in _TRANSIENT_NAMES.split() if hasattr(errno, name)}


def retry_transient_errors[**Parameters, Result](
    operation: Callable[Parameters, Result],
) -> Callable[Parameters, Result]:
    """Decorate an idempotent `operation` to be retried with exponential backoff, for `RETRY_SECONDS`."""

    @functools.wraps(operation)
    def call_with_retries(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        deadline, delay = time.monotonic() + RETRY_SECONDS, FIRST_DELAY_SECONDS
        while True:
            try:
                return operation(*arguments, **keywords)
            except OSError as error:
                if error.errno not in _TRANSIENT_ERRORS or time.monotonic() + delay > deadline:
                    raise
                if 1 < delay <= 2:
                    logging.getLogger("simstudy").warning("Retrying after a storage error: %s", error)
            time.sleep(delay)
            delay *= 2

    return call_with_retries
