"""The paper's super-efficient Newtonian model, equation (55)."""

import math
from typing import Any

import numpy as np

from simstudy.density.distributions.base import ROUNDING_TOLERANCE, Density
from simstudy.density.distributions.distance_table import DistanceDistribution
from simstudy.density.errors import UnsupportedCellError
from simstudy.density.kernels import compute_log_ball_volume
from simstudy.density.norms import Curvature
from simstudy.engine.hashing import make_generator


class Newtonian(Density):
    """f = 2‖x‖^(2−p) / (p β R²) on the ball of radius R, for p ≥ 3. ‖X‖²/R² is uniform on [0, 1]."""

    def __init__(self, p: int, radius: float) -> None:
        self.p, self.radius = p, radius

    @property
    def definition(self) -> dict[str, Any]:
        return {"family": "newtonian", "p": self.p, "radius": self.radius}

    def evaluate_log_density(self, x: np.ndarray) -> np.ndarray:
        length = np.linalg.norm(x, axis=1)
        constant = math.log(2 / (self.p * self.radius**2)) - compute_log_ball_volume(self.p)
        with np.errstate(divide="ignore"):
            return np.where(length <= self.radius, constant + (2 - self.p) * np.log(length), -math.inf)

    def compute_curvature(self, x: np.ndarray) -> Curvature:
        squared_length = np.square(x).sum(axis=1)[:, None, None]
        is_smooth = (squared_length > 0) & (squared_length < self.radius**2)
        squared_length = np.where(is_smooth, squared_length, math.nan)
        outer_product, identity = self.p * x[:, :, None] * x[:, None] / squared_length, np.eye(self.p)
        factor = (self.p - 2) / squared_length
        error_bound = ROUNDING_TOLERANCE * factor * (np.abs(outer_product) + identity)
        return Curvature(factor * (outer_product - identity), error_bound)

    def is_smooth_on(self, low: np.ndarray, high: np.ndarray) -> bool:
        return super().is_smooth_on(low, high) and bool((low > 0).any() or (high < 0).any())

    def draw_sample(self, key: str, replicate: int, n: int) -> np.ndarray:
        rng = make_generator(key, replicate)
        sample = rng.standard_normal((self.p, n))
        sample *= self.radius * np.sqrt(rng.random(n) / np.einsum("ij,ij->j", sample, sample))
        return sample

    def get_distance_distribution(self, z: np.ndarray, norm: np.ndarray) -> DistanceDistribution | None:
        """By the shell theorem, f averages max(r, ‖z‖)^(2−p) over a Euclidean sphere inside the support."""
        if not np.array_equal(norm, np.eye(self.p)):
            return None
        squared_offset, p = float(z @ z), self.p

        def compute_cdf(t: np.ndarray) -> np.ndarray:
            inner_mass = 2 / p * squared_offset * np.minimum(t / squared_offset, 1) ** (p / 2)
            return (inner_mass + np.maximum(t - squared_offset, 0)) / self.radius**2

        return DistanceDistribution(compute_cdf, (self.radius - math.sqrt(squared_offset)) ** 2)

    def find_marginal_bounds(self, tail_probability: float) -> tuple[np.ndarray, np.ndarray]:
        return np.full(self.p, -self.radius), np.full(self.p, self.radius)

    def find_mode(self) -> np.ndarray:
        raise UnsupportedCellError("the Newtonian density is infinite at its mode")
