"""The interface of a distribution that a density study samples."""

import itertools
import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np

from simstudy.density.compiled.linear import LinearModel, draw_sample
from simstudy.density.compiled.philox import split_key
from simstudy.density.distributions.distance_table import DistanceDistribution
from simstudy.density.norms import Curvature
from simstudy.engine.hashing import compute_digest

# An upper bound on the cancellation error of a formula, relative to the size of its terms.
ROUNDING_TOLERANCE = 1e-11


class Density(ABC):
    """A probability density in `p` dimensions, with its sampler.

    Instances are immutable, and compare and hash by `identity`. A subclass implements the abstract methods.
    Overriding `get_distance_distribution` enables the local sampler and the exact moments.
    """

    p: int

    @property
    @abstractmethod
    def definition(self) -> dict[str, Any]:
        """The JSON-serialisable parameters. Their digest keys the random streams, so they must not change."""

    @abstractmethod
    def evaluate_log_density(self, x: np.ndarray) -> np.ndarray:
        """Evaluate log f.

        Parameters
        ----------
        x : ndarray of shape (m, p)
            The evaluation points.

        Returns
        -------
        ndarray of shape (m,)
            The log density, which is -inf outside the support.
        """

    @abstractmethod
    def compute_curvature(self, x: np.ndarray) -> Curvature:
        """Compute the Hessian divided by f.

        Parameters
        ----------
        x : ndarray of shape (m, p)
            The evaluation points.

        Returns
        -------
        Curvature
            H/f and its error bound, each of shape (m, p, p).
        """

    @abstractmethod
    def draw_sample(self, key: str, replicate: int, n: int) -> np.ndarray:
        """Draw a sample that depends only on the arguments.

        Parameters
        ----------
        key : str
            The hexadecimal digest that selects the random stream.
        replicate : int
            The replicate index.
        n : int
            The sample size.

        Returns
        -------
        ndarray of shape (p, n)
            One observation per column.
        """

    @abstractmethod
    def find_mode(self) -> np.ndarray:
        """Find the global maximum of f.

        Returns
        -------
        ndarray of shape (p,)
            The mode. `select_mode` breaks ties.

        Raises
        ------
        UnsupportedCellError
            If f is unbounded, or constant around its maximum.
        """

    def get_distance_distribution(self, z: np.ndarray, norm: np.ndarray) -> DistanceDistribution | None:
        """Return the distribution of ‖norm @ (X − z)‖².

        Parameters
        ----------
        z : ndarray of shape (p,)
            The evaluation point.
        norm : ndarray of shape (p, p)
            A lower triangular matrix with determinant 1.

        Returns
        -------
        DistanceDistribution or None
            None if no formula is available.
        """
        return None

    def find_marginal_bounds(self, tail_probability: float) -> tuple[np.ndarray, np.ndarray]:
        """Return each coordinate's lower and upper bound, with at most `tail_probability` beyond each.

        By default they are the extremes of a fixed sample, for which that holds with probability 0.86.

        Parameters
        ----------
        tail_probability : float
            The mass that may lie beyond one bound of one coordinate.

        Returns
        -------
        low, high : ndarray of shape (p,)
        """
        key, batch_size = compute_digest("bounds"), 100_000
        batch_count = math.ceil(2 / (tail_probability * batch_size))
        samples = (self.draw_sample(key, batch, batch_size) for batch in range(batch_count))
        extremes = np.array([(sample.min(axis=1), sample.max(axis=1)) for sample in samples])
        return extremes[:, 0].min(axis=0), extremes[:, 1].max(axis=0)

    @cached_property
    def has_global_distance_cdf(self) -> bool:
        """Whether the distance CDF is available at every point and radius, without building a table."""
        return False

    def is_smooth_on(self, low: np.ndarray, high: np.ndarray) -> bool:
        """Return whether f is positive and C² on a closed box. For a convex support, the corners suffice."""
        corners = np.array(list(itertools.product(*zip(low, high, strict=True))))
        return not np.isnan(self.compute_curvature(corners).relative).any()

    @cached_property
    def fingerprint(self) -> str:
        """The digest of `definition`."""
        return compute_digest(self.definition)

    @property
    def identity(self) -> str:
        """The key for equality, hashing and caches."""
        return self.fingerprint

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Density) and self.identity == other.identity

    def __hash__(self) -> int:
        return hash(self.identity)


class LinearDensity(Density):
    """A density that `compiled.linear` samples, which allows streaming instead of storing the sample."""

    @property
    @abstractmethod
    def model(self) -> LinearModel:
        """The parameters for the compiled sampler."""

    def draw_sample(self, key: str, replicate: int, n: int) -> np.ndarray:
        sample = np.empty((self.p, n))
        draw_sample(self.model, split_key(key), replicate, sample)
        return sample


def compress_matrix(matrix: np.ndarray) -> Any:
    """Convert `matrix` to JSON: a scalar for a multiple of the identity, a flat list for a diagonal."""
    diagonal = np.diag(matrix)
    if np.count_nonzero(matrix - np.diag(diagonal)):
        return matrix.tolist()
    return diagonal.tolist() if np.ptp(diagonal) else float(diagonal[0])


def select_mode(candidates: np.ndarray, log_densities: np.ndarray) -> np.ndarray:
    """Return the candidate with the highest density. Of tied ones, return the lexicographically last."""
    tied_candidates = candidates[log_densities >= log_densities.max() - 1e-12]
    return np.array(max(tied_candidates, key=lambda point: tuple(point.round(9))))
