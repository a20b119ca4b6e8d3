"""Histograms of the distances between observations, which make a Gaussian sum over all pairs cheap."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy

# A Gaussian is below 2e-14 of its peak at this many standard deviations.
CUTOFF = 8
# One grid serves the bandwidths from its smallest to this multiple of it.
LEVEL_RATIO = 4
BLOCK_VALUES = 1 << 18
# The range of log squared distances that the bins resolve, for a sample of unit scale.
MIN_LOG_SQUARE, MAX_LOG_SQUARE = -24, 8


class LineGrid(NamedTuple):
    """A linearly binned sample. Each observation lies `fractions` of a step above the bin `indices`."""

    step: float
    counts: np.ndarray
    indices: np.ndarray
    fractions: np.ndarray


def get_level(bandwidth: float) -> float:
    """Return the smallest bandwidth of the grid that serves `bandwidth`."""
    return float(LEVEL_RATIO ** math.floor(math.log(bandwidth, LEVEL_RATIO)))


def bin_line(ordered: np.ndarray, level: float, steps: int) -> LineGrid:
    """Bin a sorted sample with `steps` bins per `level`. Gaps are shortened, so outliers cost few bins."""
    step, max_gap = level / steps, CUTOFF * LEVEL_RATIO * level
    if ordered[-1] - ordered[0] < 16 * max_gap:
        positions = ordered - ordered[0]
    else:
        positions = np.cumulative_sum(np.minimum(np.diff(ordered), max_gap), include_initial=True)
    positions /= step
    indices = positions.astype(np.intp)
    positions -= indices
    size = indices[-1] + 2
    upper = np.bincount(indices, positions, size)
    counts = np.bincount(indices, minlength=size) - upper
    counts[1:] += upper[:-1]
    return LineGrid(step, counts, indices, positions)


def iterate_distance_bins(points: np.ndarray, rows: np.ndarray, steps: int) -> Iterator[np.ndarray]:
    """Yield blocks of the (m, n) matrix of indices into `get_bin_squares(steps)`."""
    block_size = max(BLOCK_VALUES // len(rows), 1)
    for start in range(0, len(points), block_size):
        squares = scipy.spatial.distance.cdist(points[start : start + block_size], rows, "sqeuclidean")
        np.clip(squares, math.exp(MIN_LOG_SQUARE), math.exp(MAX_LOG_SQUARE), out=squares)
        yield ((np.log(squares, out=squares) - MIN_LOG_SQUARE) * steps + 0.5).astype(np.intp)


def get_bin_squares(steps: int) -> np.ndarray:
    """Return the squared distances at the centres of bins of width 1/`steps` on the log scale."""
    return np.exp(np.arange(MIN_LOG_SQUARE * steps, MAX_LOG_SQUARE * steps + 1) / steps)


class PairHistogram(NamedTuple):
    """The counts of ordered pairs i ≠ j by squared distance, and the variance that binning adds."""

    squares: np.ndarray
    counts: np.ndarray
    binning_variance: float = 0.0


class PairSums:
    """Sums over all pairs of `rows` (n, p), which have about unit scale and are sorted if p = 1."""

    def __init__(self, rows: np.ndarray) -> None:
        self.rows, (self.n, self.p) = rows, rows.shape
        self._histograms: dict[float, PairHistogram] = {}

    def sum_laplacians(self, bandwidth: float, order: int) -> float:
        """Return Σ Δ^`order` φ(xᵢ − xⱼ) over i ≠ j, for the normal density φ with sd `bandwidth`."""
        level = get_level(bandwidth) if self.p == 1 else 0
        if level not in self._histograms:
            self._histograms[level] = self._count_on_line(level) if self.p == 1 else self._count_in_space()
        squares, counts, binning_variance = self._histograms[level]
        variance = bandwidth**2 - binning_variance
        t = squares / (2 * variance)
        terms = scipy.special.eval_genlaguerre(order, self.p / 2 - 1, t) * np.exp(-t) * counts
        factor = math.factorial(order) * (-2 / variance) ** order / (2 * math.pi * variance) ** (self.p / 2)
        return float(factor * terms.sum())

    def _count_on_line(self, level: float, steps: int = 16) -> PairHistogram:
        step, counts, _, fractions = bin_line(self.rows[:, 0], level, steps)
        lag_count = min(CUTOFF * LEVEL_RATIO * steps, len(counts))
        size = scipy.fft.next_fast_len(len(counts) + lag_count, real=True)
        pairs = np.fft.irfft(np.abs(np.fft.rfft(counts, size)) ** 2, size)[:lag_count]
        # Remove each observation's pair with itself, which binning divides between the lags 0 and ±1.
        overlap = float((fractions * (1 - fractions)).sum())
        pairs[:2] -= self.n - 2 * overlap, overlap
        pairs[1:] *= 2
        return PairHistogram((np.arange(lag_count) * step) ** 2, pairs, 2 * overlap / self.n * step**2)

    def _count_in_space(self, steps: int = 256) -> PairHistogram:
        squares = get_bin_squares(steps)
        counts = np.zeros(len(squares))
        for bins in iterate_distance_bins(self.rows, self.rows, steps):
            counts += np.bincount(bins.ravel(), minlength=len(squares))
        counts[0] -= self.n
        return PairHistogram(squares[counts > 0], counts[counts > 0])
