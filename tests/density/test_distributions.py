"""The contract of `Density`, tested for every family in `FAMILIES`."""

import json
import math
from functools import cache

import numpy as np
import pytest
from scipy import stats

from simstudy.density.config.densities import FAMILIES, load_catalogue
from simstudy.density.distributions.distance_table import build_distance_table
from simstudy.density.errors import UnsupportedCellError
from simstudy.density.norms import normalize_to_triangular
from simstudy.engine.hashing import compute_digest
from tests.density.support import compute_ball_volume, compute_z_score, simulate_single_cell

CORRELATED = [[1, 0.8], [0.8, 2]]
CASES = [
    ({"family": "normal", "mean": 0.2, "covariance": CORRELATED}, [0.5, -0.3]),
    (
        {
            "family": "normal_mixture",
            "weights": [0.6, 0.4],
            "means": [0, [1.5, 0, 1]],
            "covariances": [{"leading": CORRELATED}, 0.25],
        },
        [0.9, 0.1, 0.5],
    ),
    *(({"family": "marron_wand", "name": name}, [0.13]) for name in load_catalogue("marron_wand")),
    *(({"family": "wand_jones", "number": number}, [0.8, 0.3]) for number in range(1, 13)),
    ({"family": "student_t", "df": 3, "scale": CORRELATED}, [1, -0.5]),
    ({"family": "student_t", "df": 1}, [4]),
    ({"family": "uniform", "box": [[0, 1], [-1, 2]]}, [0.4, 0.5]),
    ({"family": "uniform"}, [0.1]),
    ({"family": "newtonian", "radius": 2}, [0.5, 0.2, 0]),
    ({"family": "scipy", "name": "gamma", "a": 3, "scale": 0.5}, [1.3]),
    ({"family": "scipy", "name": "logistic"}, [0.4, -1]),
]


UNAVAILABLE_MODES = {"uniform": "no single mode", "newtonian": "infinite at its mode"}


def build_density(entry, p):
    return FAMILIES[entry["family"]].model_validate(entry).build_density(p)


@cache
def build_case(index):
    entry, z = CASES[index]
    density = build_density(entry, len(z))
    return density, np.array(z, dtype=float), density.draw_sample(compute_digest(entry), 0, 100_000).T


def parametrize_cases(predicate=lambda family, p: True):
    """Parametrize `case` with the entries of CASES for which `predicate(family, p)` holds."""
    parameters = [
        pytest.param(index, id="-".join(str(value) for value in list(entry.values())[:2])[:40])
        for index, (entry, z) in enumerate(CASES)
        if predicate(entry["family"], len(z))
    ]
    return pytest.mark.parametrize("case", parameters, indirect=True)


@pytest.fixture
def case(request):
    return build_case(request.param)


def has_distance_cdf(family, p):
    return family != "scipy" or p == 1


def make_skewed_norm(p):
    return normalize_to_triangular(np.eye(p) + np.tri(p).T / 2)


def evaluate_pdf(density, x):
    return np.exp(density.evaluate_log_density(np.atleast_2d(x)))


def integrate_over_ball(density, z, norm, radius):
    """Return the density's integral over a ball, and the standard error of 8 scrambled Sobol' rules."""
    p, masses = density.p, []
    for seed in range(8):
        unit = stats.qmc.Sobol(p + 1, rng=seed).random_base2(13)
        direction = stats.norm.ppf(unit[:, 1:].clip(1e-12))
        offsets = direction / np.linalg.norm(direction, axis=1, keepdims=True) * unit[:, :1] ** (1 / p)
        masses.append(
            evaluate_pdf(density, z + radius * offsets @ np.linalg.inv(norm).T).mean()
            * compute_ball_volume(p)
            * radius**p
        )
    return np.mean(masses), np.std(masses, ddof=1) / math.sqrt(8)


def test_cases_cover_every_registered_family():
    assert {entry["family"] for entry, _ in CASES} == set(FAMILIES)


