"""User-defined kernels with a jump, a kink and a singular edge."""

import numpy as np


def evaluate_step(r):
    return np.where(r < 0.5, 2.0, 1.0)


def evaluate_trapezoid(r):
    return np.minimum(1 - r, 0.3)


def evaluate_semicircle(r):
    return np.sqrt(1 - r * r)
