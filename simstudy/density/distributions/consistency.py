"""Tests of whether a density's sampler, pdf and Hessian describe one distribution.

For the pdf, let X come from the sampler and Y from a proposal q. If X has the density f, then for all h

    E[h(X) q(X) / (f(X) + q(X))] = E[h(Y) f(Y) / (f(Y) + q(Y))],

since both equal ∫ h f q / (f + q). The terms are bounded, so the empirical Bernstein inequality limits the
false-alarm rate whatever the dimension, the tails and the support.
"""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from simstudy.density.distributions.numerical import extrapolate_differences
from simstudy.density.distributions.proposal import fit_proposal
from simstudy.engine.hashing import compute_digest, make_generator

FALSE_ALARM_RATE = 1e-6
BATCH_SIZE, MAX_BATCH_COUNT = 512, 32
# CPU time in the sampler and the pdf after which no further batch starts.
CPU_BUDGET_SECONDS = 0.5
LOG_RATIO_THRESHOLDS = np.array([0.25, 1.0, 3.0])
HESSIAN_TOLERANCE = 1e-3
# Differences can converge to a wrong value at the few points that lie next to a kink.
MAX_HESSIAN_MISMATCH_FRACTION = 0.03

Sampler = Callable[[str, int, int], np.ndarray]
LogDensity = Callable[[np.ndarray], np.ndarray]


class ConsistencyResult(NamedTuple):
    # The largest discrepancy divided by its critical value: the test rejects above 1.
    statistic: float
    # The median of log(f/q) over the sampler's points. It is near log c if the pdf is c times too large.
    median_log_ratio: float
    point_count: int

    @property
    def is_rejected(self) -> bool:
        return self.statistic > 1


def compare_pdf_with_sampler(
    draw: Sampler, log_density: LogDensity, p: int, seed: int = 0
) -> ConsistencyResult:
    """Test `log_density` against `draw`, with random streams that no study uses.

    Parameters
    ----------
    draw
        `draw(key, replicate, n)` returns a sample of shape (p, n).
    log_density
        Returns log f for the rows of an array. NaN is read as f = 0.
    p
        The dimension.
    seed
        Selects the streams. Studies use the default, so the outcome does not depend on their seed.
    """
    key = compute_digest("consistency", seed)
    rng = make_generator(compute_digest(key, "proposal"))
    with np.errstate(all="ignore"):
        training = draw(key, 0, max(2048, 96 * p)).T
        proposal = fit_proposal(training, rng)
        proposed = proposal.draw_sample(rng, MAX_BATCH_COUNT * BATCH_SIZE)
        batches, log_densities = [], []
        deadline = time.thread_time() + CPU_BUDGET_SECONDS
        for index, proposed_batch in enumerate(np.split(proposed, MAX_BATCH_COUNT)):
            if index > 0 and time.thread_time() > deadline:
                break
            batches.append(np.concatenate([draw(key, index + 1, BATCH_SIZE).T, proposed_batch]))
            log_densities.append(log_density(batches[-1]))
        points, log_f = np.concatenate(batches), np.concatenate(log_densities)
        log_ratios = np.where(np.isnan(log_f), -math.inf, log_f) - proposal.compute_log_density(points)
        shape = (len(batches), 2, BATCH_SIZE)
        from_sampler = np.arange(len(points)) // BATCH_SIZE % 2 == 0
        weights = np.nan_to_num(expit(np.where(from_sampler, -log_ratios, log_ratios)))
        terms = (_compute_features(points, log_ratios, training) * weights).reshape(-1, *shape)
        return ConsistencyResult(
            _compute_statistic(terms[:, :, 0] - terms[:, :, 1]),
            float(np.median(np.nan_to_num(log_ratios[from_sampler]))),
            len(batches) * BATCH_SIZE,
        )


def _compute_features(points: np.ndarray, log_ratios: np.ndarray, training: np.ndarray) -> np.ndarray:
    """Return one row for each function h. Each row lies in [0, 1] or in [−½, ½]."""
    lower, median, upper = np.quantile(training[:2048], [0.2, 0.5, 0.8], axis=0, method="nearest")
    thresholds = LOG_RATIO_THRESHOLDS[:, None]
    halves = np.vstack([log_ratios > 0, (points > median).T, ((points > lower) & (points < upper)).T])
    return np.vstack(
        [np.ones(len(points)), log_ratios > thresholds, log_ratios < -thresholds, halves - np.float32(0.5)],
        dtype=np.float32,
    )


def _compute_statistic(differences: np.ndarray) -> float:
    """Return the largest |mean| over its bound, for values in [−1, 1] of shape (feature, batch, point)."""
    feature_count, batch_count, _ = differences.shape
    point_count = batch_count * BATCH_SIZE
    variance = differences.var(axis=(1, 2), ddof=1)
    if batch_count > 1:
        # A sampler may return dependent rows, such as a time series. Its batches are still independent.
        variance = np.maximum(variance, BATCH_SIZE * differences.mean(axis=2).var(axis=1, ddof=1))
    log_term = math.log(4 * feature_count / FALSE_ALARM_RATE)
    bound = np.sqrt(2 * variance * log_term / point_count) + 14 * log_term / (3 * (point_count - 1))
    return float((np.abs(differences.mean(axis=(1, 2))) / bound).max())


def describe_mismatch(result: ConsistencyResult) -> str:
    """Describe a rejected test, for an error message."""
    factor = math.exp(min(result.median_log_ratio, 700))
    return (
        f"in a test on {result.point_count:,} draws, the pdf was typically {factor:.3g} times a density "
        "fitted to the draws"
    )


def find_hessian_mismatch(
    points: np.ndarray, relative_hessians: np.ndarray, log_density: LogDensity, spread: np.ndarray
) -> str | None:
    """Compare H/f at `points` with second differences of f, and describe a mismatch if there is one.

    Each point uses one random direction, so the number of evaluations does not grow with p.
    """
    directions = spread * make_generator(compute_digest("consistency", "hessian")).standard_normal(
        points.shape
    )
    directions /= math.sqrt(points.shape[1])
    log_f = log_density(points)

    def compute_differences(step: float) -> np.ndarray:
        logs = log_density(np.concatenate([points + step * directions, points - step * directions]))
        return np.asarray(np.expm1(logs.reshape(2, -1) - log_f).sum(axis=0)[:, None, None] / step**2)

    expected, error = (array.ravel() for array in extrapolate_differences(compute_differences, log_f))
    tolerance = HESSIAN_TOLERANCE * (1 / points.shape[1] + np.abs(expected)) + 100 * error
    # Eigendecompositions read one triangle alone, so each triangle must give the right value.
    for triangle in (np.tril, np.triu):
        halves = triangle(relative_hessians) * (2 - np.eye(points.shape[1]))
        actual = np.einsum("mi,mij,mj->m", directions, halves, directions)
        mismatches = np.flatnonzero(np.abs(actual - expected) > tolerance)
        if len(mismatches) > MAX_HESSIAN_MISMATCH_FRACTION * len(points):
            return (
                f"at {len(mismatches)} of {len(points)} sampled points it disagrees with finite differences, "
                f"for example with a second directional derivative of {actual[mismatches[0]]:.4g}·f "
                f"instead of {expected[mismatches[0]]:.4g}·f"
            )
    return None
