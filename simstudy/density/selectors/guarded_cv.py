"""The default smoothing for observed data: Scott's rule, narrowed where cross-validation clearly gains.

The method is in docs/real-data.md.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from simstudy.density.local_fit import WhitenedSample
from simstudy.density.norms import normalize_to_triangular
from simstudy.density.rounding import Rounding, detect_rounding
from simstudy.density.selectors import pairs

# Candidate j is Scott's bandwidth times 2^(−j/4), so that √2 times a candidate is another candidate.
STEPS_PER_OCTAVE = 4
MAX_STEPS, MAX_STEPS_WITHOUT_GAIN = 16 * STEPS_PER_OCTAVE, 3 * STEPS_PER_OCTAVE
MAX_SCORED_ROWS = 2000
MAX_DISTANCE_COUNT = 20_000_000
STANDARD_ERROR_MARGIN = 2
MAX_MEAN_LOG_LOSS, MAX_LOG_LOSS = 0.1, 10
# A sum of kernel profiles below this is treated as 0.
MIN_SUM = 1e-12
# A column with fewer distinct values holds categories, between which there is nothing to interpolate.
MIN_ROUNDED_VALUES = 4
MIN_SELECTION_ROWS = 10

# From a bandwidth to Σ exp(−d²/2h²) over the other rows, at each scored row.
type LeaveOneOutSums = Callable[[float], np.ndarray]


class DefaultSmoothing(NamedTuple):
    """A Gaussian kernel's standard deviation in `norm`, the equivalent k, and the rows without rounding."""

    bandwidth: float
    norm: np.ndarray
    neighbour_count: float
    jittered_rows: np.ndarray


def select_default_smoothing(
    rows: np.ndarray, whitened: WhitenedSample, fixed_norm: np.ndarray | None
) -> DefaultSmoothing:
    """Select the smoothing for `rows` (n, p), in `fixed_norm` or else in the sphered norm."""
    p, whitening = rows.shape[1], whitened.whitening
    if fixed_norm is not None:
        whitening = fixed_norm * math.sqrt(p) / np.linalg.norm(fixed_norm @ np.linalg.inv(whitening))
    # A canonical order and orientation make the result independent of the row order and of the units.
    signs = np.where(rows.mean(axis=0) < whitened.centre, -1.0, 1.0)
    rows = (rows - whitened.centre) * signs
    rows = np.sort(rows, axis=0) if p == 1 else rows[np.lexsort(rows.T)]
    roundings = [detect_rounding(column if p == 1 else np.sort(column)) for column in rows.T]
    steps = np.array([rounding.step for rounding in roundings])
    jittered = rows + steps * np.random.default_rng(0).uniform(-0.5, 0.5, rows.shape) if steps.any() else rows
    selection = np.einsum("ij,nj->ni", whitening * signs, jittered[_find_selection_rows(rows, roundings)])
    bandwidth, mean_sum = _cross_validate(selection)

    # The kernel's covariance is factor·factorᵀ. Half a step leaves a ripple of 1.4% on rounded data.
    factor = bandwidth * np.linalg.inv(whitening)
    is_rounded = np.array([rounding.value_count >= MIN_ROUNDED_VALUES for rounding in roundings])
    min_variances, variances = (steps * is_rounded / 2) ** 2, np.square(factor).sum(axis=1)
    if fixed_norm is None:
        factor = np.linalg.cholesky(factor @ factor.T + np.diag(np.maximum(min_variances - variances, 0)))
    else:
        factor *= math.sqrt(max((min_variances / variances).max(), 1))
    return DefaultSmoothing(
        math.exp(np.linalg.slogdet(factor)[1] / p),
        normalize_to_triangular(np.linalg.inv(factor)) if fixed_norm is None else fixed_norm,
        mean_sum * len(rows) / len(selection),
        jittered * signs + whitened.centre,
    )


def _find_selection_rows(rows: np.ndarray, roundings: list[Rounding]) -> np.ndarray | slice:
    """Index the sorted `rows` without point masses and duplicates, which would drive the bandwidth to 0."""
    is_kept = np.ones(len(rows), bool)
    if not all(rounding.step for rounding in roundings):
        is_kept[1:] = (rows[1:] != rows[:-1]).any(axis=1)
    elif rows.shape[1] == 1:
        is_kept = ~np.isin(rows[:, 0], roundings[0].atoms)
    return is_kept if MIN_SELECTION_ROWS <= np.count_nonzero(is_kept) < len(rows) else slice(None)


