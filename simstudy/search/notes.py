"""The note beside a solution."""

import math
from collections import Counter
from collections.abc import Mapping

from simstudy.engine.metrics import Evaluation
from simstudy.search.config import SolveConfig
from simstudy.search.problem import SearchOutcome, Solution


def format_note(
    config: SolveConfig, solution: Solution, evaluations: Mapping[float, tuple[int, Evaluation]]
) -> str:
    """Explain any outcome but `SOLVED`, and list the levels and replicates that had no value."""
    notes = [_describe_outcome(config, solution)]
    missing = {level: item for level, (_, item) in evaluations.items() if not math.isfinite(item.mcse)}
    if missing:
        [(reason, _)] = Counter(item.note for item in missing.values()).most_common(1)
        reason = reason or "the replicates failed, or lack an output that it needs"
        if solution.outcome is SearchOutcome.NO_METRIC:
            return f"{config.metric} has no value with a standard error: {reason}"
        span = " to ".join(f"{level:.7g}" for level in sorted({min(missing), max(missing)}))
        notes.append(f"{config.metric} has no value at {config.factor} = {span}: {reason}")
    if unused_count := sum(count - item.count for count, item in evaluations.values() if item.count):
        notes.append(f"{unused_count:,} of the replicates failed or had no value, and are left out")
    return "; ".join(filter(None, notes))


def _describe_outcome(config: SolveConfig, solution: Solution) -> str:
    evidence = ", ".join(
        f"{value:.3g} at {config.factor} = {level:.7g}" for level, value in solution.evidence
    )
    match solution.outcome:
        case SearchOutcome.OUT_OF_RANGE:
            return f"the target {config.target:g} is outside the range: {config.metric} is about {evidence}"
        case SearchOutcome.NOT_MONOTONE:
            (_, first), (_, middle), _ = solution.evidence
            course = "rises and then falls" if middle > first else "falls and then rises"
            return f"{config.metric} is not monotone: it {course} (about {evidence}); narrow the range"
        case SearchOutcome.BUDGET_EXHAUSTED:
            goal = "a crossing was found" if math.isnan(solution.value) else "the search was complete"
            return f"the budget ran out before {goal}: raise replicates"
        case SearchOutcome.UNFINISHED:
            return "unfinished at the time limit: run again to resume"
    return ""
