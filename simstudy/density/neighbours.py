"""The input of a distance-based estimator: squared distances, with one row per replicate or point."""

from abc import ABC, abstractmethod
from dataclasses import astuple, dataclass
from functools import cached_property

import numpy as np

from simstudy.density.compiled.sums import count_within, sum_weighted_volumes
from simstudy.density.kernels import Kernel, compute_kernel_constants
from simstudy.density.weights import Weights, compute_rank_weights


@dataclass(frozen=True)
class NeighbourQuery:
    """The neighbours that an estimator reads. `|` returns a query that covers both operands.

    They are the `count` nearest, those within `squared_radius`, and those within
    `squared_radius_factor` · R(`rank`)².
    """

    count: int = 0
    squared_radius: float = 0.0
    rank: int = 0
    squared_radius_factor: float = 0.0

    def __or__(self, other: NeighbourQuery) -> NeighbourQuery:
        return NeighbourQuery(*map(max, astuple(self), astuple(other), strict=True))

    def compute_squared_radii(self, neighbours: Neighbours) -> np.ndarray | float:
        """Return the squared radius of the ball that each row must contain completely."""
        if not self.rank:
            return self.squared_radius
        return np.maximum(self.squared_radius, self.squared_radius_factor * neighbours.find_kth(self.rank))


@dataclass(frozen=True)
class NeighbourSums:
    """The sums that an estimator computes, declared so that a sampler can prepare a quadrature for them.

    `kernel` is summed at the radius R(`rank`), or at `squared_radius` if `rank` is 0. With a kernel,
    `weights` and `rank_count` are the arguments of `sum_volume_ratios`.
    """

    kernel: Kernel | None = None
    squared_radius: float = 0.0
    rank: int = 0
    weights: Weights | None = None
    rank_count: int = 0


class Neighbours(ABC):
    """Rows of squared distances.

    The built-in estimators call only `find_kth` and the two sums. A sampler that does not enumerate
    individual neighbours can therefore serve them by overriding the sums.
    """

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def find_kth(self, k: int) -> np.ndarray:
        """Return R(k)² for each row."""

    @abstractmethod
    def find_nearest(self, count: int) -> np.ndarray:
        """Return rows that start with their `count` smallest squared distances, in ascending order."""

    @abstractmethod
    def find_within(self, squared_radii: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return rows that start with the neighbours in each closed ball, and their counts.

        The order within a row does not depend on the queries of other estimators.
        """

    def sum_kernel(self, kernel: Kernel, p: int, squared_radii: np.ndarray) -> np.ndarray:
        """Return Σ K(distance / radius) for each row."""
        rows, counts = self.find_within(kernel.get_squared_support(p) * squared_radii)
        return compute_kernel_constants(kernel, p).factor * kernel.sum_profile(rows, counts, squared_radii)

    def sum_volume_ratios(self, weights: Weights, rank_count: int, k: int, p: int) -> tuple[np.ndarray, ...]:
        """Return Σ wᵢ (R(i)/R(k))^p with `weights` divided among `rank_count` ranks, and R(k)²."""
        rank_weights = compute_rank_weights(weights, rank_count)
        rows = self.find_nearest(max(k, len(rank_weights)))
        squared_radii = self.find_kth(k)
        return sum_weighted_volumes(rank_weights, rows, squared_radii, p), squared_radii


class NeighbourRows(Neighbours):
    """Neighbours that were drawn in advance. Rows are padded with infinity and sorted on demand."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = values

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def sorted_values(self) -> np.ndarray:
        self.values.sort(axis=1)
        return self.values

    @property
    def has_sorted_values(self) -> bool:
        return "sorted_values" in vars(self)

    def find_kth(self, k: int) -> np.ndarray:
        if not self.has_sorted_values:
            self.values.partition(k - 1, axis=1)
        return self.values[:, k - 1].copy()

    def find_nearest(self, count: int) -> np.ndarray:
        return self.sorted_values

    def find_within(self, squared_radii: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.sorted_values, count_within(self.sorted_values, squared_radii)
