"""Metrics computed on demand equal those that a run stores."""

import pytest
import xarray as xr

import simstudy
from simstudy.analysis import Results
from simstudy.analysis.metrics import add_missing_metrics
from simstudy.catalog import BUILTIN_METRICS
from tests.analysis.datasets import build_dataset

SOURCE = """
def generate(rng, n):
    return rng.normal(size=n)

def fit_mean(x):
    return {"estimate": x.mean(), "se": x.std(ddof=1) / len(x) ** 0.5, "df": 4 if x[0] < 0 else None}

def fit_first(x):
    if x[1] > 1:
        raise ValueError("no fit")
    return {"estimate": x[0], "lower": x[0] - 2, "upper": x[0] + 1 + abs(x[1]), "p_value": abs(x[2]) % 0.2}
"""
CUSTOM_CONFIG = """
factors: {n: [9, 5]}
generate: model.py:generate
truth: 0.1
null_value: 0
estimators: {mean: model.py:fit_mean, first: model.py:fit_first}
"""
DENSITY_CONFIG = """
densities: {normal: {family: normal}}
dimensions: [1]
sample_sizes: [200]
points: {inside: [0.5]}
regions: {core: {box: [-1, 1]}}
estimators: {knn: {kind: knn}}
"""


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    directory = tmp_path_factory.mktemp("stored_metrics")
    (directory / "model.py").write_text(SOURCE)
    datasets = []
    for name, config in {"custom": CUSTOM_CONFIG, "density": DENSITY_CONFIG}.items():
        path = directory / f"{name}.yaml"
        path.write_text(f"{config}seed: 1\nreplicates: 40\nmetrics: [{', '.join(BUILTIN_METRICS)}]\n")
        datasets.append(simstudy.run(path, workers=1, quiet=True).dataset)
    return datasets


@pytest.mark.parametrize("name", BUILTIN_METRICS)
def test_on_demand_metric_equals_stored_metric(datasets, name):
    assert any(dataset[name].notnull().any() for dataset in datasets)
    for stored in datasets:
        names = [name + suffix for suffix in ("", "_mcse", "_count", "_method") if name + suffix in stored]
        computed = add_missing_metrics(Results(stored.drop_vars(names)).dataset, [name])
        xr.testing.assert_identical(computed[names], stored[names])


def test_build_dataset_has_the_layout_of_a_store(datasets):
    stored = datasets[0]
    built = build_dataset({"n": [5], "estimator": ["a"]}, stored["estimate"].values[:1, :1])
    for name, variable in built.data_vars.items():
        assert (variable.dims, variable.attrs["role"]) == (stored[name].dims, stored[name].attrs["role"]), (
            name
        )
