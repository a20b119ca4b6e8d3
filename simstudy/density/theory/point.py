"""The true density at one point: its value, its curvature and the distribution of the distance."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from simstudy.density.distributions.base import Density
from simstudy.density.distributions.distance_table import (
    MAX_UNREFINED_COUNT,
    DistanceTable,
    build_distance_table,
    refine_distance_table,
)
from simstudy.density.errors import UnsupportedCellError
from simstudy.density.norms import Curvature

# Beyond this, a variance of the order of f²/k would overflow or underflow.
MAX_LOG_DENSITY = 320


@dataclass(frozen=True, eq=False)
class EvaluationPoint:
    density: Density
    z: np.ndarray
    log_f: np.ndarray
    curvature: Curvature
    # A point is a quadrature rule with one node of weight 1.
    log_weights: float = 0.0

    @property
    def f(self) -> float:
        with np.errstate(over="ignore"):
            return float(np.exp(self.log_f[0]))

    def validate_density(self) -> None:
        if self.log_f[0] == -math.inf:
            raise UnsupportedCellError("f(z) = 0")
        if not math.isfinite(self.log_f[0]):
            raise UnsupportedCellError("f(z) is not finite")
        if abs(self.log_f[0]) > MAX_LOG_DENSITY:
            raise UnsupportedCellError(
                f"f(z) is about 1e{self.log_f[0] / math.log(10):.0f}, too extreme to square in floating point"
            )

    def get_distance_table(self, norm: np.ndarray) -> DistanceTable | None:
        return _build_table(self, norm.tobytes())

    def get_refined_table(self, norm: np.ndarray, n: int) -> DistanceTable | None:
        """Return a table whose error is negligible for any number of neighbours in a sample of size `n`."""
        return (_refine_table if n > MAX_UNREFINED_COUNT else _build_table)(self, norm.tobytes())


def get_evaluation_point(density: Density, point: str | np.ndarray) -> EvaluationPoint:
    return _build_point(density, point if isinstance(point, str) else tuple(point.tolist()))


@lru_cache(maxsize=4096)
def _build_point(density: Density, point: str | tuple[float, ...]) -> EvaluationPoint:
    z = density.find_mode() if isinstance(point, str) else np.array(point)
    with np.errstate(all="ignore"):
        return EvaluationPoint(
            density, z, density.evaluate_log_density(z[None]), density.compute_curvature(z[None])
        )


@lru_cache(maxsize=1024)
def _build_table(point: EvaluationPoint, norm: bytes) -> DistanceTable | None:
    p = point.density.p
    with np.errstate(all="ignore"):
        distribution = point.density.get_distance_distribution(point.z, np.frombuffer(norm).reshape(p, p))
        return (
            None
            if distribution is None or not distribution.limit > 0
            else build_distance_table(distribution, p)
        )


@lru_cache(maxsize=1024)
def _refine_table(point: EvaluationPoint, norm: bytes) -> DistanceTable | None:
    if (table := _build_table(point, norm)) is None:
        return None
    distribution = point.density.get_distance_distribution(point.z, np.frombuffer(norm).reshape(table.p, -1))
    assert distribution
    return refine_distance_table(table, distribution)
