"""User code with global state or side effects gives correct results, or raises an error."""

import random
import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from simstudy.engine.errors import UserCodeError
from simstudy.engine.hashing import make_generator

NORMALS = {
    "numpy": ("", "np.random.normal()"),
    "random": ("", "random.gauss(0, 1)"),
    "scipy": ("from scipy import stats", "stats.norm.rvs()"),
    "frozen": ("from scipy import stats; DISTRIBUTION = stats.norm()", "DISTRIBUTION.rvs()"),
    "imported": ("from numpy.random import normal", "normal()"),
    "module rng": ("RNG = np.random.default_rng(1)", "RNG.normal()"),
    "module state": ("RNG = np.random.RandomState(1)", "RNG.normal()"),
    "module random": ("RNG = random.Random(1)", "RNG.gauss(0, 1)"),
    "unseeded": ("", "np.random.default_rng().normal()"),
    "unseeded state": ("", "np.random.RandomState().normal()"),
    "reseeded": ("", "np.random.seed() or np.random.normal()"),
    "seeded from rng": ("", "np.random.default_rng(rng.integers(2**62)).normal()"),
    "spawned": ("", "rng.spawn(2)[1].normal()"),
}


def get_messages(batch, kind="error"):
    return {incident.message for incident in batch.incidents if incident.kind == kind}


def test_rng_matches_make_generator_for_key_and_replicate(make_harness):
    harness = make_harness()
    expected = [
        make_generator(harness.cells[0].data_key, index).normal(size=5).mean() for index in range(7, 12)
    ]
    assert_array_equal(harness.simulate_estimates(range(7, 12))[0], expected)


@pytest.mark.parametrize("style", NORMALS)
def test_any_source_of_randomness_is_reproducible_and_independent(make_harness, style):
    setup, normal = NORMALS[style]
    source = f"""
        {setup}
        def draw(rng, n): return {normal}
        def same(data): return data
        def first(data, rng): return {normal}
        def second(data, rng): return {normal}
    """
    names, count = ("same", "first", "second"), 300
    whole = make_harness(source, names).simulate_estimates(range(count))
    assert len(np.unique(whole)) == whole.size
    assert np.abs(whole.mean(axis=1)).max() < 5 / np.sqrt(count)
    assert np.abs(np.corrcoef(whole) - np.eye(3)).max() < 5 / np.sqrt(count)
    assert_array_equal(
        make_harness(source, names[::-1]).simulate_estimates(range(17, 20), rows=[0]), whole[2:, 17:20]
    )


def test_rarely_used_global_generator_is_independent_of_batching(make_harness):
    source = "def rare(data): return np.random.normal() if data[0] > 2 else 0.0"
    whole = make_harness(source, ["rare"]).simulate_estimates(range(300))[0]
    used = np.flatnonzero(whole)
    assert 1 < len(used) < 20
    for replicate in used.tolist():
        assert (
            make_harness(source, ["rare"]).simulate_estimates(range(replicate, replicate + 1))
            == whole[replicate]
        )


def test_global_generator_is_not_advanced_by_other_threads(make_harness):
    source = """
        import threading, dask.sizeof
        def draw(n): return np.array([random.uniform(0, 1)])
        def noisy(data, busy):
            if busy:
                thread = threading.Thread(target=dask.sizeof.sizeof, args=(list(range(99)),))
                thread.start(), thread.join()
            return random.random()
    """
    busy, quiet = (source.replace(", busy", f", busy={flag}") for flag in (True, False))
    assert_array_equal(
        make_harness(busy, ["noisy"]).simulate_estimates(),
        make_harness(quiet, ["noisy"]).simulate_estimates(),
    )


def test_estimator_that_seeds_global_generator_affects_no_other(make_harness):
    source = """
        def draw(n): return np.random.normal(size=n)
        def seeds(data):
            np.random.seed(0)
            return np.random.normal()
        def noisy(data): return data.mean() + np.random.normal()
    """
    together = make_harness(source, ["seeds", "noisy"]).simulate_estimates()
    assert_array_equal(together[1], make_harness(source, ["noisy"]).simulate_estimates()[0])
    assert (together[0] == np.random.RandomState(0).normal()).all()


