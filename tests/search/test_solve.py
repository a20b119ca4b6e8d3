import json
import math

import pytest

import simstudy
from simstudy.engine.cluster.options import ClusterOptions
from tests.cli.services import SIMSTUDY, count_attempted, start_process, wait_until

MODEL = """
def generate(rng, shift: float):
    return rng.standard_normal() + shift

def detect(data):
    return {"estimate": data}
"""
SLEEP = "import os, time; time.sleep(float(os.environ.get('DELAY', 0)))"
SOLVE = {"factor": "shift", "range": [0, 4], "metric": "mean", "target": 2.5, "tolerance": {"absolute": 0.1}}


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.py").write_text(MODEL)
    return {
        "seed": 1,
        "generate": "model.py:generate",
        "estimators": {"z": "model.py:detect"},
        "solve": SOLVE,
    }


@pytest.mark.slow
def test_solve_again_returns_same_solution_from_stored_replicates(config):
    frame = simstudy.solve(config, workers=1, quiet=True).frame
    assert abs(frame["solution"].item() - 2.5) < 5 * 0.1 / 1.96
    assert simstudy.solve(config, workers=2, quiet=True).frame.equals(frame)
    dataset = simstudy.open(config).dataset
    assert dataset["attempted"].values.sum() == frame["replicates"].item()
    assert len(json.loads(dataset.attrs["runs"])) == 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"solve": SOLVE | {"range": [4, 0]}}, "low < high"),
        ({"solve": SOLVE | {"tolerance": 5}}, "absolute: 5"),
        ({"solve": SOLVE | {"metric": "powr"}}, "is not a metric"),
        ({"factors": {"shift": [1]}}, "solve chooses the values of shift"),
    ],
)
def test_solve_invalid_config_raises(config, changes, message):
    with pytest.raises(simstudy.ConfigError, match=message):
        simstudy.solve(config | changes)


def test_run_config_with_solve_section_names_the_command(config):
    with pytest.raises(simstudy.ConfigError, match="simstudy solve"):
        simstudy.run(config)


@pytest.mark.slow
def test_solve_after_kill_and_time_limit_on_other_cluster_returns_same_solution(config, tmp_path):
    (tmp_path / "model.py").write_text(MODEL.replace("    return rng", f"    {SLEEP}\n    return rng"))
    (tmp_path / "study.yaml").write_text(json.dumps(config))
    with start_process(*SIMSTUDY, "solve", "study.yaml", "--workers", 1, delay=0.01) as process:
        wait_until(lambda: count_attempted("study.yaml") > 240)
        process.kill()
    with start_process(*SIMSTUDY, "solve", "study.yaml", "--max-time", 8, delay=0.2) as process:
        assert process.wait(60) == 3
    with ClusterOptions(2).connect(needs_processes=False) as connection:
        resumed = simstudy.solve("study.yaml", client=connection.client, quiet=True).frame
    assert resumed.equals(simstudy.solve("study.yaml", store="other.zarr", workers=1, quiet=True).frame)


@pytest.mark.slow
def test_solve_paired_metric_on_shared_data_finds_exact_solution(config, tmp_path):
    source = """
def generate(rng):
    return rng.standard_normal(2)

def first(data):
    return data[0]

def blend(data, weight: float):
    return (1 - weight) * data[0] + weight * data[1]
"""
    (tmp_path / "model.py").write_text(source)
    # The variance of the blend is 0.68 at a weight of 0.2.
    solve = {"factor": "weight", "range": [0.02, 0.5], "metric": "relative_precision", "target": 1 / 0.68 - 1}
    estimators = {"first": "model.py:first", "blend": "model.py:blend"}
    config |= {"estimators": estimators, "solve": solve | {"tolerance": 0.05}, "replicates": 50_000}
    frame = simstudy.solve(config, workers=1, quiet=True).frame.set_index("estimator")
    assert abs(frame.loc["blend", "solution"] - 0.2) < 5 * 0.05 * 0.2 / 1.96
    assert math.isnan(frame.loc["first", "solution"])
