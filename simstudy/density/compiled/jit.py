"""Decorators that compile and cache this package's functions.

numba validates its cache against one file's modification time, so it loads stale code when a helper in
another file changes. The cache directory is therefore named by a hash of all of this package's sources, the
Python and numba versions, and the CPU features.

`numba.config.CACHE_DIR` and the option `_nrt` are private API, covered by tests/density/test_compiling.py.
"""

import hashlib
import os
import sys
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba


@cache
def get_cache_directory() -> str | None:
    """Create and return the directory for compiled code, or return None if it is not writable."""
    fingerprint = hashlib.sha256(
        f"{numba.__version__} {sys.version} {llvmlite.binding.get_host_cpu_features().flatten()}".encode()
    )
    for source in sorted(Path(__file__).parent.glob("*.py")):
        fingerprint.update(source.read_bytes())
    cache_root = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    directory = Path(cache_root, "simstudy", fingerprint.hexdigest()[:16])
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
        # A crash can leave an empty cache file, which numba fails to load.
        for file in directory.glob("*/*.nb[ic]"):
            if file.stat().st_size == 0:
                file.unlink(missing_ok=True)
    except OSError:
        return None
    return str(directory)


def _compile_function(function: Callable[..., Any], **options: Any) -> Any:
    directory, previous_directory = get_cache_directory(), numba.config.CACHE_DIR  # type: ignore[attr-defined]
    # Unset options are inherited from the first caller compiled, so results would depend on call order.
    options = {"fastmath": False, "forceinline": False, "_nrt": True} | options
    numba.config.CACHE_DIR = directory or ""  # type: ignore[attr-defined]
    try:
        return numba.njit(nogil=True, cache=bool(directory), error_model="numpy", **options)(function)
    finally:
        numba.config.CACHE_DIR = previous_directory  # type: ignore[attr-defined]


def jit_strict(function: Callable[..., Any]) -> Any:
    """Compile `function` with floating-point operations evaluated exactly as written."""
    return _compile_function(function)


def jit_without_refcounts(function: Callable[..., Any]) -> Any:
    """Compile a `function` that allocates nothing, omitting reference counts, which slow short loops."""
    return _compile_function(function, _nrt=False)


def jit_fastmath(function: Callable[..., Any]) -> Any:
    """Compile `function` with sums split across SIMD lanes, in an order that depends only on their length."""
    return _compile_function(function, fastmath={"reassoc", "contract", "nsz"})


def jit_inline(function: Callable[..., Any]) -> Any:
    """Compile `function` for inlining, because a loop that contains a call cannot be vectorised."""
    return _compile_function(function, forceinline=True, _nrt=False)
