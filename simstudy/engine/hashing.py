"""Canonical data, its digests, and the random streams that digests key."""

import hashlib
import json
import os
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

_BUILTIN_TYPES = frozenset({type(None), bool, int, float, str, list, tuple, dict})


def is_pandas_object(value: Any) -> bool:
    """Return whether `value` is a Series or a DataFrame, without importing pandas, which is slow."""
    pandas = sys.modules.get("pandas")
    return (
        hasattr(value, "iloc") and pandas is not None and isinstance(value, pandas.Series | pandas.DataFrame)
    )


def to_builtin(value: Any) -> Any:
    """Convert a NumPy or pandas object, a range, a path or a subclass of str to built-in types."""
    if type(value) in _BUILTIN_TYPES:
        return value
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, range):
        return list(value)
    if is_pandas_object(value):
        columns = {"columns": value.columns.tolist()} if value.ndim == 2 else {}
        return {"index": value.index.tolist(), **columns, "values": value.to_numpy(object).tolist()}
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def canonicalize(value: Any) -> Any:
    """Convert to JSON data in canonical form: 1.0 is 1, -0.0 is 0, and keys are sorted."""
    value = to_builtin(value)
    if isinstance(value, Mapping):
        return {str(key): canonicalize(value[key]) for key in sorted(value, key=str)}
    if isinstance(value, list | tuple):
        return [canonicalize(item) for item in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value


def compute_digest(*parts: Any) -> str:
    """Return a 128-bit hexadecimal digest of the canonical form of `parts`."""
    text = json.dumps(canonicalize(parts), separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def make_generator(key: str, replicate: int = 0) -> np.random.Generator:
    """Return a Philox4x64 generator keyed by the digest `key`, with `replicate` in the counter's top word."""
    return np.random.Generator(np.random.Philox(key=int(key, 16), counter=[0, 0, 0, replicate]))
