"""The standard rules for a kernel estimator's `bandwidth`. The formulas are in docs/mathematics.md."""

import math
from collections.abc import Callable
from typing import ClassVar

import numpy as np
import scipy

from simstudy.density.errors import UnsupportedCellError
from simstudy.density.estimators.base import Smoother
from simstudy.density.kernels import KERNELS, compute_kernel_constants
from simstudy.density.selectors.base import CellContext, SampleContext, Selector
from simstudy.density.selectors.pairs import PairSums

# The searches cover this factor on either side of their starting bandwidth.
SEARCH_RANGE = 1e4
# Above one dimension, cross-validation visits every pair.
MAX_PAIRWISE_SAMPLE_SIZE = 50_000


def convert_gaussian_bandwidth(smoother: Smoother, bandwidth: float) -> Smoother:
    """Return the kernel estimator that is asymptotically equivalent to a Gaussian one with `bandwidth`."""
    m2, roughness, _ = smoother.asymptotic_constants
    if m2 == 0:
        raise UnsupportedCellError("a bandwidth rule requires a kernel whose second moment is not 0")
    gaussian = compute_kernel_constants(KERNELS["gaussian"], smoother.p)
    ratio = (roughness / m2**2) / (gaussian.roughness / gaussian.m2**2)
    return smoother.with_smoothing("bandwidth", bandwidth * ratio ** (1 / (smoother.p + 4)))


class BandwidthSelector(Selector):
    """A selector that sets a kernel estimator's μ from each sample."""

    uses_sample = True
    outputs = {"selected_bandwidth": "bandwidth μ selected for the sample"}  # noqa: RUF012

    def get_outputs(self, selected: Smoother) -> dict[str, float]:
        return {"selected_bandwidth": selected.smoothing_option[1]}


class GaussianRule(BandwidthSelector):
    """A rule for the standard deviation of a Gaussian kernel, which is then converted to the kernel used."""

    name: ClassVar[str]
    is_univariate: ClassVar[bool] = False

    def compute_bandwidth(self, rows: np.ndarray) -> float:
        """Return h for `rows` (n, p), which have mean variance 1 and are sorted if p = 1."""
        raise NotImplementedError

    def validate_size(self, n: int, p: int) -> None:
        if self.is_univariate and p > 1:
            raise UnsupportedCellError(
                f"bandwidth: {self.name} requires p = 1, got p = {p}: use normal_reference or lscv"
            )
        if n < 2:
            raise UnsupportedCellError(f"bandwidth: {self.name} requires n ≥ 2, got n = {n}")

    def select_for_cell(self, smoother: Smoother, context: CellContext) -> Smoother:
        self.validate_size(smoother.n, smoother.p)
        convert_gaussian_bandwidth(smoother, 1.0)
        return smoother

    def select_for_sample(self, smoother: Smoother, context: SampleContext) -> Smoother:
        sample = context.sample
        self.validate_size(sample.n, sample.p)
        columns = sample.columns - sample.columns.mean(axis=1, keepdims=True)
        if sample.p == 1:
            columns.sort()
        else:
            columns = np.einsum("ij,jn->in", context.global_norm, columns)
        scale = math.sqrt(np.square(columns).sum() / (sample.p * (sample.n - 1)))
        if not 0 < scale < math.inf:
            raise UnsupportedCellError(f"bandwidth: {self.name} requires a positive, finite sample variance")
        return convert_gaussian_bandwidth(smoother, scale * self.compute_bandwidth(columns.T / scale))


def _compute_robust_scale(rows: np.ndarray, normal_iqr: float) -> float:
    """Return min(sd, IQR/`normal_iqr`) of a sorted column with sd 1, or 1 if the IQR is 0."""
    low, high = np.interp(np.array([0.25, 0.75]) * (len(rows) - 1), np.arange(len(rows)), rows[:, 0])
    return min(float(high - low) / normal_iqr, 1.0) or 1.0


