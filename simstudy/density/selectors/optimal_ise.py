"""`a: optimal_ise`, the oracle that minimises each sample's integrated squared error on a region."""

import numpy as np

from simstudy.density.errors import UnsupportedCellError
from simstudy.density.estimators.base import Smoother
from simstudy.density.selectors.base import CellContext, SampleContext, Selector
from simstudy.density.selectors.rules import BandwidthSelector
from simstudy.density.selectors.search import minimize_risk
from simstudy.density.theory.region import RegionQuadrature


class OptimalIseSelector(Selector):
    is_oracle = True
    uses_sample = True
    outputs = BandwidthSelector.outputs

    def select_for_cell(self, smoother: Smoother, context: CellContext) -> Smoother:
        if not isinstance(context.target, RegionQuadrature):
            raise UnsupportedCellError("a: optimal_ise requires a region: at a point, use optimal_exact")
        if context.norm_rule == "plugin" and smoother.p > 1:
            raise UnsupportedCellError("a: optimal_ise cannot be combined with norm: plugin")
        return smoother

    def select_for_sample(self, smoother: Smoother, context: SampleContext) -> Smoother:
        nodes, norms = context.pilots.nodes, context.global_norm[None]
        assert nodes

        def compute_mean_squared_error(candidate: Smoother) -> float:
            outputs = candidate.estimate_globally(context.sample, nodes.points, norms, context.pilots)
            return float(np.square(outputs["estimate"] - nodes.f).mean())

        return minimize_risk(smoother, compute_mean_squared_error, context.sample.columns)

    def get_outputs(self, selected: Smoother) -> dict[str, float]:
        key, value = selected.smoothing_option
        return {f"selected_{key}": value}

    def get_finite_moments(self, smoother: Smoother) -> float:
        # The selected error is at most that of the largest k.
        return (smoother if smoother.has_fixed_volume else smoother.with_k(smoother.max_k)).finite_moments
