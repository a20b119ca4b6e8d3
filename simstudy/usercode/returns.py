"""Parsing estimators' return values into numeric outputs, and finding the invalid ones."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from simstudy.catalog.reserved_names import is_reserved_name
from simstudy.engine.metrics.inference import STANDARD_OUTPUTS
from simstudy.engine.outputs import find_invalid_outputs
from simstudy.usercode.values import InvalidReturnValueError, to_float, to_float_array

MAX_OUTPUTS = 200
_NUMBER_TYPES = frozenset({float, np.float64, int, np.int64, bool})

# One estimand's result: its estimate, its outputs by name, or an error message.
EstimandResult = float | np.ndarray | dict[str, Any] | str


class ValidationIssue(NamedTuple):
    """An error or a warning, with the mask of the replicates that it applies to."""

    kind: Literal["error", "warning"]
    message: str
    mask: np.ndarray


def to_mapping(value: Any) -> Mapping[Any, Any] | None:
    """Return a named tuple, SciPy result, dataclass or labelled pandas object as a mapping, else None."""
    if isinstance(value, dict | Mapping):
        return value
    if hasattr(value, "_asdict"):
        return {key: item for key, item in value._asdict().items() if not key.startswith("_")}
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(value, "items") and all(isinstance(key, str) for key, _ in value.items()):
        return dict(value.items())
    return None


def may_broadcast(output: str) -> bool:
    """Return whether one number may stand for a whole block or vector. For an estimate it is a mistake."""
    return output in ("se", "df") or output not in (*STANDARD_OUTPUTS, "pvalue")


def validate_output_count(outputs: Mapping[Any, Any]) -> None:
    """Raise `InvalidReturnValueError` if `outputs` is empty or has more than `MAX_OUTPUTS` entries."""
    if not 0 < len(outputs) <= MAX_OUTPUTS:
        raise InvalidReturnValueError(
            f"returned {len(outputs)} outputs, where 1 to {MAX_OUTPUTS} are allowed"
        )


class OutputParser:
    """Converts one estimator's return values, and raises `InvalidReturnValueError` for invalid ones.

    `used_names` holds the study's factors and metrics, which an output cannot be named after.
    """

    def __init__(self, used_names: Collection[str], block_size: int | None) -> None:
        self.used_names, self.block_size = used_names, block_size
        self._valid_names = set(STANDARD_OUTPUTS)

    def parse_result(self, value: Any) -> EstimandResult:
        """Parse the result for one estimand."""
        if not self.block_size:
            if isinstance(value, float):
                return value
            has_valid_names = type(value) is dict and value and self._valid_names.issuperset(value)
            if has_valid_names and _NUMBER_TYPES.issuperset(map(type, value.values())):
                return value.copy()
        outputs = to_mapping(value)
        if outputs is None:
            if isinstance(value, tuple):
                raise InvalidReturnValueError(
                    'returned a tuple: name its parts, as in {"estimate": …, "se": …}'
                )
            return self.parse_numbers("estimate", value)
        return self.parse_outputs(outputs)

    def parse_outputs(self, outputs: Mapping[Any, Any]) -> dict[str, Any]:
        validate_output_count(outputs)
        return {self._parse_name(key): self.parse_numbers(key, item) for key, item in outputs.items()}

    def _parse_name(self, key: Any) -> str:
        if key == "pvalue":
            return "p_value"
        if key not in self._valid_names:
            if not (isinstance(key, str) and key.isidentifier() and key.isascii()) or key.startswith("__"):
                raise InvalidReturnValueError(
                    f"returned an output {key!r}: a name has letters, digits and underscores"
                )
            if is_reserved_name(key) or key in self.used_names:
                raise InvalidReturnValueError(
                    f"returned an output {key}, a name that the dataset needs: rename it"
                )
            self._valid_names.add(key)
        return str(key)

    def parse_numbers(self, key: str, value: Any) -> Any:
        """Convert one output. None stands for an output that this replicate lacks."""
        try:
            if value is None and key != "estimate":
                return None
            if not self.block_size:
                return to_float(value)
            if np.ndim(value) == 0 and may_broadcast(key):
                return np.full(self.block_size, to_float(value))
            return to_float_array(value, (self.block_size,))
        except (InvalidReturnValueError, ValueError) as error:
            raise InvalidReturnValueError(
                str(error) if key == "estimate" else f"{error}, as its {key}"
            ) from None


def select_reproducible_outputs(result: Any) -> Any:
    """Return the standard outputs of a result. Others, such as timings, need not be reproducible."""
    if isinstance(result, dict):
        return {name: result[name] for name in STANDARD_OUTPUTS if name in result}
    return result


class OutputColumns:
    """One cell's outputs over a batch: their `values`, and masks of where each `is_provided`.

    With `block_size`, each output of a result is a flat array of that length.
    """

    def __init__(self, results: Sequence[EstimandResult | None], block_size: int | None) -> None:
        width = block_size or 1
        self.values: dict[str, np.ndarray] = {}
        self.is_provided: dict[str, np.ndarray] = {}
        self._count = len(results) * width
        if set(map(type, results)) <= {float, np.float64, np.ndarray}:
            self.values["estimate"] = np.array(results, float).reshape(-1)
            self.is_provided["estimate"] = np.ones(self._count, bool)
            return
        rows = [result if isinstance(result, dict) else _to_outputs(result) for result in results]
        missing_block = np.full(width, np.nan)
        for name in {name for row in rows for name in row}:
            column = [row.get(name) for row in rows]
            self.is_provided[name] = np.repeat([item is not None for item in column], width)
            if np.ma.MaskedArray in set(map(type, column)):  # elements that a labelled vector omits
                masks = [
                    np.zeros(width, bool) if item is None else np.ma.getmaskarray(item) for item in column
                ]
                self.is_provided[name] &= ~np.concatenate(masks)
            filled = [missing_block if item is None else item for item in column] if block_size else column
            self.values[name] = np.array(filled, float).reshape(-1)

    def validate_values(self) -> list[ValidationIssue]:
        """Set invalid replicates to NaN, and return the issues, with at most one error for each replicate."""
        issues = [issue for issue in self._find_issues() if issue.mask.any()]
        failed = np.zeros(self._count, bool)
        for kind, _, mask in issues:
            mask &= ~failed
            if kind == "error":
                failed |= mask
        self._complete_intervals()
        for values in self.values.values():
            values[failed] = np.nan
        return issues

    def _find_issues(self) -> Iterator[ValidationIssue]:
        standard = {name: self.values[name] for name in STANDARD_OUTPUTS if name in self.values}
        is_nan = {name: self.is_provided[name] & np.isnan(values) for name, values in standard.items()}
        if "estimate" in standard:
            yield ValidationIssue("error", "returned NaN", is_nan.pop("estimate"))
            yield ValidationIssue("error", "returned an infinite estimate", np.isinf(standard["estimate"]))
        yield ValidationIssue("error", "returned NaN", self._find_all_nan_replicates())
        for invalid in find_invalid_outputs(standard):
            yield ValidationIssue("error", f"returned {invalid.description}", invalid.mask)
        for name, mask in is_nan.items():
            yield ValidationIssue("warning", f"returned NaN as its {name}, which is left out", mask)
        if "se" in standard:
            message = "returned an infinite se, which model_se leaves out"
            yield ValidationIssue("warning", message, np.isinf(standard["se"]))

    def _find_all_nan_replicates(self) -> np.ndarray:
        """Return the mask of replicates that provide an estimate, a limit or a p-value, and only as NaN."""
        is_provided, has_number = np.zeros(self._count, bool), np.zeros(self._count, bool)
        for name in self.values.keys() & {"estimate", "lower", "upper", "p_value"}:
            is_provided |= self.is_provided[name]
            has_number |= ~np.isnan(self.values[name])
        return is_provided & ~has_number

    def _complete_intervals(self) -> None:
        """Make a one-sided interval wherever only one limit is provided."""
        for name, other, bound in (("lower", "upper", -np.inf), ("upper", "lower", np.inf)):
            if other in self.is_provided:
                mask = self.is_provided[other] & ~self.is_provided.get(name, np.zeros(self._count, bool))
                self.values.setdefault(name, np.full(self._count, np.nan))[mask] = bound


def _to_outputs(result: EstimandResult | None) -> dict[str, Any]:
    return {} if isinstance(result, str) else {"estimate": result}
