"""Parsing an estimator's results for several estimands, and for the elements of a vector."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from simstudy.custom.estimands import to_labelled_items
from simstudy.engine.hashing import is_pandas_object
from simstudy.engine.metrics.inference import STANDARD_OUTPUTS
from simstudy.usercode.returns import EstimandResult, OutputParser, may_broadcast, to_mapping
from simstudy.usercode.values import InvalidReturnValueError, describe_return_value, to_float_array

_STANDARD_KEYS = frozenset({*STANDARD_OUTPUTS, "pvalue"})


class ShapeError(InvalidReturnValueError):
    """A result does not match the elements of its vector."""


class ShapeMismatch(str):
    """The message of a `ShapeError`, as an `EstimandResult`."""


class VectorParser(OutputParser):
    """Parses results for the vector `name` into flat arrays of shape (replicates × elements,).

    An element that a labelled result omits is masked.
    """

    def __init__(self, parser: OutputParser, name: str, elements: tuple[str, ...]) -> None:
        super().__init__(parser.used_names, parser.block_size)
        self._scalar_parser, self._name = parser, name or "the truth"
        self._indices = {element: index for index, element in enumerate(elements)}
        self._is_positional = elements == tuple(map(str, range(len(elements))))
        self._shape = (self.block_size, len(elements)) if self.block_size else (len(elements),)

    def parse_result(self, value: Any) -> EstimandResult:
        is_series = is_pandas_object(value) and value.ndim == 1
        outputs = None if is_series or isinstance(value, np.ndarray) else to_mapping(value)
        if outputs is None:
            if isinstance(value, tuple):
                return self._scalar_parser.parse_result(value)  # raises the error for a tuple
            return self.parse_numbers("estimate", value)
        if _STANDARD_KEYS.isdisjoint(outputs) and not self._indices.keys().isdisjoint(map(str, outputs)):
            outputs = self._group_by_output(outputs)
        return self.parse_outputs(outputs or {"estimate": {}})

    def _group_by_output(self, results: Mapping[Any, Any]) -> dict[str, dict[Any, Any]]:
        outputs: dict[str, dict[Any, Any]] = {}
        for element, result in results.items():
            for name, number in (to_mapping(result) or {"estimate": result}).items():
                outputs.setdefault(name, {})[element] = number
        return outputs

    def parse_numbers(self, key: str, value: Any) -> Any:
        if type(value) is np.ndarray and value.shape == self._shape and value.dtype == np.float64:
            return value.flatten()
        if value is None and key != "estimate":
            return None
        if (items := to_labelled_items(value)) is not None:
            return self._match_labels(key, items)
        try:
            return to_float_array(value, self._shape).reshape(-1)
        except InvalidReturnValueError:
            if may_broadcast(key) and np.asarray(value, object).ndim < len(self._shape):
                return np.repeat(self._scalar_parser.parse_numbers(key, value), self._shape[-1])
        description = describe_return_value(np.asarray(value) if is_pandas_object(value) else value)
        raise ShapeError(
            f"returned {description} as its {key}, where {self._name} needs numbers of shape {self._shape}"
        )

    def _match_labels(self, key: str, items: Mapping[str, Any]) -> np.ndarray:
        if self._is_positional and (unknown := [label for label in items if label not in self._indices]):
            raise ShapeError(
                f"returned the label {unknown[0]!r} in its {key}, but {self._name} has only the positions 0 "
                f"to {self._shape[-1] - 1}: return the truth as a Series to match by label, or return "
                "`.to_numpy()` to match by position"
            )
        values, is_omitted = np.full(self._shape, np.nan), np.ones(self._shape, bool)
        for label, item in items.items():
            if (index := self._indices.get(label)) is not None and item is not None:
                is_float = type(item) is float and not self.block_size
                values[..., index] = item if is_float else self._scalar_parser.parse_numbers(key, item)
                is_omitted[..., index] = False
        return np.ma.array(values.ravel(), mask=is_omitted.ravel()) if is_omitted.any() else values.ravel()


class EstimandParser:
    """Parses a mapping from estimands to results. `elements` has None for each scalar estimand."""

    def __init__(self, parser: OutputParser, elements: Mapping[str, tuple[str, ...] | None]) -> None:
        self._parsers = {
            name: parser if labels is None else VectorParser(parser, name, labels)
            for name, labels in elements.items()
        }

    def parse_estimands(self, value: Any) -> dict[str, EstimandResult]:
        """Return the results by name. An invalid result fails only its own estimand."""
        results = {"": value} if "" in self._parsers else self._to_results(value)
        parsed: dict[str, EstimandResult] = {}
        for name, parser in self._parsers.items():
            try:
                if name in results:
                    parsed[name] = parser.parse_result(results[name])
            except ShapeError as error:
                parsed[name] = ShapeMismatch(error)
            except InvalidReturnValueError as error:
                parsed[name] = str(error)
        return parsed

    def _to_results(self, value: Any) -> Mapping[str, Any]:
        results = to_mapping(value)
        if results is not None and set(STANDARD_OUTPUTS).isdisjoint(results):
            return to_labelled_items(value) or {} if is_pandas_object(value) else results
        # Outputs that are labelled by estimand, as in {"estimate": fit.params, "se": fit.bse}.
        labelled = {key: to_labelled_items(item) for key, item in (results or {}).items()}
        names = {name for items in labelled.values() for name in items or ()} & self._parsers.keys()
        if results is None or not names or not all(labelled[key] or may_broadcast(key) for key in results):
            description = describe_return_value(value) if results is None else "one result"
            raise InvalidReturnValueError(
                f"returned {description} where a mapping from estimands to results is needed"
            )
        return {
            name: {key: results[key] if items is None else items.get(name) for key, items in labelled.items()}
            for name in names
        }
