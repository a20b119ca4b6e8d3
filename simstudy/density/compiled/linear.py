"""Full samples of x = mean + scale · factor @ g, with g standard normal or uniform and `factor` triangular.

For each observation, a mixture draws its mean and factor, and Student's t its scale. Blocks are drawn one
coordinate at a time, and an observation is discarded once its partial distance exceeds the search radius.
Discarding an observation changes no other observation's values.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import uint64

from simstudy.density.compiled.distances import Ball, add_coordinate, find_first_nonzero
from simstudy.density.compiled.hints import avoid_gathers
from simstudy.density.compiled.jit import jit_inline, jit_strict, jit_without_refcounts
from simstudy.density.compiled.philox import Key, fill_bits, gather_bits
from simstudy.density.compiled.variates import (
    BLOCK_OFFSETS,
    BLOCK_SIZE,
    COMPONENT_STREAM,
    VariateBuffers,
    allocate_buffers,
    fill_chi_squares,
    fill_normals,
    to_uniform,
)


class LinearModel(NamedTuple):
    """The parameters of a distribution that this module can sample."""

    thresholds: np.ndarray  # cumulative component weights, without the last
    means: np.ndarray  # (components, p)
    factors: np.ndarray  # (components, p, p), lower triangular
    is_diagonal: bool
    df: float = math.inf
    is_uniform: bool = False


class _BlockBuffers(NamedTuple):
    """Arrays for one block of observations, indexed by offset within the block."""

    buffers: VariateBuffers
    component: np.ndarray
    scale: np.ndarray
    g: np.ndarray
    x: np.ndarray


@jit_strict
def _allocate_block(p: int) -> _BlockBuffers:
    return _BlockBuffers(
        allocate_buffers(),
        np.zeros(BLOCK_SIZE, np.uint32),
        np.ones(BLOCK_SIZE),
        np.empty((p, BLOCK_SIZE)),
        np.empty((p, BLOCK_SIZE)),
    )


@jit_inline
def _choose_components(
    model: LinearModel, key: Key, replicate: int, first: int, count: int, block: _BlockBuffers
) -> None:
    bits, values, component, scale = block.buffers.bits, block.buffers.values, block.component, block.scale
    if len(model.thresholds):
        fill_bits(key, replicate, first, count, COMPONENT_STREAM, bits)
        component[:] = 0
        for threshold in model.thresholds:
            for offset in range(count):
                component[offset] += to_uniform(bits[offset]) >= threshold
    if model.df < math.inf:
        fill_chi_squares(key, replicate, first, count, model.df, block.buffers)
        df = model.df
        for offset in range(count):
            scale[offset] = math.sqrt(df / values[offset])


@jit_inline
def _fill_base_variates(
    model: LinearModel,
    key: Key,
    replicate: int,
    first: int,
    offsets: np.ndarray,
    count: int,
    j: int,
    buffers: VariateBuffers,
) -> None:
    if model.is_uniform:
        bits, values, _ = buffers
        for index in range(count):
            values[index] = to_uniform(bits[index])
    else:
        fill_normals(key, replicate, first, offsets, count, j, buffers)


@jit_without_refcounts
def _draw_coordinate(
    model: LinearModel, key: Key, replicate: int, first: int, count: int, j: int, block: _BlockBuffers
) -> None:
    """Draw coordinate `j` of every observation in the block."""
    avoid_gathers()
    buffers, component, scale, g, x = block.buffers, block.component, block.scale, block.g, block.x[j]
    means, factors, variates = model.means, model.factors, g[j]
    fill_bits(key, replicate, first, count, j, buffers.bits)
    _fill_base_variates(
        model,
        key,
        replicate,
        first,
        BLOCK_OFFSETS,
        count,
        j,
        VariateBuffers(buffers.bits, variates, buffers.rejected),
    )
    if len(means) == 1:
        mean, factor = means[0, j], factors[0, j, j]
        if model.is_diagonal:
            for offset in range(count):
                x[offset] = mean + scale[offset] * (factor * variates[offset])
            return
    x[:] = 0
    for i in range(j if model.is_diagonal else 0, j + 1):
        g_row, factor = g[i], factors[0, j, i]
        for offset in range(count):
            x[offset] += (factors[component[offset], j, i] if len(means) > 1 else factor) * g_row[offset]
    for offset in range(count):
        x[offset] = means[component[offset], j] + scale[offset] * x[offset]


@jit_strict
def draw_sample(model: LinearModel, key: Key, replicate: int, sample: np.ndarray) -> None:
    """Fill `sample`, of shape (p, n)."""
    p, n = sample.shape
    block = _allocate_block(p)
    for first in range(0, n, BLOCK_SIZE):
        count = min(BLOCK_SIZE, n - first)
        _choose_components(model, key, replicate, first, count, block)
        for j in range(p):
            _draw_coordinate(model, key, replicate, first, count, j, block)
            out, x = sample[j, first:], block.x[j]
            for offset in range(count):
                out[offset] = x[offset]


@jit_without_refcounts
def _advance_active(
    model: LinearModel,
    key: Key,
    replicate: int,
    first: int,
    j: int,
    block: _BlockBuffers,
    ball: Ball,
    active_offsets: np.ndarray,
    squared_distances: np.ndarray,
    count: int,
    is_separable: bool,
) -> int:
    """Draw coordinate `j` of the active observations, compact those still in `ball` and return their count.

    `is_separable` means that no coordinate depends on an earlier one, so earlier ones are not stored.
    """
    buffers, component, scale, g, x = block
    z, norm, squared_radius = ball
    means, factors, variates, row = model.means, model.factors, buffers.values, uint64(j)
    gather_bits(key, replicate, first, active_offsets, count, j, buffers.bits)
    _fill_base_variates(model, key, replicate, first, active_offsets, count, j, buffers)
    first_factor, first_nonzero = row if model.is_diagonal else uint64(0), uint64(find_first_nonzero(norm, j))
    kept_count = uint64(0)
    if is_separable:
        mean, factor, weight, centre = means[0, j], factors[0, j, j], norm[j, j], z[j]
        for index in range(count):
            offset = active_offsets[index]
            total = (
                squared_distances[index]
                + (weight * (mean + scale[offset] * (factor * variates[index]) - centre)) ** 2
            )
            active_offsets[kept_count], squared_distances[kept_count] = offset, total
            kept_count += uint64(total <= squared_radius)
        return int(np.int64(kept_count))
    for index in range(count):
        offset = active_offsets[index]
        c = component[offset]
        mixed = y = 0.0
        for i in range(first_factor, row):
            mixed += factors[c, row, i] * g[i, offset]
        value = means[c, row] + scale[offset] * (mixed + factors[c, row, row] * variates[index])
        g[row, offset], x[row, offset] = variates[index], value
        for i in range(first_nonzero, row):
            y += norm[row, i] * (x[i, offset] - z[i])
        y += norm[row, row] * (value - z[row])
        total = squared_distances[index] + y * y
        active_offsets[kept_count], squared_distances[kept_count] = offset, total
        kept_count += uint64(total <= squared_radius)
    return int(np.int64(kept_count))


@jit_inline
def _is_dense(squared_distances: np.ndarray, count: int, squared_radius: float) -> bool:
    """Return whether so many observations are active that drawing the whole block is faster."""
    probe_count, inside_count = min(count, 64), 0
    for offset in range(probe_count):
        inside_count += squared_distances[offset] <= squared_radius
    return inside_count > 0.4 * probe_count


@jit_strict
def draw_within(
    model: LinearModel,
    key: Key,
    replicates: np.ndarray,
    n: int,
    ball: Ball,
    rows: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Write each replicate's squared distances in `ball` to its row, up to its width. Set the full counts."""
    p, squared_radius = len(ball.z), ball.squared_radius
    block = _allocate_block(p)
    active_offsets, squared_distances, scratch = (
        np.zeros(BLOCK_SIZE, np.uint32),
        np.empty(BLOCK_SIZE),
        np.empty(BLOCK_SIZE),
    )
    is_separable = model.is_diagonal and len(model.means) == 1
    for j in range(p):
        is_separable &= find_first_nonzero(ball.norm, j) == j
    for row in range(len(replicates)):
        replicate, found_count = replicates[row], 0
        for first in range(0, n, BLOCK_SIZE):
            count, j = min(BLOCK_SIZE, n - first), 0
            _choose_components(model, key, replicate, first, count, block)
            while j == 0 or (j < p and _is_dense(squared_distances, count, squared_radius)):
                _draw_coordinate(model, key, replicate, first, count, j, block)
                add_coordinate(block.x, 0, count, j, ball.z, ball.norm, squared_distances, scratch)
                j += 1
            kept_count = uint64(0)
            for offset in range(count):
                total = squared_distances[offset]
                active_offsets[kept_count], squared_distances[kept_count] = offset, total
                kept_count += uint64(total <= squared_radius)
            count = int(np.int64(kept_count))
            while j < p and count:
                count = _advance_active(
                    model,
                    key,
                    replicate,
                    first,
                    j,
                    block,
                    ball,
                    active_offsets,
                    squared_distances,
                    count,
                    is_separable,
                )
                j += 1
            for index in range(min(count, rows.shape[1] - found_count)):
                rows[row, uint64(found_count + index)] = squared_distances[index]
            found_count += count
        counts[row] = found_count
