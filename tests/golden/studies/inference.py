"""User code of the custom studies. Names and bodies are hashed: do not edit them."""

import warnings

import numpy as np


def generate_sample(rng, n, shape, shift=0.0):
    return shift + (rng.normal(size=n) if shape == "normal" else rng.laplace(size=n))


def fit_moments(x, level):
    se = x.std(ddof=1) / len(x) ** 0.5
    square = (x**2).mean()
    return {
        "location": {"estimate": x.mean(), "se": se, "df": len(x) - 1, "sample_range": np.ptp(x)},
        "square": {"estimate": square, "se": se, "lower": level * square, "upper": square / level + 1},
        "tail": {"estimate": (x > 1).mean(), "se": se / 2, "p_value": (x > 0).mean()},
    }


def fit_resample(x, rng, size):
    resample = rng.choice(x, size)
    if x[0] > 1:
        raise ValueError("x[0] exceeds 1")
    if x[1] > 1:
        warnings.warn("x[1] exceeds 1", stacklevel=1)
    return {"location": {"estimate": resample.mean(), "se": resample.std() / size**0.5}}


def get_location(shift=0.0):
    return shift


def simulate_square(rng, shape, shift=0.0):
    squares = generate_sample(rng, 400, shape, shift) ** 2
    return {"value": squares.mean(), "mcse": squares.std() / 20}


def compute_error_quantile(estimates, truth, probability):
    return np.quantile(np.abs(estimates - truth), probability)


def compute_se_ratio(estimates, truth, se):
    return np.mean(np.abs(estimates - truth) / se)


def generate_block(rng, n, replicates):
    return rng.normal(size=(replicates, n))


def fit_block_mean(x):
    return {"estimate": x.mean(axis=1), "se": x.std(axis=1) / x.shape[1] ** 0.5}


def fit_block_jitter(x, rng):
    return x[:, 0] + rng.normal(size=len(x)) + np.random.normal(size=len(x))
