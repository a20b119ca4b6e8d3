"""Kernel sums with one bandwidth at many points, at a cost of about n plus the number of points.

Each function returns the sums of the kernel's profile, whose peak is 1. It returns None if its bins would
cost more than a direct sum, as for a sparse sample. `Sample.sum_kernel` selects among them.
"""

import math
from functools import cache

import numpy as np

from simstudy.density.compiled import moments, plane
from simstudy.density.compiled.sums import TRIANGULAR
from simstudy.density.kernels import BuiltinKernel

MIN_OBSERVATIONS_PER_BIN = 3
# Beyond this many bandwidths from the origin, rounding error would displace the bins.
MAX_OFFSET = 1e10

GRID_STEPS_PER_BANDWIDTH = 4
# The Gaussian is 7e-10 of its peak at this many steps, as it is at the end of its support.
FILTER_RADIUS = 26
MIN_GRID_SAMPLE_SIZE = 500
MAX_GRID_SIZE = 1 << 22
# The cost of one grid element in terms of a direct sum, whose search costs about 100 terms for each point.
TERMS_PER_GRID_ELEMENT = 4


def sum_on_line(
    x: np.ndarray, points: np.ndarray, kernel: BuiltinKernel, squared_bandwidth: float, weight: float = 1.0
) -> np.ndarray | None:
    """Sum over the unsorted `x` (n,) at `points` (m,), in the norm |`weight` · x|, exactly up to rounding."""
    bandwidth, limit = (
        math.sqrt(squared_bandwidth) / weight,
        kernel.get_squared_support(1) * squared_bandwidth,
    )
    low, high = points.min(), points.max()
    if not max(-low, high) < MAX_OFFSET * bandwidth or not 1e-290 < limit < 1e290:
        return None
    span = (high - low) / bandwidth + 2 * math.sqrt(kernel.get_squared_support(1))
    if len(x) < MIN_OBSERVATIONS_PER_BIN * moments.BINS_PER_BANDWIDTH * span:
        return None
    kinks = [0.0] if kernel.profile_code == TRIANGULAR else []
    edges = moments.find_edges(points, weight, np.array([-limit, *kinks, math.nextafter(limit, math.inf)]))
    order, ranks = np.argsort(edges, axis=None), np.empty(edges.shape, np.int64)
    ranks.reshape(-1)[order] = np.arange(edges.size)
    bins = moments.accumulate_moments(x, edges.take(order), bandwidth)
    return np.asarray(moments.sum_binned_profiles(kernel.profile_code, points, 1 / bandwidth, ranks, *bins))


def sum_gaussian_on_plane(
    columns: np.ndarray, points: np.ndarray, norm: np.ndarray, squared_bandwidth: float
) -> np.ndarray | None:
    """Sum the Gaussian over `columns` (2, n) at `points` (m, 2), to 3e-7 of its peak for each term.

    The sample is spread on a grid, convolved along each axis, and interpolated at the points.
    """
    n, centre = columns.shape[1], points[0].copy()
    transform = norm * (GRID_STEPS_PER_BANDWIDTH / math.sqrt(squared_bandwidth))
    targets = np.ascontiguousarray(points.T)
    positions = np.einsum("ij,jm->im", transform, targets - centre[:, None])
    # One further step on each side allows for rounding.
    shift = 1 - np.floor(positions.min(axis=1))
    shape = np.floor(positions.max(axis=1)) + shift + 1 + plane.ORDER + 2 * FILTER_RADIUS
    size = shape.prod()
    direct_cost = len(points) * (100 + n * math.pi * FILTER_RADIUS**2 / size)
    if n < MIN_GRID_SAMPLE_SIZE or not size <= min(MAX_GRID_SIZE, direct_cost / TERMS_PER_GRID_ELEMENT):
        return None
    grid = np.zeros(shape.astype(int))
    plane.spread_points(columns, transform, centre, shift + FILTER_RADIUS, grid)
    for _ in range(2):
        grid = plane.filter_and_transpose(grid, _compute_filter_taps())
    return np.asarray(np.maximum(plane.interpolate_grid(targets, transform, centre, shift, grid), 0))


@cache
def _compute_filter_taps() -> np.ndarray:
    """Return the Gaussian deconvolved by the two B-splines, by an inverse Fourier transform."""
    frequencies, sigma = np.fft.rfftfreq(256), GRID_STEPS_PER_BANDWIDTH
    spectrum = sigma * math.sqrt(2 * math.pi) * np.exp(-2 * (math.pi * sigma * frequencies) ** 2)
    taps = np.fft.irfft(spectrum / np.sinc(frequencies) ** (2 * plane.ORDER))
    return taps[np.arange(-FILTER_RADIUS, FILTER_RADIUS + 1)]
