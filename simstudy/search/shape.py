"""Tests of the curve's shape that assume no model: its side of the target, its trend, and any reversal."""

import numpy as np
from scipy.special import bdtr, bdtrc, ndtri

from simstudy.search.links import PROBIT, Link
from simstudy.search.problem import Observations

# A one-sided error rate of 2e-4, since a search makes some tens of these tests.
SIGNIFICANT_SCORE = 3.5
# A reversal is the most extreme of many comparisons.
REVERSAL_SCORE = 4.0
# Fewer equal replicates than this do not show that a metric has no noise.
_MIN_NOISELESS_COUNT = 100


def _compute_cautious_errors(data: Observations, link: Link) -> np.ndarray:
    """Return standard errors on the link's scale, inflated where few replicates may understate them."""
    errors = data.errors / link.differentiate(link.transform(data.values)) * (1 + 4 / np.sqrt(data.counts))
    floor = 1e-12 * np.abs(link.transform(data.values)).max() + 1e-150
    is_unreliable = (data.errors == 0) & (data.counts < _MIN_NOISELESS_COUNT)
    return np.where(is_unreliable, np.inf, np.maximum(errors, floor))


def _stabilize_variance(data: Observations, link: Link) -> tuple[np.ndarray, np.ndarray]:
    """Return values and standard errors on a scale where they are nearly normal."""
    if link is PROBIT:
        rates = (data.values * data.counts + 3 / 8) / (data.counts + 3 / 4)
        return np.arcsin(np.sqrt(rates)), 0.5 / np.sqrt(data.counts)
    return link.transform(data.values), _compute_cautious_errors(data, link)


def compute_target_scores(data: Observations, link: Link, target: float) -> np.ndarray:
    """Return each level's normal score against `target`, positive above it. For a rate it is exact."""
    if link is PROBIT:
        counts = data.counts.astype(int)
        successes = (data.values * counts).round()
        above = -ndtri(np.minimum(bdtrc(successes - 1, counts, target), 0.5))
        return np.asarray(above + ndtri(np.minimum(bdtr(successes, counts, target), 0.5)))
    values, errors = _stabilize_variance(data, link)
    return np.asarray((values - link.transform(np.array(target))) / errors)


def find_direction(data: Observations, link: Link) -> int:
    """Return 1 if the metric rises significantly with the level, -1 if it falls, and otherwise 0."""
    values, errors = _stabilize_variance(data, link)
    if len(values) < 2 or np.isinf(errors).all():
        return 0
    is_usable = np.isfinite(errors)
    data, values, errors = data.select(is_usable), values[is_usable], errors[is_usable]
    ranks = np.arange(len(values))
    contrast = data.counts * (ranks - np.average(ranks, weights=data.counts))
    trend, scaled = contrast @ values, contrast * errors
    variance = max(scaled @ data.correlation @ scaled, scaled @ scaled)
    return int(np.sign(trend)) if abs(trend) > SIGNIFICANT_SCORE * np.sqrt(variance) else 0


def find_reversal(data: Observations, link: Link, min_change: float) -> list[int]:
    """Return the indices of three levels over which the metric rises and falls, in either order, or none.

    Both changes must be significant, and larger than `min_change` in the metric's units.
    """
    values, errors = _stabilize_variance(data, link)
    scores = np.subtract.outer(values, values) / np.hypot.outer(errors, errors)
    scores[np.abs(np.subtract.outer(data.values, data.values)) <= min_change] = 0
    best_score, indices = REVERSAL_SCORE, []
    for signed_scores in (scores, -scores):
        for middle in range(1, len(values) - 1):
            row = signed_scores[middle]
            left, right = int(row[:middle].argmax()), middle + 1 + int(row[middle + 1 :].argmax())
            if (score := min(row[left], row[right])) > best_score:
                best_score, indices = score, [left, middle, right]
    return indices


def find_bracket(rising_scores: np.ndarray) -> tuple[int | None, int | None]:
    """Return the indices of the last level significantly before a crossing, and of the first one after it."""
    after = np.flatnonzero(rising_scores > SIGNIFICANT_SCORE)
    upper = int(after[0]) if len(after) else None
    before = np.flatnonzero(rising_scores[:upper] < -SIGNIFICANT_SCORE)
    return (int(before[-1]) if len(before) else None), upper
