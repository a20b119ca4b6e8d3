"""Radial kernels, scaled so that ∫K = β, the volume of the unit ball: equation (22)."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtri

from simstudy.density.compiled import sums
from simstudy.density.errors import UnsupportedCellError
from simstudy.density.quadrature import integrate_adaptively

GAUSSIAN_OMITTED_MASS = 1e-9


def compute_log_ball_volume(p: int) -> float:
    """Return log β, the log volume of the unit ball in `p` dimensions."""
    return p / 2 * math.log(math.pi) - math.lgamma(p / 2 + 1)


class Kernel(ABC):
    """A radial kernel, given by its profile. Instances must be hashable, since their constants are cached."""

    @property
    @abstractmethod
    def definition(self) -> Any:
        """The JSON-serialisable value that identifies the kernel in a cell's definition."""

    @abstractmethod
    def evaluate_profile(self, t: np.ndarray) -> np.ndarray:
        """Return K up to a constant factor, at a 1-D array `t` of squared radii within the support."""

    def get_squared_support(self, p: int) -> float:
        """Return the squared radius of the closed ball outside which K is 0."""
        return 1.0

    @abstractmethod
    def sum_profile(
        self, squared_distances: np.ndarray, counts: np.ndarray, squared_radii: np.ndarray
    ) -> np.ndarray:
        """Sum the profile over each row's neighbours.

        Parameters
        ----------
        squared_distances : ndarray of shape (m, width)
            The squared distances from each evaluation point.
        counts : ndarray of shape (m,)
            The number of leading elements of each row that lie within the support.
        squared_radii : ndarray of shape (m,)
            The squared bandwidths, which divide the squared distances.

        Returns
        -------
        ndarray of shape (m,)
            The sums.
        """


@dataclass(frozen=True)
class BuiltinKernel(Kernel):
    """A kernel whose profile is the case `profile_code` of `compiled.sums.evaluate_profile`."""

    name: str
    profile_code: int

    @property
    def definition(self) -> str:
        return self.name

    def evaluate_profile(self, t: np.ndarray) -> np.ndarray:
        return sums.evaluate_profiles(self.profile_code, t)

    def get_squared_support(self, p: int) -> float:
        return _compute_gaussian_support(p) if self.profile_code == sums.GAUSSIAN else 1.0

    def sum_profile(
        self, squared_distances: np.ndarray, counts: np.ndarray, squared_radii: np.ndarray
    ) -> np.ndarray:
        return sums.sum_profiles(self.profile_code, squared_distances, counts, squared_radii)


@lru_cache
def _compute_gaussian_support(p: int) -> float:
    # Rounded up to an integer, so that SciPy's rounding error cannot change which points are inside.
    return float(math.ceil(chdtri(p, GAUSSIAN_OMITTED_MASS)))


KERNELS = {
    kernel.name: kernel
    for kernel in (
        BuiltinKernel("uniform", 0),
        BuiltinKernel("epanechnikov", 1),
        BuiltinKernel("biweight", 2),
        BuiltinKernel("triweight", 3),
        BuiltinKernel("triangular", sums.TRIANGULAR),
        BuiltinKernel("gaussian", sums.GAUSSIAN),
    )
}


class KernelConstants(NamedTuple):
    factor: float  # K divided by its profile
    m2: float  # β⁻¹ ∫ x₁² K
    roughness: float  # β⁻¹ ∫ K², the paper's r


@lru_cache(maxsize=1024)
def compute_kernel_constants(kernel: Kernel, p: int) -> KernelConstants:
    """Integrate the kernel's constants. Raise UnsupportedCellError unless its integral is positive."""

    def compute_moment(power_of_r: int, power_of_k: int) -> float:
        radii = np.linspace(0, math.sqrt(kernel.get_squared_support(p)), 17)
        return integrate_adaptively(
            lambda r: p * r ** (p - 1 + power_of_r) * kernel.evaluate_profile(r * r) ** power_of_k, radii
        )

    mass = compute_moment(0, 1)
    if not 0 < mass < math.inf:
        raise UnsupportedCellError(f"the kernel's integral is not positive at p = {p}")
    m2 = compute_moment(2, 1) / (p * mass)
    # A higher-order kernel has m₂ = 0, up to quadrature error.
    return KernelConstants(1 / mass, m2 if abs(m2) > 1e-11 else 0.0, compute_moment(0, 2) / mass**2)
