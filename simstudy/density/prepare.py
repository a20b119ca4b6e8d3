"""One cell's truth, smoothing and theory, and its plan or the reason why it has none."""

import json
import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from simstudy.density import regions
from simstudy.density.distributions.distance_table import DistanceTable
from simstudy.density.errors import NoExactMomentsError, UnsupportedCellError
from simstudy.density.estimators.base import Smoother
from simstudy.density.estimators.specs import EstimatorSpec
from simstudy.density.norms import compute_optimal_norm
from simstudy.density.regions import RegionSpec
from simstudy.density.samplers.base import Plan, PointPlan, RegionPlan, SampleSpec
from simstudy.density.samplers.registry import SAMPLERS
from simstudy.density.selectors.base import CellContext
from simstudy.density.theory.asymptotics import compute_asymptotics
from simstudy.density.theory.nodes import list_box_notes, select_node_count, validate_box_resolution
from simstudy.density.theory.point import EvaluationPoint, get_evaluation_point
from simstudy.density.theory.region import get_region_quadrature
from simstudy.engine.study import AttributeSpec, CellAttribute, PreparedCell

CELL_ATTRIBUTES = {
    "truth": AttributeSpec("true density f(z)"),
    "bias_clt": AttributeSpec("bias by the central limit theorem"),
    "variance_clt": AttributeSpec("variance by the central limit theorem"),
    "mse_clt": AttributeSpec("mean squared error by the central limit theorem"),
    "variance_clt_printed": AttributeSpec("variance by the theorem as the paper prints it"),
    "bias_exact": AttributeSpec("exact bias at this n"),
    "variance_exact": AttributeSpec("exact variance at this n"),
    "mse_exact": AttributeSpec("exact mean squared error at this n"),
    "a": AttributeSpec("smoothing constant used, k·n^(−4/(p+4))"),
    "k": AttributeSpec("number of neighbours, or nμ^p for a kernel"),
    "bandwidth": AttributeSpec("radius μ of the kernel's ball"),
    "a_optimal": AttributeSpec("asymptotically best smoothing constant a*"),
    "oracle": AttributeSpec("tuned by the true density", bool),
    "sampler": AttributeSpec("how the replicates are drawn", str),
    "finite_moments": AttributeSpec("highest order of moment that the estimate has"),
    "z": AttributeSpec("the point, as JSON", str),
    "norm_matrix": AttributeSpec(
        "the matrix A of the norm ‖Ax‖, as JSON, unless it is Euclidean or varies", str
    ),
}
REGION_ATTRIBUTES = {
    "mise_clt": AttributeSpec("mean integrated squared error by the central limit theorem"),
    "miae_clt": AttributeSpec("mean integrated absolute error by the central limit theorem"),
    "hellinger_clt": AttributeSpec("Hellinger risk by Theorem 2 and the central limit theorem"),
    "hellinger_bound": AttributeSpec("asymptotic Hellinger risk with the best smoothing at every point"),
    "action": AttributeSpec("the action, equation (53)"),
    "mise_exact": AttributeSpec("exact mean integrated squared error at this n"),
    "box": AttributeSpec("the region's interval in each coordinate, as JSON", str),
    "nodes": AttributeSpec("integration nodes in each replicate"),
}
NOT_SMOOTH = "f is not twice differentiable here, so there are no CLT values"
NOT_SMOOTH_ON_REGION = "f is not positive and twice differentiable throughout, so there are no CLT values"
HIGHER_ORDER_BIAS = (
    "the first-order bias is 0 and the leading bias term, if any, is of higher order, "
    "so the CLT's errors count the variance alone"
)


@dataclass(frozen=True)
class CellSpec:
    sample: SampleSpec
    # "mode", a point or a region.
    target: str | np.ndarray | RegionSpec
    estimator: EstimatorSpec

    @property
    def needs_sample(self) -> bool:
        return isinstance(self.target, RegionSpec) or self.estimator.needs_sample


def prepare_cell(spec: CellSpec) -> PreparedCell:
    """Compute a cell's attributes and plan. A cell without a plan keeps the attributes computed so far."""
    preparer = _CellPreparer(spec)
    plan: Plan | None = None
    try:
        with np.errstate(all="ignore"):
            plan = preparer.plan_region() if isinstance(spec.target, RegionSpec) else preparer.plan_point()
    except UnsupportedCellError as error:
        preparer.notes = [str(error), *reversed(preparer.notes)]
    return PreparedCell(preparer.attributes, plan, "; ".join(dict.fromkeys(preparer.notes)))


def resolve_point_plans(specs: Iterable[CellSpec]) -> Iterator[PointPlan]:
    """Yield the sampler-independent plan of each point cell that has one, without computing its theory."""
    for spec in specs:
        try:
            with np.errstate(all="ignore"):
                plan, _ = _CellPreparer(spec).resolve_point()
        except UnsupportedCellError:
            continue
        yield plan


