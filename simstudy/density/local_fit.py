"""The density and its Hessian near a point, from the sample alone, with their standard errors.

Under a Gaussian window of covariance Ω centred at z, let x − z have mean m and covariance S. A log-quadratic
density then has H/f = Ω⁻¹ − S⁻¹ + ggᵀ with g = S⁻¹m. The fit uses the whitened sample, where Ω = h²I.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from simstudy.density.compiled.window import compute_curvature_influence, compute_window_moments
from simstudy.density.errors import UnsupportedCellError
from simstudy.density.norms import compute_balancing_matrix, normalize_to_triangular
from simstudy.density.rounding import find_heaps

NORMAL_IQR = 1.3489795003921634


def _compute_quartiles(columns: np.ndarray) -> np.ndarray:
    """Return the quartiles of each row. A vectorised sort is several times faster than `np.quantile`."""
    ordered, positions = np.sort(columns, axis=1), np.array([0.25, 0.5, 0.75]) * (columns.shape[1] - 1)
    below, above = ordered[:, np.floor(positions).astype(int)], ordered[:, np.ceil(positions).astype(int)]
    return np.transpose(below + positions % 1 * (above - below))


def _estimate_rounding_step(column: np.ndarray) -> float:
    """Return the median gap between distinct values or, in heaped data, between the heaped values."""
    values, counts = np.unique(column, return_counts=True)
    if len(heaps := find_heaps(counts)):
        values = values[heaps]
    return float(np.median(np.diff(values))) if len(values) > 1 else math.inf


class WhitenedSample:
    """A sample of shape (p, n), transformed so that its winsorized covariance is the identity."""

    def __init__(self, columns: np.ndarray) -> None:
        self.p, self.n = columns.shape
        self._columns = columns
        low, self.centre, high = _compute_quartiles(columns)
        limit = np.where(high > low, 4 * (high - low) / NORMAL_IQR, math.inf)[:, None]
        winsorized = np.clip(columns - self.centre[:, None], -limit, limit)
        winsorized -= winsorized.mean(axis=1, keepdims=True)
        # einsum and not matmul, whose last bits can depend on the number of threads.
        covariance = np.einsum("in,jn->ij", winsorized, winsorized) / max(self.n - 1, 1)
        scales = np.sqrt(np.diag(covariance))
        if not scales.all() or np.linalg.eigvalsh(covariance / np.outer(scales, scales))[0] < 1e-12:
            raise UnsupportedCellError(
                "the columns are collinear, or there are too few rows, so the sample has no density"
            )
        self.whitening = (
            np.tril(np.linalg.inv(np.linalg.cholesky(covariance / np.outer(scales, scales)))) / scales
        )
        self.log_jacobian = float(np.log(np.diag(self.whitening)).sum())
        # The optimal window width for the Hessian of a normal density.
        self.reference_width = (4 / ((self.p + 6) * self.n)) ** (1 / (self.p + 8))

    @cached_property
    def columns(self) -> np.ndarray:
        whitened = np.einsum("ij,jn->in", self.whitening, self._columns - self.centre[:, None])
        return np.ascontiguousarray(whitened.take(np.argsort(whitened[0]), axis=1))

    @cached_property
    def resolution(self) -> float:
        """The rounding or heaping step after whitening, which is the minimum useful window width."""
        steps = [_estimate_rounding_step(column) for column in self._columns]
        return float((steps * np.linalg.norm(self.whitening, axis=0)).max())

    @cached_property
    def norm(self) -> np.ndarray:
        return normalize_to_triangular(self.whitening)

    def fit_locally(self, points: np.ndarray, width: float | None = None, margin: float = 1) -> LocalFits:
        """Fit at each of `points` (m, p) where the effective sample size exceeds margin·(p + 3)."""
        width = width or self.reference_width
        z = np.einsum("ij,mj->mi", self.whitening, points - self.centre, order="C")
        moments = (compute_window_moments(self.columns, row, width) for row in z)
        total, squares, first, lower = map(np.array, zip(*moments, strict=True))
        indices = np.flatnonzero(total**2 > margin * (self.p + 3) * squares)
        total, lower = total[indices], lower[indices]
        mean = first[indices] / total[:, None]
        covariance = (lower + np.tril(lower, -1).mT) / total[:, None, None] - _compute_outer_products(mean)
        is_regular = np.linalg.eigvalsh(covariance)[:, 0] >= 1e-8 * width**2
        indices, total, mean = indices[is_regular], total[is_regular], mean[is_regular]
        precision = np.linalg.inv(covariance[is_regular])
        gradient = np.matvec(precision, mean)
        log_height = (np.linalg.slogdet(precision / (2 * math.pi))[1] - np.vecdot(gradient, mean)) / 2
        log_f = np.log(total / self.n) + log_height + self.log_jacobian
        return LocalFits(self, width, indices, z[indices], total, mean, precision, gradient, log_f)


def _compute_outer_products(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(vectors[:, :, None] * vectors[:, None])


@dataclass(frozen=True)
class LocalFits:
    """The fits at the requested points with these `indices`. Each array has one row for each fit."""

    whitened: WhitenedSample
    width: float
    indices: np.ndarray
    z: np.ndarray
    total: np.ndarray
    mean: np.ndarray
    precision: np.ndarray
    gradient: np.ndarray
    log_f: np.ndarray

    def __len__(self) -> int:
        return len(self.indices)

    @cached_property
    def _hessians(self) -> np.ndarray:
        identity = np.eye(self.whitened.p)
        return np.asarray(identity / self.width**2 - self.precision + _compute_outer_products(self.gradient))

    def _compute_errors(self, directions: np.ndarray) -> np.ndarray:
        """Return each fit's infinitesimal jackknife errors of vᵀHv/f for each row v, then of their sum."""
        v = np.broadcast_to(directions, self.precision.shape).copy()
        sums = np.empty((len(self), self.whitened.p + 1))
        rows = zip(self.z, self.mean, self.gradient, v, v @ self.precision, strict=True)
        for index, (z, *arguments) in enumerate(rows):
            sums[index] = compute_curvature_influence(self.whitened.columns, z, self.width, *arguments)
        return np.asarray(np.sqrt(sums) / self.total[:, None])

    @cached_property
    def optimal_norms(self) -> np.ndarray:
        """The norms of Theorem 9, with each |eigenvalue| floored at two standard errors."""
        eigenvalues, eigenvectors = np.linalg.eigh(self._hessians)
        floored = np.copysign(
            np.maximum(np.abs(eigenvalues), 2 * self._compute_errors(eigenvectors.mT)[:, :-1]), eigenvalues
        )
        return normalize_to_triangular(
            compute_balancing_matrix(floored, eigenvectors) @ self.whitened.whitening
        )

    def _compute_axes(self, norms: np.ndarray) -> np.ndarray:
        return np.asarray(self.whitened.whitening @ np.linalg.inv(norms)).mT

    def compute_traces(self, norms: np.ndarray) -> np.ndarray:
        """Return T/f for each fit, in one norm (p, p) or in a norm for each."""
        axes = self._compute_axes(norms)
        return np.asarray((axes * (axes @ self._hessians)).sum(axis=(1, 2)))

    def compute_trace_errors(self, norms: np.ndarray) -> np.ndarray:
        return self._compute_errors(self._compute_axes(norms))[:, -1]
