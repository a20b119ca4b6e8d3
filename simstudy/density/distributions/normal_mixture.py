"""Finite mixtures of multivariate normal distributions."""

import itertools
import math
from functools import partial
from typing import Any

import numpy as np
from scipy.special import softmax

from simstudy.density.compiled.ruben import compute_mixture_cdf
from simstudy.density.distributions.base import compress_matrix, select_mode
from simstudy.density.distributions.distance_table import DistanceDistribution
from simstudy.density.distributions.elliptical import EllipticalDensity
from simstudy.density.norms import Curvature


class NormalMixture(EllipticalDensity):
    """A normal mixture, whose `scales` are the covariance matrices."""

    @property
    def definition(self) -> dict[str, Any]:
        return {
            "family": "normal_mixture",
            "weights": self.unnormalized_weights.tolist(),
            "means": self.means.tolist(),
            "covariances": [compress_matrix(covariance) for covariance in self.scales],
        }

    def evaluate_log_density(self, x: np.ndarray) -> np.ndarray:
        terms = self._log_coefficients - self._compute_score_vectors(x)[1] / 2
        return np.asarray(np.logaddexp.reduce(terms, axis=0) - self.p / 2 * math.log(2 * math.pi))

    def _compute_responsibilities(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the score vectors and the components' posterior probabilities, of shape (c, m)."""
        scores, squared_distances = self._compute_score_vectors(x)
        return scores, softmax(self._log_coefficients - squared_distances / 2, axis=0)

    def compute_curvature(self, x: np.ndarray) -> Curvature:
        scores, responsibilities = self._compute_responsibilities(x)
        return self._combine_curvature(scores, responsibilities, responsibilities)

    def get_distance_distribution(self, z: np.ndarray, norm: np.ndarray) -> DistanceDistribution:
        scales, shifts = self._compute_quadratic_forms(z, norm)
        return DistanceDistribution(partial(compute_mixture_cdf, self.weights, scales, shifts))

    def find_mode(self) -> np.ndarray:
        """Run a monotone fixed-point iteration from each mean and each pair's precision-weighted mean."""
        pairs = np.array(list(itertools.combinations_with_replacement(range(min(len(self.means), 40)), 2)))
        weighted_means = np.einsum("cij,cj->ci", self.precisions, self.means)
        pair_precisions = self.precisions[pairs].sum(axis=1)
        pair_means = np.linalg.solve(pair_precisions, weighted_means[pairs].sum(axis=1)[..., None])[..., 0]
        x = np.concatenate([self.means, pair_means])
        for _ in range(5000):
            scores, responsibilities = self._compute_responsibilities(x)
            gradient = np.einsum("cm,cmi->mi", responsibilities, scores)
            precision = np.einsum("cm,cij->mij", responsibilities, self.precisions)
            step = np.linalg.solve(precision, gradient[..., None])[..., 0]
            x += step
            if np.abs(step * gradient).sum(axis=1).max() < 1e-28:
                break
        return select_mode(x, self.evaluate_log_density(x))

    def convolve_with_normal(self, covariance: np.ndarray) -> NormalMixture:
        """Return the convolution with N(0, `covariance`)."""
        return NormalMixture(self.weights, self.means, self.scales + covariance)


def make_normal_mixture(weights: Any, means: Any, covariances: Any) -> NormalMixture:
    """Build a mixture with sorted components, so that their order in a config changes no result."""
    parameters = [np.array(parameter, dtype=float) for parameter in (weights, means, covariances)]
    order = sorted(
        np.flatnonzero(parameters[0]), key=lambda c: [parameter[c].tolist() for parameter in parameters]
    )
    return NormalMixture(*(parameter[order] for parameter in parameters))
