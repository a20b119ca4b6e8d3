"""The blocks into which one cell's neighbours are divided. They depend only on the cell's definition."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from simstudy.density.compiled.blocks import MIN_BLOCK_POINTS, SharedTree
from simstudy.density.compiled.rank_tree import BLOCK_NODES
from simstudy.density.distributions.distance_table import DistanceTable
from simstudy.density.neighbours import NeighbourQuery, NeighbourSums
from simstudy.density.samplers.bisection.breakpoints import (
    compute_sum_variance,
    divide_range,
    find_breakpoints,
)
from simstudy.density.samplers.extent import MAX_STANDARD_DEVIATIONS, compute_extent
from simstudy.density.weights import BetaWeights, compute_step_weights, find_last_rank

# No block holds more than this fraction of the neighbours in a sum.
MAX_BLOCK_FRACTION = 1 / 16


@dataclass(frozen=True, eq=False)
class Partition:
    """A cell's tree, and the fields of its `Refinement`. `weights` has wᵢ for each shared term."""

    sums: NeighbourSums
    tree: SharedTree
    weights: np.ndarray
    last_rank: int
    uniform_breakpoints: np.ndarray
    relative_breakpoints: np.ndarray


class _RankRange(NamedTuple):
    """The ranks `first` to `last` of one sum, and the limits on the width of its blocks."""

    first: int
    last: int
    max_width: float
    # A block is also no wider than `grading` times its distance from the rank `singularity`.
    singularity: float = math.inf
    grading: float = 0.5


def build_partition(sums: NeighbourSums, query: NeighbourQuery, table: DistanceTable, n: int) -> Partition:
    """Return the partition for an estimator that reads `query` and computes `sums`, which has a kernel."""
    assert sums.kernel
    kernel, support = sums.kernel, sums.kernel.get_squared_support(table.p)
    if sums.rank:
        squared_radius = float(table.evaluate_quantile(np.array([sums.rank / (n + 1)]))[0])
        query = NeighbourQuery(sums.rank, rank=query.rank, squared_radius_factor=query.squared_radius_factor)
    else:
        squared_radius = sums.squared_radius
    ball_probability = -math.expm1(-table.evaluate_hazard(support * squared_radius))
    max_count = compute_extent(query, table, n, MAX_STANDARD_DEVIATIONS).width
    ranges = [_RankRange(1, max_count, n * ball_probability * MAX_BLOCK_FRACTION)]
    single_ranks, last_rank = [sums.rank], 0
    if sums.weights:
        ranges.append(_get_weight_range(sums))
        last_rank = ranges[1].last
        single_ranks += [ranges[1].first, ranges[1].first + 1, last_rank - 1, last_rank]
    tree = _build_tree(n, ranges, single_ranks)

    def evaluate_kernel(uniforms: np.ndarray) -> np.ndarray:
        return kernel.evaluate_profile(
            np.minimum(table.evaluate_quantile(uniforms) / squared_radius, support)
        )

    breakpoints = relative_breakpoints = np.empty(0)
    if len(tree.blocks) and ranges[0].max_width > MIN_BLOCK_POINTS:
        edges = divide_range(0, ball_probability, ranges[0].max_width / n, n)
        breakpoints = find_breakpoints(
            evaluate_kernel, edges, n, compute_sum_variance(evaluate_kernel, edges, n)
        )
    if sums.rank:
        # A breakpoint of the kernel moves with R(k), and one of the distribution does not.
        relative_breakpoints = table.evaluate_quantile(breakpoints) / (support * squared_radius)
    if sums.weights and ranges[1].max_width > MIN_BLOCK_POINTS:
        breakpoints = np.union1d(breakpoints, _find_volume_breakpoints(ranges[1], table, n))
    return Partition(
        sums, tree, _compute_term_weights(sums, tree), last_rank, breakpoints, relative_breakpoints
    )


def _get_weight_range(sums: NeighbourSums) -> _RankRange:
    weights, rank_count = sums.weights, sums.rank_count
    assert weights
    last = find_last_rank(weights, rank_count)
    first = min(math.floor(weights.get_support_start() * rank_count) + 1, last)
    max_width = (last - first + 1) * MAX_BLOCK_FRACTION
    if not isinstance(weights, BetaWeights):
        return _RankRange(first, last, max_width)
    max_width = min(max_width, rank_count * weights.compute_standard_deviation() / 2)
    return _RankRange(first, last, max_width, rank_count, 0.25 if weights.beta < 1 else 0.5)


def _find_volume_breakpoints(ranks: _RankRange, table: DistanceTable, n: int) -> np.ndarray:
    last_distance = table.evaluate_quantile(np.array([ranks.last / (n + 1)]))
    count, margin = ranks.last - ranks.first + 1, 6 * math.sqrt(ranks.last * (1 - ranks.last / (n + 1)))
    # With weights of about 1/count, the sum of the relative volumes has a variance of about 1/last.
    max_width = max(ranks.max_width, margin * MAX_BLOCK_FRACTION)
    edges = divide_range((ranks.first - margin) / n, (ranks.last + margin) / n, max_width / n, n)
    return find_breakpoints(
        lambda uniforms: (table.evaluate_quantile(uniforms) / last_distance) ** (table.p / 2),
        edges,
        n,
        count * count / ranks.last,
    )


def _build_tree(n: int, ranges: list[_RankRange], single_ranks: list[int]) -> SharedTree:
    """Split the nodes that overlap `ranges` until they are narrow enough and contain no `single_ranks`."""
    ranks, splits, blocks, stack = [0, n + 1], [], [], [(0, 1)]
    while stack:
        node = low_index, high_index = stack.pop()
        low, high = ranks[low_index], ranks[high_index]
        limits = [
            min(max_width, grading * (singularity - high))
            for first, last, max_width, singularity, grading in ranges
            if max(low + 1, first) <= min(high - 1, last)
        ]
        if not limits:
            continue
        max_width = min(*limits, low / 2, (n + 1 - high) / 2)
        if MIN_BLOCK_POINTS < high - low <= max_width and not any(low < rank < high for rank in single_ranks):
            blocks.append(node)
        else:
            stack += [(len(ranks), high_index), (low_index, len(ranks))]
            splits.append(node)
            ranks.append((low + high) // 2)
    return SharedTree(
        np.array(ranks), *(np.array(nodes, np.int64).reshape(-1, 2) for nodes in (splits, blocks))
    )


def _compute_term_weights(sums: NeighbourSums, tree: SharedTree) -> np.ndarray:
    """Return wᵢ for the terms of `draw_shared_terms`, or an empty array if `sums` has no weights."""
    if not sums.weights:
        return np.empty(0)
    lows, highs = tree.ranks[tree.blocks].T[..., None]
    point_counts = highs - lows - 1.0
    offsets = (point_counts + 1) / 2 + BLOCK_NODES * np.sqrt(point_counts**2 - 1)
    weights = compute_step_weights(
        sums.weights, sums.rank_count, np.broadcast_to(lows, offsets.shape), offsets
    )
    # The mean of C₂ tilts the curve, which inflates the effect of a slope in the weights by this fraction.
    weights -= 9 / (35 * (point_counts + 2)) * (weights - weights[:, ::-1]) / 2
    return np.append(compute_step_weights(sums.weights, sums.rank_count, tree.ranks[2:], 0.0), weights)
