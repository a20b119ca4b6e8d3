import numpy as np
import pandas as pd
import pytest
from scipy import stats

from simstudy.analysis import Results
from simstudy.analysis.cells import BASIS_PREFIX, NoApplicableCellsError
from simstudy.analysis.diagnostics.intervals import FAMILYWISE_ERROR_RATE, compute_interval
from simstudy.engine.errors import InvalidArgumentError
from simstudy.engine.metrics import METRICS, Replicates
from tests.analysis.datasets import build_dataset, build_density_results, make_theory_attributes

# A sampler, and the mean and variance of its distribution.
DISTRIBUTIONS = {
    "normal": (lambda rng, size: rng.normal(0.5, 1, size), 0.5, 1),
    "knn, k = 5": (lambda rng, size: 5 / rng.standard_gamma(5, size), 5 / 4, 25 / 48),
    "knn, k = 20": (lambda rng, size: 20 / rng.standard_gamma(20, size), 20 / 19, 400 / 361 / 18),
    "a ball empty 98% of the time": (
        lambda rng, size: 100 * rng.random(size) * (rng.random(size) < 0.02),
        1,
        200 / 3 - 1,
    ),
}


METRIC_NAMES = ("bias", "variance", "mse")


def simulate_cells(distribution, cell_count, replicate_count, seed=1):
    """Return the metrics and exact values of independent cells whose truth is 1."""
    draw_estimates, mean, variance = DISTRIBUTIONS[distribution]
    estimates = draw_estimates(np.random.default_rng(seed), (cell_count, replicate_count))
    cells = [Replicates({"estimate": row}, {"truth": 1.0}) for row in estimates]
    columns = make_theory_attributes("exact", mean - 1, variance)
    for name in METRIC_NAMES:
        columns[name], columns[f"{name}_mcse"] = np.transpose([METRICS[name].compute(cell) for cell in cells])
        columns[f"{BASIS_PREFIX}{name}_count"] = replicate_count
    return pd.DataFrame(columns)


def count_misses(cells, metric, low, high):
    return np.count_nonzero((cells[f"{metric}_exact"] < low) | (cells[f"{metric}_exact"] > high))


# The interval's constant was chosen for knn with k = 5, the most skewed of these.
@pytest.mark.parametrize(
    "distribution",
    [name if name == "knn, k = 5" else pytest.param(name, marks=pytest.mark.slow) for name in DISTRIBUTIONS],
)
@pytest.mark.parametrize("replicate_count", [20, 200])
def test_compute_interval_keeps_level_at_small_tail_probability(distribution, replicate_count):
    cells, tail = simulate_cells(distribution, 20_000, replicate_count), 2.5e-4
    expected = 2 * tail * len(cells)
    for metric in METRIC_NAMES:
        miss_count = count_misses(cells, metric, *compute_interval(cells, metric, tail))
        assert miss_count < expected + 5 * np.sqrt(expected), metric


def test_level_check_rejects_symmetric_interval():
    cells, expected = simulate_cells("knn, k = 20", 20_000, 200), 10
    half_width = 3.48 * cells["variance_mcse"]
    miss_count = count_misses(
        cells, "variance", cells["variance"] - half_width, cells["variance"] + half_width
    )
    assert miss_count > expected + 5 * np.sqrt(expected)


def test_agreement_interval_of_bias_matches_scipy_t_interval():
    estimate = np.random.default_rng(1).normal(2, 1, (1, 30))
    frame = Results(build_dataset({"estimator": ["a"]}, estimate, ["bias"], bias_exact=2.0)).agreement().frame
    expected = stats.ttest_1samp(estimate[0], 0).confidence_interval(0.99)
    np.testing.assert_allclose(2 * frame.loc[0, ["ratio_low", "ratio_high"]].astype(float), expected)


def test_rates_slope_matches_scipy_regression():
    sizes = [10, 30, 1000, 5000]
    estimate = np.random.default_rng(1).standard_normal((4, 1, 50)) / np.sqrt(sizes)[:, None, None]
    frame = Results(build_dataset({"n": sizes, "estimator": ["a"]}, estimate, ["mse"])).rates().frame
    expected = stats.linregress(np.log(sizes), np.log(np.square(estimate).mean(axis=(1, 2))))
    assert frame["slope"].item() == pytest.approx(expected.slope, rel=1e-12)


def test_agreement_of_many_correct_cells_raises_no_alarm():
    sample, mean, variance = DISTRIBUTIONS["knn, k = 20"]
    estimate = sample(np.random.default_rng(1), (2000, 1, 200))
    dataset = build_dataset(
        {"n": range(2000), "estimator": ["knn"]},
        estimate,
        truth=1.0,
        **make_theory_attributes("exact", mean - 1, variance),
    )
    table = Results(dataset).agreement()
    assert "agrees with all 6,000 exact values" in table
    assert (
        abs(table.frame["simulated"] - table.frame["theory"]) > 2.58 * table.frame["mcse"]
    ).mean() > FAMILYWISE_ERROR_RATE


