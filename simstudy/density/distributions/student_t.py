"""The multivariate Student's t distribution."""

import math
from functools import partial
from typing import Any

import numpy as np
from scipy.special import logsumexp

from simstudy.density.compiled.ruben import compute_mixture_cdf
from simstudy.density.distributions.base import compress_matrix
from simstudy.density.distributions.distance_table import DistanceDistribution
from simstudy.density.distributions.elliptical import EllipticalDensity
from simstudy.density.norms import Curvature


class StudentT(EllipticalDensity):
    """Student's t with `df` degrees of freedom, `location` (p,) and a `scale` matrix (p, p)."""

    def __init__(self, df: float, location: np.ndarray, scale: np.ndarray) -> None:
        super().__init__(np.ones(1), location[None], scale[None])
        self.df = df

    @property
    def definition(self) -> dict[str, Any]:
        return {
            "family": "student_t",
            "df": self.df,
            "mean": self.means[0].tolist(),
            "scale": compress_matrix(self.scales[0]),
        }

    def evaluate_log_density(self, x: np.ndarray) -> np.ndarray:
        df, p = self.df, self.p
        constant = math.lgamma((df + p) / 2) - math.lgamma(df / 2) - p / 2 * math.log(df * math.pi)
        _, squared_distances = self._compute_score_vectors(x)
        log_kernel = (df + p) / 2 * np.log1p(squared_distances / df)
        return np.asarray(constant + self._log_coefficients - log_kernel)[0]

    def compute_curvature(self, x: np.ndarray) -> Curvature:
        scores, squared_distances = self._compute_score_vectors(x)
        precision_weights = (self.df + self.p) / (self.df + squared_distances)
        score_weights = precision_weights * (self.df + self.p + 2) / (self.df + squared_distances)
        return self._combine_curvature(scores, score_weights, precision_weights)

    def get_distance_distribution(self, z: np.ndarray, norm: np.ndarray) -> DistanceDistribution:
        """Integrate over the precision w ~ χ²/df by the trapezoid rule in log w, which converges quickly."""
        df, (scales, shifts) = self.df, self._compute_quadratic_forms(z, norm)
        step, tail = min(0.25, 0.8 / math.sqrt(df + self.p)), 80 / df
        # If z is far from the centre, the mass near it comes from small precisions.
        low = -math.sqrt(2 * tail) - tail - math.log1p(shifts.sum() / df)
        log_w = np.arange(low, math.log1p(math.sqrt(2 * tail) + tail + 2 * self.p / df) + step, step)
        log_weights = df / 2 * (log_w - np.expm1(log_w))
        w = np.exp(log_w)[:, None]
        weights = np.exp(log_weights - logsumexp(log_weights))
        return DistanceDistribution(partial(compute_mixture_cdf, weights, scales / w, shifts * w))

    def find_mode(self) -> np.ndarray:
        return np.array(self.means[0])
