"""A built-in estimator that selects its norm, its smoothing or both from each sample."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from simstudy.density.estimators.base import Estimator, Outputs, Pilots, Smoother
from simstudy.density.sample import Sample
from simstudy.density.selectors.base import SampleContext, Selector
from simstudy.usercode import CallContext


@dataclass(frozen=True, eq=False)
class AdaptiveEstimator(Estimator):
    """`smoother` has no k if `selector` uses the sample. `norm_rule` is "plugin", "sphered" or None."""

    smoother: Smoother
    selector: Selector
    norm_rule: str | None

    @property
    def shares_calls(self) -> bool:
        return False

    @property
    def fixed_smoother(self) -> Smoother | None:
        return None if self.selector.uses_sample else self.smoother

    @property
    def runs_user_code(self) -> bool:
        return self.selector.runs_user_code

    def bind_cells(
        self, context: CallContext | None, key: str, rows: list[int]
    ) -> Callable[[int], Estimator]:
        get_selector = self.selector.bind_cells(context, key, rows)
        return lambda replicate: replace(self, selector=get_selector(replicate))

    def estimate_pointwise(
        self, sample: Sample, points: np.ndarray, norms: np.ndarray, search_count: int
    ) -> Outputs:
        context = SampleContext(sample, self.norm_rule, norms[0], Pilots(points), is_pointwise=True)
        norm = context.point_norm
        smoother = self.selector.select_for_sample(self.smoother, context)
        return smoother.estimate_pointwise(sample, points, norm[None], 0) | self.selector.get_outputs(
            smoother
        )

    def estimate_globally(
        self, sample: Sample, points: np.ndarray, norms: np.ndarray, pilots: Pilots
    ) -> Outputs:
        context = SampleContext(sample, self.norm_rule, norms[0], pilots)
        if self.norm_rule:
            norms = context.compute_norms(points)
        smoother = self.selector.select_for_sample(self.smoother, context)
        return smoother.estimate_globally(sample, points, norms, pilots) | self.selector.get_outputs(smoother)
