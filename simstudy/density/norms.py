"""Norms ‖Ax‖ with |det A| = 1 (Theorems 6–9), each represented by a lower triangular matrix.

Every function also accepts a stack of matrices.
"""

from typing import NamedTuple

import numpy as np

from simstudy.density.errors import UnsupportedCellError


class Curvature(NamedTuple):
    """H/f, which is NaN where f is not twice differentiable, and a bound on each entry's numerical error."""

    relative: np.ndarray
    error_bound: np.ndarray


def normalize_to_triangular(matrix: np.ndarray) -> np.ndarray:
    """Return the lower triangular T with a positive diagonal and determinant 1 for which TᵀT ∝ AᵀA."""
    lower = np.asarray(np.linalg.qr(matrix[..., ::-1, ::-1], mode="r"))[..., ::-1, ::-1]
    diagonal = np.diagonal(lower, axis1=-2, axis2=-1)
    geometric_mean = np.exp(np.log(np.abs(diagonal)).mean(axis=-1, keepdims=True))
    return np.ascontiguousarray(lower / (np.sign(diagonal) * geometric_mean)[..., None])


def compute_balancing_matrix(eigenvalues: np.ndarray, eigenvectors: np.ndarray) -> np.ndarray:
    """Return Theorem 9's A up to scale: equation (70) for a definite Hessian, (68) for an indefinite one."""
    positive_count = (eigenvalues > 0).sum(axis=-1, keepdims=True)
    opposite_sign_count = np.where(eigenvalues > 0, eigenvalues.shape[-1] - positive_count, positive_count)
    row_scales = np.sqrt(np.abs(eigenvalues) / np.maximum(opposite_sign_count, 1))
    return np.asarray(row_scales[..., None] * np.swapaxes(eigenvectors, -1, -2))


def _compute_min_abs_eigenvalue(hessian: np.ndarray, scale: np.ndarray) -> float:
    return float(np.abs(np.linalg.eigvalsh(hessian / scale[..., None] / scale[..., None, :])).min())


def compute_optimal_norm(curvature: Curvature) -> np.ndarray:
    """Return Theorem 9's norm. Raise UnsupportedCellError if the Hessian is undefined or singular."""
    hessian, error_bound = curvature
    p = hessian.shape[-1]
    if p == 1:
        return np.ones_like(hessian)
    if np.isnan(hessian).any():
        raise UnsupportedCellError("there is no optimal norm where f is not twice differentiable")
    # Scale by each coordinate's error bound, so that the test does not depend on the units of x.
    error_scale = np.sqrt(np.diagonal(error_bound, axis1=-2, axis2=-1))
    if not error_scale.all() or _compute_min_abs_eigenvalue(hessian, error_scale) <= p:
        raise UnsupportedCellError("there is no optimal norm where the Hessian is singular")
    return normalize_to_triangular(compute_balancing_matrix(*np.linalg.eigh(hessian)))


def compute_relative_trace(curvature: Curvature, norm: np.ndarray) -> np.ndarray:
    """Return T/f = trace(A⁻ᵀ H A⁻¹)/f, or exactly 0 where it is within its error bound."""
    inverse = np.linalg.inv(norm)
    trace = (inverse * (curvature.relative @ inverse)).sum(axis=(-2, -1))
    error_bound = (np.abs(inverse) * (curvature.error_bound @ np.abs(inverse))).sum(axis=(-2, -1))
    return np.where(np.abs(trace) <= error_bound, 0.0, trace)
