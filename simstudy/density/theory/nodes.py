"""The number of integration nodes in each replicate on a region, and the notes on a region's box."""

import math
from contextlib import suppress

import numpy as np

from simstudy.density.distributions.normal_mixture import NormalMixture
from simstudy.density.errors import UnsupportedCellError
from simstudy.density.estimators.base import Estimator, Smoother
from simstudy.density.estimators.kernel import KernelEstimator
from simstudy.density.estimators.knn import KnnEstimator
from simstudy.density.kernels import KERNELS
from simstudy.density.regions import MAX_NODES, Integration, RegionSpec
from simstudy.density.selectors.base import CellContext
from simstudy.density.theory.region import RegionQuadrature

# With this many nodes for each standard deviation, the error of a normal's ∫f² is at most 2%.
NODES_PER_STANDARD_DEVIATION = 1.4
MIN_NODES_IN_DENSITY = 8
MIN_BOX_MASS = 0.9


def select_node_count(spec: RegionSpec, estimator: Estimator, n: int, context: CellContext) -> int:
    """Return the cell's node count, and record it in `context` unless the config sets it."""
    if spec.node_count:
        return spec.node_count
    quadrature = context.target
    assert isinstance(quadrature, RegionQuadrature)
    node_count = _count_estimator_nodes(spec.integration, estimator, n, context)
    if spec.integration is Integration.FAST:
        node_count = max(node_count, _count_density_nodes(quadrature))
    if node_count > MAX_NODES:
        context.notes.append("the nodes are at their limit, so integration adds to the standard errors")
    node_count = min(node_count, MAX_NODES)
    context.attributes["nodes"] = float(node_count)
    return node_count


def validate_box_resolution(spec: RegionSpec, quadrature: RegionQuadrature) -> None:
    """Raise UnsupportedCellError if nearly all nodes would miss the density, so that most losses are 0."""
    if spec.box is not None and (spec.node_count or spec.integration is Integration.DIRECT):
        return
    node_count, occupancy = spec.node_count or MAX_NODES, quadrature.compute_occupancy()
    if not node_count * occupancy >= MIN_NODES_IN_DENSITY:
        raise UnsupportedCellError(
            f"{node_count:,} nodes cannot resolve the box, since the density is concentrated in "
            f"{occupancy:.1g} of its volume: specify a smaller box"
        )


def list_box_notes(quadrature: RegionQuadrature) -> list[str]:
    """Return a note if the box omits much of the density's mass."""
    mass = quadrature.integrate_values(np.exp(quadrature.log_f))
    return [f"the box holds only {100 * mass:.2g}% of the mass"] if mass < MIN_BOX_MASS - 0.005 else []


def _count_density_nodes(quadrature: RegionQuadrature) -> int:
    """Return the power of two that resolves f itself, which matters where the estimate is smoother."""
    density, count = quadrature.density, 2 * MIN_NODES_IN_DENSITY / quadrature.compute_occupancy()
    if isinstance(density, NormalMixture) and density.p == 1:
        count = max(count, NODES_PER_STANDARD_DEVIATION * quadrature.region.volume / density.factors.min())
    return 1 << math.ceil(min(math.log2(count), 62))


def _count_estimator_nodes(
    integration: Integration, estimator: Estimator, n: int, context: CellContext
) -> int:
    quadrature = context.target
    assert isinstance(quadrature, RegionQuadrature)
    if smoother := estimator.fixed_smoother:
        return quadrature.compute_node_count(smoother)
    p = quadrature.density.p
    # knn with a = 0.1 is rougher than any useful estimate.
    max_count = quadrature.compute_node_count(KnnEstimator(n=n, p=p, k=max(n ** (4 / (p + 4)) / 10, 1)))
    if integration is Integration.DIRECT:
        return max_count
    return min(max(map(quadrature.compute_node_count, _list_proxies(estimator, n, p, context))), max_count)


def _list_proxies(estimator: Estimator, n: int, p: int, context: CellContext) -> list[Smoother]:
    """Return smoothers, the roughest of which stands for an estimator whose smoothing is not known."""
    if (query := estimator.query) and query.count:
        return [KnnEstimator(n=n, p=p, k=query.count)]
    if query:
        uniform = KernelEstimator(n=n, p=p, kernel=KERNELS["uniform"])
        return [uniform.with_smoothing("bandwidth", math.sqrt(query.squared_radius))]
    # Half the normal reference rule's volume, for a normal density with the same maximum.
    gaussian = KernelEstimator(n=n, p=p, kernel=KERNELS["gaussian"])
    log_scale = -context.target.log_f.max() - p / 2 * math.log(2 * math.pi)
    proxies: list[Smoother] = [gaussian.with_a(float(np.exp(log_scale)) / 2)]
    with suppress(UnsupportedCellError):
        proxies.append(gaussian.with_a(context.compute_optimal_a(gaussian)))
    return proxies
