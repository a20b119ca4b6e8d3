"""What own_methods.yaml adds to a density study."""

import math

import numpy as np
from sklearn.neighbors import KernelDensity


class Banana:
    """A standard normal whose second coordinate is bent by the square of its first."""

    def __init__(self, bend):
        self.bend = bend

    def sample(self, rng, n):
        x = rng.standard_normal((n, 2))
        x[:, 1] += self.bend * x[:, 0] ** 2
        return x

    def pdf(self, x):
        straightened = x[:, 1] - self.bend * x[:, 0] ** 2
        return np.exp(-(x[:, 0] ** 2 + straightened**2) / 2) / (2 * math.pi)


def cosine(r):
    return np.cos(math.pi * r / 2)


def scikit_learn(sample, points, bandwidth):
    return np.exp(KernelDensity(kernel="epanechnikov", bandwidth=bandwidth).fit(sample).score_samples(points))


def unbiased_knn(distances, n, p):
    volume = math.pi ** (p / 2) / math.gamma(p / 2 + 1) * distances[-1] ** p
    return (len(distances) - 1) / (n * volume)


def tail_error(estimates, truth):
    return np.quantile(np.abs(estimates - truth), 0.9)
