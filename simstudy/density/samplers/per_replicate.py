"""The cells that are simulated one replicate at a time: on a sample in memory, or through user code."""

import math
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property, partial

import numpy as np

from simstudy.density.errors import SelectionFailedError, UnsupportedCellError
from simstudy.density.estimators.base import Estimator, Outputs, Pilots
from simstudy.density.norms import compute_optimal_norm
from simstudy.density.regions import Integration, Nodes, compute_losses
from simstudy.density.sample import Sample
from simstudy.density.samplers.base import Plan, PointPlan, RegionPlan, Sampler
from simstudy.density.user_components import UserDensity
from simstudy.engine.outputs import OutputBatchBuilder
from simstudy.engine.study import Incident
from simstudy.usercode import FAILED, CallContext

PILOT_NODE_COUNT = 128

# One replicate's nodes, by box and node count.
type _NodeCache = dict[tuple[bytes, bytes, int], Nodes]


def simulate_per_replicate(
    sampler: Sampler, plans: Mapping[int, Plan], outputs: OutputBatchBuilder, context: CallContext | None
) -> None:
    """Fill the rows `plans` of `outputs`. `context` is required if any of them runs user code."""
    spec = next(iter(plans.values())).sample
    draw_sample = partial(spec.density.draw_sample, spec.key, n=spec.n)
    if context and isinstance(spec.density, UserDensity):
        draw_sample = spec.density.bind_sampler(context, spec.key, spec.n, list(plans))  # type: ignore[assignment]
    groups: dict[object, dict[int, Plan]] = defaultdict(dict)
    for row, plan in plans.items():
        shares_calls = isinstance(plan, PointPlan) and plan.estimator.shares_calls
        groups[plan.estimator if shares_calls else row][row] = plan
    calls = [_EstimatorCall(sampler, group, context, len(plans)) for group in groups.values()]
    for replicate in context.iterate_replicates(outputs.replicates) if context else outputs.replicates:
        column = replicate - outputs.replicates.start
        if context:
            # The context can repeat a replicate, and the last result replaces the earlier one.
            for values in outputs.values():
                values[list(plans), column] = math.nan
        observations = draw_sample(replicate) if sampler.draws_full_sample else None
        if observations is FAILED:
            continue
        sample = None if observations is None else Sample(observations)
        node_cache: _NodeCache = {}
        for call in calls:
            for name, values in call.run_replicate(replicate, sample, node_cache).items():
                outputs[name][call.rows, column] = values
    outputs.incidents += context.incidents if context else []
    for call in calls:
        for replicate, reason in call.failure_reasons.items():
            outputs.incidents += [Incident(row, replicate, "error", reason) for row in call.rows]


class _EstimatorCall:
    """One estimator, at one or more points or on one region."""

    def __init__(
        self, sampler: Sampler, plans: Mapping[int, Plan], context: CallContext | None, search_count: int
    ) -> None:
        self.sampler, self.rows, self.search_count = sampler, list(plans), search_count
        self.plan = plans[self.rows[0]]
        self.get_estimator = self.plan.estimator.bind_cells(context, self.plan.sample.key, self.rows)
        self.point_plans = [plan for plan in plans.values() if isinstance(plan, PointPlan)]
        self.points = np.array([plan.z for plan in self.point_plans])
        self.norms = np.array([plan.norm for plan in self.point_plans])
        self.failure_reasons: dict[int, str] = {}

    def run_replicate(self, replicate: int, sample: Sample | None, node_cache: _NodeCache) -> Outputs:
        self.failure_reasons.pop(replicate, None)
        estimator = self.get_estimator(replicate)
        try:
            with np.errstate(all="ignore"):
                if sample is None:
                    return self._estimate_without_sample(estimator, replicate)
                if isinstance(self.plan, RegionPlan):
                    return self._integrate_losses(self.plan, estimator, replicate, sample, node_cache)
                return estimator.estimate_pointwise(sample, self.points, self.norms, self.search_count)
        except UnsupportedCellError as error:
            self.failure_reasons[replicate] = str(error)
            return {}
        except SelectionFailedError:
            return {}

    def _estimate_without_sample(self, estimator: Estimator, replicate: int) -> Outputs:
        query = self.plan.estimator.query
        assert query
        [(_, neighbours)] = self.sampler.draw_neighbours(self.point_plans, query, np.array([replicate]))
        return estimator.compute_outputs(neighbours)

    @cached_property
    def _pilot_points(self) -> np.ndarray:
        assert isinstance(self.plan, RegionPlan)
        return self.plan.region.map_unit_points(self.plan.region.get_unit_points(PILOT_NODE_COUNT))

    def _integrate_losses(
        self, plan: RegionPlan, estimator: Estimator, replicate: int, sample: Sample, node_cache: _NodeCache
    ) -> Outputs:
        density, region = plan.sample.density, plan.region
        key = region.low.tobytes(), region.high.tobytes(), plan.node_count
        if key not in node_cache:
            points = region.draw_nodes(plan.node_count, plan.sample.key, replicate)
            node_cache[key] = Nodes(points, np.exp(density.evaluate_log_density(points)))
        points, f = nodes = node_cache[key]
        norms = (
            compute_optimal_norm(density.compute_curvature(points)) if plan.norm is None else plan.norm[None]
        )
        if sample.p == 2 and plan.integration is Integration.FAST:
            sample = sample.gridded
        outputs = estimator.estimate_globally(sample, points, norms, Pilots(self._pilot_points, nodes=nodes))
        return compute_losses(outputs.pop("estimate"), f, region.volume) | outputs
