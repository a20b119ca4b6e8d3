"""The sampler protocol, and the plans that `prepare_cells` passes to `simulate_replicates`."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from simstudy.density.distributions.base import Density
from simstudy.density.distributions.distance_table import DistanceTable
from simstudy.density.errors import UnsupportedCellError
from simstudy.density.estimators.base import Estimator
from simstudy.density.neighbours import NeighbourQuery, Neighbours
from simstudy.density.regions import Integration, Region

MAX_VALUES_IN_MEMORY = 100_000_000


@dataclass(frozen=True)
class SampleSpec:
    """The data that the cells of one task share. `key` addresses their random numbers."""

    density: Density
    n: int
    key: str
    sampler: str

    @property
    def fits_in_memory(self) -> bool:
        return self.n * self.density.p <= MAX_VALUES_IN_MEMORY

    def validate_memory_limit(self) -> None:
        if not self.fits_in_memory:
            raise UnsupportedCellError(
                f"n·p = {self.n * self.density.p:,} exceeds the limit of {MAX_VALUES_IN_MEMORY:,} "
                "for a sample in memory: lower n"
            )


@dataclass(frozen=True)
class PointPlan:
    sample: SampleSpec
    estimator: Estimator
    z: np.ndarray
    norm: np.ndarray
    table: DistanceTable | None = None
    # A row length and a ball that suffice for most replicates. `draw_neighbours` needs width > 0.
    width: int = 0
    squared_radius: float = 0.0


@dataclass(frozen=True)
class RegionPlan:
    sample: SampleSpec
    estimator: Estimator
    region: Region
    node_count: int
    # None selects the optimal norm at each node.
    norm: np.ndarray | None
    integration: Integration


type Plan = PointPlan | RegionPlan


class Sampler(ABC):
    """A method of drawing the neighbours of one point in many replicates.

    A subclass implements the abstract methods and is listed in `registry.SAMPLERS`. The neighbours of a
    replicate must depend only on the plan's `sample`, `z` and `norm` and on the replicate number.
    """

    # Whether the neighbours are those of `density.draw_sample`, which regions and adaptive estimators need.
    # Otherwise each point has its own random stream.
    draws_full_sample: ClassVar[bool] = False
    # Whether `plan.table` must be accurate for more neighbours than fit in memory.
    uses_refined_table: ClassVar[bool] = False

    @abstractmethod
    def complete_plan(self, plan: PointPlan) -> PointPlan:
        """Return `plan` with the fields that `draw_neighbours` needs, or raise `UnsupportedCellError`."""

    @abstractmethod
    def draw_neighbours(
        self, plans: Sequence[PointPlan], query: NeighbourQuery, replicates: np.ndarray
    ) -> Iterator[tuple[np.ndarray, Neighbours]]:
        """Yield batches of replicate numbers, in any order, with neighbours that cover `query`.

        `plans` share their sample, point and norm. A batch is valid until the next one is requested.
        """

    def select_neighbours(self, plan: PointPlan, neighbours: Neighbours) -> Neighbours:
        """Return the view of a batch from `draw_neighbours` that the estimator of `plan` receives."""
        return neighbours

    def is_automatic_choice(self, density: Density, n: int, plans: Iterable[PointPlan]) -> bool:
        """Return whether `sampler: auto` may use this sampler. Iterating over `plans` is expensive."""
        return False

    def is_efficient(self, n: int, p: int) -> bool:
        """Return whether `sampler: auto` prefers this sampler to later ones, unless it is already stored."""
        return True

    def prefers_batches(self, plans: Sequence[Plan], groups: Collection[Sized]) -> bool:
        """Return whether to call `draw_neighbours` for `groups` of rows, and not use a sample in memory."""
        return True
