"""Uniform, normal, exponential and chi-square variates, each a function of its address.

Normals and exponentials come from ziggurats (Marsaglia and Tsang, 2000) of 1,024 layers. The low 10 bits
select the layer and the top 52 the position in it. After a rejection, the address's attempt is incremented.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy import int64, uint64

from simstudy.density.compiled.hints import avoid_gathers
from simstudy.density.compiled.jit import jit_inline, jit_strict, jit_without_refcounts
from simstudy.density.compiled.philox import Key, fill_bits, generate_bits

BLOCK_SIZE = 2048
BLOCK_OFFSETS = np.arange(BLOCK_SIZE, dtype=np.uint32)

# Streams 0 to 63 are the coordinates.
COMPONENT_STREAM = 64
GAMMA_BOOST_STREAM = 65
GAMMA_STREAM = 66

LAYER_COUNT = 1024
# The start of each tail, chosen so that layers of equal area end exactly at the peak.
NORMAL_TAIL = 4.038849846109504
EXPONENTIAL_TAIL = 9.256164544265543


def _compute_layer_edges(
    density: Callable[[float], float], inverse: Callable[[float], float], tail: float, tail_area: float
) -> np.ndarray:
    """Return each layer's width, from the base, which includes the tail's area, to 0 at the peak."""
    area = tail * density(tail) + tail_area
    edges = [area / density(tail), tail]
    for _ in range(LAYER_COUNT - 2):
        edges.append(inverse(density(edges[-1]) + area / edges[-1]))
    return np.array([*edges, 0.0])


NORMAL_EDGES = _compute_layer_edges(
    lambda x: math.exp(-x * x / 2),
    lambda y: math.sqrt(-2 * math.log(y)),
    NORMAL_TAIL,
    math.sqrt(math.pi / 2) * math.erfc(NORMAL_TAIL / math.sqrt(2)),
)
NORMAL_HEIGHTS = np.array([math.exp(-x * x / 2) for x in NORMAL_EDGES])
EXPONENTIAL_EDGES = _compute_layer_edges(
    lambda x: math.exp(-x), lambda y: -math.log(y), EXPONENTIAL_TAIL, math.exp(-EXPONENTIAL_TAIL)
)
EXPONENTIAL_HEIGHTS = np.array([math.exp(-x) for x in EXPONENTIAL_EDGES])


class VariateBuffers(NamedTuple):
    """Preallocated arrays for one block of variates."""

    bits: np.ndarray
    values: np.ndarray
    rejected: np.ndarray


@jit_strict
def allocate_buffers() -> VariateBuffers:
    return VariateBuffers(
        np.empty(BLOCK_SIZE, np.uint64), np.empty(BLOCK_SIZE), np.zeros(BLOCK_SIZE, np.uint8)
    )


@jit_inline
def to_uniform(bits: uint64) -> float:
    """Return a float in the open interval (0, 1), using the top bits as a mantissa in (1, 2)."""
    return float(uint64((bits >> uint64(12)) | uint64(0x3FF0000000000001)).view(np.float64)) - 1


@jit_inline
def _to_signed_uniform(bits: uint64) -> float:
    return float(uint64((bits >> uint64(12)) | uint64(0x4000000000000001)).view(np.float64)) - 3


@jit_inline
def _get_layer(bits: uint64) -> uint64:
    return bits & uint64(LAYER_COUNT - 1)


@jit_inline
def _draw_height(heights: np.ndarray, layer: int, bits: uint64) -> float:
    return heights[layer] + to_uniform(bits) * (heights[layer + 1] - heights[layer])


@jit_strict
def _draw_normal_by_rejection(bits: uint64, key: Key, replicate: int, observation: int, stream: int) -> float:
    attempt, tail_sign = 0, 0.0
    while True:
        next_bits = generate_bits(key, replicate, observation, stream, attempt + 1)
        layer = int64(_get_layer(bits))
        x = _to_signed_uniform(bits) * NORMAL_EDGES[layer]
        if tail_sign:
            excess = -math.log(to_uniform(bits)) / NORMAL_TAIL
            if -2 * math.log(to_uniform(next_bits)) > excess * excess:
                return tail_sign * (NORMAL_TAIL + excess)
        elif abs(x) < NORMAL_EDGES[layer + 1]:
            return x
        elif layer == 0:
            tail_sign = math.copysign(1.0, x)
        elif _draw_height(NORMAL_HEIGHTS, layer, next_bits) < math.exp(-x * x / 2):
            return x
        attempt += 2
        bits = generate_bits(key, replicate, observation, stream, attempt)


@jit_inline
def to_normal(bits: uint64, key: Key, replicate: int, observation: int, stream: int) -> float:
    """Return the normal at one address, given the `bits` of its attempt 0."""
    layer = _get_layer(bits)
    x = _to_signed_uniform(bits) * NORMAL_EDGES[layer]
    if abs(x) < NORMAL_EDGES[layer + uint64(1)]:
        return x
    return _draw_normal_by_rejection(bits, key, replicate, observation, stream)


@jit_strict
def _draw_exponential_by_rejection(
    bits: uint64, key: Key, replicate: int, observation: int, stream: int
) -> float:
    attempt = 0
    while True:
        layer = int64(_get_layer(bits))
        x = to_uniform(bits) * EXPONENTIAL_EDGES[layer]
        if x < EXPONENTIAL_EDGES[layer + 1]:
            return x
        next_bits = generate_bits(key, replicate, observation, stream, attempt + 1)
        if layer == 0:
            return EXPONENTIAL_TAIL - math.log(to_uniform(next_bits))
        if _draw_height(EXPONENTIAL_HEIGHTS, layer, next_bits) < math.exp(-x):
            return x
        attempt += 2
        bits = generate_bits(key, replicate, observation, stream, attempt)


@jit_without_refcounts
def fill_normals(
    key: Key,
    replicate: int,
    first: int,
    offsets: np.ndarray,
    count: int,
    stream: int,
    buffers: VariateBuffers,
) -> None:
    """Set `buffers.values` to the normals of `first + offsets[:count]`, given `buffers.bits`."""
    avoid_gathers()
    bits, values, rejected = buffers
    for index in range(count):
        layer = _get_layer(bits[index])
        values[index] = x = _to_signed_uniform(bits[index]) * NORMAL_EDGES[layer]
        rejected[index] = abs(x) >= NORMAL_EDGES[layer + uint64(1)]
    rejected_words = rejected.view(np.uint64)
    index = _find_next_rejected(rejected, rejected_words, 0, count)
    while index < count:
        values[index] = _draw_normal_by_rejection(bits[index], key, replicate, first + offsets[index], stream)
        index = _find_next_rejected(rejected, rejected_words, index + 1, count)


@jit_without_refcounts
def fill_exponentials(key: Key, replicate: int, first: int, count: int, buffers: VariateBuffers) -> None:
    """Set `buffers.values` to the exponentials of `count` observations from `first`."""
    avoid_gathers()
    bits, values, rejected = buffers
    fill_bits(key, replicate, first, count, 0, bits)
    for index in range(count):
        layer = _get_layer(bits[index])
        values[index] = x = to_uniform(bits[index]) * EXPONENTIAL_EDGES[layer]
        rejected[index] = x >= EXPONENTIAL_EDGES[layer + uint64(1)]
    rejected_words = rejected.view(np.uint64)
    index = _find_next_rejected(rejected, rejected_words, 0, count)
    while index < count:
        values[index] = _draw_exponential_by_rejection(bits[index], key, replicate, first + index, 0)
        index = _find_next_rejected(rejected, rejected_words, index + 1, count)


@jit_inline
def _find_next_rejected(rejected: np.ndarray, rejected_words: np.ndarray, index: int, count: int) -> int:
    """Return the next rejected index. Rejections are rare, so flags are scanned eight at a time."""
    while index < count:
        if rejected_words[uint64(index >> 3)] == 0:
            index = (index | 7) + 1
        elif rejected[uint64(index)]:
            break
        else:
            index += 1
    return index


@jit_without_refcounts
def fill_chi_squares(
    key: Key, replicate: int, first: int, count: int, df: float, buffers: VariateBuffers
) -> None:
    """Set `buffers.values` by Marsaglia and Tsang's gamma method.

    Each attempt uses the next two streams. The streams allow 95 attempts, and fewer than 5% are rejected.
    """
    bits, values, _ = buffers
    shape = df / 2
    d = (shape if shape >= 1 else shape + 1) - 1 / 3
    c = 1 / math.sqrt(9 * d)
    fill_bits(key, replicate, first, count, GAMMA_STREAM, bits)
    fill_normals(key, replicate, first, BLOCK_OFFSETS, count, GAMMA_STREAM, buffers)
    fill_bits(key, replicate, first, count, GAMMA_STREAM + 1, bits)
    for index in range(count):
        x, u, observation, stream = values[index], to_uniform(bits[index]), first + index, GAMMA_STREAM
        while not _is_gamma_accepted(x, u, c, d):
            stream += 2
            x = _draw_normal_by_rejection(
                generate_bits(key, replicate, observation, stream, 0), key, replicate, observation, stream
            )
            u = to_uniform(generate_bits(key, replicate, observation, stream + 1, 0))
        values[index] = 2 * d * (1 + c * x) ** 3
    if shape < 1:
        fill_bits(key, replicate, first, count, GAMMA_BOOST_STREAM, bits)
        for index in range(count):
            values[index] *= to_uniform(bits[index]) ** (1 / shape)


@jit_inline
def _is_gamma_accepted(x: float, u: float, c: float, d: float) -> bool:
    if u < 1 - 0.0331 * x**4:
        return True
    cube = (1 + c * x) ** 3
    return cube > 0 and math.log(u) < x * x / 2 + d * (1 - cube + math.log(cube))
