"""`a: plugin`, equation (46) with the density and its Hessian estimated by local fits."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from simstudy.density.estimators.base import Smoother
from simstudy.density.local_fit import WhitenedSample
from simstudy.density.selectors.base import SampleContext, Selector
from simstudy.density.theory.asymptotics import compute_log_squared_radius, compute_optimal_a

# With this many neighbours, the estimate's variance and the standard error of that variance are finite.
MIN_K = 10
MAX_NOISE_FRACTION = 0.25


class _PilotFits(NamedTuple):
    """Local fits at the pilot points, and the fraction of their integrated squared bias that is noise."""

    log_f: np.ndarray
    log_weights: np.ndarray
    trace: np.ndarray
    noise_fraction: float


class PluginSelector(Selector):
    uses_sample = True
    outputs = {"a_plugin": "smoothing constant chosen from the sample"}  # noqa: RUF012

    def select_for_sample(self, smoother: Smoother, context: SampleContext) -> Smoother:
        select = _select_pointwise_smoothing if context.is_pointwise else _select_global_smoothing
        return select(smoother, context)

    def get_outputs(self, selected: Smoother) -> dict[str, float]:
        return {"a_plugin": selected.a}

    def get_finite_moments(self, smoother: Smoother) -> float:
        return (smoother if smoother.has_fixed_volume else _clip_k(smoother, MIN_K)).finite_moments


def _select_pointwise_smoothing(smoother: Smoother, context: SampleContext) -> Smoother:
    """Apply (46) with T̂² plus its variance for T²."""
    fit, norm = context.point_fit, context.point_norm
    log_f = fit.log_f[0] if fit else -math.inf
    upper_bound = _get_max_smoothing(smoother, context.sample.whitened, norm, log_f)
    if not fit:
        return upper_bound
    trace = np.hypot(fit.compute_traces(norm), fit.compute_trace_errors(norm))
    return _minimize_asymptotic_mse(smoother, fit.log_f, trace, 0.0, upper_bound)


def _select_global_smoothing(smoother: Smoother, context: SampleContext) -> Smoother:
    """Minimise the estimated MISE, using the narrowest window in which curvature dominates noise."""
    whitened, norm = context.sample.whitened, context.global_norm
    width = whitened.reference_width
    fits = _fit_pilots(smoother, context, width, margin=1)
    if fits is None:
        return _get_max_smoothing(smoother, whitened, norm, -math.inf)
    min_fit_count, min_width = len(fits.log_f) / 3, max(width / 20, whitened.resolution)
    # Each step multiplies the variance of the noise by 8.
    while (width := width * 8 ** (-1 / (whitened.p + 4))) > min_width:
        narrower_fits = _fit_pilots(smoother, context, width, margin=8)
        if narrower_fits is None or len(narrower_fits.log_f) < min_fit_count:
            break
        if narrower_fits.noise_fraction < MAX_NOISE_FRACTION:
            fits = narrower_fits
    mean_log_f = float(np.average(fits.log_f, weights=softmax(fits.log_weights + fits.log_f)))
    trace = fits.trace * math.sqrt(1 - min(fits.noise_fraction, MAX_NOISE_FRACTION))
    upper_bound = _get_max_smoothing(smoother, whitened, norm, mean_log_f)
    return _minimize_asymptotic_mse(smoother, fits.log_f, trace, fits.log_weights, upper_bound)


def _fit_pilots(smoother: Smoother, context: SampleContext, width: float, margin: float) -> _PilotFits | None:
    points, follow_density, _ = context.pilots
    fits, start = context.sample.whitened.fit_locally(points, width, margin), 0
    if not fits:
        return None
    if follow_density and not smoother.has_fixed_volume:
        # With a fixed neighbour count the MISE diverges in the tails, so omit the lowest decile.
        start = len(fits) // 10
    norms = fits.optimal_norms if context.has_local_norms else context.global_norm
    columns = np.array([fits.log_f, fits.compute_traces(norms), fits.compute_trace_errors(norms)])
    log_f, trace, error = columns[:, np.argsort(fits.log_f, kind="stable")[start:]]
    log_weights = -log_f if follow_density else np.zeros(len(log_f))
    weights = softmax(log_weights + 2 * (log_f + compute_log_squared_radius(smoother, log_f, 1)))
    return _PilotFits(log_f, log_weights, trace, (weights * error**2).sum() / (weights * trace**2).sum())


def _minimize_asymptotic_mse(
    smoother: Smoother,
    log_f: np.ndarray,
    trace: np.ndarray,
    log_weights: np.ndarray | float,
    upper_bound: Smoother,
) -> Smoother:
    if smoother.asymptotic_constants.bias == 0 or not trace.any():
        return upper_bound
    a = compute_optimal_a(smoother, log_f, trace, log_weights)
    return _clip_k(smoother, upper_bound.k * min(a / upper_bound.a, 1))


def _get_max_smoothing(
    smoother: Smoother, whitened: WhitenedSample, norm: np.ndarray, log_f: float
) -> Smoother:
    """Return the smoother that is as wide as the reference window, outside which the fit is not valid."""
    if log_f == -math.inf and not smoother.has_fixed_volume:
        return _clip_k(smoother, 0)
    # The bias factor is the effective kernel's second moment. A double smoother's can cancel to 0.
    m2 = max(abs(smoother.asymptotic_constants.bias), 1 / (2 * (smoother.p + 2)))
    max_scale = np.linalg.norm(whitened.whitening @ np.linalg.inv(norm), 2)
    log_radius = math.log(whitened.reference_width / max_scale / math.sqrt(m2))
    log_unit_radius = compute_log_squared_radius(smoother, np.array(max(log_f, -1e4)), 1) / 2
    return _clip_k(smoother, math.exp(min(smoother.p * (log_radius - log_unit_radius), 700)))


def _clip_k(smoother: Smoother, k: float) -> Smoother:
    return smoother.with_k(k if smoother.has_fixed_volume else min(max(k, MIN_K), smoother.max_k))