def _cross_validate(rows: np.ndarray) -> tuple[float, float]:
    """Return the bandwidth h for whitened `rows`, and the mean leave-one-out sum at √2·h."""
    n, p = rows.shape
    count = min(n, MAX_SCORED_ROWS if p == 1 else min(MAX_SCORED_ROWS, max(MAX_DISTANCE_COUNT // n, 200)))
    scored = (2 * np.arange(count) + 1) * n // (2 * count)
    sum_others = _prepare_line_sums(rows[:, 0], scored) if p == 1 else _prepare_space_sums(rows, scored)
    reference = n ** (-1 / (p + 4))

    @cache
    def get_sums(step: int) -> np.ndarray:
        return np.maximum(sum_others(reference * 2 ** (-step / STEPS_PER_OCTAVE)), MIN_SUM)

    def compute_scores(step: int) -> np.ndarray:
        """Return each row's term of the LSCV score, up to a constant factor."""
        wide, narrow = get_sums(step - STEPS_PER_OCTAVE // 2), get_sums(step)
        terms = (wide + 1) / (n * 2 ** (p / 2)) - 2 * narrow / (n - 1)
        return np.asarray(terms * 2 ** (p * step / STEPS_PER_OCTAVE))

    # Evenly spaced order statistics represent the whole sample. Above p = 1 they are like a random subset.
    effective_count = n if p == 1 else count
    reference_scores, best_step, best_gain, last_gain_step = compute_scores(0), 0, 0.0, 0
    for step in range(1, MAX_STEPS):
        log_losses = np.log(get_sums(0) / get_sums(step)) - p * step / STEPS_PER_OCTAVE * math.log(2)
        log_losses[get_sums(step) == MIN_SUM] = MAX_LOG_LOSS
        mean_log_loss = np.mean(np.minimum(log_losses, MAX_LOG_LOSS) * (get_sums(0) > MIN_SUM))
        if mean_log_loss > MAX_MEAN_LOG_LOSS or step - last_gain_step > MAX_STEPS_WITHOUT_GAIN:
            break
        gains = reference_scores - compute_scores(step)
        # The score is a U-statistic of order 2, whose standard error is twice that of a mean.
        standard_error = 2 * gains.std() / math.sqrt(effective_count)
        if (gain := gains.mean() - STANDARD_ERROR_MARGIN * standard_error) > best_gain:
            best_step, best_gain, last_gain_step = step, gain, step
    mean_sum = get_sums(best_step - STEPS_PER_OCTAVE // 2).mean()
    return reference * 2 ** (-best_step / STEPS_PER_OCTAVE), float(mean_sum)


def _prepare_line_sums(x: np.ndarray, scored: np.ndarray, steps: int = 4) -> LeaveOneOutSums:
    ordered = x if (x[1:] >= x[:-1]).all() else np.sort(x)
    get_grid = cache(lambda level: pairs.bin_line(ordered, level, steps))

    def sum_others(bandwidth: float) -> np.ndarray:
        step, counts, indices, fractions = get_grid(pairs.get_level(bandwidth))
        radius = math.floor(pairs.CUTOFF * bandwidth / step)
        taps = np.exp(-np.square(np.arange(-radius, radius + 1) * step / bandwidth) / 2)
        sums, indices, fractions = np.convolve(counts, taps)[radius:], indices[scored], fractions[scored]
        own_terms = 1 - 2 * fractions * (1 - fractions) * (1 - taps[radius + 1])
        return np.asarray(sums[indices] * (1 - fractions) + sums[indices + 1] * fractions - own_terms)

    return sum_others


def _prepare_space_sums(rows: np.ndarray, scored: np.ndarray, steps: int = 32) -> LeaveOneOutSums:
    squares = pairs.get_bin_squares(steps)
    blocks = pairs.iterate_distance_bins(rows[scored], rows, steps)
    counts = np.array(
        [np.bincount(bins, minlength=len(squares)) for block in blocks for bins in block], float
    )
    counts[:, 0] -= 1
    is_used = counts.any(axis=0)
    counts, squares = counts[:, is_used], squares[is_used]
    return lambda bandwidth: np.einsum("mb,b->m", counts, np.exp(-squares / (2 * bandwidth**2)))