@pytest.mark.parametrize("error", [0.7, 1.35])
def test_agreement_detects_one_wrong_cell(error):
    variance_factors = np.ones((1, 2, 3, 1, 2))
    variance_factors[0, 1, 2, 0, 1] = error
    results = build_density_results(error=variance_factors)
    differing = results.agreement().frame.query("verdict == 'differs'")
    assert {(row.p, row.n, row.estimator) for row in differing.itertuples()} == {(2, 10**9, "kde")}
    assert "1 cell (p = 2; n = 1e9; estimator = kde)" in " ".join(results.summary().split())
    assert "ALARM" in results.summary()


def test_agreement_difference_from_clt_raises_no_alarm():
    results = build_density_results(sizes=(100, 10**9))
    assert set(results.agreement().frame["verdict"]) == {"agrees"}
    table = results.agreement("clt", metrics="variance")
    assert table.frame.groupby("n")["verdict"].unique().map(list).to_dict() == {
        100: ["differs"],
        10**9: ["agrees"],
    }
    assert "ALARM" not in table


def test_agreement_with_few_replicates_is_inconclusive():
    assert set(build_density_results(5).agreement().frame["verdict"]) == {"cannot tell"}


@pytest.mark.parametrize(
    ("sizes", "replicates", "simulated", "exact"),
    [
        ((100, 1000, 10**6, 10**8), 20_000, "from 1e6", "from 1e6"),
        ((10**6, 10**8), 20_000, "from 1e6", "from 1e6"),
        ((25, 100), 2000, "not by 100", "not by 100"),
        ((10**6, 10**8), 100, "cannot tell", "from 1e6"),
        ((4, 10**8), 200, "cannot tell after 4", "from 1e8"),
    ],
)
def test_arrival_verdict_depends_on_sizes_and_replicates(sizes, replicates, simulated, exact):
    frame = build_density_results(replicates, sizes).arrival(metrics="variance").frame
    assert (set(frame["verdict"]), set(frame["exact_verdict"])) == ({simulated}, {exact})


def test_arrival_keeps_level_just_outside_tolerance():
    study_count = 2000
    estimate = np.random.default_rng(1).normal(0, np.sqrt(1.301), (study_count, 1, 1, 500))
    axes = {"study": range(study_count), "n": [10], "estimator": ["a"]}
    frame = Results(build_dataset(axes, estimate, ["variance"], variance_clt=1.0)).arrival(0.3).frame
    assert 0 < frame["from_n"].notna().mean() < 0.05 + 5 * np.sqrt(0.05 * 0.95 / study_count)


def fit_simulated_rates(study_count, shared):
    sizes = np.array([10, 100, 1000, 10**5])
    noise = np.random.default_rng(1).standard_normal((study_count, 1 if shared else 4, 1, 300))
    draws = {"draw": "same"} if shared else {}
    axes = {"study": range(study_count), "n": sizes, "estimator": ["a"]}
    return Results(build_dataset(axes, noise * sizes[:, None, None] ** -0.4, ["mse"], **draws)).rates().frame


def test_rates_interval_has_nominal_coverage():
    frame = fit_simulated_rates(1500, shared=False)
    for column in ("slope", "last_slope"):
        scores = (frame[column] + 0.8) / frame[f"{column}_mcse"]
        assert abs((scores.abs() < 1.96).mean() - 0.95) < 5 * np.sqrt(0.95 * 0.05 / 1500)
    assert ((frame["slope"] + 0.79).abs() < 1.96 * frame["slope_mcse"]).mean() < 0.95 - 5 * np.sqrt(
        0.95 * 0.05 / 1500
    )


def test_rates_with_shared_samples_widens_standard_error():
    shared, independent = fit_simulated_rates(20, shared=True), fit_simulated_rates(20, shared=False)
    assert shared["slope_mcse"].mean() > 1.5 * independent["slope_mcse"].mean()
    assert shared["straight_p"].isna().all()


def test_rates_of_curved_series_reports_last_slope():
    frame = build_density_results(sizes=(10, 100, 10**6, 10**9)).rates().frame
    assert frame["curved"].all()
    assert frame["paper_slope"].tolist() == [-4 / 5] * 2 + [-4 / 6] * 2
    assert (abs(frame["slope"] - frame["exact_slope"]) < 5 * frame["slope_mcse"]).all()
    assert (abs(frame["last_slope"] - frame["paper_slope"]) < 5 * frame["last_slope_mcse"]).all()


@pytest.mark.parametrize(
    ("method", "message"),
    [("agreement", "has exact values"), ("arrival", "has CLT values"), ("rates", "numeric axis 'n'")],
)
def test_diagnostics_without_theory_or_sample_sizes_raise(method, message):
    results = Results(build_dataset({"shape": ["a"], "estimator": ["a"]}, np.arange(9.0).reshape(1, 1, 9)))
    with pytest.raises(NoApplicableCellsError, match=message):
        getattr(results, method)()


def test_rates_with_one_sample_size_raises():
    with pytest.raises(NoApplicableCellsError, match="two or more values of n"):
        build_density_results(20, [10]).rates()


def test_arrival_tolerance_above_one_raises():
    with pytest.raises(InvalidArgumentError, match=r"tolerance .* got 10"):
        build_density_results(20).arrival(10)
