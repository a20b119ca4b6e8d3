"""The records that the search algorithm exchanges with its caller."""

import math
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

# A value of a real factor is rounded to about this many digits of the range, so that labels are short.
_LABEL_DIGITS = 7


@dataclass(frozen=True)
class Problem:
    """Find the factor's value in [low, high] at which a metric equals `target`.

    The search works on positions: the base-2 logarithm of a value if `low` is positive, or else the value.
    The interval's half-width must not exceed `absolute_tolerance + relative_tolerance * |solution|`.
    """

    low: float
    high: float
    target: float
    is_integer: bool
    max_replicates: int
    relative_tolerance: float = 0
    absolute_tolerance: float = 0

    @property
    def bounds(self) -> tuple[float, float]:
        """The positions of `low` and `high`."""
        start, stop = self.to_positions(np.array([self.low, self.high], dtype=float))
        return float(start), float(stop)

    def to_positions(self, levels: np.ndarray) -> np.ndarray:
        return np.log2(levels) if self.low > 0 else levels

    def to_level(self, position: float) -> float:
        return 2.0 ** min(position, 1000) if self.low > 0 else position

    def round_levels(self, positions: np.ndarray) -> list[float]:
        """Return the distinct values of the factor that are nearest to `positions` and within the range."""
        start, stop = self.bounds
        levels = set()
        for position in positions.tolist():
            if not start < position < stop:
                level = self.low if position <= start else self.high
            else:
                level, span = self.to_level(position), self.high - self.low
                scale = min(level, span) if self.low > 0 else span
                level = round(level, _LABEL_DIGITS - math.ceil(math.log10(scale)))
            levels.add(round(level) if self.is_integer else float(min(max(level, self.low), self.high)))
        return sorted(levels)


@dataclass(frozen=True)
class Observations:
    """The metric at each sampled value of the factor.

    Attributes
    ----------
    levels : ndarray of shape (k,)
        The factor's values, in increasing order.
    values, errors, counts : ndarray of shape (k,)
        The metric, its standard error and the number of replicates that it used. NaN if it has no value.
    correlation : ndarray of shape (k, k)
        That of `values`. It is the identity unless levels share their data.
    """

    levels: np.ndarray
    values: np.ndarray
    errors: np.ndarray
    counts: np.ndarray
    correlation: np.ndarray

    def select(self, mask: np.ndarray) -> Observations:
        columns = self.levels, self.values, self.errors, self.counts
        levels, values, errors, counts = (column[mask] for column in columns)
        return Observations(levels, values, errors, counts, self.correlation[np.ix_(mask, mask)])


class SearchOutcome(StrEnum):
    """How a search ended, or `UNFINISHED`."""

    SOLVED = "solved"
    BUDGET_EXHAUSTED = "budget_exhausted"
    OUT_OF_RANGE = "out_of_range"
    NOT_MONOTONE = "not_monotone"
    NO_METRIC = "no_metric"
    UNFINISHED = "unfinished"


@dataclass(frozen=True)
class Solution:
    """The state of a search. `value` and its 95% interval are NaN unless a crossing has been established.

    `evidence` has the (level, metric value) pairs that show an outcome of `OUT_OF_RANGE` or `NOT_MONOTONE`.
    """

    outcome: SearchOutcome
    replicate_count: int
    value: float = math.nan
    lower: float = math.nan
    upper: float = math.nan
    evidence: tuple[tuple[float, float], ...] = ()