@parametrize_cases()
def test_density_integrates_to_one(case):
    density, _, sample = case
    proposal = stats.multivariate_t(np.median(sample, axis=0), np.diag(stats.iqr(sample, axis=0) ** 2), df=1)
    x = proposal.rvs(200_000, random_state=1).reshape(-1, density.p)
    ratios = evaluate_pdf(density, x) / proposal.pdf(x)
    assert abs(compute_z_score(ratios, 1)) < 5
    assert abs(compute_z_score(ratios, 1.1)) > 5


@parametrize_cases()
def test_compute_curvature_matches_finite_differences(case):
    density, z, _ = case
    h, axes = 1e-4, np.eye(density.p)
    signs = [(1, 1), (1, -1), (-1, 1), (-1, -1)]
    expected = [
        [
            sum(s * t * evaluate_pdf(density, z + h * (s * u + t * v))[0] for s, t in signs) / (4 * h * h)
            for u in axes
        ]
        for v in axes
    ]
    np.testing.assert_allclose(
        density.compute_curvature(z[None]).relative[0],
        expected / evaluate_pdf(density, z),
        rtol=1e-4,
        atol=1e-5,
    )


@parametrize_cases()
def test_sampler_and_distance_cdf_match_density(case):
    density, z, sample = case
    norms = [np.eye(density.p)] if density.p == 1 else [np.eye(density.p), make_skewed_norm(density.p)]
    for norm in norms:
        distribution = density.get_distance_distribution(z, norm)
        squared_distances = (((sample - z) @ norm.T) ** 2).sum(axis=1)
        for radius in np.sqrt(np.quantile(squared_distances, [0.01, 0.1, 0.6])):
            mass, error = integrate_over_ball(density, z, norm, radius)
            standard_error = math.hypot(error, math.sqrt(mass * (1 - mass) / len(sample)))
            assert abs(np.mean(squared_distances <= radius**2) - mass) < 5 * standard_error
            if distribution and radius**2 <= distribution.limit:
                assert distribution.cdf(np.array([radius**2]))[0] == pytest.approx(mass, abs=8 * error + 1e-9)


@parametrize_cases()
def test_draw_sample_depends_on_key_and_replicate(case):
    density, _, _ = case
    key = compute_digest("first")
    sample = density.draw_sample(key, 3, 50)
    assert sample.shape == (density.p, 50)
    np.testing.assert_array_equal(density.draw_sample(key, 3, 50), sample)
    assert not np.isin(density.draw_sample(key, 4, 50), sample).any()
    assert not np.isin(density.draw_sample(compute_digest("second"), 3, 50), sample).any()


def test_definitions_are_distinct_json():
    densities = [build_density(entry, len(z)) for entry, z in CASES]
    assert len({json.dumps(density.definition, allow_nan=False) for density in densities}) == len(CASES)
    assert len(set(densities)) == len(CASES)
    assert densities == [build_density(entry, len(z)) for entry, z in CASES]


@parametrize_cases(has_distance_cdf)
def test_distance_table_inverts_cdf_in_far_left_tail(case):
    density, z, _ = case
    distribution = density.get_distance_distribution(z, np.eye(density.p))
    table = build_distance_table(distribution, density.p)
    hazards = np.geomspace(1e-15, min(table.max_hazard, 5), 300)
    np.testing.assert_allclose(
        distribution.cdf(table.evaluate_squared_distance(hazards)), -np.expm1(-hazards), rtol=1e-9
    )
    volume = compute_ball_volume(density.p) * table.evaluate_squared_distance(1e-15) ** (density.p / 2)
    assert volume * evaluate_pdf(density, z)[0] == pytest.approx(1e-15, rel=1e-7, abs=0)


@parametrize_cases(lambda family, p: not has_distance_cdf(family, p))
def test_get_distance_distribution_without_formula_returns_none(case):
    density, z, _ = case
    assert density.get_distance_distribution(z, np.eye(density.p)) is None


