"""A normalised density that approximates a sample, and can be both evaluated and sampled.

The test in `consistency.py` is valid for any such proposal. The quality of the fit only affects its power.
"""

import math
from typing import Protocol

import numpy as np
from scipy.special import ndtr

from simstudy.density.kernels import compute_log_ball_volume

NORMAL_SCORES = np.linspace(-3, 3, 25)
MAX_SPLIT_DEPTH = 4
# Mean log likelihood per validation point that a split into two clusters must gain.
MIN_SPLIT_GAIN = 0.02
DILATION_FACTOR, DILATION_WEIGHT = 3.0, 0.1


class Proposal(Protocol):
    def compute_log_density(self, x: np.ndarray) -> np.ndarray: ...

    def draw_sample(self, rng: np.random.Generator, count: int) -> np.ndarray: ...


class QuantileMap:
    """An increasing piecewise linear bijection that maps quantiles of `values` to the given normal scores."""

    def __init__(self, values: np.ndarray, scores: np.ndarray) -> None:
        knots = np.sort(values)[(ndtr(scores) * len(values)).astype(int)]
        # A piece must be much wider than the spacing of floats, or rounding would distort its density.
        distinct = np.diff(knots, prepend=-math.inf) > 1e-10 * np.abs(knots) + 1e-200
        self.knots, self.scores = knots[distinct], scores[distinct]
        if len(self.knots) < 2:
            self.knots, self.scores = knots[0] + (1 + abs(knots[0])) * np.array([-1, 1]), scores[[0, -1]]
        self.slopes = np.diff(self.scores) / np.diff(self.knots)

    def compute_scores(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the scores and the logarithm of the map's derivative."""
        piece = np.searchsorted(self.knots[1:-1], values)
        scores = self.scores[piece] + (values - self.knots[piece]) * self.slopes[piece]
        return scores, np.log(self.slopes)[piece]

    def compute_values(self, scores: np.ndarray) -> np.ndarray:
        piece = np.searchsorted(self.scores[1:-1], scores)
        return np.asarray(self.knots[piece] + (scores - self.scores[piece]) / self.slopes[piece])


class EllipticalCopula:
    """Coordinates that are elliptical after a `QuantileMap` each. Two `scores` make those maps affine."""

    def __init__(self, sample: np.ndarray, scores: np.ndarray) -> None:
        self.p = sample.shape[1]
        self.marginals = [QuantileMap(column, scores) for column in sample.T]
        transformed = np.clip(self._transform_marginals(sample)[0], -1e100, 1e100)
        squared_radii = np.square(transformed).sum(axis=1) + 1e-200
        # Tyler's iteration estimates the shape without assuming any finite moment.
        for _ in range(2):
            shape = transformed.T @ (transformed / squared_radii[:, None]) / len(sample)
            self.cholesky = np.linalg.cholesky(shape + 1e-12 * np.eye(self.p))
            self.whitening = np.linalg.inv(self.cholesky).T
            squared_radii = np.square(transformed @ self.whitening).sum(axis=1) + 1e-200
        self.log_radius = QuantileMap(np.log(squared_radii) / 2, NORMAL_SCORES)

    def _transform_marginals(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scores, log_jacobian = np.empty(x.shape[::-1]), np.zeros(len(x))
        for index, column in enumerate(np.ascontiguousarray(x.T)):
            scores[index], log_slopes = self.marginals[index].compute_scores(column)
            log_jacobian += log_slopes
        return scores.T, log_jacobian

    def compute_log_density(self, x: np.ndarray) -> np.ndarray:
        transformed, log_jacobian = self._transform_marginals(x)
        log_radii = np.log(np.square(transformed @ self.whitening).sum(axis=1)) / 2
        scores, log_slopes = self.log_radius.compute_scores(log_radii)
        log_sphere_area = math.log(self.p) + compute_log_ball_volume(self.p)
        log_constant = math.log(2 * math.pi) / 2 + log_sphere_area + np.log(np.diag(self.cholesky)).sum()
        log_density = log_jacobian + log_slopes - scores**2 / 2 - self.p * log_radii - log_constant
        return np.where(np.isnan(log_density), -math.inf, log_density)

    def draw_sample(self, rng: np.random.Generator, count: int) -> np.ndarray:
        directions = rng.standard_normal((self.p, count))
        radii = np.exp(self.log_radius.compute_values(rng.standard_normal(count)))
        transformed = self.cholesky @ (directions * (radii / np.linalg.norm(directions, axis=0)))
        return np.column_stack(
            list(map(QuantileMap.compute_values, self.marginals, transformed, strict=True))
        )


class Dilation:
    """A proposal scaled by `DILATION_FACTOR` about `centre`."""

    def __init__(self, base: Proposal, centre: np.ndarray) -> None:
        self.base, self.centre = base, centre

    def compute_log_density(self, x: np.ndarray) -> np.ndarray:
        log_density = self.base.compute_log_density(self.centre + (x - self.centre) / DILATION_FACTOR)
        return log_density - len(self.centre) * math.log(DILATION_FACTOR)

    def draw_sample(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return self.centre + DILATION_FACTOR * (self.base.draw_sample(rng, count) - self.centre)


class BinaryMixture:
    def __init__(self, first: Proposal, second: Proposal, first_weight: float) -> None:
        self.first, self.second, self.first_weight = first, second, first_weight

    def compute_log_density(self, x: np.ndarray) -> np.ndarray:
        first = math.log(self.first_weight) + self.first.compute_log_density(x)
        second = math.log1p(-self.first_weight) + self.second.compute_log_density(x)
        return np.asarray(np.logaddexp(first, second))

    def draw_sample(self, rng: np.random.Generator, count: int) -> np.ndarray:
        first_count = int(rng.binomial(count, self.first_weight))
        parts = self.first.draw_sample(rng, first_count), self.second.draw_sample(rng, count - first_count)
        return rng.permutation(np.concatenate(parts))


def fit_proposal(sample: np.ndarray, rng: np.random.Generator) -> Proposal:
    """Fit a proposal to the rows of `sample`. A dilated component covers the exterior of its support."""
    sample = rng.permutation(np.clip(sample, -1e150, 1e150))
    is_validation = np.arange(len(sample)) % 5 == 0
    model = _split_recursively(sample, is_validation, _fit_cluster(sample, is_validation), MAX_SPLIT_DEPTH)
    return BinaryMixture(Dilation(model, np.median(sample, axis=0)), model, DILATION_WEIGHT)


def _compute_gain(candidate: Proposal, baseline: Proposal, validation: np.ndarray) -> float:
    """Return the mean log likelihood ratio, clipped so that no outlier decides it."""
    log_ratios = candidate.compute_log_density(validation) - baseline.compute_log_density(validation)
    return float(np.clip(np.nan_to_num(log_ratios), -20, 20).mean())


def _fit_cluster(sample: np.ndarray, is_validation: np.ndarray) -> Proposal:
    copula = EllipticalCopula(sample[~is_validation], NORMAL_SCORES)
    elliptical = EllipticalCopula(sample[~is_validation], np.array([-1.0, 1.0]))
    return elliptical if _compute_gain(elliptical, copula, sample[is_validation]) > 0 else copula


def _split_recursively(
    sample: np.ndarray, is_validation: np.ndarray, model: Proposal, depth: int
) -> Proposal:
    """Return `model`, or a mixture over clusters of `sample` if that fits the validation rows better."""
    if depth == 0:
        return model
    in_first = _assign_clusters(sample)
    if min(in_first.sum(), (~in_first).sum()) < 100 + 3 * sample.shape[1]:
        return model
    clusters = [(sample[mask], is_validation[mask]) for mask in (in_first, ~in_first)]
    first, second = (_fit_cluster(*cluster) for cluster in clusters)
    weight = float(in_first.mean())
    if _compute_gain(BinaryMixture(first, second, weight), model, sample[is_validation]) < MIN_SPLIT_GAIN:
        return model
    return BinaryMixture(
        _split_recursively(*clusters[0], first, depth - 1),
        _split_recursively(*clusters[1], second, depth - 1),
        weight,
    )


def _assign_clusters(sample: np.ndarray) -> np.ndarray:
    """Return a mask from 2-means on winsorised coordinates, initialised by the first principal component."""
    x = np.clip(sample, *np.quantile(sample[:500], [0.02, 0.98], axis=0))
    x -= x.mean(axis=0)
    x /= np.abs(x).max(axis=0) + 1e-200
    in_first = x @ np.linalg.eigh(x.T @ x).eigenvectors[:, -1] > 0
    for _ in range(8):
        first, second = (mask @ x / max(mask.sum(), 1) for mask in (in_first, ~in_first))
        in_first = x @ (first - second) > (first @ first - second @ second) / 2
    return np.asarray(in_first)
