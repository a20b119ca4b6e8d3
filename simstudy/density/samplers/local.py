"""`sampler: local` draws only the nearest distances, exactly, at a cost that does not depend on n or p."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from simstudy.density.compiled.hazards import draw_hazards
from simstudy.density.compiled.philox import split_key
from simstudy.density.distributions.base import Density
from simstudy.density.distributions.distance_table import DistanceTable
from simstudy.density.errors import DISTANCE_CDF_TRUNCATED, UnsupportedCellError
from simstudy.density.neighbours import NeighbourQuery, NeighbourRows, Neighbours
from simstudy.density.samplers.base import PointPlan, Sampler
from simstudy.density.samplers.extent import BATCH_VALUES, compute_extent, table_covers_query


class _HazardRows(NeighbourRows):
    """Rows of Rényi's sums S, which are converted to squared distances on demand."""

    def __init__(self, hazards: np.ndarray, table: DistanceTable) -> None:
        super().__init__(hazards)
        self.table = table

    @cached_property
    def sorted_values(self) -> np.ndarray:
        return self.table.to_squared_distances(self.values)

    def find_kth(self, k: int) -> np.ndarray:
        column = self.values[:, k - 1]
        return column.copy() if self.has_sorted_values else self.table.evaluate_squared_distance(column)


class DistanceSampler(Sampler):
    """A sampler that draws distances from their distribution, and never the observations."""

    def is_automatic_choice(self, density: Density, n: int, plans: Iterable[PointPlan]) -> bool:
        return density.has_global_distance_cdf or all(
            plan.table and plan.estimator.query and table_covers_query(plan.table, plan.estimator.query, n)
            for plan in plans
        )

    def validate_coverage(self, plan: PointPlan) -> tuple[NeighbourQuery, DistanceTable]:
        """Return the query and the table of `plan`, or raise unless the table covers the query."""
        query, table, n = plan.estimator.query, plan.table, plan.sample.n
        if not (query and table and table_covers_query(table, query, n)):
            raise UnsupportedCellError(f"{DISTANCE_CDF_TRUNCATED}: use sampler: full")
        return query, table


class LocalSampler(DistanceSampler):
    def complete_plan(self, plan: PointPlan) -> PointPlan:
        query, table = self.validate_coverage(plan)
        # A replicate outside the extent is drawn again, so 2 balances unused draws against repeats.
        extent = compute_extent(query, table, plan.sample.n, deviations=2.0)
        extent.validate_width()
        return replace(plan, width=extent.width)

    def draw_neighbours(
        self, plans: Sequence[PointPlan], query: NeighbourQuery, replicates: np.ndarray
    ) -> Iterator[tuple[np.ndarray, Neighbours]]:
        key, n, table = split_key(plans[0].sample.key), plans[0].sample.n, plans[0].table
        assert table
        width = max(plan.width for plan in plans)
        while True:
            incomplete, batch_size = [], max(BATCH_VALUES // width, 1)
            buffer = np.empty((min(batch_size, len(replicates)), width))
            for start in range(0, len(replicates), batch_size):
                batch = replicates[start : start + batch_size]
                rows = _HazardRows(buffer[: len(batch)], table)
                draw_hazards(key, batch, float(n), rows.values)
                if width < n and (query.squared_radius or query.rank):
                    is_complete = rows.find_kth(width) > query.compute_squared_radii(rows)
                    if not is_complete.all():
                        incomplete.append(batch[~is_complete])
                        batch, rows = batch[is_complete], _HazardRows(rows.values[is_complete], table)
                if len(batch):
                    yield batch, rows
            if not incomplete:
                return
            replicates, width = np.concatenate(incomplete), min(width + width // 4 + 8, n)
