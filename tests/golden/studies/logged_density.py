"""A user-defined density that logs the first variate of each sample that it draws."""

import os

import numpy as np


class LoggedLogistic:
    def sample(self, rng, n):
        u = rng.random((n, 1))
        with open(os.environ["GOLDEN_DRAW_LOG"], "a") as log:
            print(f"n={n} first={u[0, 0]}", file=log)
        return np.log(u / (1 - u))

    def pdf(self, x):
        return 0.25 / np.cosh(x[:, 0] / 2) ** 2
