"""Every entry point selects cells by the same rules."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import simstudy
from simstudy.analysis import Results
from simstudy.engine import grid
from simstudy.engine.config import read_document
from simstudy.engine.run import forecast, pilot
from simstudy.engine.run.replay import replay_cells
from simstudy.engine.selection import SelectionError, match_labels
from tests.analysis.datasets import build_dataset
from tests.engine.fake_study import FakeStudy

AXES = {
    "n": [100, 1000],
    "version": ["3.1", "3.10"],
    "point": ["line[x=0]", "line[x=1]"],
    "estimator": ["knn[a=1]", "knn[a=2]", "kde[a=3,x=1]"],
}


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ({"n": "1e3"}, [False, True]),
        ({"n": {1000}}, [False, True]),
        ({"n": np.array(1000.0)}, [False, True]),
        ({"n": pd.Series([1000])}, [False, True]),
        ({"n": xr.DataArray([1000])}, [False, True]),
        ({"n": range(100, 1001, 900)}, [True, True]),
        ({"version": "3.10"}, [False, True]),
        ({"version": "3.1"}, [True, False]),
        ({"estimator": "knn"}, [True, True, False]),
        ({"estimator": "knn", "a": ["2.0", 3]}, [False, True, False]),
    ],
)
def test_match_labels_returns_mask(where, expected):
    (mask,) = match_labels(AXES, where).values()
    assert mask.tolist() == expected


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"n": 10000}, "n = 10000 matches nothing"),
        ({"n": [100, 999]}, "n = 999 matches nothing"),
        ({"estimator": ["knn", "kdee"]}, "estimator = kdee matches nothing"),
        ({"a": 4}, "a = 4 matches nothing; choices: 1, 2, 3"),
        ({"n": []}, "n needs at least one value"),
        ({"estimator": "knn", "a": 3}, "no estimator matches all of estimator, a"),
        ({"x": 1}, "swept option of both point and estimator"),
        ({"version": "3.100"}, "version = 3.100 is ambiguous"),
    ],
)
def test_invalid_selection_raises_in_where_and_exclude(where, message):
    with pytest.raises(SelectionError, match=message):
        match_labels(AXES, where)
    with pytest.raises(simstudy.ConfigError, match=rf"exclude\[0\].*{message}"):
        grid.compute_exclusion_mask(read_document({"exclude": [where]}), AXES, [where])


def test_status_replay_and_select_reject_one_unmatched_value(run, store):
    config, where = {"replicates": 10, "n": [5, 6]}, {"n": [5, 999]}
    results = Results(run(store, **config))
    with pytest.raises(SelectionError, match="n = 999"):
        simstudy.status(store, where)
    with pytest.raises(SelectionError, match="n = 999"):
        replay_cells(FakeStudy(**config), store, where, 0)
    with pytest.raises(SelectionError, match="n = 999"):
        results.select(where=where)
    assert simstudy.status(store, {"n": 5}).attempted == 10


def test_select_accepts_where_as_mapping_or_factor():
    axes = {"where": ["left", "right"], "n": [5, 6], "estimator": ["mean"]}
    results = Results(build_dataset(axes, np.arange(12.0).reshape(2, 2, 1, 3)))
    assert results.select(where={"n": 5}).dataset["n"].values.tolist() == [5]
    assert results.select(where="left").dataset["where"].values.tolist() == ["left"]
    assert results.select(where=None).dataset.sizes == results.dataset.sizes


def test_plan_is_marked_partial_when_pilot_misses_groups(store, monkeypatch):
    study = FakeStudy(replicates=10, n=[1, 2, 3], estimators={"plain": {}, "none": {"absent": True}})
    assert "partial" not in str(forecast.forecast_run(study, store)).replace(str(store), "")
    monkeypatch.setattr(pilot, "PILOT_SECONDS", 0)
    plan = forecast.forecast_run(study, store)
    assert plan.is_partial
    assert "This plan is partial: the other 2 groups" in str(plan)
    assert "At least 1 not run" in str(plan)
    assert "at most 50 replicates" in str(plan)
