"""The median, skewness and kurtosis of the estimates' distribution."""

import math

import numpy as np

from simstudy.engine.metrics.base import Metric, MetricValue, Replicates, compute_mean_and_error
from simstudy.engine.metrics.moments import make_error_metric
from simstudy.engine.metrics.output_summaries import compute_median_and_error


def _compute_moment_influence(cell: Replicates, order: int) -> tuple[float, np.ndarray]:
    """Return the standardised moment of `order` 3 or 4, and its influence function."""
    z = (cell.get_output("estimate") - cell.estimates.mean()) / cell.estimates.std()
    is_usable = np.isfinite(cell.get_output("estimate"))
    lower_power = z * z if order == 3 else z * z * z
    value = (lower_power * z)[is_usable].mean()
    return value, lower_power * z - order * lower_power[is_usable].mean() * z - order / 2 * value * z * z


def _make_moment_metric(name: str, long_name: str, order: int, offset: float) -> Metric:
    """Return the metric that is the standardised moment of `order`, less `offset`."""

    def compute(cell: Replicates) -> MetricValue:
        value, influence = _compute_moment_influence(cell, order)
        return value - offset, compute_mean_and_error(influence[np.isfinite(cell.get_output("estimate"))])[1]

    return Metric(
        name,
        long_name,
        compute,
        compute_influence=lambda cell: _compute_moment_influence(cell, order)[1],
        moment=order,
        is_signed=True,
    )


def compute_median_bias(cell: Replicates) -> MetricValue:
    median, mcse = compute_median_and_error(cell.errors)
    return median, math.hypot(mcse, cell.get_attribute("truth_mcse", 0))


METRICS = (
    make_error_metric("median_bias", "median error", compute_median_bias, is_signed=True),
    _make_moment_metric("skewness", "skewness", order=3, offset=0),
    _make_moment_metric("kurtosis", "excess kurtosis", order=4, offset=3),
)
