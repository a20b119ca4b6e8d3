"""Independent coordinates, each with the same continuous distribution from scipy.stats."""

from collections.abc import Mapping
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
import scipy

from simstudy.density.distributions.consistency import compare_pdf_with_sampler, describe_mismatch
from simstudy.density.distributions.distance_table import DistanceDistribution
from simstudy.density.distributions.numerical import NumericalDensity
from simstudy.density.quadrature import make_gauss_rule
from simstudy.engine.errors import ConfigError
from simstudy.engine.hashing import make_generator

# SciPy wraps the draws of these circular distributions into a fixed interval, whatever loc and scale.
# Each maps to the distribution whose pdf is that of one period on the line.
CIRCULAR_DISTRIBUTIONS = {
    "vonmises": "vonmises_line",
    "vonmises_line": "vonmises_line",
    "wrapcauchy": "wrapcauchy",
}


class ScipyDensity(NumericalDensity):
    """The product of `p` copies of `scipy.stats.<name>(**parameters)`."""

    def __init__(self, p: int, name: str, parameters: Mapping[str, float]) -> None:
        self.p, self.name, self.parameters = p, name, {"loc": 0.0, "scale": 1.0, **parameters}

    @property
    def definition(self) -> dict[str, Any]:
        return {"family": "scipy", "p": self.p, "name": self.name, "parameters": self.parameters}

    @cached_property
    def marginal(self) -> Any:
        return getattr(scipy.stats, CIRCULAR_DISTRIBUTIONS.get(self.name, self.name))(**self.parameters)

    def evaluate_log_density(self, x: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.asarray(self.marginal.logpdf(x).sum(axis=1))

    def draw_sample(self, key: str, replicate: int, n: int) -> np.ndarray:
        options = {"size": (self.p, n), "random_state": make_generator(key, replicate)}
        if self.name in CIRCULAR_DISTRIBUTIONS:
            standard = self.marginal.dist.rvs(**self.parameters | {"loc": 0.0, "scale": 1.0}, **options)
            return np.asarray(standard * self.parameters["scale"] + self.parameters["loc"])
        return np.asarray(self.marginal.rvs(**options), dtype=float)

    def validate_sampler(self) -> None:
        """Raise ConfigError if SciPy's pdf and sampler disagree. Testing one coordinate covers every p."""
        _validate_marginal(ScipyDensity(1, self.name, self.parameters))

    def find_marginal_bounds(self, tail_probability: float) -> tuple[np.ndarray, np.ndarray]:
        low, high = self.marginal.ppf(tail_probability), self.marginal.isf(tail_probability)
        return np.full(self.p, low), np.full(self.p, high)

    def find_mode(self) -> np.ndarray:
        if self.p == 1:
            return super().find_mode()
        return np.repeat(ScipyDensity(1, self.name, self.parameters).find_mode(), self.p)

    def get_distance_distribution(self, z: np.ndarray, norm: np.ndarray) -> DistanceDistribution | None:
        # Without a closed-form CDF, SciPy integrates the pdf for each value, which is slow and imprecise.
        has_formula = type(self.marginal.dist)._cdf is not scipy.stats.rv_continuous._cdf
        if self.p > 1 or not has_formula:
            return None
        return DistanceDistribution(partial(self._compute_interval_mass, z[0]))

    def _compute_interval_mass(self, z: float, squared_radii: np.ndarray) -> np.ndarray:
        """Return P(|X − z| ≤ radius) from the CDF, or by quadrature where the difference would cancel."""
        radius = np.sqrt(squared_radii)
        with np.errstate(all="ignore"):
            tail = self.marginal.sf if z > self.marginal.median() else self.marginal.cdf
            mass = np.abs(tail(z + radius) - tail(z - radius))
            is_narrow = (mass < 1e-3 * tail(z)) | (radius < 1e-9 * self._spread[0])
            nodes, weights = make_gauss_rule(np.zeros(is_narrow.sum()), radius[is_narrow])
            densities = self.marginal.pdf(z + nodes) + self.marginal.pdf(z - nodes)
            mass[is_narrow] = (densities * weights).sum(axis=1)
        return np.asarray(mass)


@lru_cache(maxsize=256)
def _validate_marginal(marginal: ScipyDensity) -> None:
    result = compare_pdf_with_sampler(marginal.draw_sample, marginal.evaluate_log_density, 1)
    if result.is_rejected:
        raise ConfigError(
            f"SciPy's pdf and rvs for {marginal.name} disagree with the parameters {marginal.parameters}: "
            f"{describe_mismatch(result)}"
        )
