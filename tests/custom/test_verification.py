"""Stored replicates are recomputed and compared before a run adds to them."""

import pytest

import simstudy
from simstudy.engine import environment
from simstudy.engine.cluster.options import ClusterOptions
from simstudy.engine.errors import Refusal
from simstudy.engine.run import runner

SOURCE = """
import os, time

def read_setting(name):
    with open(os.environ["SETTINGS_DIRECTORY"] + "/" + name) as file:
        return float(file.read())

def timed(data):
    return {
        "estimate": data.mean() + read_setting("shift"),
        "loss": data.var() + read_setting("loss_shift"),
        "clock": time.perf_counter(),
    }

def rounded(data):
    start = time.perf_counter()
    time.sleep(read_setting("delay"))
    return {
        "estimate": data.mean(),
        "seconds": round(time.perf_counter() - start, 1),
        "time": read_setting("loss_shift"),
    }
"""


@pytest.fixture(scope="module")
def client():
    with ClusterOptions(1).connect(needs_processes=False) as (client, *_):
        yield client


@pytest.fixture
def run_study(make_config, client, tmp_path, monkeypatch):
    monkeypatch.setenv("SETTINGS_DIRECTORY", str(tmp_path))
    for name in ("shift", "loss_shift", "delay"):
        (tmp_path / name).write_text("0")

    def run_study(redo=False, estimator="timed", **keys):
        config = make_config(SOURCE, [estimator], store=str(tmp_path / "s.zarr"), **keys)
        return simstudy.run(config, client=client, redo=redo).dataset

    return run_study


def simulate_upgrade(monkeypatch):
    monkeypatch.setattr(
        runner, "get_study_versions", lambda study: environment.get_installed_versions(["numpy", "pytest"])
    )


def test_run_resumes_after_upgrade_despite_timing_output(run_study, monkeypatch):
    clock = run_study().clock.values
    simulate_upgrade(monkeypatch)
    assert (run_study(replicates=50, redo=True).clock.values[..., :40] == clock).all()


def test_run_after_upgrade_compares_reproducible_further_output(run_study, monkeypatch, tmp_path):
    run_study()
    simulate_upgrade(monkeypatch)
    (tmp_path / "loss_shift").write_text("1")
    with pytest.raises(Refusal, match=r"(?s)change of versions.*loss of replicate 0 was"):
        run_study()


@pytest.mark.parametrize(("setting", "output"), [("shift", "estimate"), ("loss_shift", "loss")])
def test_extension_raises_after_change_to_untracked_file(run_study, tmp_path, setting, output):
    run_study()
    (tmp_path / setting).write_text("100")
    with pytest.raises(Refusal, match=rf"(?s)not reproduced.*{output} of replicate 39 was"):
        run_study(replicates=50)


def test_replay_names_volatile_output(run_study, make_config, tmp_path):
    run_study()
    (result,) = simstudy.replay(make_config(SOURCE, ["timed"], store=str(tmp_path / "s.zarr")), {}, 3)
    assert result.note == "agrees with the store, except in outputs that vary between calls: clock"


@pytest.mark.parametrize(
    ("stored", "requested"),
    [
        ({"factors": {"n": [5]}}, {"factors": {"n": [6]}}),
        ({"factors": {}, "scenarios": {"a": {"n": 5}}}, {"factors": {}, "scenarios": {"b": {"n": 6}}}),
        ({"factors": {"n": [5]}}, {"factors": {"n": [5, 6]}, "exclude": [{"n": 5}]}),
    ],
    ids=["factor", "scenario", "excluded"],
)
def test_new_cells_are_verified_against_cells_that_config_omits(run_study, tmp_path, stored, requested):
    run_study(**stored)
    (tmp_path / "shift").write_text("100")
    with pytest.raises(Refusal, match="not reproduced"):
        run_study(**requested)
    (tmp_path / "shift").write_text("0")
    assert run_study(**requested).attempted.sum() == 80


def test_extension_accepts_rounded_running_time(run_study, tmp_path):
    run_study(estimator="rounded", replicates=2)
    (tmp_path / "delay").write_text("0.1")
    assert run_study(estimator="rounded", replicates=3).attempted.item() == 3


def test_extension_raises_for_output_named_time_that_is_not_the_running_time(run_study, tmp_path):
    run_study(estimator="rounded")
    (tmp_path / "loss_shift").write_text("100")
    with pytest.raises(Refusal, match="time of replicate 39 was 0, is now 100"):
        run_study(estimator="rounded", replicates=50)


def test_extension_keeps_replicates_once_output_is_declared_volatile(run_study, tmp_path):
    stored = run_study().loss.values
    (tmp_path / "loss_shift").write_text("100")
    with pytest.raises(Refusal, match=r"`volatile_outputs: \[loss\]`"):
        run_study(replicates=50)
    extended = run_study(replicates=50, volatile_outputs=["loss"]).loss.values
    assert (extended[..., :40] == stored).all()
    assert (extended[..., 40:] > 100).all()


def test_extension_compares_standard_output_that_is_declared_volatile(run_study, tmp_path):
    run_study()
    (tmp_path / "shift").write_text("100")
    with pytest.raises(Refusal, match="estimate of replicate 39 was") as error:
        run_study(replicates=50, volatile_outputs=["estimate"])
    assert "volatile_outputs" not in str(error.value)
