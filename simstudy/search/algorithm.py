"""The search for one solution. It is a pure function of the observations that it is sent.

It scans the range, and then doubles its replicates in stages near the estimated crossing. A stage's design
depends only on complete earlier stages. The tolerance and the budget only decide how much of a stage is run,
so a tighter tolerance requests a superset of the replicates.
"""

import math
from collections.abc import Generator
from dataclasses import dataclass, field, replace

import numpy as np

from simstudy.search import shape
from simstudy.search.links import PROBIT, select_link
from simstudy.search.local_fit import Fit, fit_crossing
from simstudy.search.problem import Observations, Problem, SearchOutcome, Solution

SCAN_LEVEL_COUNT = 12
SCAN_REPLICATES = 20
# With fewer replicates, standard errors are too uncertain to stop on.
MIN_REPLICATES = 900
# A stage samples within `SPREAD * noise_scale * N^(-1/4)` of the crossing, after N replicates.
SPREAD = 1.25
# The largest drop in an exact test's power that is taken for a sawtooth and not for a reversal.
MAX_SAWTOOTH_DROP = 0.25
# The score with which each end of the range must be on its expected side of the target.
CONFIRMATION_SCORE = 2
_NORMAL_QUANTILE = 1.959964

Counts = dict[float, int]
"""The number of replicates at each level."""

Search = Generator[tuple[Counts, Solution], Observations, Solution]


@dataclass(frozen=True)
class _Assessment:
    """What the observations show, and the next stage's design.

    `shortfall` is the predicted factor by which the replicates must grow to meet the tolerance.
    """

    solution: Solution
    next_levels: list[float] = field(default_factory=list)
    unconfirmed_levels: list[float] = field(default_factory=list)
    shortfall: float = math.inf


def list_scan_levels(problem: Problem) -> list[float]:
    return problem.round_levels(np.linspace(*problem.bounds, SCAN_LEVEL_COUNT))


def search_crossing(problem: Problem) -> Search:
    """Search for the level at which the metric meets the target.

    Yields
    ------
    counts : dict of float to int
        The cumulative replicates required at each level. The caller sends the `Observations` of exactly
        these levels, each from its first `counts[level]` replicates.
    solution : Solution
        The provisional result, with the outcome `UNFINISHED`.

    Returns
    -------
    Solution
    """
    counts: Counts = {}
    stage_end = dict.fromkeys(list_scan_levels(problem), SCAN_REPLICATES)
    assessment = _Assessment(Solution(SearchOutcome.UNFINISHED, 0))
    while True:
        stage_start = counts
        while counts != stage_end:
            total = sum(counts.values())
            # The margin makes it likely that this step is the last.
            step_total = min(max(total, 1) * (assessment.shortfall + 0.05), problem.max_replicates)
            counts = _interpolate_counts(stage_start, stage_end, step_total)
            if sum(counts.values()) <= total:
                return replace(assessment.solution, outcome=SearchOutcome.BUDGET_EXHAUSTED)
            data = yield counts, assessment.solution
            assessment = _assess_observations(problem, data, sum(counts.values()))
            if assessment.solution.outcome is not SearchOutcome.UNFINISHED:
                return assessment.solution
        stage_end = _plan_stage(counts, assessment)


def _interpolate_counts(start: Counts, end: Counts, total: float) -> Counts:
    """Return the counts part of the way from `start` to `end`, with a sum of at most `total`."""
    start_total = sum(start.values())
    fraction = min((total - start_total) / (sum(end.values()) - start_total), 1)
    counts = {
        level: start.get(level, 0) + int(fraction * (count - start.get(level, 0)))
        for level, count in end.items()
    }
    return {level: count for level, count in counts.items() if count}


