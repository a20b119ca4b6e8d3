"""Link functions: scales on which a metric is nearly linear in the factor's position."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from simstudy.search.problem import Observations

ArrayFunction = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Link:
    """A generalized linear model's link, its inverse, the inverse's derivative and the variance function."""

    transform: ArrayFunction
    invert: ArrayFunction
    differentiate: ArrayFunction
    compute_variance: ArrayFunction


PROBIT = Link(
    ndtri,
    lambda predictor: ndtr(np.clip(predictor, -6, 6)),
    lambda predictor: np.exp(-(np.clip(predictor, -6, 6) ** 2) / 2) / np.sqrt(2 * np.pi),
    lambda mean: mean * (1 - mean),
)
LOG = Link(np.log, np.exp, np.exp, np.square)
IDENTITY = Link(np.asarray, np.asarray, np.ones_like, np.ones_like)


def select_link(data: Observations, target: float) -> Link:
    """Return `PROBIT` for a rate, `LOG` for another positive metric, and otherwise `IDENTITY`.

    A rate is recognized by its binomial standard errors, so the mean of an indicator is one too.
    """
    binomial_variances = data.values * (1 - data.values) / data.counts
    if 0 < target < 1 and (np.abs(data.errors**2 - binomial_variances) <= 0.5 * binomial_variances).all():
        successes = data.values * data.counts
        if np.allclose(successes, successes.round(), rtol=0, atol=1e-6):
            return PROBIT
    return LOG if target > 0 and (data.values > 0).all() else IDENTITY
