"""The exact MISE of a kernel estimator on a region as a function of its bandwidth, and its minimum."""

import math
from contextlib import suppress
from functools import partial

from simstudy.density.errors import UnsupportedCellError
from simstudy.density.estimators.base import Smoother
from simstudy.density.selectors.base import CellContext
from simstudy.density.selectors.search import minimize_risk
from simstudy.density.theory.region import RegionQuadrature
from simstudy.engine.hashing import compute_digest

# A smoothing is reported as suboptimal if its exact MISE exceeds the least by this factor.
MAX_MISE_RATIO = 1.1


def _compute_mise(context: CellContext, smoother: Smoother) -> float:
    quadrature = context.target
    assert isinstance(quadrature, RegionQuadrature)
    mise = math.nan if context.norm_rule else quadrature.compute_exact_mise(smoother, context.norm)
    if math.isnan(mise) and smoother.p == 1:
        mise = smoother.compute_mise_on_interval(quadrature.density, quadrature.region)
    if math.isnan(mise):
        raise UnsupportedCellError(
            "on a region, a: optimal_exact requires kind: kernel, and for p > 1 the Gaussian kernel, a fixed "
            "norm and a normal mixture: use optimal_ise"
        )
    return mise


def minimize_exact_mise(untuned: Smoother, context: CellContext) -> Smoother:
    """Return the smoother at the global minimum of the exact MISE on the region of `context`."""
    columns = context.target.density.draw_sample(compute_digest("pilot"), 0, 2000)
    return minimize_risk(untuned, partial(_compute_mise, context), columns)


def list_suboptimality_notes(smoother: Smoother, context: CellContext) -> list[str]:
    """Return a note if the exact MISE is known, and is much lower for another bandwidth."""
    if not (isinstance(context.target, RegionQuadrature) and smoother.has_fixed_volume):
        return []
    with suppress(UnsupportedCellError):
        threshold = _compute_mise(context, smoother) / MAX_MISE_RATIO
        # Three probes cost a tenth of the search.
        probes = (smoother.with_k(smoother.k * factor**smoother.p) for factor in (1.5, 4, 1 / 1.5))
        if any(_compute_mise(context, probe) < threshold for probe in probes):
            ratio = (
                threshold * MAX_MISE_RATIO / _compute_mise(context, minimize_exact_mise(smoother, context))
            )
            return [
                f"a: optimal is only asymptotically optimal: its exact MISE is {ratio:.2g} times that of "
                "a: optimal_exact"
            ]
    return []
