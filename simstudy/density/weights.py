"""The double smoother's weight densities ω on [0, 1], equation (10).

The dataclass fields are hashed into cell definitions, so their names must not change.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import scipy
from scipy.special import betainc, betainccinv, betaincinv, poch

from simstudy.density.errors import UnsupportedCellError
from simstudy.density.quadrature import make_gauss_rule

# Further than this many ranks from both ends, differences of a Beta's CDF lose too many digits.
MAX_CDF_STEPS = 1000


@dataclass(frozen=True)
class UniformWeights:
    """The uniform distribution on [low, high], or a point mass if they are equal."""

    low: float = 0.0
    high: float = 1.0

    def evaluate_survival(self, y: np.ndarray) -> np.ndarray:
        """Return W(y), the mass above y."""
        if self.low == self.high:
            return (y < self.high).astype(float)
        return np.clip((self.high - y) / (self.high - self.low), 0, 1)

    def compute_moment(self, order: float) -> float:
        """Return ∫ y^order ω(y) dy."""
        if self.low == self.high:
            return float(self.high**order)
        return (
            float(self.high ** (order + 1) - self.low ** (order + 1)) / (order + 1) / (self.high - self.low)
        )

    def get_breakpoints(self) -> np.ndarray:
        """Return ascending quadrature breakpoints for W. The last is the end of its support."""
        return np.array([self.low, self.high])

    def get_support_start(self) -> float:
        return self.low

    def compute_step_masses(self, below: np.ndarray, above: np.ndarray, rank_count: int) -> np.ndarray:
        """Return the mass of each of `rank_count` steps that has `below` and `above` steps beside it."""
        if self.low == self.high:
            return np.zeros(len(below))
        return np.clip(below + 1 - self.low * rank_count, 0, 1) / ((self.high - self.low) * rank_count)

    def compute_tail_mass(self, step_count: int, rank_count: int) -> float:
        """Return the mass of the last `step_count` of `rank_count` steps."""
        return float(self.evaluate_survival(np.array((rank_count - step_count) / rank_count)))


@dataclass(frozen=True)
class BetaWeights:
    """The Beta(alpha, beta) distribution, with the methods of `UniformWeights`."""

    alpha: float
    beta: float

    def evaluate_survival(self, y: np.ndarray) -> np.ndarray:
        return np.asarray(betainc(self.beta, self.alpha, 1 - np.minimum(y, 1)))

    def compute_moment(self, order: float) -> float:
        return float(poch(self.alpha, order) / poch(self.alpha + self.beta, order))

    def get_breakpoints(self) -> np.ndarray:
        return np.asarray(betainccinv(self.alpha, self.beta, [1 - 1e-9, 0.9, 0.5, 0.1, 1e-4, 1e-16]))

    def get_support_start(self) -> float:
        return float(betaincinv(self.alpha, self.beta, 1e-16))

    def compute_standard_deviation(self) -> float:
        total = self.alpha + self.beta
        return math.sqrt(self.alpha * self.beta / (total + 1)) / total

    def compute_step_masses(self, below: np.ndarray, above: np.ndarray, rank_count: int) -> np.ndarray:
        # Measure from the nearer end, where the step's position has full precision.
        steps = np.minimum(below, above)
        alpha, beta = np.where(below <= above, [[self.alpha], [self.beta]], [[self.beta], [self.alpha]])
        differences = betainc(alpha, beta, (steps + 1) / rank_count) - betainc(
            alpha, beta, steps / rank_count
        )
        nodes, weights = make_gauss_rule(np.zeros(1), np.ones(1))
        densities = scipy.stats.beta.pdf((steps[:, None] + nodes) / rank_count, alpha[:, None], beta[:, None])
        return np.where(steps < MAX_CDF_STEPS, differences, (densities * weights).sum(axis=1) / rank_count)

    def compute_tail_mass(self, step_count: int, rank_count: int) -> float:
        return float(betainc(self.beta, self.alpha, step_count / rank_count))


Weights = UniformWeights | BetaWeights


def find_last_rank(weights: Weights, rank_count: int) -> int:
    """Return the last rank with nonzero weight, where [0, 1] is divided into `rank_count` equal steps."""
    return max(math.ceil(weights.get_breakpoints()[-1] * rank_count * (1 - 1e-14)), 1)


@lru_cache(maxsize=16)
def compute_rank_weights(weights: Weights, rank_count: int) -> np.ndarray:
    """Return the weights w_i of ranks 1 to `find_last_rank`."""
    survival = weights.evaluate_survival(np.arange(find_last_rank(weights, rank_count)) / rank_count)
    return survival - np.append(survival[1:], 0.0)


def compute_step_weights(
    weights: Weights, rank_count: int, bases: np.ndarray, offsets: np.ndarray | float
) -> np.ndarray:
    """Return w_i at the real ranks `bases + offsets`, accurately for any `rank_count`.

    The ranks are given in two parts because their sum loses digits that a singular ω needs.
    """
    last_rank = find_last_rank(weights, rank_count)
    below, above = (bases - 1) + offsets, (rank_count - bases) - offsets
    excess = (bases - last_rank) + offsets
    masses = np.where(excess == 0, weights.compute_tail_mass(rank_count - last_rank + 1, rank_count), 0.0)
    masses[excess < 0] = weights.compute_step_masses(below[excess < 0], above[excess < 0], rank_count)
    return masses


def compute_lambda_0(weights: Weights, b: float, p: int) -> float:
    """Return λ₀, equation (41)."""
    return float(b ** (2 / p) * weights.compute_moment(1 + 2 / p) / weights.compute_moment(1) - 1)


@lru_cache(maxsize=1024)
def find_unbiased_weights(m2: float, b: float, p: int) -> BetaWeights:
    """Return the Beta(1, ·) weights for which λ₀ = −(p + 2) m₂, so that Theorem 5's B is 0."""
    target = -(p + 2) * m2
    if target <= -1 + 1e-9:
        raise UnsupportedCellError("no weights cancel this kernel's bias: that needs (p + 2)·m₂ < 1")

    def compute_residual(log_beta: float) -> float:
        return compute_lambda_0(BetaWeights(1, math.exp(log_beta)), b, p) - target

    return BetaWeights(1, math.exp(scipy.optimize.brentq(compute_residual, -30, 300, xtol=1e-14)))
