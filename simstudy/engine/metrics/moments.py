"""Bias, variance, mean squared error and related metrics.

The Monte Carlo error of a simulated truth is propagated to the standard errors by the delta method.
With a truth for each replicate, the variance is that of the errors, and relative metrics use the mean truth.
"""

import math
from functools import partial

import numpy as np

from simstudy.engine.metrics.base import (
    Metric,
    MetricValue,
    NotApplicableError,
    Replicates,
    compute_mean_and_error,
    compute_root_influence,
    compute_square_root,
    count_deviations,
    require_usable,
)


def compute_bias(cell: Replicates) -> MetricValue:
    value, mcse = compute_mean_and_error(cell.errors)
    return value, math.hypot(mcse, cell.get_attribute("truth_mcse", 0))


def compute_variance(cell: Replicates) -> MetricValue:
    """Return s², with Var(s²) = (m₄ − s⁴ (m − 3)/(m − 1)) / m, which does not assume normality."""
    deviations = cell.finite_deviations
    count = len(deviations)
    squares = deviations - deviations.mean()
    np.square(squares, out=squares)
    value = squares.sum() / (count - 1)
    if value == 0:
        return 0.0, 0.0
    # Standardised first: fourth powers of a density in 64 dimensions can underflow.
    squares /= value
    kurtosis = np.square(squares, out=squares).mean()
    return value, value * math.sqrt(max(kurtosis - (count - 3) / (count - 1), 0) / count)


def compute_mse(cell: Replicates) -> MetricValue:
    squares = np.square(cell.errors)
    value = squares.mean()
    if value == 0:
        return 0.0, 0.0
    truth_term = 2 * cell.errors.mean() * cell.get_attribute("truth_mcse", 0)
    return value, math.hypot(value * compute_mean_and_error(squares / value)[1], truth_term)


def _compute_mean_truth(cell: Replicates) -> float:
    if not cell.has_replicate_truth:
        return cell.get_attribute("truth")
    return float(np.asarray(cell.truth)[require_usable(np.isfinite(cell.deviations))].mean())


def _compute_relative_influence(cell: Replicates, power: int) -> np.ndarray:
    """Return the influence function of the mean of (error / mean truth) ** `power`."""
    mean_truth = _compute_mean_truth(cell)
    terms = (_subtract_truth(cell) / mean_truth) ** power
    if not cell.has_replicate_truth:
        return terms
    return terms - power * terms[np.isfinite(cell.deviations)].mean() * (cell.truth / mean_truth - 1)


def _compute_relative_moment(cell: Replicates, power: int) -> MetricValue:
    """Return that mean. Its standard error includes the sampling error of a mean of per-replicate truths."""
    return compute_mean_and_error(_compute_relative_influence(cell, power)[np.isfinite(cell.deviations)])


def _compute_relative_errors(cell: Replicates) -> tuple[np.ndarray, float]:
    """Return the errors and the truth's standard error, both divided by the mean truth."""
    errors, truth = cell.errors, _compute_mean_truth(cell)
    if truth == 0:
        raise NotApplicableError("the truth is 0")
    return errors / truth, cell.get_attribute("truth_mcse", 0) / truth


def compute_relative_bias(cell: Replicates) -> MetricValue:
    _, truth_error = _compute_relative_errors(cell)
    value, mcse = _compute_relative_moment(cell, 1)
    return value, math.hypot(mcse, (1 + value) * truth_error)


def compute_relative_mse(cell: Replicates) -> MetricValue:
    errors, truth_error = _compute_relative_errors(cell)
    value, mcse = _compute_relative_moment(cell, 2)
    return value, math.hypot(mcse, 2 * (value + errors.mean()) * truth_error)


def compute_mae(cell: Replicates) -> MetricValue:
    value, mcse = compute_mean_and_error(np.abs(cell.errors))
    return value, math.hypot(mcse, np.sign(cell.errors).mean() * cell.get_attribute("truth_mcse", 0))


def _subtract_truth(cell: Replicates) -> np.ndarray:
    """Return each replicate's error. Unlike `cell.errors`, it keeps NaN for unusable replicates."""
    return cell.get_output("estimate") - cell.truth


def compute_variance_influence(cell: Replicates) -> np.ndarray:
    return np.square(cell.deviations - cell.finite_deviations.mean())


make_error_metric = partial(
    Metric, required_attributes=("truth",), ideal_value=0, count_replicates=count_deviations
)

METRICS = (
    make_error_metric(
        "bias", "bias", compute_bias, compute_influence=_subtract_truth, moment=1, is_signed=True
    ),
    Metric(
        "variance",
        "variance",
        compute_variance,
        compute_influence=compute_variance_influence,
        moment=2,
        ideal_value=0,
        count_replicates=count_deviations,
    ),
    make_error_metric(
        "mse",
        "mean squared error",
        compute_mse,
        compute_influence=lambda cell: np.square(_subtract_truth(cell)),
        moment=2,
    ),
    make_error_metric(
        "rmse",
        "root mean squared error",
        lambda cell: compute_square_root(*compute_mse(cell)),
        compute_influence=lambda cell: compute_root_influence(np.square(_subtract_truth(cell))),
        moment=2,
    ),
    make_error_metric(
        "relative_bias",
        "bias over truth",
        compute_relative_bias,
        compute_influence=partial(_compute_relative_influence, power=1),
        moment=1,
        is_signed=True,
    ),
    make_error_metric(
        "relative_mse",
        "mean squared error over truth²",
        compute_relative_mse,
        compute_influence=partial(_compute_relative_influence, power=2),
        moment=2,
    ),
    make_error_metric(
        "mae",
        "mean absolute error",
        compute_mae,
        compute_influence=lambda cell: np.abs(_subtract_truth(cell)),
        moment=1,
    ),
)
