"""Hand-optimised NumPy implementations that the benchmarks compare with."""

import math

import numpy as np

Z = 0.3


def compute_ball_volume(p: int) -> float:
    return math.pi ** (p / 2) / math.gamma(p / 2 + 1)


def _draw_squared_distances(rng: np.random.Generator, buffer: np.ndarray) -> np.ndarray:
    rng.standard_normal(out=buffer)
    buffer -= Z
    return np.einsum("ij,ij->i", buffer, buffer)


def simulate_knn(p: int, n: int, replicates: int) -> np.ndarray:
    """Draw into one buffer, `einsum`, `partition`."""
    rng, buffer, k = np.random.default_rng(1), np.empty((n, p)), round(n ** (4 / (p + 4)))
    radii = np.empty(replicates)
    for replicate in range(replicates):
        squared = _draw_squared_distances(rng, buffer)
        squared.partition(k - 1)
        radii[replicate] = squared[k - 1]
    return k / n / (compute_ball_volume(p) * radii ** (p / 2))


def simulate_three_estimators(p: int, n: int, seed: int) -> tuple[float, float, float]:
    """knn, kernel and double with a = 1, on one sample."""
    squared = _draw_squared_distances(np.random.default_rng([seed, p, n]), np.empty((n, p)))
    k, squared_radius, beta = round(n ** (4 / (p + 4))), n ** (-2 / (p + 4)), compute_ball_volume(p)
    nearest = np.partition(squared, k - 1)[:k]
    inside = squared[squared <= squared_radius]
    kernel = (p + 2) / 2 * (1 - inside / squared_radius).sum() / (n * beta * squared_radius ** (p / 2))
    double = (p + 2) / 2 * (1 - nearest / nearest[-1]).sum() / (2 * n * beta * (nearest ** (p / 2)).mean())
    return k / n / (beta * nearest[-1] ** (p / 2)), kernel, double


def draw_sample(rng, n):
    return rng.standard_normal(n)


def estimate_mean(data):
    return data.mean()


def draw_sample_block(rng, n, replicates):
    return rng.standard_normal((replicates, n))


def estimate_mean_block(data):
    return data.mean(axis=1)