def _find_root(function: Callable[[float], float], start: float, ratio: float, failure: str) -> float:
    """Return the nearest upward zero crossing: below `start` if `function` is positive there, else above."""
    is_positive, bandwidth = function(start) > 0, start
    while 1 / SEARCH_RANGE < bandwidth / start < SEARCH_RANGE:
        previous, bandwidth = bandwidth, bandwidth / ratio if is_positive else bandwidth * ratio
        if (function(bandwidth) > 0) != is_positive:
            return float(scipy.optimize.brentq(function, previous, bandwidth, xtol=1e-6 * bandwidth))
    raise UnsupportedCellError(failure)


class SilvermanRule(GaussianRule):
    name = "silverman"
    is_univariate = True

    def compute_bandwidth(self, rows: np.ndarray) -> float:
        return float(0.9 * _compute_robust_scale(rows, 1.34) * len(rows) ** -0.2)


class NormalReferenceRule(GaussianRule):
    name = "normal_reference"

    def compute_bandwidth(self, rows: np.ndarray) -> float:
        n, p = rows.shape
        return float((4 / ((p + 2) * n)) ** (1 / (p + 4)))


class SheatherJonesRule(GaussianRule):
    """The solve-the-equation rule, with the constants of R's `bw.SJ`."""

    name = "sheather_jones"
    is_univariate = True

    def compute_bandwidth(self, rows: np.ndarray) -> float:
        n, scale = len(rows), _compute_robust_scale(rows, 1.349)
        pairs = PairSums(rows / scale)

        def estimate_roughness(pilot: float, order: int) -> float:
            """Estimate the integral of the squared derivative of f of `order` 2 or 3."""
            diagonal = n * {2: 3, 3: -15}[order] / (math.sqrt(2 * math.pi) * pilot ** (2 * order + 1))
            return abs(pairs.sum_laplacians(pilot, order) + diagonal) / (n * (n - 1))

        ratio = estimate_roughness(1.24 * n ** (-1 / 7), 2) / estimate_roughness(1.23 * n ** (-1 / 9), 3)
        pilot_factor = 1.357 * ratio ** (1 / 7)

        def compute_residual(h: float) -> float:
            roughness = estimate_roughness(pilot_factor * h ** (5 / 7), 2)
            return float(h - (2 * math.sqrt(math.pi) * n * roughness) ** -0.2)

        failure = "the Sheather–Jones equation has no solution, as happens with many tied values"
        return scale * _find_root(compute_residual, 1.144 * n**-0.2, math.sqrt(2), failure)


class LscvRule(GaussianRule):
    """The largest local minimum of the least-squares cross-validation score."""

    name = "lscv"

    def validate_size(self, n: int, p: int) -> None:
        super().validate_size(n, p)
        if p > 1 and n > MAX_PAIRWISE_SAMPLE_SIZE:
            raise UnsupportedCellError(
                f"bandwidth: lscv requires n ≤ {MAX_PAIRWISE_SAMPLE_SIZE:,} where p > 1, got n = {n:,}"
            )

    def compute_bandwidth(self, rows: np.ndarray) -> float:
        n, p = rows.shape
        # Outliers inflate the variance, so the search is in units of the median distance from the centre.
        scale = float(np.median(np.linalg.norm(rows - np.median(rows, axis=0), axis=1))) / math.sqrt(p) or 1.0
        pairs = PairSums(rows / scale)

        def compute_slope(h: float) -> float:
            """Return the score's derivative times n·h^(p+1). By the heat equation, ∂φ/∂h = hΔφ."""
            wide, narrow = (pairs.sum_laplacians(bandwidth, 1) for bandwidth in (math.sqrt(2) * h, h))
            return float(2 * h ** (p + 2) * (wide / n - narrow / (n - 1)) - p * (4 * math.pi) ** (-p / 2))

        # Four times the normal reference is beyond the oversmoothing bound.
        start = 4 * NormalReferenceRule().compute_bandwidth(rows) * min(1 / scale, 4)
        failure = "the cross-validation score has no local minimum, as happens with many tied values"
        return scale * _find_root(compute_slope, start, 2 ** (1 / 8), failure)
