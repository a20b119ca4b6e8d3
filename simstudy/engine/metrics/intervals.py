"""Each replicate's confidence interval and test.

A returned interval or p-value takes precedence, then Student's t with the returned `df`, then the normal.
"""

import math
from enum import StrEnum

import numpy as np
from scipy.special import ndtri, stdtrit

from simstudy.engine.metrics.base import Replicates, cache_per_cell

DEFAULT_LEVEL = 0.95
INTERVAL_OUTPUTS = ("estimate", "se", "df", "lower", "upper")


class Method(StrEnum):
    """The source of a replicate's interval or test. The values are stored, in `<metric>_method`."""

    P_VALUE = "p_value"
    RETURNED = "returned"
    ONE_SIDED = "one-sided"
    STUDENT = "t"
    NORMAL = "normal"


def _get_level(cell: Replicates) -> float:
    """Return the confidence level. An invalidated one is NaN, which leaves no interval and no test."""
    return float(cell.cell_attributes.get("level", DEFAULT_LEVEL))


@cache_per_cell
def compute_confidence_limits(cell: Replicates) -> tuple[np.ndarray, np.ndarray]:
    """Return each replicate's lower and upper limit, NaN where it has no interval."""
    estimates, se, df, lower, upper = map(cell.get_output, INTERVAL_OUTPUTS)
    probability = (1 + _get_level(cell)) / 2
    is_returned = ~np.isnan(lower) & ~np.isnan(upper) & ~np.isnan(probability)
    critical_values = np.full(len(estimates), ndtri(probability))
    is_student = ~is_returned & np.isfinite(df) & np.isfinite(se)
    distinct_df, indices = np.unique(df[is_student], return_inverse=True)
    critical_values[is_student] = stdtrit(distinct_df, probability)[indices]
    return (
        np.where(is_returned, lower, estimates - critical_values * se),
        np.where(is_returned, upper, estimates + critical_values * se),
    )


def compute_coverage_indicators(cell: Replicates, value: np.ndarray | float) -> np.ndarray:
    """Return 1 where a replicate's interval contains `value`, 0 where not, and NaN where it lacks either."""
    lower, upper = compute_confidence_limits(cell)
    return np.where(np.isnan(lower) | np.isnan(value), np.nan, (lower <= value) & (value <= upper))


def compute_rejection_indicators(cell: Replicates) -> np.ndarray:
    """Return 1 where p ≤ 1 − level or, without a p-value, the interval excludes the null; NaN if neither."""
    p_values, null_value = cell.get_output("p_value"), cell.get_attribute("null_value", math.nan)
    # Rounded, since 1 − 0.9 is just under 0.1, which a permutation test's p-value can equal.
    size = round(1 - _get_level(cell), 12)
    is_untested = np.isnan(p_values) | np.isnan(size)
    if is_untested.any() and not math.isnan(null_value):
        return np.where(is_untested, 1 - compute_coverage_indicators(cell, null_value), p_values <= size)
    return np.where(is_untested, np.nan, p_values <= size)


@cache_per_cell
def classify_intervals(cell: Replicates) -> dict[Method, np.ndarray]:
    """Return disjoint masks of the replicates that use each method in `compute_confidence_limits`."""
    estimates, se, df, lower, upper = map(cell.get_output, INTERVAL_OUTPUTS)
    is_returned = ~np.isnan(lower) & ~np.isnan(upper)
    is_one_sided = is_returned & (np.isinf(lower) != np.isinf(upper))
    uses_se = ~is_returned & ~np.isnan(estimates) & ~np.isnan(se)
    return {
        Method.RETURNED: is_returned & ~is_one_sided,
        Method.ONE_SIDED: is_one_sided,
        Method.STUDENT: uses_se & np.isfinite(df),
        Method.NORMAL: uses_se & ~np.isfinite(df),
    }


@cache_per_cell
def classify_tests(cell: Replicates) -> dict[Method, np.ndarray]:
    """Return disjoint masks of the replicates that use each method in `compute_rejection_indicators`."""
    has_p_value = ~np.isnan(cell.get_output("p_value"))
    masks = {Method.P_VALUE: has_p_value}
    if not math.isnan(cell.get_attribute("null_value", math.nan)):
        masks |= {method: mask & ~has_p_value for method, mask in classify_intervals(cell).items()}
    return masks


def count_classified(masks: dict[Method, np.ndarray]) -> int:
    return int(sum(map(np.count_nonzero, masks.values())))


def describe_methods(masks: dict[Method, np.ndarray]) -> str:
    """Return the only method, such as "t", or each with its count, such as "t 380, normal 20"."""
    counts = {method: count for method, mask in masks.items() if (count := np.count_nonzero(mask))}
    if len(counts) == 1:
        return next(iter(counts)).value
    return ", ".join(f"{method} {count}" for method, count in counts.items())
