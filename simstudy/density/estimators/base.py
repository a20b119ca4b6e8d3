"""The estimator protocol. The formulas are in docs/mathematics.md."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from simstudy.density.distributions.base import Density
from simstudy.density.distributions.distance_table import DistanceTable
from simstudy.density.errors import NoExactMomentsError, UnsupportedCellError
from simstudy.density.kernels import compute_log_ball_volume
from simstudy.density.neighbours import NeighbourQuery, Neighbours, NeighbourSums
from simstudy.density.regions import Nodes, Region
from simstudy.density.sample import Sample
from simstudy.usercode import CallContext

# "estimate" has one value per point. A further output has that shape, or is one number.
type Outputs = dict[str, Any]


class Pilots(NamedTuple):
    """The points over which a global smoothing parameter is optimised: drawn from f, or evenly spaced."""

    points: np.ndarray
    follow_density: bool = False
    # On a region, for an oracle.
    nodes: Nodes | None = None


class Estimator:
    """One cell's estimator, as the samplers call it.

    A function of the nearest distances overrides `query` and `estimate_from_neighbours`. An estimator that
    needs the whole sample overrides `estimate_pointwise` and `estimate_globally` instead.
    """

    # Whether one call of `estimate_from_neighbours` may receive the rows of many replicates.
    is_vectorized: ClassVar[bool] = False

    @property
    def runs_user_code(self) -> bool:
        return False

    @property
    def shares_calls(self) -> bool:
        """Whether the cells of equal estimators may share one call of `estimate_pointwise`."""
        return True

    @property
    def query(self) -> NeighbourQuery | None:
        """The neighbours that the estimator reads, or None if it needs the whole sample."""
        return None

    @property
    def sums(self) -> NeighbourSums | None:
        """The sums that the estimator computes besides `find_kth`, or None if it reads single neighbours."""
        return None

    @property
    def fixed_smoother(self) -> Smoother | None:
        """The underlying smoother, if its smoothing is the same in every replicate."""
        return None

    def bind_cells(
        self, context: CallContext | None, key: str, rows: list[int]
    ) -> Callable[[int], Estimator]:
        """Return a function from a replicate number to the estimator to call for the cells `rows`."""
        return lambda replicate: self

    def estimate_from_neighbours(self, neighbours: Neighbours) -> np.ndarray:
        """Return one estimate for each row of `neighbours`."""
        raise NotImplementedError

    def compute_outputs(self, neighbours: Neighbours) -> Outputs:
        """Return the estimates for the rows of `neighbours`, and any further outputs."""
        return {"estimate": self.estimate_from_neighbours(neighbours)}

    def estimate_pointwise(
        self, sample: Sample, points: np.ndarray, norms: np.ndarray, search_count: int
    ) -> Outputs:
        """Estimate at `points` (m, p), each of which is a cell with its own norm in `norms` (m, p, p)."""
        function = self.estimate_from_neighbours
        return {"estimate": sample.map_neighbours(function, points, norms, search_count, sort=True)}

    def estimate_globally(
        self, sample: Sample, points: np.ndarray, norms: np.ndarray, pilots: Pilots
    ) -> Outputs:
        """Estimate at `points` (m, p) with one smoothing parameter, in `norms` (1, p, p) or (m, p, p)."""
        return {"estimate": sample.map_neighbours(self.estimate_from_neighbours, points, norms)}


class AsymptoticConstants(NamedTuple):
    """Factors of Tρ²/2 for the bias and of f²/h for the variance, if a ball of radius ρ contains h points."""

    bias: float
    variance: float
    printed_variance: float


class Moments(NamedTuple):
    """The mean and variance of the estimate divided by f. An infinite moment is NaN."""

    mean: float
    variance: float

    @property
    def mse(self) -> float:
        return self.variance + (self.mean - 1) ** 2


@dataclass(frozen=True, kw_only=True)
class Smoother(Estimator, ABC):
    """A built-in estimator: a pure function of the nearest distances, with a central limit theorem.

    A subclass sets `config_model`, implements the abstract members and is listed in `registry.ESTIMATORS`.

    Parameters
    ----------
    n, p : int
        The sample size and the dimension.
    k : float
        The smoothing parameter. It is NaN until `with_smoothing`, `with_a` or `with_k` sets it.
    """

    n: int
    p: int
    k: float = math.nan

    # The `EstimatorConfig` subclass that validates this kind's options.
    config_model: ClassVar[Any]
    is_vectorized = True
    # Whether k = nμ^p fixes the volume of the ball, and not the number of points in it.
    has_fixed_volume: ClassVar[bool] = False

    @classmethod
    def from_options(cls, options: Mapping[str, Any], n: int, p: int) -> Self:
        """Return the estimator, without k, for one combination of `config_model`'s options."""
        return cls(n=n, p=p)

    @property
    def definition(self) -> dict[str, Any]:
        """The options other than the kind, the norm and the smoothing, as JSON for the store."""
        return {}

    @property
    @abstractmethod
    def asymptotic_constants(self) -> AsymptoticConstants: ...

    @property
    @abstractmethod
    def query(self) -> NeighbourQuery: ...

    @property
    @abstractmethod
    def finite_moments(self) -> float:
        """The highest order of moment that the estimate has."""

    @abstractmethod
    def estimate_from_neighbours(self, neighbours: Neighbours) -> np.ndarray: ...

    def compute_exact_moments(self, table: DistanceTable, f: float) -> Moments:
        """Return the moments at this n, from the distance distribution and the true density `f`."""
        raise NoExactMomentsError("this kind of estimator has no exact MSE")

    def compute_exact_mse(self, density: Density, points: np.ndarray, norm: np.ndarray) -> np.ndarray | float:
        """Return the MSE at each of `points` in closed form, or NaN if there is none."""
        return math.nan

    def compute_mise_on_interval(self, density: Density, region: Region) -> float:
        """Return the MISE at p = 1 by numerical integration, or NaN if there is no formula."""
        return math.nan

    @property
    def fixed_smoother(self) -> Self:
        return self

    @property
    def a(self) -> float:
        return float(self.k / self.n ** (4 / (self.p + 4)))

    @property
    def max_k(self) -> int:
        """The largest neighbour count that a sample of size n supports."""
        return self.n

    @property
    def smoothing_option(self) -> tuple[str, float]:
        """The config key and value that select this smoothing directly."""
        return "k", self.k

    def with_k(self, k: float) -> Self:
        """Return the estimator with `k` rounded to the nearest integer."""
        if not 0.5 <= k < self.n + 0.5:
            bound = "below 1" if k < 0.5 else f"more than n = {self.n:,}"
            raise UnsupportedCellError(f"k = {k:.6g} is {bound}")
        return replace(self, k=math.floor(k + 0.5))

    def with_a(self, a: float) -> Self:
        """Return the estimator with k = a·n^(4/(p+4)), equation (24)."""
        return self.with_k(a * self.n ** (4 / (self.p + 4)))

    def with_smoothing(self, parameter: str, value: float) -> Self:
        """Return the estimator for the config option `parameter: value`."""
        return self.with_a(value) if parameter == "a" else self.with_k(value)

    def compute_inverse_volume(self, squared_radii: np.ndarray) -> np.ndarray:
        """Return 1/(n β r^p)."""
        log_scale = math.log(self.n) + compute_log_ball_volume(self.p)
        return np.exp(-self.p / 2 * np.log(squared_radii) - log_scale)
