"""Config types for vectors, matrices and boxes that are specified once for several dimensions.

A spec is a scalar, for any p; a list, for p equal to its length; or `{leading: list}`, for any p at least its
length. The `resolve_*` functions return None for a dimension that the spec does not support.
"""

from collections.abc import Callable, Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, PlainValidator, ValidationInfo, WithJsonSchema

from simstudy.engine.config.fields import describe_value, parse_float

MAX_DIMENSION = 64


def _parse_numbers(value: Any) -> list[float]:
    if not isinstance(value, list) or not value:
        raise ValueError(f"must be a non-empty list of numbers, got {describe_value(value)}")
    return [parse_float(item) for item in value]


def _parse_diagonal_or_matrix(value: list[Any]) -> list[Any]:
    """A diagonal, or the rows of a matrix."""
    if not any(isinstance(row, list) for row in value):
        return _parse_numbers(value)
    rows = [_parse_numbers(row) for row in value]
    if any(len(row) != len(rows) for row in rows):
        raise ValueError(f"must be a square matrix, got rows of lengths {[len(row) for row in rows]}")
    return rows


def _parse_array_spec(value: Any, parse_list: Callable[[Any], list[Any]]) -> Any:
    if not isinstance(value, Mapping):
        return parse_list(value) if isinstance(value, list) else parse_float(value)
    if set(value) != {"leading"}:
        raise ValueError(f"must be a number, a list or {{leading: a list}}, got the keys {list(value)}")
    leading = value["leading"]
    return {"leading": parse_list(leading if isinstance(leading, list) else [leading])}


def parse_vector(value: Any) -> Any:
    """Validate a vector spec, and convert its numbers to floats."""
    return _parse_array_spec(value, _parse_numbers)


def get_min_dimension(spec: Any) -> int:
    """Return the smallest dimension that `spec` supports."""
    if isinstance(spec, dict):
        return len(spec["leading"])
    return len(spec) if isinstance(spec, list) else 1


def _supports_dimension(spec: Any, p: int) -> bool:
    return len(spec) == p if isinstance(spec, list) else get_min_dimension(spec) <= p


def resolve_vector(spec: Any, p: int) -> np.ndarray | None:
    """Return the vector of shape (p,). A scalar is repeated, and leading values are padded with zeros."""
    if not _supports_dimension(spec, p):
        return None
    if isinstance(spec, dict):
        return np.pad(np.array(spec["leading"], dtype=float), (0, p - len(spec["leading"])))
    return np.full(p, spec, dtype=float)


def resolve_matrix(spec: Any, p: int) -> np.ndarray | None:
    """Return the (p, p) matrix. A flat list is a diagonal. A leading block is padded with the identity."""
    if not _supports_dimension(spec, p):
        return None
    values = np.array(spec["leading"] if isinstance(spec, dict) else spec, dtype=float)
    if values.ndim == 0:
        values = np.full(p, values)
    leading_block = values if values.ndim == 2 else np.diag(values)
    matrix = np.eye(p)
    matrix[: len(leading_block), : len(leading_block)] = leading_block
    return matrix


def _resolve_smallest_matrix(spec: Any) -> np.ndarray:
    matrix = resolve_matrix(spec, get_min_dimension(spec))
    assert matrix is not None
    return matrix


def _validate_covariance(spec: Any) -> Any:
    matrix = _resolve_smallest_matrix(spec)
    variances = np.diag(matrix)
    if not (variances > 0).all():
        raise ValueError(f"is not positive definite: variances must be positive, got {variances.min():g}")
    if not ((variances > 1e-100) & (variances < 1e100)).all():
        raise ValueError(f"variances must be between 1e-100 and 1e100, got {variances.tolist()}")
    with np.errstate(over="ignore", invalid="ignore"):
        correlation = matrix / np.outer(np.sqrt(variances), np.sqrt(variances))
        if np.abs(correlation).max() <= 2 and np.abs(correlation - correlation.T).max() > 1e-12:
            raise ValueError("is not symmetric")
    if np.abs(correlation).max() > 2 or np.linalg.eigvalsh(correlation)[0] < 1e-12:
        raise ValueError("is not positive definite")
    return spec


def _validate_invertible(spec: Any) -> Any:
    matrix = _resolve_smallest_matrix(spec)
    column_scales = np.abs(matrix).max(axis=0)
    if (
        not ((column_scales > 1e-100) & (column_scales < 1e100)).all()
        or np.linalg.cond(matrix / column_scales) > 1e12
    ):
        raise ValueError("must be an invertible matrix to define a norm, but is singular")
    return spec


def _parse_box(value: Any) -> list[Any]:
    is_per_coordinate = (
        isinstance(value, list) and bool(value) and all(isinstance(row, list) for row in value)
    )
    intervals = [parse_interval(interval) for interval in (value if is_per_coordinate else [value])]
    return intervals if is_per_coordinate else intervals[0]


def parse_interval(value: Any) -> list[float]:
    """Validate `[low, high]`, and convert its bounds to floats."""
    if len(bounds := _parse_numbers(value)) != 2 or not bounds[0] < bounds[1]:
        raise ValueError(f"must be an interval [low, high] with low < high, got {bounds}")
    if max(map(abs, bounds)) > 1e100:
        raise ValueError(f"bounds must be at most 1e100 in magnitude, got {bounds}")
    return bounds


def resolve_box(box: list[Any], p: int) -> np.ndarray | None:
    """Return the lower and upper corners, as an array of shape (2, p)."""
    intervals = box if isinstance(box[0], list) else [box] * p
    return np.array(intervals, dtype=float).T.copy() if len(intervals) == p else None


def validate_applicability(entry: Any, info: ValidationInfo) -> Any:
    """Return `entry` if `entry.supports_dimension(p)` holds for one of the config's `dimensions`."""
    dimensions = (info.data or {}).get("dimensions")
    if dimensions and not any(entry.supports_dimension(p) for p in dimensions):
        supported = [p for p in range(1, MAX_DIMENSION + 1) if entry.supports_dimension(p)]
        reason = "its vectors and matrices differ in dimension"
        if supported:
            reason = f"it is for p = {supported[0]}" + (" and above" if len(supported) > 1 else "")
        raise ValueError(f"applies at none of the dimensions {dimensions}: {reason}")
    return entry


def _make_json_schema(list_schema: dict[str, Any]) -> WithJsonSchema:
    leading = {
        "type": "object",
        "properties": {"leading": {"anyOf": [_NUMBER, list_schema]}},
        "required": ["leading"],
    }
    return WithJsonSchema({"anyOf": [_NUMBER, list_schema, leading]})


_NUMBER = {"type": "number"}
_NUMBERS = {"type": "array", "items": _NUMBER}
_NESTED = {"type": "array", "items": {"anyOf": [_NUMBER, _NUMBERS]}}

Vector = Annotated[Any, PlainValidator(parse_vector), _make_json_schema(_NUMBERS)]
_Matrix = Annotated[
    Any,
    PlainValidator(lambda value: _parse_array_spec(value, _parse_diagonal_or_matrix)),
    _make_json_schema(_NESTED),
]
Covariance = Annotated[_Matrix, AfterValidator(_validate_covariance)]
NormMatrix = Annotated[_Matrix, AfterValidator(_validate_invertible)]
Interval = Annotated[Any, PlainValidator(parse_interval), WithJsonSchema(_NUMBERS)]
Box = Annotated[Any, PlainValidator(_parse_box), WithJsonSchema(_NESTED)]
