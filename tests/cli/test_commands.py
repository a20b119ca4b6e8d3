"""The commands, invoked with command-line arguments."""

import json
import subprocess
import sys

import jsonschema
import pytest
from ruamel.yaml import YAML

import simstudy
from simstudy.cli import invoke_command
from simstudy.cli.options import parse_where
from simstudy.engine.durations import parse_duration
from tests.cli.services import SIMSTUDY, write_study


@pytest.fixture(autouse=True)
def change_to_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_commands_work_from_init_to_replay(capsys, tmp_path):
    def run_cli(*arguments):
        assert invoke_command(list(arguments)) == 0
        return capsys.readouterr().out

    assert "simstudy run mine/study.yaml" in run_cli("init", "--template", "custom", "mine")
    assert "24,000 replicates" in run_cli("plan", "mine/study.yaml")
    assert not (tmp_path / "mine" / "results").exists()
    assert "trimmed[cut=0.1]" in run_cli("run", "mine/study.yaml", "--workers", "1")
    assert "complete" in run_cli("status", "mine/results/study.zarr")
    assert "8,000 of 8,000" in run_cli("status", "mine/study.yaml", "--where", "cut=0.1")
    where = ["--where", "n=20", "--where", "estimator=mean", "--where", "scenario=normal"]
    replayed = run_cli("replay", "mine/study.yaml", *where, "--replicate", "1999")
    stored = simstudy.open("mine/study.yaml").dataset.sel(n=20, estimator="mean", scenario="normal")
    assert f"estimate = {stored.estimate[1999].item()!r}" in replayed
    assert "agrees with the store" in replayed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "absent.yaml"], "cannot read the config"),
        (["run", "study.yaml", "--workers", "0"], "workers must be"),
        (["run", "study.yaml", "--workers", "2", "--cluster", "queue.yaml"], "mutually exclusive"),
        (["run", "study.yaml", "--max-time", "soon"], "max_time must be a positive duration"),
        (["run", "study.yaml", "--max-time", "1h30"], "max_time must be a positive duration"),
        (["run", "study.yaml", "--store", "methods.py"], "is a file"),
        (["run", "study.yaml", "--store", "."], "not a simstudy store"),
        (["run", "study.yaml", "--store", "methods.py/inner"], "cannot write a store"),
        (["run", "study.yaml", "--scheduler", "absent.json"], "absent.json"),
        (["run", "study.yaml", "--cluster", "study.yaml"], "kind: this key is required"),
        (["status", "study.yaml"], "there is no simstudy store at results/study.zarr"),
        (["replay", "study.yaml", "--replicate", "-1"], "numbered from 0"),
        (["replay", "study.yaml", "--replicate", "0", "--where", "estimator=maen"], "did you mean mean?"),
        (["replay", "study.yaml", "--replicate", "0", "--where", "n"], "KEY=VALUE"),
        (["init", "--template", "custom"], "would overwrite"),
        (["init", "--template", "costum"], "did you mean custom?"),
    ],
)
def test_invoke_with_invalid_input_exits_2_and_writes_nothing(arguments, message, capsys, tmp_path):
    write_study(tmp_path)
    assert invoke_command(arguments) == 2
    assert message in capsys.readouterr().err
    assert {path.name for path in tmp_path.iterdir()} - {"__pycache__"} == {"methods.py", "study.yaml"}


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (90, 90),
        ("90", 90),
        ("45m", 2700),
        ("1H 30min", 5400),
        ("1.5h", 5400),
        ("3d", 259200),
        ("01:30:00", 5400),
    ],
)
def test_parse_duration_returns_seconds(value, expected):
    assert parse_duration(value, "max_time") == expected


@pytest.mark.parametrize("value", ["1,5h", "1h30", "-1h", "2x", "", 0, float("nan")])
def test_parse_duration_rejects_malformed_value(value):
    with pytest.raises(simstudy.InvalidArgumentError, match=f"max_time .* got {value!r}"):
        parse_duration(value, "max_time")


def test_version_option_prints_package_version(capsys):
    assert invoke_command(["--version"]) == 0
    assert capsys.readouterr().out == f"simstudy {simstudy.__version__}\n"


def test_parse_where_groups_values_by_key():
    assert parse_where(["p=1", "p=2", "estimator=knn[a=1]"]) == {"p": ["1", "2"], "estimator": ["knn[a=1]"]}


def test_replay_with_pdb_opens_debugger_at_exception(tmp_path):
    write_study(tmp_path)
    with (tmp_path / "methods.py").open("a") as file:
        file.write("\n\ndef mean(data):\n    size = len(data)\n    raise ValueError('no')\n")
    command = [*SIMSTUDY, "replay", "study.yaml", "--where", "n=10", "--replicate", "3", "--pdb"]
    process = subprocess.run(command, input="p size * 1001\nq\n", capture_output=True, text=True)
    assert (process.returncode, "10010" in process.stdout, "ValueError: no" in process.stderr) == (
        1,
        True,
        True,
    )


def test_help_loads_no_heavy_library():
    heavy = {"numpy", "pandas", "xarray", "zarr", "dask", "numba", "pydantic", "scipy", "matplotlib"}
    script = (
        "import sys, simstudy.cli as cli; cli.invoke_command(['--help']); "
        f"sys.exit(len({heavy} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0


def test_run_works_in_script_without_main_guard(tmp_path):
    (tmp_path / "script.py").write_text(
        "import simstudy\n"
        "config = {'seed': 1, 'replicates': 50, 'truth': 0, 'generate': lambda rng: rng.normal(size=3),\n"
        "          'estimators': {'mean': {'use': lambda data: data.mean()}}}\n"
        "print(simstudy.run(config, workers=1).dataset.completed.item())\n"
    )
    process = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert (process.stdout, process.stderr) == ("50\n", "")


@pytest.mark.slow
def test_run_limits_user_code_to_one_blas_thread(monkeypatch):
    def count_blas_threads(data):
        import threadpoolctl

        return max(pool["num_threads"] for pool in threadpoolctl.threadpool_info())

    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "2")
    config = {
        "seed": 1,
        "replicates": 5,
        "generate": lambda rng: 0,
        "estimators": {"blas": {"use": count_blas_threads}},
    }
    assert (simstudy.run(config, workers=1).dataset.estimate == 1).all()


@pytest.mark.parametrize("template", ["density", "custom"])
def test_schema_accepts_template_and_rejects_unknown_key(template):
    config = YAML(typ="safe", pure=True).load(simstudy.init(template, template))
    for schema in (json.loads(json.dumps(simstudy.schema())), simstudy.schema(template)):
        jsonschema.validate(config, schema)
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate({**config, "sede": 1}, schema)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("cores: 1.5", "should be a whole number"),
        ("processes: 0", "should be at least 1"),
        ("n_workers: 4", "this option is set by simstudy"),
    ],
)
def test_run_with_invalid_cluster_option_reports_key_and_line(option, message, capsys, tmp_path):
    write_study(tmp_path)
    (tmp_path / "queue.yaml").write_text(f"kind: slurm\njobs: 1\noptions:\n  memory: 1GB\n  {option}\n")
    assert invoke_command(["run", "study.yaml", "--cluster", "queue.yaml"]) == 2
    assert f"queue.yaml:5: options.{option.split(':')[0]}: {message}" in capsys.readouterr().err
    assert not (tmp_path / "results").exists()