@parametrize_cases(lambda family, p: family not in UNAVAILABLE_MODES)
def test_find_mode_has_higher_density_than_sample(case):
    density, _, sample = case
    log_density = density.evaluate_log_density(density.find_mode()[None])[0]
    assert log_density >= density.evaluate_log_density(sample).max() - 1e-12


@parametrize_cases(lambda family, p: family in UNAVAILABLE_MODES)
def test_find_mode_without_unique_finite_mode_raises(case):
    density, _, _ = case
    with pytest.raises(UnsupportedCellError, match=UNAVAILABLE_MODES[density.definition["family"]]):
        density.find_mode()


@pytest.mark.parametrize("p", [1, 2, 16, 64])
@pytest.mark.parametrize("shift", [0, 0.3, 2])
def test_normal_distance_table_matches_noncentral_chi_square(p, shift):
    density = build_density({"family": "normal"}, p)
    distribution = stats.ncx2(p, p * shift**2) if shift else stats.chi2(p)
    probabilities = np.geomspace(1e-13, 0.999, 60)
    table = build_distance_table(density.get_distance_distribution(np.full(p, shift), np.eye(p)), p)
    np.testing.assert_allclose(
        distribution.cdf(table.evaluate_squared_distance(-np.log1p(-probabilities))), probabilities, rtol=2e-9
    )


@pytest.mark.parametrize(("p", "df"), [(1, 0.5), (3, 4), (20, 2), (2, 1e5)])
def test_student_t_distance_cdf_at_centre_matches_f_distribution(p, df):
    density = build_density({"family": "student_t", "df": df}, p)
    squared = p * stats.f(p, df).ppf(np.geomspace(1e-13, 0.999, 40))
    np.testing.assert_allclose(
        density.get_distance_distribution(np.zeros(p), np.eye(p)).cdf(squared),
        stats.f(p, df).cdf(squared / p),
        rtol=1e-9,
    )


@pytest.mark.parametrize(
    ("density", "z", "k", "sampler"),
    [
        ("uniform", 0.5, 10, "local"),
        ("uniform", 0.02, 10, "full"),
        ({"family": "scipy", "name": "logistic"}, 0, 10, "full"),
        ({"family": "student_t", "df": 3}, 0, 1000, "local"),
        ({"family": "normal", "covariance": [1, 1e-9]}, 0, 900, "full"),
    ],
)
def test_auto_sampler_is_local_only_within_distance_table(density, z, k, sampler):
    cell = simulate_single_cell(
        2,
        dimensions=2,
        sample_sizes=1000,
        densities={"f": density},
        points={"z": z},
        estimators={"e": {"kind": "knn", "k": k}},
    )
    assert cell["sampler"] == sampler
    assert np.isfinite(cell["estimate"]).all()


def simulate_at_mode(parameters):
    densities, estimators = {"f": {"family": "scipy", **parameters}}, {"e": {"kind": "knn", "k": 5}}
    return simulate_single_cell(
        dimensions=1, sample_sizes=100, densities=densities, points={"z": "mode"}, estimators=estimators
    )


@pytest.mark.parametrize(
    ("parameters", "expected"), [({"name": "expon"}, 0), ({"name": "laplace", "loc": 2}, 2)]
)
def test_find_mode_locates_nondifferentiable_maximum(parameters, expected):
    cell = simulate_at_mode(parameters)
    assert float(cell["z"].strip("[]")) == pytest.approx(expected, abs=1e-8)
    assert "not twice differentiable" in cell.note


@pytest.mark.parametrize(
    ("parameters", "reason"), [({"name": "gamma", "a": 0.5}, "infinite"), ({"name": "uniform"}, "flat")]
)
def test_unbounded_or_flat_mode_sets_note(parameters, reason):
    assert reason in simulate_at_mode(parameters).note
