"""The true density on a region, and the asymptotic integrated risks: Theorem 2 and (51)–(53)."""

import math
from functools import cached_property, lru_cache

import numpy as np
from scipy.special import erf, expit

from simstudy.density.distributions.base import Density
from simstudy.density.estimators.base import Smoother
from simstudy.density.kernels import compute_log_ball_volume
from simstudy.density.norms import Curvature
from simstudy.density.quadrature import make_gauss_rule
from simstudy.density.regions import Region
from simstudy.density.theory.asymptotics import (
    compute_action_and_bound,
    compute_asymptotics,
    compute_log_squared_radius,
)
from simstudy.engine.hashing import compute_digest

MIN_NODES = 1 << 8
NODES_PER_BALL = 16
# The relative error of ∫f² above which the theory's fixed nodes are supplemented by draws from the density.
MAX_QUADRATURE_ERROR = 0.03


class RegionQuadrature:
    """A fixed quadrature rule on a region, restricted to the nodes where the density is positive."""

    def __init__(self, density: Density, region: Region) -> None:
        self.density, self.region = density, region
        if density.p <= 2:
            edges = np.linspace(0, 1, 1001 if density.p == 1 else 25)
            nodes, weights = map(np.ravel, make_gauss_rule(edges[:-1], edges[1:]))
            unit = np.stack(np.meshgrid(*[nodes] * density.p), axis=-1).reshape(-1, density.p)
            weights = weights if density.p == 1 else np.outer(weights, weights).ravel()
        else:
            unit = region.get_unit_points(1 << 15)
            weights = np.full(len(unit), 1 / len(unit))
        points = region.map_unit_points(unit)
        log_f = density.evaluate_log_density(points)
        is_positive = np.isfinite(log_f)
        self.points, self.log_f, self.weights = (
            points[is_positive],
            log_f[is_positive],
            region.volume * weights[is_positive],
        )
        self._refine_unresolved_rule(len(points))

    def _refine_unresolved_rule(self, node_count: int) -> None:
        """Switch to multiple importance sampling if the fixed nodes do not resolve the density.

        Draws from the density join the nodes, and the balance heuristic weights both sets.
        """
        draws = self.density.draw_sample(compute_digest("quadrature"), 0, node_count).T
        draws = draws[((draws >= self.region.low) & (draws <= self.region.high)).all(axis=1)]
        if len(draws) == 0:
            return
        draw_log_f = self.density.evaluate_log_density(draws)
        is_finite = np.isfinite(draw_log_f)
        log_f = np.concatenate([self.log_f, draw_log_f[is_finite]])
        weights = np.concatenate([self.weights, np.full(is_finite.sum(), self.region.volume / node_count)])
        weights *= expit(-log_f - np.log(self.region.volume))
        squares = np.exp(2 * (log_f - log_f.max(initial=-math.inf)))
        terms = weights * squares
        error = abs(self.integrate_values(squares[: len(self.log_f)]) - terms.sum())
        if error > max(MAX_QUADRATURE_ERROR * terms.sum(), 5 * math.sqrt(terms @ terms)):
            self.points = np.concatenate([self.points, draws[is_finite]])
            self.log_f, self.weights = log_f, weights

    @property
    def log_weights(self) -> np.ndarray:
        return np.log(self.weights)

    @cached_property
    def curvature(self) -> Curvature:
        """NaN throughout unless f is positive and twice differentiable on the whole box."""
        if self.density.is_smooth_on(self.region.low, self.region.high):
            return self.density.compute_curvature(self.points)
        unknown = np.full((1, self.density.p, self.density.p), math.nan)
        return Curvature(unknown, unknown)

    def integrate_values(self, values: np.ndarray | float) -> float:
        return float((self.weights * values).sum())

    def compute_occupancy(self) -> float:
        """Return (∫f)² / (volume · ∫f²), the effective fraction of the box that the density occupies."""
        f = np.exp(self.log_f - self.log_f.max())
        return self.integrate_values(f) ** 2 / self.integrate_values(f * f) / self.region.volume

    def compute_node_count(self, smoother: Smoother) -> int:
        """Return a power of two that resolves the smallest ball, allowing for the kernel's roughness."""
        p, max_log_f = smoother.p, self.log_f.max(keepdims=True)
        log_ball = (
            compute_log_ball_volume(p)
            + p / 2 * compute_log_squared_radius(smoother, max_log_f, smoother.k)[0]
        )
        log_nodes = (
            math.log(NODES_PER_BALL * self.region.volume * smoother.asymptotic_constants.variance) - log_ball
        )
        return max(1 << math.ceil(min(max(log_nodes / math.log(2), 0), 62)), MIN_NODES)

    def compute_asymptotic_risks(self, smoother: Smoother, trace: np.ndarray) -> dict[str, float]:
        bias, variance, _ = compute_asymptotics(smoother, self.log_f, trace)
        action, bound = compute_action_and_bound(smoother, self.log_f, trace)
        mse, scale = variance + bias**2, np.sqrt(2 * variance)
        mae = bias * erf(bias / scale) + scale / math.sqrt(math.pi) * np.exp(-((bias / scale) ** 2))
        integrands = {
            "mise_clt": mse,
            "miae_clt": mae,
            "hellinger_clt": mse / (4 * np.exp(self.log_f)),
            "hellinger_bound": bound,
            "action": action,
        }
        return {name: self.integrate_values(values) for name, values in integrands.items()}

    def compute_exact_mise(self, smoother: Smoother, norm: np.ndarray) -> float:
        return self.integrate_values(smoother.compute_exact_mse(self.density, self.points, norm))


def get_region_quadrature(density: Density, region: Region) -> RegionQuadrature:
    return _build_quadrature(density, tuple(region.low), tuple(region.high))


@lru_cache(maxsize=8)
def _build_quadrature(density: Density, low: tuple[float, ...], high: tuple[float, ...]) -> RegionQuadrature:
    return RegionQuadrature(density, Region(np.array(low), np.array(high)))
