"""Filling an `OutputBatch`, and the values that the standard outputs may take."""

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

import numpy as np

from simstudy.engine.study import Incident, OutputBatch

# A p-value computed as a sum of probabilities may pass 0 or 1 by rounding.
_P_VALUE_TOLERANCE = 1e-9


class InvalidOutput(NamedTuple):
    """An output's name, a noun phrase for a rule's violation, and the mask of the values that violate it."""

    name: str
    description: str
    mask: np.ndarray


def find_invalid_outputs(outputs: Mapping[str, np.ndarray]) -> Iterator[InvalidOutput]:
    """Yield one record for each range rule that applies to `outputs`. NaN violates no rule."""
    if "se" in outputs:
        yield InvalidOutput("se", "a negative se", outputs["se"] < 0)
    if "df" in outputs:
        yield InvalidOutput("df", "a df that is not positive", outputs["df"] <= 0)
    if "p_value" in outputs:
        is_outside = np.abs(outputs["p_value"] - 0.5) > 0.5 + _P_VALUE_TOLERANCE
        yield InvalidOutput("p_value", "a p_value outside [0, 1]", is_outside)
    if "lower" in outputs and "upper" in outputs:
        yield InvalidOutput("lower", "a lower limit above the upper", outputs["lower"] > outputs["upper"])


class OutputBatchBuilder(dict[str, np.ndarray]):
    """The outputs of a batch by name, each of shape (row_count, len(replicates)).

    An output is created, filled with NaN, when it is first accessed.
    """

    def __init__(self, row_count: int, replicates: range) -> None:
        self.row_count, self.replicates = row_count, replicates
        self.incidents: list[Incident] = []

    def __missing__(self, name: str) -> np.ndarray:
        return self.setdefault(name, np.full((self.row_count, len(self.replicates)), np.nan))

    def add_incidents(
        self, row: int, mask: np.ndarray, kind: Literal["error", "warning"], message: str
    ) -> None:
        """Record an incident of `row` for each replicate where `mask` is true."""
        for column in np.flatnonzero(mask).tolist():
            self.incidents.append(Incident(row, self.replicates[column], kind, message))

    def fail_replicates(self, mask: np.ndarray, message: str) -> None:
        """Set every output to NaN where `mask` is true, with the error `message` unless one is recorded."""
        errors = {(error.cell, error.replicate) for error in self.incidents if error.kind == "error"}
        for row, column in np.argwhere(mask).tolist():
            if (row, self.replicates[column]) not in errors:
                self.incidents.append(Incident(row, self.replicates[column], "error", message))
        for values in self.values():
            values[mask] = np.nan

    def build(self, seconds: np.ndarray | None = None) -> OutputBatch:
        """Return the batch. `seconds` is the time spent in each row's estimator."""
        return OutputBatch(dict(self), self.incidents, seconds)
