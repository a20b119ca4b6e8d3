"""A notebook cell that passes function objects in a mapping. It is hashed: do not edit it."""

import functools

import numpy as np

SCALE = 0.5


def add_noise(x, rng, scale=1.0):
    return x.mean() + scale * SCALE * rng.normal()


def make_quantile_estimator(probability):
    def estimate_quantile(x, rng):
        return np.quantile(x, probability) + rng.random()

    return estimate_quantile


class ShrunkenMean:
    def __init__(self, weight):
        self.weight = weight

    def __call__(self, x, rng):
        return self.weight * x.mean() + rng.random()

    def fit(self, x, rng):
        return self.weight * x.max() + rng.random()


def compute_max_error(estimates, truth):
    return np.abs(estimates - truth).max()


config = {
    "seed": 205,
    "replicates": 5,
    "factors": {"n": [4], "spread": [0.5, 2], "skewed": [False, True]},
    "generate": lambda rng, n, spread, skewed: (
        spread * (rng.exponential(size=n) if skewed else rng.random(n))
    ),
    "truth": lambda spread, skewed: spread if skewed else spread / 2,
    "estimators": {
        "library": np.median,
        "lambda": lambda x, rng: x.mean() + SCALE * rng.random(),
        "function": add_noise,
        "sweep": {"use": add_noise, "scale": [2, 3]},
        "partial": functools.partial(add_noise, scale=4.0),
        "closure": make_quantile_estimator(0.25),
        "instance": ShrunkenMean(0.75),
        "method": ShrunkenMean(0.25).fit,
    },
    "metrics": ["bias", compute_max_error],
}
