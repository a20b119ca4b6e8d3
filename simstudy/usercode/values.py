"""Copying, converting and comparing the values that pass to and from user-defined functions."""

import math
import numbers
import pickle
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

import numpy as np

from simstudy.engine.rounding import is_equal_to_rounding
from simstudy.usercode.code.pickling import load_pickled

IMMUTABLE_TYPES = frozenset(
    {type(None), bool, int, float, complex, str, bytes, np.float64, np.int64, np.bool_}
)


class ObjectArgument(str):
    """The label and definition of an argument that is not plain data. `copy_value` returns the object."""

    pickled: bytes


class InvalidReturnValueError(Exception):
    """A function returned an invalid value. The message is appended to its name: "returned NaN"."""


class CopyError(Exception):
    """The value holds a closure, an iterator or the like, which a copy would still share."""


def rebuild_sequence(original: list[Any] | tuple[Any, ...], items: Iterable[Any]) -> Any:
    """Return a list, tuple or named tuple like `original` that holds `items`."""
    if hasattr(original, "_make"):
        return original._make(items)
    return tuple(items) if isinstance(original, tuple) else list(items)


def copy_value(value: Any) -> Any:
    """Return a deep copy of `value`, or raise `CopyError`."""
    value_type = type(value)
    if value_type is np.ndarray and not value.dtype.hasobject:
        return value.copy("K")
    if value_type in IMMUTABLE_TYPES:
        return value
    if value_type is tuple or value_type is list:
        return value_type(value if IMMUTABLE_TYPES.issuperset(map(type, value)) else map(copy_value, value))
    if isinstance(value, tuple) and hasattr(value, "_make"):
        # A worker cannot pickle a named tuple whose class the user's script defines.
        return rebuild_sequence(value, map(copy_value, value))
    if value_type is ObjectArgument:
        return load_pickled(value.pickled)
    if value_type is dict:
        return {key: copy_value(item) for key, item in value.items()}
    try:
        # Unlike `deepcopy`, this copies the objects inside a data frame, and raises for a closure.
        return pickle.loads(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))
    except Exception as error:
        raise CopyError(str(error)) from None


def describe_return_value(value: Any) -> str:
    """Describe a value by its type, for an error message."""
    if isinstance(value, np.ndarray):
        return f"an array of shape {value.shape} and type {value.dtype}"
    return "None" if value is None else f"a value of type {type(value).__name__}"


def to_float(value: Any) -> float:
    """Convert a real scalar or a one-element array to a float, which may be NaN or infinite."""
    if isinstance(value, float | numbers.Real | np.bool_ | Decimal):
        return float(value)
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        if array.size == 1 and array.dtype.kind in "biuf":
            return math.nan if np.ma.is_masked(value) else float(array.item())
    raise InvalidReturnValueError(f"returned {describe_return_value(value)} where a number is needed")


def to_finite_float(value: Any) -> float:
    """Like `to_float`, but raise `InvalidReturnValueError` for NaN and infinity too."""
    if not math.isfinite(number := to_float(value)):
        raise InvalidReturnValueError(f"returned {number}")
    return number


def to_float_array(value: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Return a new float array of `shape`. Only axes of length one may differ; nothing is broadcast."""
    try:
        array = np.asarray(value)
    except ValueError:
        array = np.empty(0, object)
    if array.dtype.kind not in "biuf" or array.squeeze().shape != tuple(size for size in shape if size != 1):
        raise InvalidReturnValueError(
            f"returned {describe_return_value(value)} where numbers of shape {shape} are needed"
        )
    if isinstance(value, np.ma.MaskedArray):
        array = np.where(np.ma.getmask(value), np.nan, array)
    return array.astype(float).reshape(shape)


def are_results_close(left: Any, right: Any) -> bool:
    """Return whether the numbers in two results are equal up to rounding. Other objects are ignored."""
    if isinstance(left, Mapping) and isinstance(right, Mapping):
        return all(are_results_close(left[key], right[key]) for key in left.keys() & right.keys())
    if isinstance(left, list | tuple) and isinstance(right, list | tuple):
        return len(left) == len(right) and all(map(are_results_close, left, right, strict=True))
    if not all(isinstance(value, np.ndarray | float | int | np.number) for value in (left, right)):
        return True
    left, right = np.asarray(left), np.asarray(right)
    if left.dtype.kind not in "biuf" or right.dtype.kind not in "biuf":
        return True
    return left.shape == right.shape and bool(is_equal_to_rounding(left, right).all())
