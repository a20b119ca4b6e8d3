"""The bisection sampler: its plans, its batches and its limits."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from simstudy.density.compiled.philox import split_key
from simstudy.density.compiled.rank_tree import CHUNK_SIZE
from simstudy.density.errors import UnsupportedCellError
from simstudy.density.neighbours import NeighbourQuery, Neighbours
from simstudy.density.samplers.base import PointPlan
from simstudy.density.samplers.bisection.partition import Partition, build_partition
from simstudy.density.samplers.bisection.tree_neighbours import BlockNeighbours, TreeNeighbours, Workspace
from simstudy.density.samplers.extent import (
    BATCH_VALUES,
    MAX_NEIGHBOURS,
    MAX_STANDARD_DEVIATIONS,
    compute_extent,
)
from simstudy.density.samplers.local import DistanceSampler

# `sampler: auto` selects bisection from this value of n^(4/(p+4)).
MIN_AUTOMATIC_NEIGHBOURS = 5000
# In a large sample, U is too coarse to resolve the ranks within this fraction of the last.
UPPER_TAIL_FRACTION = 1e-6
# An upper bound on the terms that one breakpoint adds to a replicate.
TERMS_PER_BREAKPOINT = 1000


@dataclass(frozen=True, kw_only=True)
class BlockPlan(PointPlan):
    partition: Partition


class BisectionSampler(DistanceSampler):
    uses_refined_table = True

    def is_efficient(self, n: int, p: int) -> bool:
        # In integers, so that rounding cannot decide a tie.
        return bool(n**4 >= MIN_AUTOMATIC_NEIGHBOURS ** (p + 4))

    def complete_plan(self, plan: PointPlan) -> PointPlan:
        """Set `width` to the number of values that a replicate keeps in memory, which sizes the batches."""
        query, table = self.validate_coverage(plan)
        sums, n = plan.estimator.sums, plan.sample.n
        if query.count > max(n * (1 - UPPER_TAIL_FRACTION), MAX_NEIGHBOURS):
            raise UnsupportedCellError(
                f"the estimator needs rank {query.count:,} of n = {n:,}, and the distances of the last "
                f"{UPPER_TAIL_FRACTION:g} of so large a sample are not resolved: lower k"
            )
        if sums is None:
            extent = compute_extent(query, table, n, MAX_STANDARD_DEVIATIONS)
            extent.validate_width()
            return replace(plan, width=extent.width)
        if sums.kernel is None:
            return replace(plan, width=1)
        partition = build_partition(sums, query, table, n)
        width = 1 + len(partition.uniform_breakpoints) * TERMS_PER_BREAKPOINT
        return BlockPlan(**vars(replace(plan, width=width)), partition=partition)

    def draw_neighbours(
        self, plans: Sequence[PointPlan], query: NeighbourQuery, replicates: np.ndarray
    ) -> Iterator[tuple[np.ndarray, Neighbours]]:
        sample, table, width = plans[0].sample, plans[0].table, max(plan.width for plan in plans)
        assert table
        batch_size = min(max(4 * BATCH_VALUES // width, 1), CHUNK_SIZE)
        key, workspace = split_key(sample.key), Workspace()
        for start in range(0, len(replicates), batch_size):
            batch = replicates[start : start + batch_size]
            yield batch, TreeNeighbours(key, batch, sample.n, table, width, workspace)

    def select_neighbours(self, plan: PointPlan, neighbours: Neighbours) -> Neighbours:
        if not isinstance(plan, BlockPlan):
            return neighbours
        return BlockNeighbours(**vars(neighbours), partition=plan.partition)
