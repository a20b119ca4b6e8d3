"""A density estimate whose smoothing has been selected, for evaluation at any points."""

import math
from collections.abc import Callable

import numpy as np
import scipy
from numpy.typing import ArrayLike

from simstudy.density.estimators.base import Smoother
from simstudy.density.estimators.kernel import KernelEstimator
from simstudy.density.kernels import KERNELS
from simstudy.density.neighbours import Neighbours
from simstudy.density.selectors.base import SampleContext

# Below this multiple of one observation's peak, the terms beyond the Gaussian kernel's cut can matter.
TAIL_THRESHOLD = 1e-3


class FittedDensity:
    """A density estimate from observed data. `fit` creates it."""

    def __init__(
        self,
        smoother: Smoother,
        context: SampleContext,
        parse_points: Callable[[ArrayLike], np.ndarray],
        has_pdf_tails: bool,
    ) -> None:
        self._smoother, self._context = smoother, context
        self._parse_points, self._has_pdf_tails = parse_points, has_pdf_tails

    @property
    def bandwidth(self) -> float | None:
        """The kernel's radius μ in `norm`, or the Gaussian's standard deviation. None for knn and double."""
        return float(self._smoother.bandwidth) if isinstance(self._smoother, KernelEstimator) else None

    @property
    def k(self) -> float:
        """The number of neighbours, or nμ^p for a kernel estimate."""
        return self._smoother.k

    @property
    def norm(self) -> np.ndarray | None:
        """The (p, p) matrix A of the norm ‖Ax‖, with determinant 1. None if it varies with the point."""
        return None if self._context.has_local_norms else self._context.global_norm.copy()

    def __repr__(self) -> str:
        smoother, (key, value) = self._smoother, self._smoother.smoothing_option
        options = {"n": smoother.n, "p": smoother.p, **smoother.definition, key: float(f"{value:.6g}")}
        return f"FittedDensity({', '.join(f'{name}={option!r}' for name, option in options.items())})"

    def pdf(self, points: ArrayLike) -> np.ndarray:
        """Evaluate the estimate.

        Parameters
        ----------
        points : array_like or pandas.DataFrame of shape (m, p)
            The evaluation points, as for `estimate`.

        Returns
        -------
        numpy.ndarray of shape (m,)
            The estimated density at each point.

        Raises
        ------
        ValueError
            If `points` has the wrong shape or a value that is not finite, or if duplicate rows make an
            estimate infinite.
        """
        coordinates = self._parse_points(points)
        estimates = self._evaluate_pdf(coordinates)
        if self._has_pdf_tails:
            # The estimate underflows to 0 from a log density of −745.
            indices, log_estimates = self._evaluate_tails(coordinates, estimates)
            estimates[indices] = np.exp(log_estimates)
        return estimates

    def logpdf(self, points: ArrayLike) -> np.ndarray:
        """Evaluate the logarithm of the estimate. For the Gaussian kernel it is finite far from the data.

        Parameters
        ----------
        points : array_like or pandas.DataFrame of shape (m, p)
            The evaluation points, as for `estimate`.

        Returns
        -------
        numpy.ndarray of shape (m,)
            The log density at each point. It is −inf outside the support of any other kernel.

        Raises
        ------
        ValueError
            As for `pdf`.
        """
        coordinates = self._parse_points(points)
        estimates = self._evaluate_pdf(coordinates)
        with np.errstate(divide="ignore"):
            log_estimates = np.log(estimates)
        indices, log_tails = self._evaluate_tails(coordinates, estimates)
        log_estimates[indices] = log_tails
        return np.asarray(log_estimates)

    def _evaluate_pdf(self, points: np.ndarray) -> np.ndarray:
        context = self._context
        with np.errstate(all="ignore"):
            norms = context.compute_norms(points)
            outputs = self._smoother.estimate_globally(context.sample, points, norms, context.pilots)
        if len(infinite := np.flatnonzero(~np.isfinite(outputs["estimate"]))):
            raise ValueError(
                f"duplicate rows at point {infinite[0]} give R(k) = 0, so the estimate is infinite: "
                'use a larger k, or kind="kernel"'
            )
        return np.asarray(outputs["estimate"])

    def _evaluate_tails(self, points: np.ndarray, estimates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the points in a Gaussian estimate's tails, and their uncut log densities."""
        smoother, context = self._smoother, self._context
        if not isinstance(smoother, KernelEstimator) or smoother.kernel != KERNELS["gaussian"]:
            return np.empty(0, int), np.empty(0)
        variance = smoother.bandwidth**2
        log_peak = -math.log(smoother.n) - smoother.p / 2 * math.log(2 * math.pi * variance)

        def sum_in_log_space(neighbours: Neighbours) -> np.ndarray:
            # The cut is relative to the nearest observation's term.
            rows, counts = neighbours.find_within(
                neighbours.find_kth(1) * (1 + 1e-12) + smoother.query.squared_radius
            )
            is_inside = np.arange(counts.max()) < counts[:, None]
            squares = np.where(is_inside, rows[:, : counts.max()], math.inf)
            return np.asarray(scipy.special.logsumexp(squares / (-2 * variance), axis=1))

        with np.errstate(all="ignore"):
            indices = np.flatnonzero(np.log(estimates / TAIL_THRESHOLD) < log_peak)
            tails = points[indices]
            log_sums = context.sample.map_neighbours(sum_in_log_space, tails, context.compute_norms(tails))
        return indices, log_sums + log_peak
