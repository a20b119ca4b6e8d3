"""Code as it is commonly written: model formulas, objects as arguments, process pools and large files."""

import io
import pickle

import cloudpickle
import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import Lasso, Ridge

import simstudy
from simstudy.custom.study import CustomStudy
from simstudy.engine.config import read_document
from simstudy.engine.local_file import RemotePickler

NOTEBOOK = """
import numpy as np, pandas as pd, statsmodels.formula.api as smf

def double(values):
    return 2 * values

def generate(rng):
    x = rng.uniform(1, 2, 20)
    return pd.DataFrame({"x": x, "y": 3 * np.log(x) + 8 * x})

def fit(data):
    return smf.ols("y ~ np.log(x) + double(x)", data).fit().params.iloc[1:].sum()
"""
POOLS = """
import multiprocessing
import joblib
from helpers import SCALE

def scale(value):
    return SCALE * value

def generate(rng):
    return [1, 2, 3]

def use_multiprocessing(data):
    with multiprocessing.Pool(1) as pool:
        return sum(pool.map(scale, data))

def use_joblib(data):
    return sum(joblib.Parallel(n_jobs=2)(joblib.delayed(scale)(value) for value in data))
"""


def run_study(tmp_path, **keys):
    config = {"seed": 1, "replicates": 2, "truth": 0} | keys
    return simstudy.run(config, store=tmp_path / "study.zarr", workers=1, quiet=True).dataset


def draw_regression(rng, noise):
    x = rng.normal(size=(30, 1))
    return x, x[:, 0] + noise.rvs(size=30)


def fit_model(data, model):
    assert not hasattr(model, "coef_")
    return model.fit(*data).coef_[0]


@pytest.mark.slow
def test_formula_can_name_notebook_globals(tmp_path):
    scope = {"__name__": "__main__"}
    exec(NOTEBOOK, scope)
    dataset = run_study(tmp_path, generate=scope["generate"], estimators={"ols": scope["fit"]})
    np.testing.assert_allclose(dataset["estimate"], 7)


def test_objects_serve_as_options_and_scenario_arguments(tmp_path):
    def run_with(models, replicates):
        estimators = {"fit": {"use": fit_model, "model": models}}
        scenarios = {"normal": {"noise": stats.norm(0, 0.1)}}
        return run_study(
            tmp_path,
            generate=draw_regression,
            scenarios=scenarios,
            estimators=estimators,
            replicates=replicates,
        )

    first = run_with([Lasso(alpha=100), Ridge(alpha=0.5)], 3)["estimate"].load()
    lasso, ridge = first.squeeze()
    assert lasso["estimator"].item().startswith("fit[model=Lasso(alpha=100)#")
    assert (lasso == 0).all()
    assert np.abs(ridge - 1).max() < 0.2
    assert len(set(ridge.values)) == 3
    extended = run_with([Lasso(alpha=100), Ridge(alpha=0.5)], 4)
    assert extended["estimate"].isel(replicate=slice(3)).equals(first)


def test_object_with_its_own_generator_raises():
    (noise := stats.norm()).random_state = np.random.default_rng(1)
    config = {"seed": 1, "replicates": 2, "generate": draw_regression, "estimators": {"e": len}}
    with pytest.raises(simstudy.ConfigError, match="holds a random generator"):
        CustomStudy(read_document(config | {"scenarios": {"s": {"noise": noise}}}))


@pytest.mark.slow
def test_estimators_can_use_process_pools(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pools.py").write_text(POOLS)
    (tmp_path / "helpers.py").write_text("SCALE = 10")
    estimators = {name: {"use": f"pools.py:use_{name}"} for name in ("multiprocessing", "joblib")}
    dataset = run_study(tmp_path, generate="pools.py:generate", estimators=estimators, timeout=100)
    assert (dataset["estimate"] == 60).all()


def test_large_file_stays_out_of_local_pickle_and_ignores_later_edits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "large.bin").write_bytes(b"x" * 3_000_000)
    (tmp_path / "methods.py").write_text("def generate(rng): return open('large.bin').read()")
    config = {"seed": 1, "replicates": 1, "generate": "methods.py:generate", "files": ["large.bin"]}
    study = CustomStudy(read_document(config | {"estimators": {"size": lambda data: len(data)}}))
    (tmp_path / "large.bin").write_bytes(b"")
    assert len(cloudpickle.dumps(study.simulator)) < 100_000
    RemotePickler(buffer := io.BytesIO()).dump(study.simulator)
    assert len(buffer.getvalue()) > 3_000_000
    simulator = pickle.loads(buffer.getvalue())
    (prepared,) = simulator.prepare_cells(study.list_cells(study.build_design(None)))
    assert simulator.simulate_replicates([prepared.plan], range(1)).outputs["estimate"] == 3_000_000
