"""The bandwidth selector protocol, and the inputs that a selector receives."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from simstudy.density.errors import UnsupportedCellError
from simstudy.density.estimators.base import Pilots, Smoother
from simstudy.density.local_fit import LocalFits
from simstudy.density.norms import compute_optimal_norm, compute_relative_trace
from simstudy.density.sample import Sample
from simstudy.density.theory.asymptotics import compute_optimal_a
from simstudy.density.theory.point import EvaluationPoint
from simstudy.density.theory.region import RegionQuadrature
from simstudy.engine.study import CellAttribute
from simstudy.usercode import CallContext


@dataclass
class CellContext:
    """The true density at a cell's point or on its region, and the cell's attributes and notes so far.

    `norm_rule` is "plugin" or "sphered" if each sample determines the norm; `norm` is then the identity.
    """

    target: EvaluationPoint | RegionQuadrature
    norm: np.ndarray
    norm_rule: str | None
    attributes: dict[str, CellAttribute]
    notes: list[str]

    @cached_property
    def trace(self) -> np.ndarray:
        """T/f in the norm to which a* refers. For `norm: plugin` that is the optimal norm."""
        if self.norm_rule == "sphered" and self.target.density.p > 1:
            raise UnsupportedCellError("there is no a* for norm: sphered: set a to a number or to plugin")
        curvature = self.target.curvature
        norm = compute_optimal_norm(curvature) if self.norm_rule == "plugin" else self.norm
        return compute_relative_trace(curvature, norm)

    def compute_optimal_a(self, smoother: Smoother) -> float:
        return compute_optimal_a(smoother, self.target.log_f, self.trace, self.target.log_weights)


@dataclass
class SampleContext:
    """One sample, and the points for which to select. If `is_pointwise`, `pilots` is the evaluation point."""

    sample: Sample
    norm_rule: str | None
    fixed_norm: np.ndarray
    pilots: Pilots
    is_pointwise: bool = False

    @cached_property
    def point_fit(self) -> LocalFits:
        return self.sample.whitened.fit_locally(self.pilots.points[:1])

    @property
    def has_local_norms(self) -> bool:
        return self.norm_rule == "plugin" and self.sample.p > 1

    @property
    def global_norm(self) -> np.ndarray:
        """The estimator's norm, except where `has_local_norms` and a local fit exists."""
        return self.fixed_norm if self.norm_rule is None else self.sample.whitened.norm

    @property
    def point_norm(self) -> np.ndarray:
        return (
            self.point_fit.optimal_norms[0] if self.has_local_norms and self.point_fit else self.global_norm
        )

    def compute_norms(self, points: np.ndarray) -> np.ndarray:
        """Return the norms at `points` (m, p), with shape (m, p, p) if they vary and (1, p, p) otherwise."""
        norms = self.global_norm[None]
        if self.has_local_norms and len(points):
            fits, norms = self.sample.whitened.fit_locally(points), np.repeat(norms, len(points), axis=0)
            norms[fits.indices] = fits.optimal_norms
        return norms


class Selector:
    """A rule that sets a smoother's k.

    A selector overrides `select_for_cell` to run once per cell. To run once per replicate, it sets
    `uses_sample` and overrides `select_for_sample`. Either method raises `UnsupportedCellError` where the
    rule does not apply. A named selector is listed in `registry`.
    """

    # Whether the selector reads the true density.
    is_oracle: ClassVar[bool] = False
    uses_sample: ClassVar[bool] = False
    runs_user_code: ClassVar[bool] = False
    # The long name of each output of `get_outputs`.
    outputs: ClassVar[Mapping[str, str]] = {}

    def bind_cells(self, context: CallContext | None, key: str, rows: list[int]) -> Callable[[int], Selector]:
        """Return a function from a replicate number to the selector to call for the cells `rows`."""
        return lambda replicate: self

    def select_for_cell(self, smoother: Smoother, context: CellContext) -> Smoother:
        """Return `smoother` with its k, or unchanged if the sample determines k."""
        return smoother

    def select_for_sample(self, smoother: Smoother, context: SampleContext) -> Smoother:
        """Return the smoother for one sample."""
        return smoother

    def get_outputs(self, selected: Smoother) -> dict[str, float]:
        """Return the values to store for a replicate in which `select_for_sample` returned `selected`."""
        return {}

    def get_finite_moments(self, smoother: Smoother) -> float:
        """Return the highest order of moment that is finite for any k that a sample can select."""
        return smoother.finite_moments