@pytest.mark.parametrize(
    "body",
    [
        "np.random.seed(1); return np.random.normal(size=n)",
        "rng = np.random.default_rng(1); return rng.normal(size=n)",
        "random.seed(1); return np.array([random.random()])",
        "from scipy import stats; return stats.norm.rvs(size=n, random_state=0)",
    ],
)
def test_simulate_raises_for_fixed_seed_in_generate(make_harness, body):
    with pytest.raises(UserCodeError, match="sets a fixed seed"):
        make_harness(f"def draw(rng, n): {body}").simulate_batch(range(1))


@pytest.mark.parametrize(
    "body",
    [
        "return np.random.default_rng(1).normal(size=n) + rng.normal(size=n)",
        "return np.random.default_rng().binomial(1, 1e-9, n)",
        "return np.random.default_rng(1).normal() + np.random.binomial(1, 1e-9, n)",
        "return np.ones(n)",
    ],
)
def test_simulate_accepts_fixed_design_and_rare_event(make_harness, body):
    assert np.isfinite(make_harness(f"def draw(rng, n): {body}").simulate_estimates()).all()


@pytest.mark.parametrize(
    "source",
    [
        "def mean(data, seen=[]): seen.append(data.mean()); return np.mean(seen) * len(seen)",
        "POOL = np.arange(99.0)\ndef draw(rng, n): rng.shuffle(POOL); return POOL[:n]",
        "def mean(data): return random.Random().random()",
    ],
)
@pytest.mark.parametrize("count", [1, 50])
def test_simulate_raises_for_state_between_calls(make_harness, source, count):
    with pytest.raises(UserCodeError, match="two different results"):
        make_harness(source).simulate_batch(range(count))


def test_simulate_accepts_cache_and_timing_output(make_harness):
    source = """
        import time
        CACHE = {}
        def mean(data):
            weights = CACHE.setdefault(len(data), np.full(len(data), 1 / len(data)))
            return {"estimate": weights @ data, "clock": time.perf_counter()}
    """
    assert np.allclose(make_harness(source).simulate_estimates(), make_harness().simulate_estimates())


def test_constant_drawn_on_import_is_reproducible(make_harness):
    source = "X = np.random.normal() + np.random.default_rng().normal()\ndef mean(data): return X"
    assert_array_equal(make_harness(source).simulate_estimates(), make_harness(source).simulate_estimates())


@pytest.mark.parametrize(
    ("wrap", "unwrap"),
    [
        ("x", "data"),
        ("(1, [x])", "data[1][0]"),
        ("{'x': x}", "data['x']"),
        ("Box(x)", "data.x"),
        ("pd.DataFrame({'x': [x]})", "data.x[0]"),
        ("lambda: x", "data()"),
        ("(item for item in [x])", "next(data)"),
    ],
)
def test_estimator_that_mutates_data_affects_no_other(make_harness, wrap, unwrap):
    source = f"""
        import dataclasses, pandas as pd
        @dataclasses.dataclass
        class Box:
            x: np.ndarray
        def draw(rng, n):
            x = rng.normal(size=n)
            return {wrap}
        def mutate_input(data):
            {unwrap}[:] = 9
            return 9
        def mean(data): return {unwrap}.mean()
    """
    assert_array_equal(
        make_harness(source, ["mutate_input", "mean"]).simulate_estimates()[1],
        make_harness().simulate_estimates()[0],
    )


def test_mutable_option_is_copied_for_each_call(make_harness):
    estimators = {"pop": {"use": "m.py:pop", "stack": {"value": [1, 2]}}}
    assert (
        make_harness("def pop(data, stack): return stack.pop()", estimators).simulate_estimates() == 2
    ).all()


def test_global_settings_are_restored_after_each_call(make_harness):
    source = """
        import warnings
        def strict(data):
            np.seterr(all="raise")
            warnings.simplefilter("error")
            return np.random.normal() + random.random()
        def lenient(data): return np.exp(-1 / np.float64(0))
    """
    before = np.geterr(), list(warnings.filters), random.getstate(), np.random.get_state()[1].tolist()
    batch = make_harness(source, ["strict", "lenient"]).simulate_batch()
    assert (batch.outputs["estimate"][1] == 0).all()
    assert [(incident.cell, incident.kind) for incident in batch.incidents] == [(1, "warning")] * 40
    assert before == (np.geterr(), warnings.filters, random.getstate(), np.random.get_state()[1].tolist())


