"""The part of a density study that runs on the workers."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import reduce
from operator import or_

import numpy as np

from simstudy.density.prepare import prepare_cell
from simstudy.density.samplers.base import Plan, PointPlan, RegionPlan, Sampler
from simstudy.density.samplers.per_replicate import simulate_per_replicate
from simstudy.density.samplers.registry import SAMPLERS
from simstudy.density.user_components import UserDensity, use_code_bundle
from simstudy.engine.outputs import OutputBatchBuilder, find_invalid_outputs
from simstudy.engine.study import Cell, OutputBatch, PreparedCell
from simstudy.usercode import CallContext, CodeBundle


@dataclass(frozen=True)
class DensitySimulator:
    code: CodeBundle
    runs_user_code: bool
    timeout: float | None = None
    block_size: int = 1

    def prepare_cells(self, cells: Sequence[Cell]) -> list[PreparedCell]:
        with use_code_bundle(self.code):
            return [prepare_cell(cell.spec) for cell in cells]

    def simulate_replicates(
        self, plans: Sequence[Plan], replicates: range, debug: bool = False
    ) -> OutputBatch:
        sampler, outputs = SAMPLERS[plans[0].sample.sampler], OutputBatchBuilder(len(plans), replicates)
        groups = _group_batched_plans(sampler, plans)
        batched_rows = {row for group in groups for row in group}
        other_plans = {row: plan for row, plan in enumerate(plans) if row not in batched_rows}
        needs_context = isinstance(plans[0].sample.density, UserDensity) or any(
            plan.estimator.runs_user_code for plan in plans
        )
        with use_code_bundle(self.code):
            for group in groups:
                _simulate_in_batches(sampler, group, outputs)
            if other_plans:
                with (
                    CallContext(self.code, self.timeout, debug) if needs_context else nullcontext() as context
                ):
                    simulate_per_replicate(sampler, other_plans, outputs, context)
        values = outputs["estimate"]
        if any(is_region := [isinstance(plan, RegionPlan) for plan in plans]):
            values = np.where(np.array(is_region)[:, None], outputs["ise"], values)
        outputs.fail_replicates(~np.isfinite(values), "the estimate is not finite")
        for invalid in list(find_invalid_outputs(outputs)):
            outputs.fail_replicates(invalid.mask, f"the estimator returned {invalid.description}")
        return outputs.build()


def _group_batched_plans(sampler: Sampler, plans: Sequence[Plan]) -> list[dict[int, PointPlan]]:
    """Return the plans to simulate many replicates at a time, by row, in one group per point and norm."""
    groups: dict[bytes, dict[int, PointPlan]] = defaultdict(dict)
    for row, plan in enumerate(plans):
        if isinstance(plan, PointPlan) and plan.width and plan.estimator.is_vectorized:
            groups[plan.z.tobytes() + plan.norm.tobytes()][row] = plan
    return list(groups.values()) if sampler.prefers_batches(plans, groups.values()) else []


def _simulate_in_batches(sampler: Sampler, plans: dict[int, PointPlan], outputs: OutputBatchBuilder) -> None:
    query = reduce(or_, filter(None, (plan.estimator.query for plan in plans.values())))
    start, estimates = outputs.replicates.start, outputs["estimate"]
    replicates = np.arange(start, outputs.replicates.stop)
    with np.errstate(all="ignore"):
        for batch, neighbours in sampler.draw_neighbours(list(plans.values()), query, replicates):
            for row, plan in plans.items():
                view = sampler.select_neighbours(plan, neighbours)
                estimates[row, batch - start] = plan.estimator.estimate_from_neighbours(view)
