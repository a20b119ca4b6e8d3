"""The tree of uniform order statistics U(1) < … < U(n), with U(0) = 0 and U(n + 1) = 1.

A node is a pair of ranks (low, high). It splits at its middle rank c, where
U(c) = U(low) + (U(high) − U(low)) · Beta(c − low, high − c). Each rank is the middle of exactly one node, so
it addresses that node's random numbers: its low 32 bits select four observations, and its high bits modify
the key. Every stored result of `sampler: bisection` depends on this layout.
"""

import math
from typing import NamedTuple

import numpy as np

from simstudy.density.compiled.hints import use_widest_vectors
from simstudy.density.compiled.jit import jit_inline, jit_strict, jit_without_refcounts
from simstudy.density.compiled.philox import Key, generate_bits, generate_pair_bits
from simstudy.density.compiled.variates import to_normal, to_uniform

# The number of nodes in one vectorised call.
CHUNK_SIZE = 256
MAX_DEPTH = 52
MAX_UNIFORM = 1 - 2.0**-53
# A split uses one more stream after each rejection.
BLOCK_STREAM, SPLIT_STREAM = 0, 1
_GAUSS_NODES, _GAUSS_WEIGHTS = np.polynomial.legendre.leggauss(5)
# The five-point Gauss–Legendre rule on [−½, ½].
BLOCK_NODES, BLOCK_WEIGHTS = _GAUSS_NODES / 2, _GAUSS_WEIGHTS / 2


class NodeChunk(NamedTuple):
    """Up to `CHUNK_SIZE` nodes, each in any replicate, and the scratch arrays to process them."""

    replicates: np.ndarray
    lows: np.ndarray
    highs: np.ndarray
    low_uniforms: np.ndarray
    high_uniforms: np.ndarray
    bits: np.ndarray
    variates: np.ndarray
    shapes: np.ndarray
    gammas: np.ndarray


@jit_strict
def allocate_chunk() -> NodeChunk:
    integers, floats = np.empty((3, CHUNK_SIZE), np.int64), np.empty((2, CHUNK_SIZE))
    bits, pairs = np.empty(4 * CHUNK_SIZE, np.uint64), np.empty((3, 2 * CHUNK_SIZE))
    return NodeChunk(
        integers[0], integers[1], integers[2], floats[0], floats[1], bits, pairs[0], pairs[1], pairs[2]
    )


@jit_inline
def set_node(
    chunk: NodeChunk, index: int, replicate: int, low: int, high: int, low_uniform: float, high_uniform: float
) -> None:
    chunk.replicates[index], chunk.lows[index], chunk.highs[index] = replicate, low, high
    chunk.low_uniforms[index], chunk.high_uniforms[index] = low_uniform, high_uniform


@jit_inline
def _get_address(key: Key, low: int, high: int) -> tuple[Key, int]:
    """Return the node's key and its first observation."""
    middle = (low + high) >> 1
    return (key[0], key[1], key[2] ^ (1 + (middle >> 32))), 4 * (middle & 0xFFFFFFFF)


@jit_without_refcounts
def _fill_node_normals(key: Key, chunk: NodeChunk, count: int, stream: int) -> None:
    """Set two `variates` for each node. Each is followed in `bits` by the bits of an unused uniform."""
    use_widest_vectors()
    replicates, lows, highs, _, _, bits, variates, _, _ = chunk
    for index in range(count):
        node_key, observation = _get_address(key, lows[index], highs[index])
        pair = observation >> 1
        words = generate_pair_bits(node_key, replicates[index], pair, pair + 1, stream, 0)
        bits[4 * index], bits[4 * index + 1], bits[4 * index + 2], bits[4 * index + 3] = words
    for index in range(count):
        node_key, observation = _get_address(key, lows[index], highs[index])
        variates[2 * index] = to_normal(bits[4 * index], node_key, replicates[index], observation, stream)
        variates[2 * index + 1] = to_normal(
            bits[4 * index + 2], node_key, replicates[index], observation + 2, stream
        )


@jit_strict
def _draw_gamma_by_rejection(shape: float, key: Key, replicate: int, observation: int) -> float:
    """Marsaglia and Tsang's method. Its test is written in y = cx, since the usual form cancels."""
    d, stream = shape - 1 / 3, SPLIT_STREAM
    while True:
        bits = generate_bits(key, replicate, observation, stream, 0)
        y = to_normal(bits, key, replicate, observation, stream) / math.sqrt(9 * d)
        if abs(y) < 0.01:
            remainder = -(y**4) * (1 / 4 - y * (1 / 5 - y * (1 / 6 - y * (1 / 7 - y * (1 / 8 - y / 9)))))
        else:
            remainder = math.log1p(y) - y * (1 - y * (1 / 2 - y / 3)) if y > -1 else -math.inf
        if (
            math.log(to_uniform(generate_bits(key, replicate, observation + 1, stream, 0)))
            < 3 * d * remainder
        ):
            return d * (1 + y) * (1 + y) * (1 + y)
        stream += 1


