"""The base of normal mixtures and Student's t, whose squared distances are chi-square mixtures."""

import math
from functools import cached_property

import numpy as np
import scipy

from simstudy.density.compiled.linear import LinearModel
from simstudy.density.distributions.base import ROUNDING_TOLERANCE, LinearDensity
from simstudy.density.norms import Curvature


class EllipticalDensity(LinearDensity):
    """A mixture of c components with `means` (c, p) and positive definite `scales` (c, p, p)."""

    df = math.inf

    def __init__(self, weights: np.ndarray, means: np.ndarray, scales: np.ndarray) -> None:
        self.unnormalized_weights, self.means, self.scales, self.p = weights, means, scales, means.shape[1]
        self.weights = weights / weights.sum()

    @cached_property
    def has_global_distance_cdf(self) -> bool:
        # The length of Ruben's series grows with the ratio of the overall to the smallest variance.
        variances = np.linalg.eigvalsh(self.scales)
        return bool(variances.max() + np.square(np.ptp(self.means, axis=0)).sum() < 2e5 * variances.min())

    def find_marginal_bounds(self, tail_probability: float) -> tuple[np.ndarray, np.ndarray]:
        deviations = np.sqrt(np.diagonal(self.scales, axis1=1, axis2=2))
        quantile = scipy.special.stdtrit(self.df, tail_probability)

        def find_lower_bound(means: np.ndarray, scales: np.ndarray) -> float:
            def compute_excess(x: float) -> float:
                return float(
                    self.weights @ scipy.special.stdtr(self.df, (x - means) / scales) - tail_probability
                )

            low, high = (means + 1.01 * quantile * scales).min(), means.max()
            return float(scipy.optimize.brentq(compute_excess, low, high, xtol=1e-9 * scales.min()))

        low, high = (
            sign * np.array(list(map(find_lower_bound, sign * self.means.T, deviations.T, strict=True)))
            for sign in (1, -1)
        )
        return low, high

    @cached_property
    def factors(self) -> np.ndarray:
        return np.linalg.cholesky(self.scales)

    @cached_property
    def precisions(self) -> np.ndarray:
        return np.linalg.inv(self.scales)

    @cached_property
    def model(self) -> LinearModel:
        diagonal = not np.tril(self.factors, -1).any()
        return LinearModel(np.cumsum(self.weights)[:-1], self.means, self.factors, diagonal, float(self.df))

    @cached_property
    def _log_coefficients(self) -> np.ndarray:
        """log(weight / √det), as a column."""
        half_log_determinants = np.log(np.diagonal(self.factors, axis1=1, axis2=2)).sum(axis=1)
        return np.asarray(np.log(self.weights) - half_log_determinants)[:, None]

    def _compute_score_vectors(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return Σ⁻¹(mean − x) of shape (c, m, p), and the squared Mahalanobis distances (c, m)."""
        offsets = self.means[:, None] - x
        scores = np.einsum("cij,cmj->cmi", self.precisions, offsets)
        return scores, np.einsum("cmi,cmi->cm", scores, offsets)

    def _combine_curvature(
        self, scores: np.ndarray, score_weights: np.ndarray, precision_weights: np.ndarray
    ) -> Curvature:
        """Return the sum over components of score_weight · score scoreᵀ − precision_weight · Σ⁻¹."""

        def sum_terms(vectors: np.ndarray, matrices: np.ndarray) -> np.ndarray:
            outer_products = np.einsum("cm,cmi,cmj->mij", score_weights, vectors, vectors)
            return outer_products + np.einsum("cm,cij->mij", precision_weights, matrices)

        error_bound = ROUNDING_TOLERANCE * sum_terms(np.abs(scores), np.abs(self.precisions))
        return Curvature(sum_terms(scores, -self.precisions), error_bound)

    def _compute_quadratic_forms(self, z: np.ndarray, norm: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each component's λ, ascending, and δ², such that the squared distance is Σ λ (g + δ)²."""
        axes, singular_values, _ = np.linalg.svd(norm @ self.factors)
        shifts = np.einsum("cij,ci->cj", axes, (self.means - z) @ norm.T) / singular_values
        return singular_values[:, ::-1] ** 2, shifts[:, ::-1] ** 2
