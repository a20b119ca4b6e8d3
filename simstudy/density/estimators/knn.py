"""The nearest-neighbour estimator: equation (2) and Theorem 3."""

import math
from typing import Literal

import numpy as np

from simstudy.density.config.estimators import NeighbourCountConfig
from simstudy.density.distributions.distance_table import DistanceTable
from simstudy.density.errors import DISTANCE_CDF_TRUNCATED, UnsupportedCellError
from simstudy.density.estimators.base import AsymptoticConstants, Moments, Smoother
from simstudy.density.neighbours import NeighbourQuery, Neighbours, NeighbourSums
from simstudy.density.quadrature import make_gauss_rule


class KnnConfig(NeighbourCountConfig):
    kind: Literal["knn"]


class KnnEstimator(Smoother):
    config_model = KnnConfig

    @property
    def asymptotic_constants(self) -> AsymptoticConstants:
        return AsymptoticConstants(1 / (self.p + 2), 1, 1)

    @property
    def query(self) -> NeighbourQuery:
        return NeighbourQuery(count=int(self.k))

    @property
    def sums(self) -> NeighbourSums:
        return NeighbourSums()

    @property
    def finite_moments(self) -> float:
        return self.k - 1

    def estimate_from_neighbours(self, neighbours: Neighbours) -> np.ndarray:
        return self.k * self.compute_inverse_volume(neighbours.find_kth(int(self.k)))

    def compute_exact_moments(self, table: DistanceTable, f: float) -> Moments:
        """Integrate over F(R(k)) ~ Beta(k, n − k + 1), relative to its centre for accuracy at large n."""
        k, beta = self.k, self.n - self.k + 1
        centre, scale = math.log1p(k / beta), math.sqrt(k / beta / (self.n + 1))
        low, high = max(centre - 10 * scale, 0), centre + 10 * scale + 40 / beta
        if high > table.max_hazard:
            raise UnsupportedCellError(DISTANCE_CDF_TRUNCATED)
        interior_knots = table.knots[(table.knots > low) & (table.knots < high)]
        edges = np.union1d(np.linspace(low, high, 41), interior_knots)
        hazards, weights = map(np.ravel, make_gauss_rule(edges[:-1], edges[1:]))
        offsets = hazards - centre
        # log(F/F(centre)). The first form does not cancel near the centre, and the second near F = 0.
        log_ratios = np.where(
            hazards > centre / 2,
            np.log1p(-np.expm1(-np.maximum(offsets, -centre / 2)) * beta / k),
            np.log(np.expm1(-hazards) / math.expm1(-centre)),
        )
        weights = weights * np.exp((k - 1) * log_ratios - beta * offsets)
        estimates = k * self.compute_inverse_volume(table.evaluate_squared_distance(hazards)) / f
        mean = np.average(estimates, weights=weights)
        variance = np.average((estimates - mean) ** 2, weights=weights)
        return Moments(float(mean) if k > 1 else math.nan, float(variance) if k > 2 else math.nan)
