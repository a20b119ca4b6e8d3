"""User-defined parts of a density study. Names and bodies are hashed: do not edit them."""

import math

import numpy as np


class ShearedNormal:
    def __init__(self, shear):
        self.shear = shear

    def sample(self, rng, n):
        x = rng.standard_normal((n, 2))
        x[:, 1] += self.shear * x[:, 0]
        return x

    def pdf(self, x):
        return np.exp(-(x[:, 0] ** 2 + (x[:, 1] - self.shear * x[:, 0]) ** 2) / 2) / (2 * math.pi)


def evaluate_cosine(r):
    return np.cos(math.pi * r / 2)


def estimate_from_subsample(sample, points, width, rng):
    subsample = sample[rng.random(len(sample)) < 0.5]
    return [(abs(subsample - point) < width / 2).all(axis=1).mean() / width**2 for point in points]


def estimate_from_distances(distances, n, p, rng):
    return (len(distances) - rng.random()) / (n * math.pi * distances[-1] ** p)


def compute_error_quantile(estimates, truth):
    return np.quantile(np.abs(estimates - truth), 0.75)
