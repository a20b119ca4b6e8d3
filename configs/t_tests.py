"""Two normal samples, and two t-tests of the difference between their means."""

import numpy as np


def draw(rng, n1, n2, difference, sd2):
    return rng.normal(0, 1, n1), rng.normal(difference, sd2, n2)


def true_difference(difference):
    return difference


def student(data):
    x, y = data
    df = len(x) + len(y) - 2
    pooled = (len(x) * x.var() + len(y) * y.var()) / df
    return {"estimate": y.mean() - x.mean(), "se": np.sqrt(pooled * (1 / len(x) + 1 / len(y))), "df": df}


def welch(data):
    x, y = data
    u, v = x.var(ddof=1) / len(x), y.var(ddof=1) / len(y)
    df = (u + v) ** 2 / (u**2 / (len(x) - 1) + v**2 / (len(y) - 1))
    return {"estimate": y.mean() - x.mean(), "se": np.sqrt(u + v), "df": df}