def test_error_settings_made_on_import_apply_to_calls(make_harness):
    source = """
        import warnings
        warnings.simplefilter("error", UserWarning)
        np.seterr(divide="raise")
        def warns(data): warnings.warn("careful")
        def divides(data): return 1 / np.float64(0)
    """
    messages = get_messages(make_harness(source, ["warns", "divides"]).simulate_batch())
    assert {message.partition(":")[0] for message in messages} == {"UserWarning", "FloatingPointError"}


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("1 / 0", "ZeroDivisionError: division by zero"),
        ("__import__('sys').exit(3)", "SystemExit: 3"),
        ("np.nan", "faulty returned NaN"),
        ("np.ma.masked", "faulty returned NaN"),
        ("np.inf", "infinite estimate"),
        ("None", "returned None where a number is needed"),
        ("'1.5'", "type str"),
        ("1j", "type complex"),
        ("data", "array of shape (5,)"),
        ("(1.0, 2.0)", "a tuple"),
        ("{'estimate': np.nan, 'se': 1}", "returned NaN"),
        ("{'p_value': np.nan, 'steps': 3}", "returned NaN"),
        ("{'estimate': 1, 'se': -1}", "negative se"),
        ("{'estimate': 1, 'lower': 2, 'upper': 0}", "above the upper"),
        ("{'p_value': 5}", "outside [0, 1]"),
        ("{'estimate': 1, 'bias': 0}", "rename it"),
        ("{'estimate': 1, 'n': 5}", "rename it"),
        ("{'estimate': 1, 'how': 'well'}", "as its how"),
        ("open('unlisted.csv')", "`files:`"),
    ],
)
def test_invalid_result_fails_one_estimator_in_one_replicate(make_harness, expression, message):
    batch = make_harness(
        f"def faulty(data): return {expression} if data.mean() > 0 else data.mean()", ["faulty", "mean"]
    ).simulate_batch()
    faulty, mean = batch.outputs["estimate"]
    assert_array_equal(mean, make_harness().simulate_estimates()[0])
    assert_array_equal(faulty, np.where(mean > 0, np.nan, mean))
    failed = sorted((incident.cell, incident.replicate) for incident in batch.incidents)
    assert failed == [(0, index) for index in np.flatnonzero(mean > 0)]
    assert all(message in text for text in get_messages(batch))


def test_traceback_has_only_user_frames(make_harness):
    harness = make_harness(
        "def draw(rng, n):\n    raise KeyError('k')", {"a": "m.py:mean", "b": "numpy:median"}
    )
    incidents = harness.simulate_batch(range(1)).incidents
    assert [incident.cell for incident in incidents] == [0, 1]
    assert incidents[0].traceback.count("File ") == 1
    assert 'File "m.py", line 11, in draw' in incidents[0].traceback


def test_traceback_omits_frames_of_output_parser(make_harness):
    source = """
        class Result:
            def __array__(self, dtype=None, copy=None): raise KeyError("k")
        def mean(data): return Result()
    """
    (incident,) = make_harness(source).simulate_batch(range(1)).incidents
    assert incident.traceback.count("File ") == 1


def test_simulate_propagates_exception_with_debug(make_harness):
    with pytest.raises(KeyError):
        make_harness("def draw(rng, n): raise KeyError('k')").simulate_batch(debug=True)


def test_nan_standard_error_records_warning(make_harness):
    batch = make_harness("def mean(data): return {'estimate': 1, 'se': np.nan}").simulate_batch(range(2))
    assert get_messages(batch, "warning") == {"mean returned NaN as its se, which is left out"}
    assert not get_messages(batch)


def test_whole_number_type_is_independent_of_notation(make_harness):
    source = """
        def draw(rng, n, a: float, b=0.5): return [type(value) for value in (rng.normal(size=n).size, a, b)]
        def mean(data): return data == [int, float, float]
    """
    harnesses = [make_harness(source, factors={"n": n, "a": x, "b": x}) for n, x in ((1e3, 1), (1000, 1.0))]
    assert harnesses[0].cells[0].data_key == harnesses[1].cells[0].data_key
    assert all((harness.simulate_estimates(range(2)) == 1).all() for harness in harnesses)


def test_type_dependent_result_raises_unless_parameter_is_annotated(make_harness):
    source = """
        def draw(rng, n, mu):
            x = np.full(n, mu)
            x[:2] = rng.normal(size=2)
            return x
    """
    factors = {"n": 5.0, "mu": 0.0}
    with pytest.raises(UserCodeError, match="`mu: float` or `mu: int`"):
        make_harness(source, factors=factors).simulate_batch()
    assert (
        len(
            np.unique(
                make_harness(source.replace("mu)", "mu: float)", 1), factors=factors).simulate_estimates()
            )
        )
        == 40
    )
