"""An output that resembles a standard one is an error where a requested metric would ignore it."""

import pandas as pd
import pytest

import simstudy
from simstudy.engine.errors import Refusal
from simstudy.engine.metrics.output_names import find_misnamed_outputs


@pytest.mark.parametrize(
    ("standard_name", "metric", "other_outputs", "names"),
    [
        (
            "lower",
            "coverage",
            "estimate se",
            "ci_lower Lower lwr conf.low lowerCI ci95_lo lcl boot_lower low",
        ),
        (
            "upper",
            "interval_length",
            "lower",
            "Upper ci_upper upr conf_high upper_95 ucl hi profile_ci_upper",
        ),
        ("p_value", "rejection_rate", "estimate se", "p pval P p.value pValue p_val wald_pvalue"),
        ("se", "coverage", "estimate", "SE stderr std_error std.error bse se_robust standard_error"),
        ("se", "model_se", "estimate lower upper", "stderr"),
        ("df", "coverage", "estimate se", "dof DF df_resid"),
        ("estimate", "bias", "se", "Estimate est"),
    ],
)
def test_find_misnamed_outputs_names_the_standard_output(standard_name, metric, other_outputs, names):
    for name in names.split():
        assert find_misnamed_outputs([*other_outputs.split(), name], [metric]) == [
            (name, standard_name, metric)
        ]


@pytest.mark.parametrize(
    ("metric", "names"),
    [
        ("bias", "estimate se ci_lower ci_upper p"),
        ("coverage", "estimate se p lower_quartile upper_tail low_dose mse rmse sd ll steps"),
        ("coverage", "estimate lower upper ci_lower stderr dof"),
        ("coverage", "estimate lower"),
        ("rejection_rate", "estimate p_value p ci_lower stderr"),
        ("rejection_rate", "estimate se p_hat proportion"),
    ],
)
def test_find_misnamed_outputs_accepts_unambiguous_names(metric, names):
    assert not find_misnamed_outputs(names.split(), [metric])


@pytest.mark.parametrize("truth", [0, {"mu": 0}])
def test_simulate_raises_for_misnamed_limits(make_harness, truth):
    outputs = {"estimate": 0, "se": 1, "ci_lower": -1, "ci_upper": 1}
    source = f"def fit(data): return {outputs if truth == 0 else {'mu': outputs}}"
    with pytest.raises(
        Refusal, match=r"fit returns 'ci_lower' but no 'lower'.*\n.*'ci_upper' but no 'upper'"
    ):
        make_harness(source, ["fit"], truth=truth, metrics=["coverage"]).simulate_batch()


def test_proportion_named_p_is_accepted_under_default_metrics(make_harness):
    batch = make_harness(
        "def fit(data): return {'estimate': 0, 'p': 0.5}", ["fit"], truth=None
    ).simulate_batch()
    assert (batch.outputs["p"] == 0.5).all()


@pytest.fixture
def frame():
    return pd.DataFrame({"estimate": [0.0, 3.0], "se": 1.0, "ci_lower": [-4.0, -1.0], "ci_upper": [4.0, 7.0]})


def test_summarise_raises_for_unused_limits(frame):
    with pytest.raises(Refusal, match=r"has 'ci_lower' but no 'lower'.+pass lower='ci_lower'"):
        simstudy.summarise(frame, truth=0)
    assert simstudy.summarise(frame, truth=0, lower="ci_lower", upper="ci_upper").dataset["coverage"] == 1
    assert simstudy.summarise(frame, truth=0, metrics="bias").dataset["bias"] == 1.5


def test_summarise_accepts_a_factor_named_p(frame):
    results = simstudy.summarise(frame[["estimate", "se"]].assign(p=3), null_value=0, by="p")
    assert results.dataset["rejection_rate"] == 0.5


def test_metric_computed_after_the_run_raises_for_misnamed_limits(make_config):
    config = make_config(
        "def fit(data): return {'estimate': 0, 'lower': -1, 'Upper': 1}", ["fit"], replicates=2
    )
    results = simstudy.run(config, store="s.zarr", workers=1, quiet=True)
    with pytest.raises(Refusal, match="returned 'Upper' but no 'upper'"):
        results.summary(metrics="coverage")


@pytest.mark.parametrize(
    "pair",
    [
        "left right",
        "lo hi",
        "l u",
        "L U",
        "lcl ucl",
        "ll ul",
        "ci_left ci_right",
        "l95 u95",
        "ci_min ci_max",
        "q025 q975",
    ],
)
def test_find_misnamed_outputs_finds_paired_limits(pair):
    misnamed = find_misnamed_outputs(["estimate", "se", *pair.split()], ["coverage"])
    assert {output.standard_name: output.name for output in misnamed} == dict(
        zip(("lower", "upper"), pair.split(), strict=True)
    )


@pytest.mark.parametrize("names", ["left", "u", "r h", "min max", "ll r2", "ll r", "l1 r2", "q25 q75"])
def test_find_misnamed_outputs_accepts_names_that_are_not_paired_limits(names):
    assert not find_misnamed_outputs(["estimate", "se", *names.split()], ["coverage"])


@pytest.mark.parametrize(("lower", "upper"), [("left", "right"), ("lo", "hi"), ("l", "u"), ("lcl", "ucl")])
def test_simulate_raises_for_paired_limits(make_harness, lower, upper):
    outputs = {"estimate": 0, "se": 1, lower: -1, upper: 1}
    with pytest.raises(Refusal, match=f"'{lower}' but no 'lower'"):
        make_harness(f"def fit(data): return {outputs}", ["fit"], metrics=["coverage"]).simulate_batch()
