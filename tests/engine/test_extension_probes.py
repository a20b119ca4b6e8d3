"""A run that adds to a store first recomputes one stored replicate of each estimator."""

import pytest

from simstudy.engine.errors import StoreConflictError
from simstudy.engine.store import open_dataset
from tests.engine.fake_study import assert_datasets_equal

ESTIMATORS = {"plain": {}, "flaky": {"fail_every": 3}}
STORED = {"replicates": 100, "n": [1, 2], "estimators": ESTIMATORS}


@pytest.mark.parametrize(
    "change",
    [
        {"replicates": 101},
        {"n": [1, 2, 3]},
        {"n": [3]},
        {"scenario": ["base", "other"]},
        {"estimators": {**ESTIMATORS, "added": {"shift": 1}}},
        {"replicates": {"min": 200, "max": 300, "until": {"bias": {"absolute": 1}}}},
    ],
    ids=["replicates", "added label", "replaced label", "added axis", "added estimator", "stopping rule"],
)
def test_run_with_untracked_change_raises_and_keeps_store(run, store, change):
    before = run(store, **STORED)
    with pytest.raises(
        StoreConflictError, match=r"(?s)not reproduced.*estimator=\w+: estimate of replicate 9\d was"
    ):
        run(store, drift=100, **STORED | change)
    assert_datasets_equal(open_dataset(store), before)


def test_run_verifies_latest_completed_replicate_of_each_estimator(run, store, simulated):
    run(store, **STORED)
    simulated.clear()
    run(store, **STORED | {"replicates": 101})
    verified = sorted((replicates.start, options) for options, replicates in simulated if replicates[0] < 100)
    assert verified == [(98, {"fail_every": 3}), (99, {})]


def test_run_verifies_nonzero_replicate(run, store, simulated):
    estimators = {"rare": {"rare": 2}}
    estimates = run(store, replicates=200, estimators=estimators).estimate.values.ravel()
    assert estimates[-1] == 0
    simulated.clear()
    run(store, replicates=201, estimators=estimators)
    assert estimates[simulated[0][1].start] == 1


def test_run_with_nothing_to_add_verifies_nothing(run, store, simulated):
    run(store, **STORED)
    simulated.clear()
    run(store, **STORED)
    assert not simulated


def test_redo_after_untracked_change_discards_omitted_cells_too(run, run_in_new_store, store):
    run(store, **STORED)
    changed = STORED | {"n": [1], "drift": 100}
    redone = run(store, redo=True, **changed)
    assert (redone.attempted.sel(n=2) == 0).all()
    assert_datasets_equal(redone.sel(n=[1]), run_in_new_store(**changed))