class _CellPreparer:
    def __init__(self, spec: CellSpec) -> None:
        self.sample, self.spec, self.sampler = spec.sample, spec.estimator, SAMPLERS[spec.sample.sampler]
        self.target, self.n, self.p = spec.target, spec.sample.n, spec.sample.density.p
        self.notes: list[str] = []
        self.attributes: dict[str, CellAttribute] = {
            "oracle": spec.estimator.is_oracle(self.p),
            "sampler": spec.sample.sampler,
        }

    def resolve_point(self) -> tuple[PointPlan, CellContext]:
        assert not isinstance(self.target, RegionSpec)
        point = get_evaluation_point(self.sample.density, self.target)
        self.attributes |= {"truth": point.f, "z": json.dumps(point.z.tolist())}
        point.validate_density()
        if self.spec.norm == "optimal":
            norm = compute_optimal_norm(point.curvature).reshape(self.p, self.p)
        else:
            norm = self.spec.get_fixed_norm(self.p)
        self._record_norm(norm)
        table = None if self.spec.needs_sample else point.get_distance_table(norm)
        context = CellContext(point, norm, self.spec.norm_rule, self.attributes, self.notes)
        estimator = self.spec.resolve_for_cell(self.n, self.p, context)
        return PointPlan(self.sample, estimator, point.z, norm, table), context

    def plan_point(self) -> PointPlan:
        plan, context = self.resolve_point()
        assert isinstance(context.target, EvaluationPoint)
        table = plan.table and context.target.get_refined_table(plan.norm, self.n)
        if isinstance(plan.estimator, Smoother):
            self._record_point_asymptotics(plan.estimator, context)
            if table:
                self._record_exact_moments(plan.estimator, table, float(self.attributes["truth"]))
        if plan.estimator.query is None and not self.sampler.draws_full_sample:
            raise UnsupportedCellError("the estimator needs the whole sample: use sampler: full")
        return self.sampler.complete_plan(
            replace(plan, table=table) if self.sampler.uses_refined_table else plan
        )

    def plan_region(self) -> RegionPlan:
        assert isinstance(self.target, RegionSpec)
        if not self.sampler.draws_full_sample:
            raise UnsupportedCellError("a region needs the whole sample: use sampler: full")
        if self.p > regions.MAX_DIMENSION:
            raise UnsupportedCellError(
                f"p = {self.p} exceeds the limit of {regions.MAX_DIMENSION} for regions"
            )
        region = self.target.resolve_region(self.sample.density)
        self.attributes["box"] = json.dumps(np.column_stack([region.low, region.high]).tolist())
        quadrature = get_region_quadrature(self.sample.density, region)
        if len(quadrature.points) == 0:
            raise UnsupportedCellError("f = 0 throughout the region")
        if self.target.box is not None:
            self.notes += list_box_notes(quadrature)
        validate_box_resolution(self.target, quadrature)
        norm_varies = self.spec.norm == "optimal" and self.p > 1
        if norm_varies and self.spec.selector.uses_sample:
            raise UnsupportedCellError(
                "on a region, smoothing selected from the sample cannot be combined with norm: optimal"
            )
        norm = compute_optimal_norm(quadrature.curvature) if norm_varies else self.spec.get_fixed_norm(self.p)
        self._record_norm(norm)
        context = CellContext(quadrature, norm, self.spec.norm_rule, self.attributes, self.notes)
        estimator = self.spec.resolve_for_cell(self.n, self.p, context)
        if isinstance(estimator, Smoother):
            self.attributes["mise_exact"] = quadrature.compute_exact_mise(estimator, norm)
            if self._validate_asymptotics(estimator, context.trace, NOT_SMOOTH_ON_REGION):
                self.attributes |= quadrature.compute_asymptotic_risks(estimator, context.trace)
        self.sample.validate_memory_limit()
        node_count = select_node_count(self.target, estimator, self.n, context)
        return RegionPlan(
            self.sample, estimator, region, node_count, None if norm_varies else norm, self.target.integration
        )

    def _record_norm(self, norm: np.ndarray) -> None:
        if norm.ndim == 2 and not np.array_equal(norm, np.eye(self.p)):
            self.attributes["norm_matrix"] = json.dumps((norm + 0.0).tolist())

    def _validate_asymptotics(self, smoother: Smoother, trace: np.ndarray, not_smooth_note: str) -> bool:
        """Return whether the CLT applies, and record a note if it is absent or degenerate."""
        if np.isnan(trace).any():
            self.notes.append(not_smooth_note)
            return False
        if smoother.asymptotic_constants.bias == 0 or not trace.any():
            self.notes.append(HIGHER_ORDER_BIAS)
        return True

    def _record_point_asymptotics(self, smoother: Smoother, context: CellContext) -> None:
        if self._validate_asymptotics(smoother, context.trace, NOT_SMOOTH):
            asymptotics = compute_asymptotics(smoother, context.target.log_f, context.trace)
            bias, variance, printed_variance = (float(values[0]) for values in asymptotics)
            self.attributes |= {"bias_clt": bias, "variance_clt": variance, "mse_clt": variance + bias * bias}
            self.attributes["variance_clt_printed"] = printed_variance

    def _record_exact_moments(self, smoother: Smoother, table: DistanceTable, f: float) -> None:
        try:
            with suppress(NoExactMomentsError):
                moments = smoother.compute_exact_moments(table, f)
                self.attributes |= {
                    "bias_exact": f * (moments.mean - 1),
                    "variance_exact": f * f * moments.variance,
                    "mse_exact": f * f * moments.mse,
                }
        except UnsupportedCellError as error:
            self.notes.append(f"no exact values: {error}")
        if smoother.has_fixed_volume:
            mean_count = -self.n * math.expm1(-table.evaluate_hazard(smoother.query.squared_radius))
            if mean_count < 1:
                self.notes.append(f"the ball is mostly empty: it holds {mean_count:.2g} points on average")
