"""The fixed-bandwidth kernel estimator: equation (6) and Theorem 4."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import scipy
from pydantic import Field

from simstudy.density.config.estimators import BandwidthOption, EstimatorConfig, KernelOption, SmoothingOption
from simstudy.density.distributions.base import Density
from simstudy.density.distributions.distance_table import DistanceTable
from simstudy.density.distributions.normal_mixture import NormalMixture
from simstudy.density.errors import DISTANCE_CDF_TRUNCATED, UnsupportedCellError
from simstudy.density.estimators.base import AsymptoticConstants, Moments, Outputs, Pilots, Smoother
from simstudy.density.kernels import KERNELS, Kernel, compute_kernel_constants
from simstudy.density.neighbours import NeighbourQuery, Neighbours, NeighbourSums
from simstudy.density.quadrature import integrate_adaptively
from simstudy.density.regions import Region
from simstudy.density.sample import Sample

# Below this probability, the absolute error of the distance table is significant.
MIN_BALL_PROBABILITY = 1e-16
CONVOLUTION_STEPS = 1 << 15


class KernelConfig(EstimatorConfig):
    smoothing_keys = ("a", "bandwidth")

    kind: Literal["kernel"]
    a: SmoothingOption | None = Field(None, description="μ^p = a·n^(−p/(p+4)). Default: optimal.")
    bandwidth: BandwidthOption | None = Field(None, description="μ, the ball's radius, or a rule for it.")
    kernel: KernelOption = "epanechnikov"


@dataclass(frozen=True, kw_only=True)
class KernelEstimator(Smoother):
    kernel: Kernel
    bandwidth: float = math.nan

    config_model = KernelConfig
    has_fixed_volume = True

    @classmethod
    def from_options(cls, options: Mapping[str, Any], n: int, p: int) -> Self:
        return cls(n=n, p=p, kernel=options["kernel"])

    @property
    def definition(self) -> dict[str, Any]:
        return {"kernel": self.kernel.definition}

    @property
    def smoothing_option(self) -> tuple[str, float]:
        return "bandwidth", self.bandwidth

    def with_k(self, k: float) -> Self:
        return self._with_volume(k, (k / self.n) ** (1 / self.p))

    def with_smoothing(self, parameter: str, value: float) -> Self:
        if parameter != "bandwidth":
            return super().with_smoothing(parameter, value)
        log_k = math.log(self.n) + self.p * math.log(value)
        return self._with_volume(math.exp(min(log_k, 700)), value)

    def _with_volume(self, k: float, bandwidth: float) -> Self:
        if not 1e-300 < k < 1e300:
            raise UnsupportedCellError(
                "the ball's volume is beyond the range of floating point: rescale the problem"
            )
        return replace(self, k=k, bandwidth=bandwidth)

    @property
    def asymptotic_constants(self) -> AsymptoticConstants:
        _, m2, roughness = compute_kernel_constants(self.kernel, self.p)
        return AsymptoticConstants(m2, roughness, roughness)

    @property
    def query(self) -> NeighbourQuery:
        squared_support = self.kernel.get_squared_support(self.p)
        return NeighbourQuery(squared_radius=squared_support * (self.bandwidth * self.bandwidth))

    @property
    def sums(self) -> NeighbourSums:
        return NeighbourSums(self.kernel, self.bandwidth * self.bandwidth)

    @property
    def finite_moments(self) -> float:
        return math.inf

    def estimate_from_neighbours(self, neighbours: Neighbours) -> np.ndarray:
        squared_radii = np.full(len(neighbours), self.bandwidth * self.bandwidth)
        kernel_sums = neighbours.sum_kernel(self.kernel, self.p, squared_radii)
        return kernel_sums * self.compute_inverse_volume(squared_radii)

    def estimate_globally(
        self, sample: Sample, points: np.ndarray, norms: np.ndarray, pilots: Pilots
    ) -> Outputs:
        squared_bandwidth = self.bandwidth * self.bandwidth
        kernel_sums = sample.sum_kernel(self.kernel, points, norms, squared_bandwidth)
        return {"estimate": kernel_sums * self.compute_inverse_volume(np.array(squared_bandwidth))}

    def compute_exact_moments(self, table: DistanceTable, f: float) -> Moments:
        """Integrate one of the n independent terms K(R/μ)/(βμ^p) over the standard exponential hazard."""
        squared_radius, max_hazard = self.bandwidth**2, table.evaluate_hazard(self.query.squared_radius)
        if max_hazard > table.max_hazard:
            raise UnsupportedCellError(DISTANCE_CDF_TRUNCATED)
        if max_hazard < MIN_BALL_PROBABILITY:
            raise UnsupportedCellError(f"the ball's probability is below {MIN_BALL_PROBABILITY:g}")
        breakpoints = [0, *table.knots[table.knots < max_hazard], min(max_hazard, table.knots[-1] + 20)]

        def evaluate_profile(hazards: np.ndarray) -> np.ndarray:
            return self.kernel.evaluate_profile(table.evaluate_squared_distance(hazards) / squared_radius)

        def compute_moment(order: int) -> float:
            return integrate_adaptively(lambda s: evaluate_profile(s) ** order * np.exp(-s), breakpoints)

        factor = compute_kernel_constants(self.kernel, self.p).factor
        scale = factor * self.n * self.compute_inverse_volume(np.array(squared_radius)) / f
        mean = compute_moment(1)
        variance = max(compute_moment(2) - mean**2, 0)
        return Moments(float(scale * mean), float(scale * (scale * variance)) / self.n)

    def compute_exact_mse(self, density: Density, points: np.ndarray, norm: np.ndarray) -> np.ndarray | float:
        """For a Gaussian kernel on a normal mixture, the estimate's moments are normal mixtures too."""
        if not (self.kernel == KERNELS["gaussian"] and isinstance(density, NormalMixture) and norm.ndim == 2):
            return math.nan
        covariance = self.bandwidth**2 * np.linalg.inv(norm.T @ norm)
        mean, second_moment = (
            np.exp(density.convolve_with_normal(covariance / order).evaluate_log_density(points))
            for order in (1, 2)
        )
        second_moment /= (4 * math.pi * self.bandwidth**2) ** (self.p / 2)
        return (second_moment - mean**2) / self.n + (mean - np.exp(density.evaluate_log_density(points))) ** 2

    def compute_mise_on_interval(self, density: Density, region: Region) -> float:
        """Convolve f with K and K² on a grid, for the mean and the second moment of one term."""
        radius = math.sqrt(self.query.squared_radius)
        inner_count = math.ceil(CONVOLUTION_STEPS * region.volume / (region.volume + 2 * radius))
        step = region.volume / inner_count
        margin = math.floor(radius / step)
        if not 2 * step < self.bandwidth or margin > 32 * CONVOLUTION_STEPS:
            raise UnsupportedCellError("the box and the bandwidth differ too much in scale for an exact MISE")
        points = region.low + (np.arange(-margin, inner_count + margin)[:, None] + 0.5) * step
        f = np.exp(density.evaluate_log_density(points))
        weights = self.kernel.evaluate_profile((np.arange(-margin, margin + 1) * step / self.bandwidth) ** 2)
        weights = weights / weights.sum()
        mean, second_moment = (
            scipy.signal.fftconvolve(f, taps, mode="valid") for taps in (weights, weights**2 / step)
        )
        mse = (second_moment - mean**2) / self.n + (mean - f[margin : margin + inner_count]) ** 2
        return float(step * mse.sum())
