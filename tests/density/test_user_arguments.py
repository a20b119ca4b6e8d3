"""User components of a density study receive their options as supplied."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from simstudy.engine.errors import ConfigError, UserCodeError
from tests.density.support import create_study, simulate_cells, simulate_single_cell

CODE = """
import numpy as np

class Shifted:
    def __init__(self, shift):
        self.mean = np.mean(2 * shift)

    def sample(self, rng, n):
        return rng.normal(self.mean, size=(n, 1))

    def pdf(self, x):
        return np.exp(-((x[:, 0] - self.mean) ** 2) / 2) / np.sqrt(2 * np.pi)

class Probability(Shifted):
    def __init__(self, p=0.25):
        self.mean = p

def sample_mean(sample, points):
    return np.full(len(points), sample.mean())

def doubled_length(sample, points, weights):
    return np.full(len(points), len(2 * weights))

class Truncating(Shifted):
    def __init__(self, shift):
        means = np.full(1, shift)
        means[0] += 0.5
        self.mean = means[0]

def truncating(sample, points, offset):
    estimates = np.full(len(points), offset)
    estimates[:] = 0.5
    return estimates

def truncating_distances(distances, offset):
    return truncating(None, [0], offset)[0]

def noisy(sample, points, rng, offset):
    return np.full(len(points), offset + rng.random())

def repeating(sample, points, count):
    return np.full(len(points), len(range(count)))

def minkowski(sample, points, p=2):
    return np.full(len(points), p)
"""
SIZES = {"dimensions": 1, "sample_sizes": 20}
SAMPLE_MEAN = {"e": "mine.py:sample_mean"}


@pytest.fixture(autouse=True)
def user_module(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(CODE)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("name", "option", "values"),
    [("Shifted", "shift", ([1.0], np.array([1.0]))), ("Probability", "p", (0.5, 1.5))],
)
def test_densities_with_one_stream_draw_their_own_samples(name, option, values):
    densities = {
        label: {"use": f"mine.py:{name}", option: value} for label, value in zip("ab", values, strict=True)
    }
    cells = simulate_cells(3, **SIZES, densities=densities, estimators=SAMPLE_MEAN)
    assert cells["b"]["estimate"] - cells["a"]["estimate"] == pytest.approx([1, 1, 1])


def test_estimator_option_keeps_its_type():
    estimators = {
        label: {"use": "mine.py:doubled_length", "weights": {"value": weights}}
        for label, weights in {"list": [1, 2], "array": np.array([1, 2])}.items()
    }
    cells = simulate_cells(1, **SIZES, estimators=estimators)
    assert_array_equal([cells["list"]["estimate"], cells["array"]["estimate"]], [[4], [2]])
    create_study(**SIZES, estimators=estimators).config.model_dump(mode="json", warnings="error")


@pytest.mark.parametrize(
    "keys", [{"estimators": {"e": "mine.py:minkowski"}}, {"densities": {"f": "mine.py:Probability"}}]
)
def test_default_named_like_the_dimension_raises(keys):
    with pytest.raises(ConfigError, match=r"has the default p=.*also the study's dimension"):
        create_study(**SIZES, **keys)


def test_option_overrides_the_dimension():
    assert (
        simulate_single_cell(1, **SIZES, estimators={"e": {"use": "mine.py:minkowski", "p": 2}})["estimate"]
        == 2
    )


def test_density_raises_when_int_and_float_options_differ():
    densities = {"f": {"use": "mine.py:Truncating", "shift": 1.0}}
    with pytest.raises(ConfigError, match=r"shift=1 and shift=1\.0"):
        simulate_cells(2, **SIZES, densities=densities, estimators=SAMPLE_MEAN)


@pytest.mark.parametrize(
    "entry", [{"use": "mine.py:truncating"}, {"use": "mine.py:truncating_distances", "reach": {"k": 3}}]
)
def test_estimator_raises_when_int_and_float_options_differ(entry):
    with pytest.raises(UserCodeError, match=r"offset=1 and offset=1\.0"):
        simulate_cells(2, **SIZES, estimators={"e": entry | {"offset": 1.0}})


@pytest.mark.parametrize(("name", "option"), [("noisy", "offset"), ("repeating", "count")])
def test_number_type_check_leaves_estimates_unchanged(name, option):
    as_int, as_float = (
        simulate_cells(3, **SIZES, estimators={"e": {"use": f"mine.py:{name}", option: value}})
        for value in (2, 2.0)
    )
    for label, cell in as_int.items():
        assert (cell["estimate"] >= 2).all()
        assert_array_equal(as_float[label]["estimate"], cell["estimate"])
