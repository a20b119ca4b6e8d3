"""One estimator's neighbours as weighted terms: single points, and five quadrature nodes for each block.

`draw_shared_terms` descends the part of the tree that all replicates have in common. A block that contains
the kernel's edge or lies near a breakpoint differs between replicates, and `draw_refined_terms` splits it.
"""

import math
from typing import NamedTuple

import numpy as np

from simstudy.density.compiled.jit import jit_inline, jit_strict, jit_without_refcounts
from simstudy.density.compiled.philox import Key
from simstudy.density.compiled.quantiles import QuantileTable, fill_quantiles
from simstudy.density.compiled.rank_tree import (
    BLOCK_WEIGHTS,
    CHUNK_SIZE,
    NodeChunk,
    allocate_chunk,
    compute_node_offset,
    fill_block_curves,
    set_node,
    split_nodes,
)

MIN_BLOCK_POINTS = 15
NODE_COUNT = len(BLOCK_WEIGHTS)
# The state of a term: replaced by refined terms, beyond the kernel's edge, or within it.
REPLACED, OUTSIDE, INSIDE = 0, 1, 2


class SharedTree(NamedTuple):
    """The nodes that every replicate splits, and the blocks that remain.

    `ranks` has 0, n + 1 and then the middle rank of each split. A row of `splits` or `blocks` has the indices
    in `ranks` of a node's low and high rank. Parents precede their children in `splits`.
    """

    ranks: np.ndarray
    splits: np.ndarray
    blocks: np.ndarray


class Refinement(NamedTuple):
    """The rule by which a replicate splits a block further. The breakpoints are ascending."""

    # The squared radius of the kernel's support, for each row.
    edges: np.ndarray
    # Ranks up to this one are needed even beyond the edge.
    last_rank: int
    # As values of U, and as fractions of the edge.
    uniform_breakpoints: np.ndarray
    relative_breakpoints: np.ndarray


class Terms(NamedTuple):
    """Each term's squared distances and states, and the number of points that it stands for."""

    squared_distances: np.ndarray
    states: np.ndarray
    multiplicities: np.ndarray


class NodeQueue(NamedTuple):
    """Nodes as rows of (row, low, high), and of U and the squared distance at the low and the high rank."""

    ranks: np.ndarray
    bounds: np.ndarray


@jit_inline
def _is_near_breakpoint(breakpoints: np.ndarray, low: float, high: float) -> bool:
    """Return whether a breakpoint is within two widths of the interval, which grades the blocks near it."""
    start, stop, margin = 0, len(breakpoints), 2 * (high - low)
    while start < stop:
        middle = (start + stop) >> 1
        start, stop = (middle + 1, stop) if breakpoints[middle] < low - margin else (start, middle)
    return start < len(breakpoints) and breakpoints[start] <= high + margin


@jit_inline
def _needs_refinement(refinement: Refinement, edge: float, bounds: tuple[float, float, float, float]) -> bool:
    low_uniform, high_uniform, low_distance, high_distance = bounds
    if low_distance < edge < high_distance:
        return True
    return len(refinement.uniform_breakpoints) > 0 and (
        _is_near_breakpoint(refinement.uniform_breakpoints, low_uniform, high_uniform)
        or _is_near_breakpoint(refinement.relative_breakpoints, low_distance / edge, high_distance / edge)
    )


@jit_inline
def _append_node(
    queue: NodeQueue, size: int, row: int, low: int, high: int, bounds: tuple[float, float, float, float]
) -> int:
    queue.ranks[size, 0], queue.ranks[size, 1], queue.ranks[size, 2] = row, low, high
    queue.bounds[size, 0], queue.bounds[size, 1], queue.bounds[size, 2], queue.bounds[size, 3] = bounds
    return size + 1


@jit_strict
def _allocate_queue(capacity: int) -> NodeQueue:
    return NodeQueue(np.empty((capacity, 3), np.int64), np.empty((capacity, 4)))


@jit_strict
def _reserve_capacity(queue: NodeQueue, size: int, extra_count: int) -> NodeQueue:
    """Return `queue`, or a larger copy if `extra_count` more nodes would not fit."""
    if size + extra_count <= len(queue.ranks):
        return queue
    larger = _allocate_queue(2 * (size + extra_count))
    for index in range(size):
        ranks, bounds = queue.ranks[index], queue.bounds[index]
        _append_node(
            larger, index, ranks[0], ranks[1], ranks[2], (bounds[0], bounds[1], bounds[2], bounds[3])
        )
    return larger


