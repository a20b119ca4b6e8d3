"""The uniform distribution on a box."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from simstudy.density.compiled.linear import LinearModel
from simstudy.density.distributions.base import LinearDensity
from simstudy.density.distributions.distance_table import DistanceDistribution
from simstudy.density.errors import UnsupportedCellError
from simstudy.density.kernels import compute_log_ball_volume
from simstudy.density.norms import Curvature


class UniformBox(LinearDensity):
    """The uniform density on the box with corners `low` and `high`, each of shape (p,)."""

    def __init__(self, low: np.ndarray, high: np.ndarray) -> None:
        self.low, self.high, self.p = low, high, len(low)
        self.log_density = -float(np.log(high - low).sum())

    @property
    def definition(self) -> dict[str, Any]:
        return {"family": "uniform", "box": np.column_stack([self.low, self.high]).tolist()}

    @cached_property
    def model(self) -> LinearModel:
        factors = np.diag(self.high - self.low)[None]
        return LinearModel(np.empty(0), self.low[None].copy(), factors, is_diagonal=True, is_uniform=True)

    def _compute_margins(self, x: np.ndarray) -> np.ndarray:
        """Return each coordinate's distance to the nearer face, which is negative outside the box."""
        return np.minimum(x - self.low, self.high - x)

    def evaluate_log_density(self, x: np.ndarray) -> np.ndarray:
        return np.where(self._compute_margins(x).min(axis=1) >= 0, self.log_density, -math.inf)

    def compute_curvature(self, x: np.ndarray) -> Curvature:
        zeros = np.zeros((len(x), self.p, self.p))
        is_interior = self._compute_margins(x).min(axis=1) > 0
        return Curvature(np.where(is_interior[:, None, None], zeros, math.nan), zeros)

    def get_distance_distribution(self, z: np.ndarray, norm: np.ndarray) -> DistanceDistribution:
        """Return the CDF for balls inside the box, or for all radii if p = 1."""
        if self.p == 1:
            left, right = z[0] - self.low[0], self.high[0] - z[0]
            return DistanceDistribution(
                lambda t: (np.minimum(t**0.5, left) + np.minimum(t**0.5, right)) / (left + right)
            )
        radius = (self._compute_margins(z) / np.linalg.norm(np.linalg.inv(norm), axis=1)).min()
        log_unit_ball_mass = self.log_density + compute_log_ball_volume(self.p)
        return DistanceDistribution(lambda t: np.exp(log_unit_ball_mass + self.p / 2 * np.log(t)), radius**2)

    def find_marginal_bounds(self, tail_probability: float) -> tuple[np.ndarray, np.ndarray]:
        return self.low, self.high

    def find_mode(self) -> np.ndarray:
        raise UnsupportedCellError("a uniform density has no single mode")
