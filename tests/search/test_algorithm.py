from dataclasses import replace

import numpy as np
import pytest

from simstudy.search.problem import SearchOutcome
from tests.search.problems import CASES, run_search


def change_problem(name, **changes):
    return replace(CASES[name], problem=replace(CASES[name].problem, **changes))


@pytest.mark.parametrize("name", ["t_test", "effect", "mse", "signed", "shared_data", "interval_length"])
def test_search_smooth_curve_is_within_five_standard_errors(name):
    solution, _ = run_search(CASES[name], 0)
    standard_error = (solution.upper - solution.lower) / 3.92
    assert solution.outcome is SearchOutcome.SOLVED
    assert abs(solution.value - CASES[name].exact_solution) <= 5 * standard_error
    assert solution.upper - solution.lower <= 0.04 * solution.value


def test_search_sawtooth_solution_is_among_the_crossings():
    first, last = CASES["sawtooth"].crossings
    solution, _ = run_search(CASES["sawtooth"], 0)
    assert solution.outcome is SearchOutcome.SOLVED
    assert first - 1 <= solution.value <= last + 1


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("above_range", SearchOutcome.OUT_OF_RANGE),
        ("below_range", SearchOutcome.OUT_OF_RANGE),
        ("flat", SearchOutcome.OUT_OF_RANGE),
        ("two_sided", SearchOutcome.NOT_MONOTONE),
        ("u_shaped_mse", SearchOutcome.NOT_MONOTONE),
    ],
)
def test_search_without_single_crossing_returns_no_number(name, expected):
    solution, _ = run_search(CASES[name], 0)
    assert solution.outcome is expected
    assert np.isnan([solution.value, solution.lower, solution.upper]).all()


def test_search_small_budget_is_not_exceeded():
    solution, requests = run_search(change_problem("t_test", max_replicates=1500), 0)
    assert solution.outcome is SearchOutcome.BUDGET_EXHAUSTED
    assert 1400 < sum(requests[-1].values()) == solution.replicate_count <= 1500


def test_search_tighter_tolerance_requests_every_earlier_replicate():
    loose_counts = run_search(change_problem("t_test", relative_tolerance=0.05), 0)[1][-1]
    tight_counts = run_search(CASES["t_test"], 0)[1][-1]
    assert all(tight_counts[level] >= count for level, count in loose_counts.items())
