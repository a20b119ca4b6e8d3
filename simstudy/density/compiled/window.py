"""Moments of a sample of shape (p, n) under a Gaussian window of width h centred at z.

The sample is sorted by its first coordinate, so only a contiguous range of it is read, in chunks.
"""

import math

import numpy as np
from numpy import uint64

from simstudy.density.compiled.hints import avoid_gathers, use_widest_vectors
from simstudy.density.compiled.jit import jit_fastmath, jit_inline, jit_strict
from simstudy.density.compiled.sums import GAUSSIAN, evaluate_profile

CHUNK_SIZE = 512


@jit_inline
def _get_squared_cutoff(z: np.ndarray) -> float:
    """Return the squared distance, in units of h, beyond which the window is negligible."""
    return 2.0 * len(z) + 30


@jit_strict
def _find_index_range(sample: np.ndarray, z: np.ndarray, h: float) -> tuple[int, int]:
    cutoff = h * math.sqrt(_get_squared_cutoff(z))
    return int(np.searchsorted(sample[0], z[0] - cutoff)), int(np.searchsorted(sample[0], z[0] + cutoff))


@jit_strict
def _fill_weights(
    sample: np.ndarray, start: int, stop: int, z: np.ndarray, h: float, offsets: np.ndarray, w: np.ndarray
) -> int:
    """Set `offsets` to x − z and `w` to the window for a chunk's observations in range. Return the count."""
    use_widest_vectors()
    avoid_gathers()
    count, first, cutoff = uint64(min(CHUNK_SIZE, stop - start)), uint64(start), _get_squared_cutoff(z)
    kept_indices, kept_count = np.empty(CHUNK_SIZE, np.uint64), uint64(0)
    w[:] = 0
    for j in range(len(z)):
        centre, scale = z[j], 1 / h
        for index in range(count):
            w[index] += (scale * (sample[j, first + index] - centre)) ** 2
    for index in range(count):
        squared_distance = w[index]
        kept_indices[kept_count], w[kept_count] = first + index, squared_distance
        kept_count += uint64(squared_distance < cutoff)
    for j in range(len(z)):
        centre = z[j]
        for index in range(kept_count):
            offsets[j, index] = sample[j, kept_indices[index]] - centre
    for index in range(kept_count):
        w[index] = evaluate_profile(GAUSSIAN, w[index])
    return int(np.int64(kept_count))


@jit_fastmath
def compute_window_moments(
    sample: np.ndarray, z: np.ndarray, h: float
) -> tuple[float, float, np.ndarray, np.ndarray]:
    """Return Σw, Σw², Σw(x − z), and the lower triangle of Σw(x − z)(x − z)ᵀ."""
    p, (low, high) = len(z), _find_index_range(sample, z, h)
    total, squared_total, first, second = 0.0, 0.0, np.zeros(p), np.zeros((p, p))
    offsets, w = np.empty((p, CHUNK_SIZE)), np.empty(CHUNK_SIZE)
    for start in range(low, high, CHUNK_SIZE):
        count = _fill_weights(sample, start, high, z, h, offsets, w)
        for index in range(count):
            total, squared_total = total + w[index], squared_total + w[index] ** 2
        for j in range(p):
            partial_sum = 0.0
            for index in range(count):
                partial_sum += w[index] * offsets[j, index]
            first[j] += partial_sum
            for i in range(j + 1):
                partial_sum = 0.0
                for index in range(count):
                    partial_sum += w[index] * offsets[j, index] * offsets[i, index]
                second[j, i] += partial_sum
    return total, squared_total, first, second


@jit_inline
def _project_offsets(
    offsets: np.ndarray, count: int, mean: np.ndarray, direction: np.ndarray, out: np.ndarray
) -> None:
    out[:] = 0
    for j in range(len(mean)):
        centre, weight = mean[j], direction[j]
        for index in range(count):
            out[index] += weight * (offsets[j, index] - centre)


@jit_fastmath
def compute_curvature_influence(
    sample: np.ndarray, z: np.ndarray, h: float, mean: np.ndarray, g: np.ndarray, v: np.ndarray, u: np.ndarray
) -> np.ndarray:
    """Return Σw²δ² for each row of v, followed by that for the sum over the rows.

    δ is the influence of an observation on vᵀ(−S⁻¹ + ggᵀ)v, and the rows of u are S⁻¹v.
    With e = x − z − mean, δ = (u·e)² − u·v + 2(v·g)(u·e − (u·e)(e·g) + v·g).
    """
    p, (low, high) = len(z), _find_index_range(sample, z, h)
    sums, offsets = np.zeros(p + 1), np.empty((p, CHUNK_SIZE))
    w, eg, ue, total_influence = (
        np.empty(CHUNK_SIZE),
        np.empty(CHUNK_SIZE),
        np.empty(CHUNK_SIZE),
        np.empty(CHUNK_SIZE),
    )
    for start in range(low, high, CHUNK_SIZE):
        count = _fill_weights(sample, start, high, z, h, offsets, w)
        _project_offsets(offsets, count, mean, g, eg)
        total_influence[:] = 0
        for row in range(p):
            _project_offsets(offsets, count, mean, u[row], ue)
            uv = vg = partial_sum = 0.0
            for j in range(p):
                uv, vg = uv + u[row, j] * v[row, j], vg + v[row, j] * g[j]
            for index in range(count):
                influence = w[index] * (ue[index] ** 2 - uv + 2 * vg * (ue[index] * (1 - eg[index]) + vg))
                total_influence[index] += influence
                partial_sum += influence**2
            sums[row] += partial_sum
        partial_sum = 0.0
        for index in range(count):
            partial_sum += total_influence[index] ** 2
        sums[p] += partial_sum
    return sums
