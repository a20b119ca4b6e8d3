"""The metrics of the density study: integrated risks, and distances from the central limit theorem (CLT).

They are outside `density` because `analysis` computes them from a stored dataset and may not import it.
"""

import math
from functools import partial
from statistics import NormalDist

import numpy as np
from scipy.special import ndtr

from simstudy.engine.metrics.base import (
    Metric,
    MetricValue,
    NotApplicableError,
    Replicates,
    compute_mean_and_error,
    compute_proportion,
)

CLT_LEVEL = 0.95


def _make_risk_metric(name: str, long_name: str, loss: str, moment: int) -> Metric:
    """Return the metric that is the mean of the output `loss`."""
    return Metric(
        name,
        long_name,
        lambda cell: compute_mean_and_error(cell.get_finite_values(loss)),
        compute_influence=lambda cell: cell.get_output(loss),
        required_outputs=(loss,),
        moment=moment,
        ideal_value=0,
        count_replicates=partial(Replicates.count_finite, output=loss),
    )


def _standardise_by_clt(cell: Replicates) -> np.ndarray:
    """Return the standardised errors of the usable replicates."""
    errors, variance = cell.errors, cell.get_attribute("variance_clt")
    if variance <= 0:
        raise NotApplicableError("the limit law has no variance")
    return (errors - cell.get_attribute("bias_clt")) / math.sqrt(variance)


def compute_kolmogorov_distance(cell: Replicates) -> MetricValue:
    """Return sup |F_m − Φ|, with the binomial standard error of F_m where the supremum is attained.

    Even for exactly normal estimates the value averages 0.87/√m.
    """
    normal_cdf = ndtr(np.sort(_standardise_by_clt(cell)))
    count = len(normal_cdf)
    midpoints = (np.arange(count) + 0.5) / count
    index = np.abs(midpoints - normal_cdf).argmax()
    probability = midpoints[index]
    distance = abs(probability - normal_cdf[index]) + 0.5 / count
    return distance, math.sqrt(probability * (1 - probability) / count)


def _compute_kolmogorov_influence(cell: Replicates) -> np.ndarray:
    """Return the signed indicators whose mean is F_m where the supremum is attained."""
    normal_cdf = ndtr(_standardise_by_clt(cell))
    ordered = np.sort(normal_cdf)
    gaps = (np.arange(len(ordered)) + 0.5) / len(ordered) - ordered
    index = np.abs(gaps).argmax()
    return _insert_unusable(cell, np.sign(gaps[index]) * (normal_cdf <= ordered[index]))


def _insert_unusable(cell: Replicates, values: np.ndarray) -> np.ndarray:
    """Expand `values`, one for each finite error, to all replicates, with NaN for the others."""
    expanded = np.full(len(cell.deviations), np.nan)
    expanded[np.isfinite(cell.deviations)] = values
    return expanded


def _compute_clt_coverage_indicators(cell: Replicates) -> np.ndarray:
    """Return whether each interval estimate − bias_clt ± z √variance_clt covers the truth."""
    return np.abs(_standardise_by_clt(cell)) <= NormalDist().inv_cdf((1 + CLT_LEVEL) / 2)


_make_clt_metric = partial(Metric, required_attributes=("truth", "bias_clt", "variance_clt"))

CLT_METRICS = (
    _make_clt_metric(
        "kolmogorov_distance",
        "Kolmogorov distance from the CLT's normal law",
        compute_kolmogorov_distance,
        compute_influence=_compute_kolmogorov_influence,
        ideal_value=0,
    ),
    _make_clt_metric(
        "coverage_clt",
        "coverage of the CLT's 95% interval",
        lambda cell: compute_proportion(_compute_clt_coverage_indicators(cell)),
        compute_influence=lambda cell: _insert_unusable(cell, _compute_clt_coverage_indicators(cell)),
        ideal_value=CLT_LEVEL,
    ),
)
RISK_METRICS = (
    _make_risk_metric("mise", "mean integrated squared error", "ise", moment=2),
    _make_risk_metric("miae", "mean integrated absolute error", "iae", moment=1),
    _make_risk_metric("hellinger", "mean squared Hellinger distance", "hellinger_loss", moment=1),
)
