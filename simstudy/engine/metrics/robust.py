"""Standard errors that do not assume normality, to check those of Stata's `simsum`, which do.

Each is the standard error of the mean of the influence function of a metric's logarithm, by the delta method.
"""

import numpy as np

from simstudy.engine.metrics.base import compute_mean_and_error

# A smaller relative error is rounding, as for an estimator that is a multiple of its baseline.
ROUNDING_ERROR = 1e-12


def _compute_log_variance_influence(estimates: np.ndarray) -> np.ndarray:
    """Return the influence function of the log variance, plus 1."""
    return np.square((estimates - estimates.mean()) / estimates.std())


def _scale_error(value: float, log_influence: np.ndarray) -> float:
    relative_error = compute_mean_and_error(log_influence)[1]
    return float(value * relative_error) if relative_error > ROUNDING_ERROR else 0.0


def compute_deviation_error(estimates: np.ndarray) -> float:
    """Return the standard error of the standard deviation of `estimates`."""
    return _scale_error(estimates.std(ddof=1), _compute_log_variance_influence(estimates) / 2)


def compute_model_ratio_error(estimates: np.ndarray, model_errors: np.ndarray) -> float:
    """Return the standard error of the root mean square of `model_errors` over the estimates' deviation."""
    squares = np.square(model_errors)
    influence = (squares / squares.mean() - _compute_log_variance_influence(estimates)) / 2
    return _scale_error(np.sqrt(squares.mean()) / estimates.std(ddof=1), influence)


def compute_variance_ratio_error(estimates: np.ndarray, baseline: np.ndarray) -> float:
    """Return the standard error of the variance of `baseline` over that of the paired `estimates`."""
    influence = _compute_log_variance_influence(baseline) - _compute_log_variance_influence(estimates)
    return _scale_error(baseline.var() / estimates.var(), influence)
