"""Results may not depend on the cells that a process computed earlier."""

import pytest
from numpy.testing import assert_array_equal

from simstudy.engine.errors import UserCodeError
from simstudy.usercode.code import CodeBundle

TWO_LEVELS = {"n": [5, 9]}
CACHED_DESIGN = """
    CACHE = {{}}
    def draw(rng, n):
        design = CACHE.setdefault({key}, np.random.default_rng(1).normal(size=n))
        return design + rng.normal()
"""


def simulate_each_cell(harness):
    return [harness.simulate_estimates(rows=[row]) for row in range(len(harness.cells))]


@pytest.mark.parametrize(
    "source",
    [
        CACHED_DESIGN.format(key="'design'"),
        """
        import functools
        @functools.cache
        def get_design(n): return np.random.normal(size=n)
        def draw(rng, n): return get_design(n) + rng.normal(size=n)
        """,
        "def mean(data, cache={}): return data.sum() / cache.setdefault('n', len(data))",
    ],
    ids=["key omits n", "cached global draw", "default argument"],
)
def test_simulate_raises_for_state_from_another_cell(make_harness, source):
    with pytest.raises(UserCodeError, match="depend on earlier calls"):
        simulate_each_cell(make_harness(source, factors=TWO_LEVELS))


def test_simulate_raises_for_cache_that_ignores_option(make_harness):
    source = "def shifted(data, shift, cache={}): return data.mean() + cache.setdefault('shift', shift)"
    with pytest.raises(UserCodeError, match=r"m\.py:shifted depend on earlier calls"):
        make_harness(source, {"shifted": {"use": "m.py:shifted", "shift": [1, 2]}}).simulate_batch()


def test_prepare_raises_for_truth_cache_that_ignores_factor(make_harness):
    source = "def get_truth(n, cache={}): return cache.setdefault('truth', 1 / n)"
    with pytest.raises(UserCodeError, match=r"m\.py:get_truth depend on earlier calls"):
        make_harness(source, factors=TWO_LEVELS, truth="m.py:get_truth").prepare_cells()


def test_simulate_accepts_correct_cache_and_counter(make_harness):
    counting = """
    CALLS = []
    def mean(data):
        CALLS.append(1)
        return {"estimate": data.mean(), "call_count": len(CALLS)}
    """
    uncached = "def draw(rng, n): return np.random.default_rng(1).normal(size=n) + rng.normal()"
    expected = simulate_each_cell(make_harness(uncached, factors=TWO_LEVELS))
    cached = make_harness(CACHED_DESIGN.format(key="n") + counting, factors=TWO_LEVELS)
    assert_array_equal(simulate_each_cell(cached), expected)


def test_stateless_code_is_imported_once(make_harness, monkeypatch):
    monkeypatch.setattr(CodeBundle, "copy_unloaded", lambda code: pytest.fail("imported again"))
    assert len(simulate_each_cell(make_harness(factors=TWO_LEVELS))) == 2
