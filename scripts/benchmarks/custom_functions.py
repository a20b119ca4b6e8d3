"""The user-defined functions of the section `custom`."""

import numpy as np


def get_coefficients():
    return np.linspace(-1, 1, 200)


def draw_matrix(rng):
    return rng.normal(size=(30, 200))


def estimate_means(data):
    return {"beta": {"estimate": data.mean(axis=0), "se": data.std(axis=0, ddof=1) / len(data) ** 0.5}}


def draw_sample(rng):
    return rng.normal(size=200)


def bootstrap_medians(data, rng):
    return np.median(rng.choice(data, (500, len(data))), axis=1)


def compute_quantile(values, probability):
    return np.sort(values)[int(probability * len(values))]