@jit_strict
def draw_shared_terms(
    key: Key,
    replicates: np.ndarray,
    table: QuantileTable,
    tree: SharedTree,
    refinement: Refinement,
    terms: Terms,
    uniforms: np.ndarray,
) -> NodeQueue:
    """Fill `terms`, of shape (terms, rows), for at most `CHUNK_SIZE` replicates. Return the blocks to refine.

    The terms are the middle rank of each split, then the nodes of each block. `uniforms` is scratch space of
    shape (ranks, rows).
    """
    count, split_count, chunk, edges = len(replicates), len(tree.splits), allocate_chunk(), refinement.edges
    uniforms[0], uniforms[1] = 0.0, 1.0
    for term in range(split_count):
        _set_shared_node(chunk, replicates, tree.ranks, uniforms, tree.splits[term])
        distances, states = terms.squared_distances[term], terms.states[term]
        split_nodes(key, chunk, count, uniforms[term + 2])
        fill_quantiles(table, uniforms[term + 2], distances)
        terms.multiplicities[term] = 1.0
        for row in range(count):
            states[row] = INSIDE if distances[row] <= edges[row] else OUTSIDE
    queue, size, curves = _allocate_queue(2 * count), 0, np.empty((NODE_COUNT, count))
    for index in range(len(tree.blocks)):
        block, first = tree.blocks[index], split_count + NODE_COUNT * index
        _set_shared_node(chunk, replicates, tree.ranks, uniforms, block)
        fill_block_curves(key, chunk, count, curves)
        # No block ends at rank 0 or n + 1, so both of its ends are among the terms.
        ends = terms.squared_distances[block[0] - 2], terms.squared_distances[block[1] - 2]
        queue, states = _reserve_capacity(queue, size, count), terms.states[first]
        size = _classify_block(chunk, ends, refinement, states, queue, size)
        for node in range(NODE_COUNT):
            fill_quantiles(table, curves[node], terms.squared_distances[first + node])
            terms.multiplicities[first + node] = (chunk.highs[0] - chunk.lows[0] - 1) * BLOCK_WEIGHTS[node]
            node_states = terms.states[first + node]
            for row in range(count if node else 0):
                node_states[row] = states[row]
    return NodeQueue(queue.ranks[:size], queue.bounds[:size])


@jit_without_refcounts
def _set_shared_node(
    chunk: NodeChunk, replicates: np.ndarray, ranks: np.ndarray, uniforms: np.ndarray, node: np.ndarray
) -> None:
    low, high, low_uniforms, high_uniforms = (
        ranks[node[0]],
        ranks[node[1]],
        uniforms[node[0]],
        uniforms[node[1]],
    )
    for row in range(len(replicates)):
        set_node(chunk, row, replicates[row], low, high, low_uniforms[row], high_uniforms[row])


@jit_without_refcounts
def _classify_block(
    chunk: NodeChunk,
    ends: tuple[np.ndarray, np.ndarray],
    refinement: Refinement,
    states: np.ndarray,
    queue: NodeQueue,
    size: int,
) -> int:
    """Set a block's state in each row from the squared distances at its `ends`. Return the queue's size."""
    (lows, highs), edges = ends, refinement.edges
    for row in range(len(states)):
        bounds = chunk.low_uniforms[row], chunk.high_uniforms[row], lows[row], highs[row]
        # The midpoint decides, since an end can be the edge itself.
        states[row] = INSIDE if lows[row] + highs[row] <= 2 * edges[row] else OUTSIDE
        if _needs_refinement(refinement, edges[row], bounds):
            states[row], size = (
                REPLACED,
                _append_node(queue, size, row, chunk.lows[row], chunk.highs[row], bounds),
            )
    return size


@jit_strict
def split_queue(
    key: Key, replicates: np.ndarray, table: QuantileTable, queue: NodeQueue, refinement: Refinement
) -> tuple[NodeQueue, NodeQueue]:
    """Return all nodes that were split, with the middle's squared distance in column 0, and the blocks.

    The queue is first in, first out, so the order of a row's nodes does not depend on the other rows.
    """
    chunk, uniforms, distances = allocate_chunk(), np.empty(CHUNK_SIZE), np.empty(CHUNK_SIZE)
    start, size, block_count = 0, len(queue.ranks), 0
    queue, blocks = _reserve_capacity(queue, size, 24 * size), _allocate_queue(24 * size)
    while start < size:
        count = min(size - start, CHUNK_SIZE)
        queue, blocks = (
            _reserve_capacity(queue, size, 2 * count),
            _reserve_capacity(blocks, block_count, 2 * count),
        )
        ranks, ends = queue
        for index in range(count):
            node = start + index
            set_node(
                chunk,
                index,
                replicates[ranks[node, 0]],
                ranks[node, 1],
                ranks[node, 2],
                ends[node, 0],
                ends[node, 1],
            )
        split_nodes(key, chunk, count, uniforms)
        fill_quantiles(table, uniforms, distances[:count])
        for index in range(count):
            node = start + index
            row, middle = ranks[node, 0], (ranks[node, 1] + ranks[node, 2]) >> 1
            edge = refinement.edges[row]
            for low, high, bounds in (
                (ranks[node, 1], middle, (ends[node, 0], uniforms[index], ends[node, 2], distances[index])),
                (middle, ranks[node, 2], (uniforms[index], ends[node, 1], distances[index], ends[node, 3])),
            ):
                if high - low < 2 or (bounds[2] > edge and low >= refinement.last_rank):
                    continue
                if high - low <= MIN_BLOCK_POINTS or _needs_refinement(refinement, edge, bounds):
                    size = _append_node(queue, size, row, low, high, bounds)
                else:
                    block_count = _append_node(blocks, block_count, row, low, high, bounds)
            ends[node, 0] = distances[index]
        start += count
    return (
        NodeQueue(queue.ranks[:size], queue.bounds[:size]),
        NodeQueue(blocks.ranks[:block_count], blocks.bounds[:block_count]),
    )


