"""Custom studies through the engine, on real worker processes."""

import subprocess
import sys

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import simstudy

STATEFUL_SOURCE = """
    import helpers
    X = np.loadtxt("x.txt")
    def draw(n, shift=0): return np.random.normal(size=n) + X + shift
    def noisy(data): return {"estimate": data.mean() + random.gauss(0, helpers.SD), "se": 1, "steps": 2}
    def failing(data): return data.mean() if data[0] < 4 else 1 / 0
    def worst(estimates, truth): return np.abs(estimates - truth).max()
"""


def run_study(config, store="s.zarr", **options):
    return simstudy.run(config, store=store, **{"workers": 1, "quiet": True, **options})


@pytest.fixture
def make_stateful_config(make_config, working_directory):
    (working_directory / "helpers.py").write_text("SD = 1")
    (working_directory / "x.txt").write_text("3")
    metrics = ["bias", "coverage", "relative_precision", "m.py:worst"]

    def make_stateful_config(source=STATEFUL_SOURCE, **keys):
        return make_config(
            source, ["noisy", "failing"], **{"files": "x.txt", "truth": 3, "metrics": metrics, **keys}
        )

    return make_stateful_config


def test_extended_store_matches_new_store(make_stateful_config):
    run_study(make_stateful_config())
    larger = make_stateful_config(
        replicates=3000, factors={"n": [5, 2]}, scenarios={"up": {"shift": 1}, "old": {}}
    )
    extended, expected = run_study(larger), run_study(larger, "expected.zarr", workers=2)
    names = ["estimate", "steps", "failed", "bias", "coverage", "relative_precision", "worst", "worst_mcse"]
    xr.testing.assert_equal(
        extended.dataset[names].sortby("scenario"), expected.dataset[names].sortby("scenario")
    )
    assert (expected.dataset["failed"].sel(estimator="failing") > 0).all()
    assert (expected.dataset["mean_seconds"] > 0).all()
    assert "ZeroDivisionError" in expected.failures()
    assert "worst" in expected.summary()
    assert all(
        result.note == "agrees with the store" for result in simstudy.replay(larger, {}, 2999, store="s.zarr")
    )


def test_run_raises_for_edit_unless_replay_matches(make_stateful_config, working_directory):
    stored = run_study(make_stateful_config()).dataset["estimate"].values
    (working_directory / "x.txt").write_text("4")
    with pytest.raises(simstudy.Refusal, match=r"x\.txt"):
        run_study(make_stateful_config())
    (working_directory / "x.txt").write_text("3")
    (working_directory / "helpers.py").write_text("SD = 2")
    with pytest.raises(simstudy.Refusal, match=r"noisy.*SD"):
        run_study(make_stateful_config())
    with pytest.raises(simstudy.Refusal, match="are not reproduced"):
        run_study(make_stateful_config(), accept_edit=True)
    (working_directory / "helpers.py").write_text("# The spread.\nSD = (1)\ndef other(): pass")
    widened = make_stateful_config(STATEFUL_SOURCE.replace("shift=0", "shift=0, unused=None"), truth=2)
    with pytest.raises(simstudy.Refusal, match="draw"):
        run_study(widened)
    dataset = run_study(widened, accept_edit=True).dataset
    assert_array_equal(dataset["estimate"], stored)
    assert np.allclose(dataset["bias"], np.nanmean(stored, axis=-1) - 2)


def test_script_with_lambdas_runs_without_main_guard(working_directory):
    (working_directory / "script.py").write_text(
        "import numpy as np, simstudy\n"
        "rng = np.random.default_rng(1)\n"
        "def draw(n): return rng.normal(size=n)\n"
        "estimators = {'mean': np.mean, 'first': lambda x: x[0]}\n"
        "config = dict(seed=1, replicates=500, factors={'n': 4}, generate=draw, estimators=estimators)\n"
        "dataset = simstudy.run(config, workers=1).dataset\n"
        "print(len(np.unique(dataset['estimate'])))"
    )
    assert subprocess.check_output([sys.executable, "script.py"], text=True).strip() == "1000"


def test_custom_template_has_nominal_coverage(working_directory):
    dataset = simstudy.run(simstudy.init(working_directory, "custom"), workers=1, quiet=True).dataset
    exact = dataset.sel(scenario="normal", estimator="mean")
    assert (abs(exact["coverage"] - 0.95) < 5 * exact["coverage_mcse"]).all()
    assert not dataset["failed"].any()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def mean(data): return dta", "NameError"),
        ("def draw(n): np.random.seed(0); return np.ones(n)", "seed"),
    ],
)
def test_run_raises_for_failing_code_before_creating_store(make_config, working_directory, source, message):
    with pytest.raises(simstudy.Refusal, match=message):
        run_study(make_config(source))
    assert not (working_directory / "s.zarr").exists()


