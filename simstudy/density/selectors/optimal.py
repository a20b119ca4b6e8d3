"""`a: optimal`, the oracle that minimises the asymptotic MSE at a point or MISE on a region."""

from simstudy.density.estimators.base import Smoother
from simstudy.density.selectors.base import CellContext, Selector
from simstudy.density.selectors.exact_mise import list_suboptimality_notes


class OptimalSelector(Selector):
    is_oracle = True

    def select_for_cell(self, smoother: Smoother, context: CellContext) -> Smoother:
        selected = smoother.with_a(context.compute_optimal_a(smoother))
        context.notes += list_suboptimality_notes(selected, context)
        return selected
