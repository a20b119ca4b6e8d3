"""Identifies errors that depend on a machine's resources, and so are not a method's failures."""

import errno

_ERROR_NUMBERS = frozenset(
    {errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.ENOSPC, errno.EDQUOT, errno.ENOBUFS, errno.EAGAIN}
)
# CPython gives this error no type or number of its own.
_THREAD_LIMIT = ("can't start new thread",)


def is_resource_error(error: BaseException) -> bool:
    """Return whether `error`, or an error that led to it, is an exhaustion of memory, disk or handles."""
    pending: list[BaseException | None] = [error]
    visited = set()
    while pending:
        if (current := pending.pop()) is None or id(current) in visited:
            continue
        visited.add(id(current))
        if _is_exhaustion(current):
            return True
        pending += [current.__cause__, current.__context__]
        if isinstance(current, BaseExceptionGroup):
            pending += current.exceptions
    return False


def _is_exhaustion(error: BaseException) -> bool:
    if isinstance(error, OSError):
        return error.errno in _ERROR_NUMBERS
    if type(error) is RuntimeError:
        return tuple(argument for argument in error.args if isinstance(argument, str)) == _THREAD_LIMIT
    # The GPU errors of PyTorch and CuPy, which are optional, have this name.
    return isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"