def _plan_stage(counts: Counts, assessment: _Assessment) -> Counts:
    total, planned = sum(counts.values()), dict(counts)
    for level in assessment.unconfirmed_levels:
        planned[level] = counts[level] + min(3 * counts[level], total // 4)
    for level in assessment.next_levels:
        planned[level] = planned.get(level, 0) + math.ceil(total / len(assessment.next_levels))
    return dict(sorted(planned.items()))


def _assess_observations(problem: Problem, data: Observations, total: int) -> _Assessment:
    data = data.select(np.isfinite(data.values) & np.isfinite(data.errors))
    if len(data.levels) < 2:
        return _Assessment(Solution(SearchOutcome.NO_METRIC, total))
    link = select_link(data, problem.target)
    is_scanned = np.isin(data.levels, list_scan_levels(problem))
    scan = data.select(is_scanned)
    min_change = MAX_SAWTOOTH_DROP if problem.is_integer and link is PROBIT else 0
    if reversal := shape.find_reversal(scan, link, min_change):
        return _conclude_without_solution(SearchOutcome.NOT_MONOTONE, total, scan, reversal)

    scores = shape.compute_target_scores(data, link, problem.target)
    sides = np.sign(scores) * (np.abs(scores) > shape.SIGNIFICANT_SCORE)
    unfinished = Solution(SearchOutcome.UNFINISHED, total)
    if sides[0] == sides[-1] != 0:
        if (sides == -sides[0]).any():
            indices = [0, int(np.argmin(scores * sides[0])), -1]
            return _conclude_without_solution(SearchOutcome.NOT_MONOTONE, total, data, indices)
        if (is_doubtful := scores * sides[0] < 1).any() and total < 20 * MIN_REPLICATES:
            return _Assessment(unfinished, data.levels[is_doubtful].tolist())
        return _conclude_without_solution(SearchOutcome.OUT_OF_RANGE, total, data, [0, -1])
    direction = (
        int(np.sign(sides[-1] - sides[0])) if sides[0] * sides[-1] else shape.find_direction(data, link)
    )
    if not direction:
        return _Assessment(unfinished, scan.levels.tolist())

    positions = problem.to_positions(data.levels)
    before, after = shape.find_bracket(direction * scores)
    bracket = positions[before or 0], positions[-1 if after is None else after]
    fit = fit_crossing(problem, data, link, direction)
    if fit and fit.is_adequate and _contradicts_bracket(fit, positions, before, after):
        fit = None
    center = fit.root if fit else (bracket[0] + bracket[1]) / 2
    # An end, or a scan level that seems to be on the wrong side, may hide a second crossing.
    expected_scores = direction * scores * np.sign(positions - center)
    is_unconfirmed = is_scanned & (expected_scores < 0)
    is_unconfirmed[[0, -1]] = expected_scores[[0, -1]] < CONFIRMATION_SCORE
    is_unconfirmed &= np.abs(positions - center) > (8 * fit.error if fit else (bracket[1] - bracket[0]) / 2)
    next_levels = _choose_levels(problem, fit, bracket, total)
    assessment = _Assessment(unfinished, next_levels, data.levels[is_unconfirmed].tolist())

    intervals = []
    if fit:
        margin = _NORMAL_QUANTILE * fit.error
        intervals.append((fit.root - margin, fit.root + margin))
    if before is not None and after is not None:
        intervals.append(bracket)
    if not intervals:
        return assessment
    lower, upper = min(intervals, key=lambda interval: interval[1] - interval[0])
    if upper < positions[0] or lower > positions[-1]:
        return assessment
    root = float(np.clip(center, max(lower, positions[0]), min(upper, positions[-1])))
    solution, shortfall = _apply_tolerance(problem, total, *map(problem.to_level, (root, lower, upper)))
    if is_unconfirmed[[0, -1]].any():
        shortfall = math.inf
    if shortfall <= 1 and total >= min(MIN_REPLICATES, problem.max_replicates // 2):
        solution = replace(solution, outcome=SearchOutcome.SOLVED)
    return replace(assessment, solution=solution, shortfall=max(shortfall, MIN_REPLICATES / total, 1))


def _contradicts_bracket(fit: Fit, positions: np.ndarray, before: int | None, after: int | None) -> bool:
    margin = _NORMAL_QUANTILE * fit.error
    return (before is not None and fit.root + margin < positions[before]) or (
        after is not None and fit.root - margin > positions[after]
    )


def _conclude_without_solution(
    outcome: SearchOutcome, total: int, data: Observations, indices: list[int]
) -> _Assessment:
    evidence = zip(data.levels[indices].tolist(), data.values[indices].tolist(), strict=True)
    return _Assessment(Solution(outcome, total, evidence=tuple(evidence)))


def _choose_levels(
    problem: Problem, fit: Fit | None, bracket: tuple[float, float], total: int
) -> list[float]:
    """Return a stage's levels: around the fitted crossing, or without a fit across the bracket."""
    start, stop = problem.bounds
    if fit:
        center = min(max(fit.root, start), stop)
        radius = min(max(SPREAD * fit.noise_scale * total**-0.25, fit.error), (stop - start) / 4)
    else:
        center, radius = (bracket[0] + bracket[1]) / 2, (bracket[1] - bracket[0]) / 2
    # Levels lie on a dyadic lattice, so that stages and solutions share cells and the store's axis is short.
    step = 2.0 ** math.floor(math.log2(max(radius / 2, (stop - start) * 2**-20)))
    offsets = np.arange(math.ceil((center - radius) / step), math.floor((center + radius) / step) + 1)
    positions = step * (offsets if len(offsets) > 1 else round(center / step) + np.arange(-1, 2))
    levels = problem.round_levels(positions)
    if problem.is_integer and len(levels) < 3:
        below = min(math.floor(problem.to_level(center)), int(problem.high) - 1)
        levels = sorted({*levels, below, below + 1})
    return levels


def _apply_tolerance(
    problem: Problem, total: int, value: float, lower: float, upper: float
) -> tuple[Solution, float]:
    """Return the solution as it is reported, and its shortfall, which is at most 1 within the tolerance."""
    width = upper - lower
    if problem.is_integer:
        # Rounding first removes the error of converting a whole level to a position and back.
        value, lower, upper = (float(f"{level:.13g}") for level in (value, lower, upper))
        value, lower, upper = math.ceil(value), math.floor(lower), math.ceil(upper)
        if width <= 0.5:
            # If the interval contains a whole number, the solution is that number or the next.
            lower = upper - 1
        elif upper - lower == 1:
            value = upper
    max_width = 2 * (problem.absolute_tolerance + problem.relative_tolerance * abs(value))
    solution = Solution(SearchOutcome.UNFINISHED, total, value, lower, upper)
    if upper - lower <= max(max_width, problem.is_integer):
        return solution, 0
    if problem.is_integer:
        max_width = max(math.floor(max_width) - 1, 0.5)
    return solution, max((width / max_width) ** 2, 1.01) if max_width else math.inf
