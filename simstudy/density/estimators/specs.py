"""One label on the estimator axis: its stored definition, and its estimator for a given cell."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from simstudy.density.config.estimators import NORM_RULES, MatrixNormConfig, UserRuleConfig
from simstudy.density.config.shapes import resolve_matrix
from simstudy.density.errors import UnsupportedCellError
from simstudy.density.estimators.adaptive import AdaptiveEstimator
from simstudy.density.estimators.base import Estimator, Smoother
from simstudy.density.estimators.registry import ESTIMATORS
from simstudy.density.kernels import KERNELS
from simstudy.density.norms import normalize_to_triangular
from simstudy.density.selectors.base import CellContext, Selector
from simstudy.density.selectors.registry import BANDWIDTH_RULES, SELECTORS
from simstudy.density.selectors.user_rule import UserRule
from simstudy.density.user_components import UserKernel
from simstudy.usercode import CodeBundle, CodeReference


@dataclass(frozen=True, kw_only=True)
class EstimatorSpec(ABC):
    # A name or a matrix.
    norm: str | MatrixNormConfig
    # "a", "k", "bandwidth", "radius" or, for a function of the sample, "".
    smoothing_parameter: str
    # A number, the name of a selector, or a user-defined selector.
    smoothing_value: Any

    @abstractmethod
    def resolve_for_cell(self, n: int, p: int, context: CellContext) -> Estimator:
        """Return the cell's estimator, and record its smoothing in `context`."""

    @abstractmethod
    def find_problems(
        self, code: CodeBundle, sizes: Mapping[str, Sequence[int]]
    ) -> Iterator[tuple[str, str]]:
        """Yield each invalid or missing key with the reason. `sizes` has the study's values of n and p."""

    @property
    @abstractmethod
    def references(self) -> list[CodeReference]:
        """The user-defined code that the estimator runs."""

    @property
    def definition(self) -> dict[str, Any]:
        value = self.smoothing_value
        value = {"use": value.name} if isinstance(value, UserRule) else value
        smoothing = {self.smoothing_parameter: value} if self.smoothing_parameter else {}
        return {"norm": self.norm if isinstance(self.norm, str) else dict(self.norm), **smoothing}

    @property
    def argument_types(self) -> Mapping[str, Any]:
        """The types of a user-defined function's options, which `definition` omits."""
        return {}

    @property
    def selector(self) -> Selector:
        """The named selector. For a number this is the base class, which leaves the smoothing unchanged."""
        if isinstance(self.smoothing_value, Selector):
            return self.smoothing_value
        return (SELECTORS | BANDWIDTH_RULES).get(self.smoothing_value, Selector())

    @property
    def norm_rule(self) -> str | None:
        return self.norm if isinstance(self.norm, str) and self.norm in NORM_RULES else None

    @property
    def needs_sample(self) -> bool:
        return bool(self.norm_rule) or self.selector.uses_sample or not self.smoothing_parameter

    def is_oracle(self, p: int) -> bool:
        return self.selector.is_oracle or (self.norm == "optimal" and p > 1)

    def supports_dimension(self, p: int) -> bool:
        return isinstance(self.norm, str) or resolve_matrix(self.norm.matrix, p) is not None

    def get_fixed_norm(self, p: int) -> np.ndarray:
        """Return the config's matrix with determinant 1, or the identity for a named norm."""
        matrix = None if isinstance(self.norm, str) else resolve_matrix(self.norm.matrix, p)
        return np.eye(p) if matrix is None else normalize_to_triangular(matrix)


@dataclass(frozen=True, kw_only=True)
class BuiltinEstimatorSpec(EstimatorSpec):
    kind: str
    options: dict[str, Any]

    @classmethod
    def from_options(cls, options: dict[str, Any], code: CodeBundle | None = None) -> BuiltinEstimatorSpec:
        """Build the spec for one combination of an entry's options. User-defined functions need `code`."""
        if kernel := options.get("kernel"):
            kernel = (
                KERNELS[kernel] if isinstance(kernel, str) else UserKernel.from_reference(kernel.use, code)
            )
            options = options | {"kernel": kernel}
        if isinstance(rule := options.get("bandwidth"), UserRuleConfig):
            assert code
            options = options | {"bandwidth": UserRule(rule.use, code.get_stream_name(rule.use))}
        keys = ESTIMATORS[options["kind"]].config_model.smoothing_keys
        parameter = next((key for key in keys if options[key] is not None), "a")
        return cls(
            kind=options["kind"],
            options=options,
            norm=options["norm"],
            smoothing_parameter=parameter,
            smoothing_value=options[parameter] or "optimal",
        )

    @property
    def definition(self) -> dict[str, Any]:
        return {"kind": self.kind, **super().definition, **self.build_untuned_estimator(1, 1).definition}

    @property
    def references(self) -> list[CodeReference]:
        return [
            option.reference for option in self.options.values() if isinstance(option, UserKernel | UserRule)
        ]

    def find_problems(
        self, code: CodeBundle, sizes: Mapping[str, Sequence[int]]
    ) -> Iterator[tuple[str, str]]:
        if isinstance(kernel := self.options.get("kernel"), UserKernel) and (
            problem := kernel.find_problem()
        ):
            yield "kernel", problem

    def build_untuned_estimator(self, n: int, p: int) -> Smoother:
        return ESTIMATORS[self.kind].from_options(self.options, n, p)

    def apply_fixed_smoothing(self, smoother: Smoother) -> Smoother:
        """Return `smoother` with the config's smoothing, unless a selector determines that."""
        if isinstance(self.smoothing_value, str | Selector):
            return smoother
        return smoother.with_smoothing(self.smoothing_parameter, self.smoothing_value)

    def wrap_if_adaptive(self, smoother: Smoother) -> Estimator:
        # At p = 1 there is only one norm, so a named rule skips the cost of sphering.
        norm_rule = None if smoother.p == 1 and self.smoothing_value in BANDWIDTH_RULES else self.norm_rule
        return AdaptiveEstimator(smoother, self.selector, norm_rule) if self.needs_sample else smoother

    def resolve_for_cell(self, n: int, p: int, context: CellContext) -> Estimator:
        untuned = self.build_untuned_estimator(n, p)
        # Raises UnsupportedCellError, whatever the smoothing, if the weights or the kernel do not exist.
        untuned.asymptotic_constants  # noqa: B018
        with suppress(UnsupportedCellError):
            context.attributes["a_optimal"] = context.compute_optimal_a(untuned)
        smoother = self.selector.select_for_cell(self.apply_fixed_smoothing(untuned), context)
        context.attributes["finite_moments"] = float(self.selector.get_finite_moments(smoother))
        if not self.selector.uses_sample:
            key, value = smoother.smoothing_option
            context.attributes |= {"a": smoother.a, "k": float(smoother.k), key: float(value)}
        if self.needs_sample:
            context.notes.append("the theorems do not cover tuning from the sample")
        return self.wrap_if_adaptive(smoother)