@jit_strict
def draw_refined_terms(
    key: Key, replicates: np.ndarray, table: QuantileTable, queue: NodeQueue, refinement: Refinement
) -> tuple[Terms, np.ndarray, np.ndarray]:
    """Return one-dimensional terms that replace the blocks in `queue`, and each term's row and rank."""
    splits, blocks = split_queue(key, replicates, table, queue, refinement)
    split_count, edges = len(splits.ranks), refinement.edges
    size = split_count + NODE_COUNT * len(blocks.ranks)
    terms = Terms(np.empty(size), np.empty(size, np.int8), np.empty(size))
    rows, ranks = np.empty(size, np.int64), np.empty(size)
    for term in range(split_count):
        rows[term], ranks[term] = splits.ranks[term, 0], (splits.ranks[term, 1] + splits.ranks[term, 2]) >> 1
        terms.squared_distances[term], terms.multiplicities[term] = splits.bounds[term, 0], 1.0
        terms.states[term] = INSIDE if splits.bounds[term, 0] <= edges[rows[term]] else OUTSIDE
    chunk, curves = allocate_chunk(), np.empty((NODE_COUNT, CHUNK_SIZE))
    distances = np.empty((NODE_COUNT, CHUNK_SIZE))
    for start in range(0, len(blocks.ranks), CHUNK_SIZE):
        block_ranks, bounds = blocks.ranks[start : start + CHUNK_SIZE], blocks.bounds[start:]
        count = len(block_ranks)
        for index in range(count):
            row, low, high = block_ranks[index, 0], block_ranks[index, 1], block_ranks[index, 2]
            set_node(chunk, index, replicates[row], low, high, bounds[index, 0], bounds[index, 1])
        fill_block_curves(key, chunk, count, curves)
        for node in range(NODE_COUNT):
            fill_quantiles(table, curves[node], distances[node, :count])
        for index in range(count):
            row, low = block_ranks[index, 0], block_ranks[index, 1]
            point_count = float(block_ranks[index, 2] - low - 1)
            state = INSIDE if bounds[index, 2] + bounds[index, 3] <= 2 * edges[row] else OUTSIDE
            for node in range(NODE_COUNT):
                term = split_count + NODE_COUNT * (start + index) + node
                rows[term], ranks[term] = row, low + compute_node_offset(point_count, node)
                terms.squared_distances[term], terms.states[term] = distances[node, index], state
                terms.multiplicities[term] = point_count * BLOCK_WEIGHTS[node]
    return terms, rows, ranks


@jit_strict
def scale_distances(squared_distances: np.ndarray, squared_radii: np.ndarray, limit: float) -> np.ndarray:
    """Return min(`squared_distances` / `squared_radii`, `limit`), of shape (terms, rows)."""
    ratios, scales = np.empty(squared_distances.shape), 1 / squared_radii
    for term in range(len(ratios)):
        for row in range(len(scales)):
            ratios[term, row] = min(squared_distances[term, row] * scales[row], limit)
    return ratios


@jit_without_refcounts
def add_inside(terms: Terms, first: int, values: np.ndarray, sums: np.ndarray) -> None:
    """Add multiplicity · value to each row's sum, for the terms from `first` that are within the edge."""
    for index in range(len(values) // len(sums)):
        multiplicity, states = terms.multiplicities[first + index], terms.states[first + index]
        term_values = values[index * len(sums) :]
        for row in range(len(sums)):
            product = multiplicity * term_values[row]
            sums[row] += product if states[row] == INSIDE else 0.0


@jit_strict
def sum_volumes(terms: Terms, weights: np.ndarray, squared_radii: np.ndarray, p: int) -> np.ndarray:
    """Return, for each row, Σ multiplicity · weight · (distance / radius)^p, given one weight per term."""
    count, scales = len(squared_radii), 1 / squared_radii
    sums, products = np.zeros(count), np.empty(count)
    for term in np.flatnonzero(weights):
        distances, states = terms.squared_distances[term], terms.states[term]
        weight = weights[term] * terms.multiplicities[term]
        for row in range(count):
            products[row] = math.sqrt(distances[row] * scales[row]) if p & 1 else 1.0
        for _ in range(p >> 1):
            for row in range(count):
                products[row] *= distances[row] * scales[row]
        for row in range(count):
            sums[row] += weight * products[row] * (states[row] != REPLACED)
    return sums
