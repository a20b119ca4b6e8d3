"""Theorems 3–5 at one or more points, from log f and `trace` = T/f.

Quantities are relative to f and computed in logarithms, since f and β both underflow in high dimensions.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from simstudy.density.errors import UnsupportedCellError
from simstudy.density.estimators.base import Smoother
from simstudy.density.kernels import compute_log_ball_volume


class Asymptotics(NamedTuple):
    bias: np.ndarray
    variance: np.ndarray
    printed_variance: np.ndarray


def _compute_log_points_per_k(smoother: Smoother, log_f: np.ndarray) -> np.ndarray:
    """The ball contains k points, or βfk points if k fixes its volume."""
    return compute_log_ball_volume(smoother.p) + log_f if smoother.has_fixed_volume else np.zeros_like(log_f)


def compute_log_squared_radius(smoother: Smoother, log_f: np.ndarray, k: float) -> np.ndarray:
    """Return log ρ² for the ball that the smoothing parameter `k` gives."""
    log_points = math.log(k) + _compute_log_points_per_k(smoother, log_f)
    return 2 / smoother.p * (log_points - math.log(smoother.n) - compute_log_ball_volume(smoother.p) - log_f)


def compute_asymptotics(smoother: Smoother, log_f: np.ndarray, trace: np.ndarray) -> Asymptotics:
    """Return B/√k and V/k."""
    constants = smoother.asymptotic_constants
    log_squared_radius = compute_log_squared_radius(smoother, log_f, smoother.k)
    bias = constants.bias * trace / 2 * np.exp(log_f + log_squared_radius)
    scale = np.exp(2 * log_f - math.log(smoother.k) - _compute_log_points_per_k(smoother, log_f))
    return Asymptotics(bias + 0.0, constants.variance * scale, constants.printed_variance * scale)


def compute_optimal_a(
    smoother: Smoother, log_f: np.ndarray, trace: np.ndarray, log_weights: np.ndarray | float
) -> float:
    """Return the a that minimises the weighted sum of asymptotic MSEs; at one point, equation (46)."""
    p, constants = smoother.p, smoother.asymptotic_constants
    if np.isnan(trace).any():
        raise UnsupportedCellError("there is no a* where f is not twice differentiable: give a number")
    if constants.bias == 0 or not trace.any():
        raise UnsupportedCellError("there is no a*, since the first-order bias is 0: give a number")
    # At k = n, a ball of radius ρ gives B₁ = bias · Tρ²/2.
    log_squared_radius = compute_log_squared_radius(smoother, log_f, smoother.n)
    with np.errstate(divide="ignore"):
        log_b1 = np.log(np.abs(constants.bias * trace / 2)) + log_squared_radius
    log_v = math.log(constants.variance) - _compute_log_points_per_k(smoother, log_f)
    log_ratio = logsumexp(log_weights + 2 * log_f + log_v) - logsumexp(log_weights + 2 * (log_f + log_b1))
    return math.exp(min(p / (p + 4) * (math.log(p / 4) + log_ratio), 700))


def compute_action_and_bound(smoother: Smoother, log_f: np.ndarray, trace: np.ndarray) -> list[np.ndarray]:
    """Return the integrands of the action (53) and of the minimum Hellinger risk (52), corrected."""
    p, constants = smoother.p, smoother.asymptotic_constants
    beta = math.exp(compute_log_ball_volume(p))
    action = np.abs(beta * constants.bias * trace * np.exp(log_f / 2)) ** (2 * p / (p + 4))
    rate = (p * constants.variance / (4 * beta * smoother.n)) ** (4 / (p + 4))
    return [action, action * (1 + 4 / p) / 4 * rate * (2 * beta) ** (-2 * p / (p + 4))]
