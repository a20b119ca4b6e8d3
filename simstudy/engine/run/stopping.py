"""The stopping rule. It is evaluated at fixed replicate counts, independently of workers and timing."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from simstudy.engine.config import StandardErrorTarget, StoppingRule
from simstudy.engine.config.shared import SMALLEST_DEFAULT_MIN
from simstudy.engine.metrics import Evaluation, Metric, Replicates, evaluate_metric
from simstudy.engine.store.study_store import StudyStore

CHECKPOINT_GROWTH_FACTOR = 1.25


class StoppingDecision(NamedTuple):
    may_stop: bool
    # False also where a target was skipped because its standard error does not exist.
    met: bool


def resolve_stopping_rule(rule: StoppingRule, store: StudyStore) -> StoppingRule:
    """Return `rule`, or the stored rule if they differ only in the default of `min`.

    Stores of release 0.1.0 used the default 500 whatever `max`, and their finished cells stay finished.
    """
    has_explicit_min = "min" in rule.model_fields_set
    had_explicit_min = store.get_json_attribute("explicit_min", False)
    store.set_json_attributes(explicit_min=has_explicit_min)
    if has_explicit_min or had_explicit_min:
        return rule
    released_rule = rule.model_copy(update={"min": SMALLEST_DEFAULT_MIN})
    stored_rule = store.get_json_attribute("config", {}).get("replicates")
    return released_rule if stored_rule == released_rule.model_dump(mode="json") else rule


def get_next_checkpoint(rule: StoppingRule, count: int) -> int:
    return min(math.ceil(count * CHECKPOINT_GROWTH_FACTOR), rule.max)


def evaluate_stopping_rule(
    rule: StoppingRule, metrics: Mapping[str, Metric], replicates: Replicates, is_baseline: bool = False
) -> StoppingDecision:
    """Test one cell against `rule`. Where `is_baseline`, a paired metric is exact, and meets any target."""
    evaluations = {name: evaluate_metric(metrics[name], replicates) for name in rule.until}
    reached = [
        (is_baseline and metrics[name].paired) or _is_target_met(evaluation, rule.until[name])
        for name, evaluation in evaluations.items()
        if evaluation.has_standard_error
    ]
    has_skipped_target = any(
        evaluation.note for evaluation in evaluations.values() if not evaluation.has_standard_error
    )
    return StoppingDecision(all(reached), bool(reached) and all(reached) and not has_skipped_target)


def _is_target_met(evaluation: Evaluation, target: StandardErrorTarget) -> bool:
    """A standard error of zero does not meet a target: a rare event may not have occurred yet."""
    max_mcse = target.absolute or (target.relative or 0) * abs(evaluation.value)
    return 0 < max(evaluation.mcse, evaluation.robust_mcse) <= max_mcse
