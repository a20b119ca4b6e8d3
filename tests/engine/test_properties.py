"""After any sequence of runs and kills, each cell equals a new run of its largest requested count."""

import itertools
import threading
from contextlib import contextmanager, suppress
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from simstudy.engine.run import recorder, sizing
from simstudy.engine.store import open_dataset
from simstudy.engine.store.backend import LocalBackend
from tests.engine import fake_study
from tests.engine.fake_study import assert_datasets_equal

ESTIMATORS = {"plain": {}, "flaky": {"fail_every": 5}, "late": {"extra_from": 1100, "shift": 2}}


class Killed(BaseException):
    pass


@contextmanager
def kill_after(change_count):
    """Simulate SIGKILL: every write or deletion after the first `change_count` raises `Killed`."""
    counter, lock = itertools.count(), threading.Lock()

    def with_fault_injection(method):
        def change_file(self, key, *content):
            with lock:
                if not key.endswith("lease") and next(counter) >= change_count:
                    raise Killed
            method(self, key, *content)

        return change_file

    with (
        mock.patch.multiple(
            LocalBackend,
            write=with_fault_injection(LocalBackend.write),
            delete=with_fault_injection(LocalBackend.delete),
        ),
        mock.patch.object(recorder, "FLUSH_SECONDS", 0),
        mock.patch.object(sizing, "TASK_VALUES", 1500),
        suppress(Killed),
    ):
        yield


def check_cell(cell, options):
    """Check the committed replicates and any current metrics, and return the expected failure count."""
    count = cell.attempted.item()
    expected = (
        fake_study.generate_noise(cell.draw.item(), range(count)) + options.get("shift", 0)
        if count
        else np.empty(0)
    )
    if "fail_every" in options:
        expected[:: options["fail_every"]] = np.nan
    np.testing.assert_array_equal(cell.estimate[:count], expected)
    values = expected[np.isfinite(expected)]
    if cell.summarised == count and len(values) > 1:
        assert cell.bias == pytest.approx(values.mean(), rel=1e-12)
        assert cell.bias_mcse == pytest.approx(values.std(ddof=1) / np.sqrt(len(values)), rel=1e-12)
        assert cell.variance == pytest.approx(values.var(ddof=1), rel=1e-12)
    return np.isnan(expected).sum()


@np.errstate(all="ignore")
def assert_metrics_paired(dataset):
    """Each stored bias, and its standard error, are those of the first `bias_count` replicates."""
    values = dataset.estimate.where(dataset.estimate.notnull().cumsum("replicate") <= dataset.bias_count)
    has_value = dataset.bias.notnull().values
    bias = values.mean("replicate") - dataset.truth
    mcse = values.std("replicate", ddof=1) / np.sqrt(dataset.bias_count)
    np.testing.assert_allclose(dataset.bias.values[has_value], bias.values[has_value], rtol=1e-9)
    np.testing.assert_allclose(dataset.bias_mcse.values[has_value], mcse.values[has_value], rtol=1e-9)


def iterate_cells(dataset):
    for n, name in itertools.product(dataset.n.values, dataset.estimator.values):
        yield (n, name), dataset.sel(n=n, estimator=name)


steps = st.fixed_dictionaries(
    {
        "replicates": st.sampled_from([1, 40, 1024, 1500, 2300]),
        "n": st.lists(st.sampled_from([1, 2, 0.5]), min_size=1, unique=True),
        "estimators": st.lists(st.sampled_from(list(ESTIMATORS)), min_size=1, unique=True),
        "kill": st.none() | st.integers(0, 120),
    }
)


@settings(max_examples=15)
@given(st.lists(steps, min_size=2, max_size=4))
def test_store_keeps_replicates_through_any_runs_and_kills(run, tmp_path_factory, sequence):
    store, previous_counts = tmp_path_factory.mktemp("sequence") / "study.zarr", {}
    for step in [*sequence, {**sequence[0], "kill": None}]:
        config = {**step, "estimators": {name: ESTIMATORS[name] for name in step["estimators"]}}
        kill = config.pop("kill")
        with kill_after(np.inf if kill is None else kill):
            run(store, **config)
        if not (store / "zarr.json").exists():
            continue
        for (n, name), cell in iterate_cells(open_dataset(store).load()):
            failed, count = check_cell(cell, ESTIMATORS[name]), cell.attempted.item()
            requested = step["replicates"] if n in step["n"] and name in step["estimators"] else 0
            before = previous_counts.get((n, name), 0)
            assert before <= count <= max(before, requested)
            previous_counts[n, name] = count
            if kill is None:
                assert (count, cell.summarised, cell.failed) == (max(before, requested), count, failed)
                assert cell.estimate[count:].isnull().all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        {
            "replicates": 1300,
            "n": [0.5, 1],
            "scenario": ["base", "other"],
            "metrics": ["bias", "variance", "mse"],
        },
        {"estimators": {**ESTIMATORS, "flaky": {"fail_every": 3, "shift": 1}}, "redo": True},
        {
            "estimators": {
                "renamed" if name == "flaky" else name: options for name, options in ESTIMATORS.items()
            }
        },
        {"replicates": {"min": 900, "max": 5000, "until": {"bias": {"absolute": 0.028}}}, "truth": 1},
    ],
    ids=["extend", "redo", "rename", "precision"],
)
def test_run_recovers_from_kill_before_every_write(run, run_in_new_store, tmp_path, change):
    first = {"replicates": 1050, "n": [1], "estimators": ESTIMATORS}
    second = {**first, **change}
    expected = run_in_new_store(**second)
    for change_count in itertools.count():
        store, finished = tmp_path / f"{change_count}.zarr", False
        run(store, **first)
        with kill_after(change_count):
            run(store, **second)
            finished = True
        assert_metrics_paired(open_dataset(store).load())
        assert_datasets_equal(run(store, **second), expected)
        if finished:
            break
    assert change_count > 10
