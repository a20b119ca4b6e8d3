"""Conversion between the values of a coordinate and its stored array."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from simstudy.engine.labels import Label, format_label


def encode_labels(labels: Sequence[Label]) -> np.ndarray:
    """Return `labels` as a boolean or numeric array if that is lossless, and otherwise as strings."""
    types = {type(label) for label in labels}
    if types == {bool} or types <= {int, float}:
        values = np.array(labels)
        if values.dtype.kind in "bif" and (values.tolist() == list(labels)):
            return values
    return np.array([format_label(label) for label in labels], dtype=object)


def encode_optional_values(values: Sequence[Label | None]) -> np.ndarray:
    """Like `encode_labels`, with NaN or "" for None. Booleans with a missing value become strings."""
    present = encode_labels([value for value in values if value is not None])
    if len(present) == len(values):
        return present
    if present.dtype.kind in "if":
        return np.array([math.nan if value is None else value for value in values], dtype=float)
    return np.array(["" if value is None else format_label(value) for value in values], dtype=object)


def is_missing_value(value: Any) -> bool:
    return value is None or value == "" or (isinstance(value, float) and math.isnan(value))
