"""Estimates the crossing by a quadratic quasi-likelihood fit to the observations near it."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from simstudy.search.links import PROBIT, Link
from simstudy.search.problem import Observations, Problem

MIN_WINDOW_LEVELS = 5
# After N replicates the window's radius is `WINDOW_RADIUS * noise_scale * N^(-1/4)`, so the bias vanishes.
WINDOW_RADIUS = 5.0
# The prior standard deviation of the quadratic term over the linear one, at the window's edge.
CURVATURE_PRIOR = 0.35
LACK_OF_FIT_LEVEL = 0.005
MIN_SLOPE_SCORE = 2.5
_MAX_ITERATIONS = 30


@dataclass(frozen=True)
class Fit:
    """A crossing's position and standard error.

    `noise_scale` is one replicate's standard deviation over the metric's slope: N replicates at the crossing
    would locate it with a standard error of `noise_scale / √N`.
    """

    root: float
    error: float
    noise_scale: float
    is_adequate: bool


def fit_crossing(problem: Problem, data: Observations, link: Link, direction: int) -> Fit | None:
    """Fit the widest window around the crossing that passes a lack-of-fit test. Return None if none does.

    `direction` is 1 for a rising metric and -1 for a falling one.
    """
    positions, (start, stop) = problem.to_positions(data.levels), problem.bounds
    center = _locate_isotonic_crossing(positions, direction * data.counts * (data.values - problem.target))

    def get_min_radius() -> float:
        return float(np.sort(np.abs(positions - center))[:MIN_WINDOW_LEVELS][-1])

    def fit_window(radius: float) -> Fit | None:
        return _fit_window(data, positions, link, problem.target, direction, center, radius)

    fit = fit_window(max((stop - start) / 4, get_min_radius())) or fit_window(stop - start)
    relative_radius = WINDOW_RADIUS * data.counts.sum() ** -0.25
    for _ in range(2):
        if fit is None:
            return None
        center = min(max(fit.root, start), stop)
        radius = max(min(relative_radius * fit.noise_scale, (stop - start) / 2), get_min_radius())
        fit = fit_window(radius) or fit_window(2 * radius)
    widest_fit = fit
    while fit and not fit.is_adequate and radius > get_min_radius():
        radius = max(radius / 1.5, get_min_radius())
        fit = fit_window(radius)
    if fit and fit.is_adequate:
        return fit
    # No smooth curve fits an exact test's sawtooth. Its trend meets the target among the crossings.
    return widest_fit if problem.is_integer and link is PROBIT else None


def _locate_isotonic_crossing(positions: np.ndarray, weighted_excess: np.ndarray) -> float:
    """Return where an increasing isotonic regression changes sign: at the least cumulative sum."""
    index = int(np.argmin(np.concatenate([[0], np.cumsum(weighted_excess)])))
    return float(positions[max(index - 1, 0) : index + 1].mean())


@np.errstate(all="ignore")
def _fit_window(
    data: Observations,
    positions: np.ndarray,
    link: Link,
    target: float,
    direction: int,
    center: float,
    radius: float,
) -> Fit | None:
    """Return None unless the fit converges, with a significant slope in `direction` and a root nearby."""
    offsets = (positions - center) / radius
    is_inside = np.abs(offsets) <= 1 + 1e-9
    data, design = data.select(is_inside), np.vander(offsets[is_inside], 3, increasing=True)
    # Weights come from the fitted means: a level's own standard error is correlated with its value.
    if link is PROBIT:
        dispersion, values = 1.0, (data.values * data.counts + 0.5) / (data.counts + 1)
    else:
        values = data.values
        unit_variances = data.counts * data.errors**2 / link.compute_variance(values)
        # The floor is the rounding error of a metric without noise.
        floor = 1e-20 * float(np.max(values**2 / link.compute_variance(values)))
        dispersion = max(float(np.average(unit_variances, weights=data.counts)), floor)
    target_predictor = float(link.transform(np.array(target)))
    predictors, penalty = link.transform(values), np.zeros((3, 3))
    penalty[2, 2] = 1 / dispersion
    for iteration in range(_MAX_ITERATIONS):
        means, derivatives = link.invert(predictors), link.differentiate(predictors)
        variances = dispersion * link.compute_variance(means) / data.counts
        weighted_design = design.T * (derivatives**2 / variances)
        information = weighted_design @ design + penalty
        if not np.isfinite(information).all():
            return None
        inverse = np.linalg.inv(information + 1e-13 * np.diag(information.diagonal()) + 1e-300 * np.eye(3))
        responses = predictors - target_predictor + (data.values - means) / derivatives
        coefficients = inverse @ weighted_design @ responses
        previous, predictors = predictors, design @ coefficients + target_predictor
        if iteration and np.abs(predictors - previous).max() <= 1e-3 * abs(coefficients[1]):
            break
        penalty[2, 2] = 1 / ((CURVATURE_PRIOR * coefficients[1]) ** 2 + coefficients[2] ** 2)
    else:
        return None

    constant, linear, quadratic = coefficients
    slope = direction * np.sqrt(linear**2 - 4 * constant * quadratic)
    root = -2 * constant / (linear + slope)
    # A sandwich covariance, which allows for shared data, plus the prior's uncertainty about the curvature.
    errors = np.sqrt(variances) if link is PROBIT else data.errors
    sensitivities = inverse @ weighted_design * (errors / derivatives)
    covariance = sensitivities @ data.correlation @ sensitivities.T + inverse @ penalty @ inverse
    if not (abs(root) <= 1.5 and direction * linear > MIN_SLOPE_SCORE * np.sqrt(covariance[1, 1])):
        return None
    # A search tends to stop when it overestimates the slope, so the error uses a slope that is less steep.
    gradient = root ** np.arange(3) * radius / slope * (1 + np.sqrt(covariance[1, 1]) / abs(linear))
    statistic = np.sum((data.values - link.invert(predictors)) ** 2 / np.maximum(variances, errors**2))
    replicate_deviation = np.sqrt(dispersion * link.compute_variance(np.array(target)))
    return Fit(
        float(center + radius * root),
        math.sqrt(max(gradient @ covariance @ gradient, 0)),
        float(replicate_deviation / link.differentiate(np.array(target_predictor)) * radius / abs(slope)),
        bool(chdtrc(max(len(design) - 3, 1), statistic) > LACK_OF_FIT_LEVEL),
    )
