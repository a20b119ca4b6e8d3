"""Confidence intervals for metrics that keep their level at the small tail probabilities of multiple tests.

Value ± z standard errors does not: a sample that misses a heavy tail has both a small variance and a small
standard error. So with h = t × error / value, a variance or a risk gets the interval

    value × (1 − h/2)²   to   value × exp(h + 3h²).

Both tend to value × (1 ± h). The first is exact for the root of a Poisson count, as when a kernel's ball is
mostly empty. The 3 is the smallest integer that kept the level, in simulation, for knn with k = 5.
"""

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from simstudy.analysis.cells import BASIS_PREFIX

FAMILYWISE_ERROR_RATE = 0.01

_MIN_REPLICATES = 10


def get_counts(cells: pd.DataFrame, metric: str) -> pd.Series:
    """Return the number of replicates that `metric` used in each cell."""
    return cells[f"{BASIS_PREFIX}{metric}_count"]


def compute_interval(cells: pd.DataFrame, metric: str, tail: float) -> tuple[np.ndarray, np.ndarray]:
    """Return lower and upper limits for `metric`, each with an error probability of at most `tail`.

    The limits are NaN in a cell with under 10 replicates or no standard error.
    """
    value, error = cells[metric].to_numpy(), cells[f"{metric}_mcse"].to_numpy()
    count = get_counts(cells, metric).where(lambda counts: counts >= _MIN_REPLICATES).to_numpy(dtype=float)
    quantile = -stdtrit(count - 1, tail)
    with np.errstate(all="ignore"):
        if metric == "bias":
            # With skewed estimates, the estimated and the exact error are too small on opposite sides.
            exact_error = np.sqrt(np.asarray(cells.get("variance_exact", np.nan)) / count)
            error = np.where(exact_error > error, exact_error, error)
            half_width = quantile * np.where(error > 0, error, np.nan)
            return value - half_width, value + half_width
        relative_error = np.where(error > 0, error / value, np.nan)
        if metric == "variance":
            # A sample kurtosis below the normal's is more often sampling error than real.
            relative_error = np.maximum(relative_error, np.sqrt(2 / count))
        h = quantile * relative_error
        low, high = value * np.square(np.maximum(1 - h / 2, 0)), value * np.exp(h + 3 * h**2)
    if metric == "mse" and "variance" in cells:
        # Where bias dominates the sample, only the variance's interval allows for an unobserved tail.
        _, variance_high = compute_interval(cells, "variance", tail)
        high = np.where(variance_high > high, variance_high, high)
    return low, high
