"""Estimands, and the conversion of a truth's value (a number, a vector or a mapping) into them."""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from simstudy.engine.hashing import is_pandas_object
from simstudy.engine.metrics.inference import STANDARD_OUTPUTS
from simstudy.usercode.returns import to_mapping
from simstudy.usercode.values import InvalidReturnValueError, describe_return_value, to_float, to_float_array

_NO_ERROR = np.array([math.nan])


class Estimand(NamedTuple):
    """A scalar estimand, or one element of a vector. `name` is "" if the config gives none."""

    name: str
    element: str | None = None

    @property
    def label(self) -> str:
        return self.name if self.element is None else f"{self.name}[{self.element}]"


class TruthValues(NamedTuple):
    """The arrays have one row for each estimand, and in blocks a column for each replicate."""

    estimands: tuple[Estimand, ...]
    values: np.ndarray
    # NaN where no standard error is given.
    mcse: np.ndarray

    def index_estimands(self) -> dict[Estimand, int]:
        """Return the row of each estimand. An array with one element also serves as a number."""
        name = self.estimands[0].name
        aliases = {Estimand(name): 0} if self.estimands == list_positional_estimands(name, 1) else {}
        return aliases | {estimand: index for index, estimand in enumerate(self.estimands)}


@lru_cache(maxsize=256)
def list_positional_estimands(name: str, length: int) -> tuple[Estimand, ...]:
    return tuple(Estimand(name, str(index)) for index in range(length))


def to_labelled_items(value: Any) -> dict[str, Any] | None:
    """Return a mapping or a pandas object by text label. Return None for a Series with the default index."""
    if is_pandas_object(value):
        keys = value.keys().tolist()
        if keys and keys == list(range(len(keys))):
            return None
        items = value.tolist() if value.ndim == 1 else list(value.to_numpy().T)
    elif isinstance(value, np.ndarray) or (mapping := to_mapping(value)) is None:
        return None
    else:
        keys, items = list(mapping), list(mapping.values())
    labelled = dict(zip(map(str, keys), items, strict=True))
    if len(labelled) < len(keys):
        raise InvalidReturnValueError(f"returned {describe_return_value(value)} with duplicate labels")
    return labelled


def parse_truth(name: str, block_size: int | None, value: Any) -> TruthValues:
    """Convert the value of the truth `name`, or raise `InvalidReturnValueError`.

    With `block_size`, every number is an array with one value for each replicate.
    """
    if isinstance(value, float) and not block_size:
        return TruthValues((Estimand(name),), np.array([value]), _NO_ERROR)
    items = to_labelled_items(value)
    if items is None:
        return _parse_array(name, block_size, value)
    if "mcse" in items:
        return _parse_simulated_truth(name, block_size, items)
    if not items:
        raise InvalidReturnValueError("returned no estimands")
    parts = []
    for key, item in items.items():
        if not name and (not key or key in STANDARD_OUTPUTS):
            raise InvalidReturnValueError(f"returned the key {key!r}, which cannot name an estimand")
        part = parse_truth(key, block_size, item)
        if name and len(part.estimands) > 1:
            raise InvalidReturnValueError(f"returned several values for the element {name}[{key}]")
        parts.append(part._replace(estimands=(Estimand(name, key),)) if name else part)
    estimands, values, errors = zip(*parts, strict=True)
    return TruthValues(
        tuple(estimand for group in estimands for estimand in group),
        np.concatenate(values),
        np.concatenate(errors),
    )


def _parse_array(name: str, block_size: int | None, value: Any) -> TruthValues:
    block_shape = (block_size,) if block_size else ()
    try:
        shape = np.shape(value)
    except ValueError:
        shape = ()
    if len(shape) <= len(block_shape):
        if not block_size:
            return TruthValues((Estimand(name),), np.array([to_float(value)]), _NO_ERROR)
        return TruthValues((Estimand(name),), to_float_array(value, block_shape)[None], _NO_ERROR)
    length = max(shape[len(block_shape) :])
    if length == 0:
        raise InvalidReturnValueError("returned no estimands")
    values = to_float_array(value, (*block_shape, length)).T
    return TruthValues(list_positional_estimands(name, length), values, np.full(length, math.nan))


def _parse_simulated_truth(name: str, block_size: int | None, items: Mapping[str, Any]) -> TruthValues:
    if set(items) != {"value", "mcse"}:
        raise InvalidReturnValueError(f"returned the keys {', '.join(items)} where value and mcse are needed")
    truth, errors = (parse_truth(name, block_size, items[key]) for key in ("value", "mcse"))
    if errors.estimands not in (truth.estimands, (Estimand(name),)):
        raise InvalidReturnValueError("returned an mcse with other elements than its value")
    if not np.isfinite(errors.values).all():
        raise InvalidReturnValueError(f"returned {errors.values[~np.isfinite(errors.values)][0]} as its mcse")
    return truth._replace(mcse=np.broadcast_to(np.abs(errors.values), truth.values.shape))
