"""Which errors count as an exhausted resource."""

import errno

import pytest

from simstudy.engine.resources import is_resource_error


def chain_errors(outer, cause):
    outer.__cause__ = cause
    return outer


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (MemoryError(), True),
        (OSError(errno.EMFILE, "Too many open files"), True),
        (OSError(errno.ENOSPC, "No space left on device"), True),
        (RuntimeError("can't start new thread"), True),
        (chain_errors(ValueError("fit failed"), MemoryError()), True),
        (ExceptionGroup("fits", [ValueError(), MemoryError()]), True),
        (FileNotFoundError(errno.ENOENT, "No such file"), False),
        (RuntimeError("did not converge"), False),
        (RecursionError(), False),
    ],
)
def test_is_resource_error(error, expected):
    assert is_resource_error(error) is expected
