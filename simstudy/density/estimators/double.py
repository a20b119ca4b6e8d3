"""The double-smoothing estimator: equation (9) and Theorem 5."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property, lru_cache
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from simstudy.density.config.estimators import KernelOption, NeighbourCountConfig, to_list, validate_exclusive
from simstudy.density.config.unions import is_mapping, make_choice_or, make_sweepable
from simstudy.density.errors import UnsupportedCellError
from simstudy.density.estimators.base import AsymptoticConstants, Smoother
from simstudy.density.kernels import Kernel, compute_kernel_constants
from simstudy.density.neighbours import NeighbourQuery, Neighbours, NeighbourSums
from simstudy.density.quadrature import integrate_adaptively
from simstudy.density.weights import (
    BetaWeights,
    UniformWeights,
    Weights,
    compute_lambda_0,
    find_last_rank,
    find_unbiased_weights,
)
from simstudy.engine.config.fields import ConfigModel, Real

BetaShape = Annotated[Real, Field(ge=0.01, le=1e6)]


class WeightsConfig(ConfigModel):
    uniform: tuple[Real, Real] | None = None
    beta: tuple[BetaShape, BetaShape] | None = None

    @model_validator(mode="after")
    def _validate_family(self) -> Self:
        validate_exclusive(self, "uniform", "beta", required=True)
        if self.uniform and not (0 <= self.uniform[0] <= self.uniform[1] <= 1 and self.uniform[1] >= 1e-6):
            raise ValueError(
                f"uniform takes [low, high] within [0, 1], with high above 0, got {list(self.uniform)}"
            )
        return self

    def build_weights(self) -> Weights:
        if self.beta and self.beta != (1, 1):
            return BetaWeights(*self.beta)
        return UniformWeights(*self.uniform or ())


class DoubleConfig(NeighbourCountConfig):
    kind: Literal["double"]
    kernel: KernelOption = "epanechnikov"
    b: make_sweepable(Annotated[Real, Field(ge=1, le=1e6)]) = 1.0  # type: ignore[valid-type]
    weights: make_sweepable(make_choice_or(["uniform", "unbiased"], WeightsConfig, is_mapping)) = "uniform"  # type: ignore[valid-type]

    @model_validator(mode="after")
    def _reject_optimal_exact(self) -> Self:
        if "optimal_exact" in to_list(self.a):
            raise ValueError("a: optimal_exact is for knn and kernel: the double smoother has no exact MSE")
        return self


@dataclass(frozen=True, kw_only=True)
class DoubleEstimator(Smoother):
    kernel: Kernel
    b: float
    # None selects the weights that cancel the first-order bias.
    fixed_weights: Weights | None

    config_model = DoubleConfig

    @classmethod
    def from_options(cls, options: Mapping[str, Any], n: int, p: int) -> Self:
        option = options["weights"]
        named_weights = {"uniform": UniformWeights(), "unbiased": None}
        weights = named_weights[option] if isinstance(option, str) else option.build_weights()
        return cls(n=n, p=p, kernel=options["kernel"], b=options["b"], fixed_weights=weights)

    @property
    def definition(self) -> dict[str, Any]:
        weights = asdict(self.fixed_weights) if self.fixed_weights else "unbiased"
        return {"kernel": self.kernel.definition, "b": self.b, "weights": weights}

    @property
    def max_k(self) -> int:
        return max(math.floor(self.n / self.b), 1)

    def with_k(self, k: float) -> Self:
        rounded = super().with_k(k)
        estimator = replace(rounded, b=math.floor(self.b * rounded.k + 0.5) / rounded.k)
        if estimator.last_rank > self.n:
            raise UnsupportedCellError(
                f"the estimator needs {estimator.last_rank:,} neighbours, more than n = {self.n:,}"
            )
        return estimator

    @cached_property
    def weights(self) -> Weights:
        m2 = compute_kernel_constants(self.kernel, self.p).m2
        return self.fixed_weights or find_unbiased_weights(m2, self.b, self.p)

    @cached_property
    def last_rank(self) -> int:
        return find_last_rank(self.weights, round(self.b * self.k))

    @property
    def asymptotic_constants(self) -> AsymptoticConstants:
        return _compute_asymptotic_constants(self.kernel, self.weights, self.b, self.p)

    @property
    def query(self) -> NeighbourQuery:
        k, squared_support = int(self.k), self.kernel.get_squared_support(self.p)
        count = max(k, self.last_rank)
        if squared_support > 1:
            return NeighbourQuery(count, rank=k, squared_radius_factor=squared_support)
        # The ball of radius R(k) contains exactly k points, since simulated distances have no ties.
        return NeighbourQuery(count)

    @property
    def sums(self) -> NeighbourSums:
        return NeighbourSums(
            self.kernel, rank=int(self.k), weights=self.weights, rank_count=round(self.b * self.k)
        )

    @property
    def finite_moments(self) -> float:
        return self.last_rank - 1

    def estimate_from_neighbours(self, neighbours: Neighbours) -> np.ndarray:
        rank_count = round(self.b * self.k)
        ratios, squared_radii = neighbours.sum_volume_ratios(self.weights, rank_count, int(self.k), self.p)
        volume = ratios / (self.weights.compute_moment(1) * self.b)
        kernel_sums = neighbours.sum_kernel(self.kernel, self.p, squared_radii)
        return kernel_sums * self.compute_inverse_volume(squared_radii) / volume


@lru_cache(maxsize=4096)
def _compute_asymptotic_constants(kernel: Kernel, weights: Weights, b: float, p: int) -> AsymptoticConstants:
    """V/f² = ∫g², with g(t) = K(t^(1/p)) − 1{t ≤ 1} + W(t/b)/(cb). The printed (40) lacks its cross term."""
    factor, m2, roughness = compute_kernel_constants(kernel, p)
    support, scale = kernel.get_squared_support(p), weights.compute_moment(1) * b

    def evaluate_integrand(r: np.ndarray) -> np.ndarray:
        k_of_r = factor * kernel.evaluate_profile(np.minimum(r * r, support)) * (r * r <= support)
        return p * r ** (p - 1) * (k_of_r - (r <= 1) + weights.evaluate_survival(r**p / b) / scale) ** 2

    breakpoints = weights.get_breakpoints()
    radii = [1, *np.linspace(0, math.sqrt(support), 9), *(b * breakpoints) ** (1 / p)]
    survival_integral = integrate_adaptively(lambda y: weights.evaluate_survival(y) ** 2, [0, *breakpoints])
    lambda_1 = 1 - b * survival_integral / scale**2
    bias = m2 + compute_lambda_0(weights, b, p) / (p + 2)
    return AsymptoticConstants(
        bias if abs(bias) > 1e-10 * abs(m2) else 0.0,
        integrate_adaptively(evaluate_integrand, radii),
        roughness - lambda_1 if support == 1 else math.nan,
    )