@jit_without_refcounts
def split_nodes(key: Key, chunk: NodeChunk, count: int, uniforms: np.ndarray) -> None:
    """Set `uniforms` to U at the middle rank of each of the first `count` nodes."""
    use_widest_vectors()
    _fill_node_normals(key, chunk, count, SPLIT_STREAM)
    replicates, lows, highs, low_uniforms, high_uniforms, bits, variates, shapes, gammas = chunk
    for index in range(count):
        width = highs[index] - lows[index]
        shapes[2 * index], shapes[2 * index + 1] = width >> 1, width - (width >> 1)
    rejected_count = 0
    for index in range(2 * count):
        d = shapes[index] - 1 / 3
        y = variates[index] / math.sqrt(9 * d)
        # A sufficient condition for acceptance, from Lagrange's bound on the remainder of log(1 + y).
        is_accepted = (1 - to_uniform(bits[2 * index + 1])) * min(1 + y, 1.0) > 0.75 * d * (y * y) * (y * y)
        gammas[index] = d * (1 + y) * (1 + y) * (1 + y) if is_accepted else 0.0
        rejected_count += not is_accepted
    for index in range(count):
        # Beta(1, 1) is the commonest split and would have the most rejections, so it is drawn directly.
        if highs[index] - lows[index] == 2:
            gammas[2 * index] = to_uniform(bits[4 * index + 1])
            gammas[2 * index + 1] = 1 - gammas[2 * index]
    for index in range(2 * count if rejected_count else 0):
        if gammas[index] == 0:
            node = index >> 1
            node_key, observation = _get_address(key, lows[node], highs[node])
            gammas[index] = _draw_gamma_by_rejection(
                shapes[index], node_key, replicates[node], observation + 2 * (index & 1)
            )
    for index in range(count):
        fraction = gammas[2 * index] / (gammas[2 * index] + gammas[2 * index + 1])
        uniform = low_uniforms[index] + (high_uniforms[index] - low_uniforms[index]) * fraction
        uniforms[index] = min(uniform, MAX_UNIFORM)


@jit_inline
def compute_node_offset(point_count: float, node_index: int) -> float:
    """Return the rank of a block's quadrature node, relative to the block's low rank."""
    return (point_count + 1) / 2 + BLOCK_NODES[node_index] * math.sqrt(point_count * point_count - 1)


@jit_without_refcounts
def fill_block_curves(key: Key, chunk: NodeChunk, count: int, uniforms: np.ndarray) -> None:
    """Draw the two normals of each block, and apply `evaluate_block_curves`."""
    _fill_node_normals(key, chunk, count, BLOCK_STREAM)
    evaluate_block_curves(chunk, count, uniforms)


@jit_without_refcounts
def evaluate_block_curves(chunk: NodeChunk, count: int, uniforms: np.ndarray) -> None:
    """Set the five rows of `uniforms` to each block's curve at its quadrature nodes, given its `variates`.

    The curve replaces the m order statistics inside the block. Its coefficients give ΣU its exact mean and
    variance, and ΣU² its mean and variance: see docs/mathematics.md.
    """
    use_widest_vectors()
    _, lows, highs, low_uniforms, high_uniforms, _, variates, shapes, gammas = chunk
    spans, c1, c2 = shapes[:CHUNK_SIZE], gammas[:CHUNK_SIZE], gammas[CHUNK_SIZE:]
    for index in range(count):
        spans[index] = highs[index] - lows[index] - 1
    for index in range(count):
        m = spans[index]
        reciprocal = 1 / (m + 2)
        c1[index] = variates[2 * index] * math.sqrt(3 / m) * (m + 1) * reciprocal
        c2[index] = variates[2 * index + 1] * math.sqrt(5 * reciprocal) - 9 / 7 * reciprocal
        spans[index] = math.sqrt((m - 1) / (m + 1))
    for node_index in range(len(BLOCK_NODES)):
        values, node = uniforms[node_index], BLOCK_NODES[node_index]
        for index in range(count):
            t = 0.5 + node * spans[index]
            fraction = t + t * (1 - t) * (c1[index] + c2[index] * (1 - 2 * t))
            uniform = low_uniforms[index] + (high_uniforms[index] - low_uniforms[index]) * fraction
            values[index] = min(max(uniform, low_uniforms[index] / 4), MAX_UNIFORM)


@jit_strict
def draw_order_statistics(key: Key, replicates: np.ndarray, n: int, first: int, last: int) -> np.ndarray:
    """Return U(`first`) to U(`last`), with one row for each replicate."""
    result = np.empty((len(replicates), last - first + 1))
    chunk, middles, rows = allocate_chunk(), np.empty(CHUNK_SIZE), np.empty(CHUNK_SIZE, np.int64)
    # A stack of (row, low, high) and (U(low), U(high)). Each level adds at most one chunk to it.
    size = len(replicates)
    capacity = size + MAX_DEPTH * min(CHUNK_SIZE, result.size)
    ranks, bounds = np.empty((capacity, 3), np.int64), np.empty((capacity, 2))
    for row in range(size):
        ranks[row, 0], ranks[row, 1], ranks[row, 2], bounds[row, 0], bounds[row, 1] = row, 0, n + 1, 0.0, 1.0
    while size:
        count = min(size, CHUNK_SIZE)
        size -= count
        for index in range(count):
            top = size + index
            rows[index] = row = ranks[top, 0]
            set_node(
                chunk, index, replicates[row], ranks[top, 1], ranks[top, 2], bounds[top, 0], bounds[top, 1]
            )
        split_nodes(key, chunk, count, middles)
        for index in range(count):
            row, low, high = rows[index], chunk.lows[index], chunk.highs[index]
            middle = (low + high) >> 1
            if first <= middle <= last:
                result[row, middle - first] = middles[index]
            if max(low + 1, first) < middle:
                ranks[size, 0], ranks[size, 1], ranks[size, 2] = row, low, middle
                bounds[size, 0], bounds[size, 1] = chunk.low_uniforms[index], middles[index]
                size += 1
            if middle < min(high - 1, last):
                ranks[size, 0], ranks[size, 1], ranks[size, 2] = row, middle, high
                bounds[size, 0], bounds[size, 1] = middles[index], chunk.high_uniforms[index]
                size += 1
    return result
