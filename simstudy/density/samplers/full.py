"""`sampler: full` draws all n observations.

Where possible they are streamed, and only those near the point are kept. Otherwise `per_replicate` has the
sample in memory. The two paths give identical results.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence, Sized
from dataclasses import replace

import numpy as np

from simstudy.density.compiled.distances import Ball
from simstudy.density.compiled.linear import draw_within
from simstudy.density.compiled.philox import split_key
from simstudy.density.distributions.base import Density, LinearDensity
from simstudy.density.errors import UnsupportedCellError
from simstudy.density.neighbours import NeighbourQuery, NeighbourRows, Neighbours
from simstudy.density.samplers.base import Plan, PointPlan, Sampler
from simstudy.density.samplers.extent import BATCH_VALUES, compute_extent, table_covers_query

MAX_STREAMED_VALUES = 10_000_000_000


class FullSampler(Sampler):
    draws_full_sample = True

    def is_automatic_choice(self, density: Density, n: int, plans: Iterable[PointPlan]) -> bool:
        return True

    def complete_plan(self, plan: PointPlan) -> PointPlan:
        query, table, density, n = plan.estimator.query, plan.table, plan.sample.density, plan.sample.n
        can_stream = plan.estimator.is_vectorized and isinstance(density, LinearDensity)
        if not (can_stream and query and table and table_covers_query(table, query, n)):
            plan.sample.validate_memory_limit()
            return replace(plan, table=None)
        if n * density.p > MAX_STREAMED_VALUES:
            raise UnsupportedCellError(
                f"n·p = {n * density.p:,} exceeds the limit of {MAX_STREAMED_VALUES:,} for full samples: "
                "use sampler: local"
            )
        # A replicate outside the extent is drawn again, so 2.5 balances unused draws against repeats.
        extent = compute_extent(query, table, n, deviations=2.5)
        extent.validate_width()
        width = compute_extent(NeighbourQuery(query.count, extent.squared_radius), table, n, 3.5).width
        return replace(plan, table=None, width=width, squared_radius=extent.squared_radius)

    def prefers_batches(self, plans: Sequence[Plan], groups: Collection[Sized]) -> bool:
        sample, count = plans[0].sample, len(groups)
        if not sample.fits_in_memory:
            return True
        if sum(map(len, groups)) < len(plans):
            return False
        # Streaming draws the sample once per group. A sample in memory costs one call per estimator.
        n, p, estimator_count = sample.n, sample.density.p, len({plan.estimator for plan in plans})
        streamed_nanoseconds = count * n * (3 + 1.5 * p)
        in_memory_nanoseconds = n * (p * (3 + count / 2) + 1.5 * count) + 6e4 * estimator_count
        return streamed_nanoseconds <= in_memory_nanoseconds

    def draw_neighbours(
        self, plans: Sequence[PointPlan], query: NeighbourQuery, replicates: np.ndarray
    ) -> Iterator[tuple[np.ndarray, Neighbours]]:
        density, n, key = plans[0].sample.density, plans[0].sample.n, split_key(plans[0].sample.key)
        assert isinstance(density, LinearDensity)
        width, squared_radius = max(plan.width for plan in plans), max(plan.squared_radius for plan in plans)
        while True:
            incomplete, batch_size, max_count = [], max(BATCH_VALUES // width, 1), 0
            ball = Ball(plans[0].z, plans[0].norm, squared_radius)
            for start in range(0, len(replicates), batch_size):
                batch = replicates[start : start + batch_size]
                values, counts = np.full((len(batch), width), math.inf), np.empty(len(batch), np.int64)
                draw_within(density.model, key, batch, n, ball, values, counts)
                rows, max_count = NeighbourRows(values), max(max_count, int(counts.max()))
                is_covered = (counts >= query.count) & (query.compute_squared_radii(rows) <= squared_radius)
                is_complete = (counts <= width) & (is_covered | (counts == n))
                if not is_complete.all():
                    incomplete.append(batch[~is_complete])
                    batch, rows = batch[is_complete], NeighbourRows(values[is_complete])
                if len(batch):
                    yield batch, rows
            if not incomplete:
                return
            replicates, width = np.concatenate(incomplete), min(2 * max(width, max_count), n)
            squared_radius *= 1.3 ** (2 / density.p)