@pytest.mark.slow
def test_timeout_loses_only_hanging_replicate(make_harness, make_config):
    expected = make_harness().simulate_estimates()[0]
    source = f"def hangs(data):\n    while data.mean() == {expected[25]}: pass\n    return data.mean()"
    dataset = run_study(make_config(source, ["hangs", "mean"], timeout=2)).dataset.squeeze("n")
    assert_array_equal(dataset["estimate"], [np.where(np.arange(40) == 25, np.nan, expected), expected])
    assert dataset["lost"].values.tolist() == [1, 0]


@pytest.mark.slow
def test_worker_without_files_runs_snapshot(make_stateful_config, working_directory, tmp_path_factory):
    from distributed import Client, LocalCluster

    config = make_stateful_config()
    expected = run_study(config, "local.zarr").dataset["estimate"].values
    # Each import, of which the driver's is the first, deletes the original files.
    originals = [str(working_directory / name) for name in ("m.py", "helpers.py", "x.txt")]
    with open("m.py", "a") as file:
        file.write(f"import pathlib\nfor path in {originals}: pathlib.Path(path).unlink(missing_ok=True)")
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=0, **loopback) as cluster, Client(cluster) as client:
        command = [sys.executable, "-m", "dask", "worker", cluster.scheduler_address, "--no-nanny"]
        options = ["--nthreads", "2", "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
        with subprocess.Popen([*command, *options], cwd=tmp_path_factory.mktemp("elsewhere")) as worker:
            try:
                assert_array_equal(
                    run_study(config, workers=None, client=client).dataset["estimate"], expected
                )
            finally:
                worker.kill()
    assert not (working_directory / "m.py").exists()


def test_output_may_have_name_of_density_attribute(make_config):
    source = 'def tuned(data): return {"estimate": data.mean(), "k": 3, "a": data[0], "bandwidth": 0.5}'
    results = run_study(make_config(source, ["tuned"]))
    assert (results.dataset["k"] == 3).all()
    assert results.summary().frame["bias"].item() == results.dataset["bias"].item()


def test_omitted_cell_drops_metrics_when_truth_or_level_changes(make_config):
    source = 'def both(data): return {"estimate": data.mean(), "lower": -1, "upper": 1, "p_value": 0.1}'
    names = ["bias", "coverage", "rejection_rate", "variance"]

    def compute_metrics(**keys):
        dataset = run_study(make_config(source, ["both"], metrics=names, **keys)).dataset
        return dataset[[*names, "note"]].squeeze("estimator").load()

    first = compute_metrics(factors={"n": [5, 6]})
    xr.testing.assert_equal(compute_metrics(), first)
    omitted = compute_metrics(truth=1, level=0.8).sel(n=6)
    assert omitted[names[:3]].to_dataarray().isnull().all()
    assert omitted["variance"] == first["variance"].sel(n=6)
    assert "request it again" in omitted["note"].item()
    xr.testing.assert_equal(compute_metrics(factors={"n": [5, 6]}), first)


def test_replay_detects_edit_that_digests_miss(make_config):
    source = """
        import os, time
        os.environ["SHIFT"] = "1"
        def shifted(data): return {"estimate": data.mean() + int(os.environ["SHIFT"]), "clock": time.time()}
    """
    run_study(make_config(source, ["shifted"]))
    run_study(make_config(source.replace("time\n", "time  # A comment.\n"), ["shifted"], replicates=50))
    with pytest.raises(simstudy.Refusal, match="after an edit to your code"):
        run_study(make_config(source.replace('"1"', '"2"'), ["shifted"], replicates=60))


LAZY_SOURCE = """
from dataclasses import dataclass
lazy import helpers

@dataclass
class Fit:
    estimate: NeverDefined

def draw(rng: NeverDefined, n: int, scale: float):
    return rng.normal(size=n) * scale ** -1

def fit(data: NeverDefined) -> Fit:
    return Fit(data.mean() + helpers.SHIFT)
"""


def test_run_accepts_unresolved_annotations_and_tracks_lazy_import(make_config, working_directory):
    (working_directory / "helpers.py").write_text("SHIFT = 100")
    config = make_config(LAZY_SOURCE, ["fit"], factors={"n": 5, "scale": 2})
    assert abs(run_study(config).dataset.bias.item() - 100) < 1
    (working_directory / "helpers.py").write_text("SHIFT = 200")
    with pytest.raises(simstudy.Refusal, match="SHIFT"):
        run_study(config)
