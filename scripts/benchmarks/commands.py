"""Whole studies and commands, from start to finish."""

import sys
from functools import partial

import xyzpy

import simstudy
from benchmarks import peers
from benchmarks.timing import (
    SIMSTUDY,
    Rows,
    build_density_config,
    format_duration,
    format_ratio,
    format_with_ratio,
    measure_run_seconds,
    measure_seconds,
    run_command,
    write_temporary_config,
)

ESTIMATORS = {kind: {"kind": kind, "a": 1} for kind in ("knn", "kernel", "double")}
GRID = {"dimensions": [1, 2, 4], "sample_sizes": [10**3, 10**4, 10**5, 10**6], "estimators": ESTIMATORS}
CUSTOM_CONFIG = {
    "seed": 1,
    "factors": {"n": [30, 300]},
    "truth": 0,
    "generate": f"{peers.__file__}:draw_sample",
    "estimators": {"mean": f"{peers.__file__}:estimate_mean"},
}


def benchmark_study() -> Rows:
    """3 estimators, p = 1, 2, 4, n = 1e3 to 1e6, 2,000 replicates. xyzpy's time is scaled up from 100."""
    config = build_density_config(**GRID, replicates=2000)
    runner = xyzpy.Runner(peers.simulate_three_estimators, var_names=list(ESTIMATORS))
    combos = {"p": GRID["dimensions"], "n": GRID["sample_sizes"], "seed": range(100)}

    def run_from_python(workers: int) -> None:
        with write_temporary_config(config) as path:
            simstudy.run(path, workers=workers, quiet=True)

    for workers in (1, 2):
        pool = {"num_workers": workers} if workers > 1 else {}
        xyzpy_seconds = 20 * measure_seconds(partial(runner.run_combos, combos, verbosity=0, **pool), 2)
        cli_seconds = measure_run_seconds(config, "--workers", workers)
        api_seconds = measure_seconds(partial(run_from_python, workers))
        yield {
            "cores": workers,
            "xyzpy": format_duration(xyzpy_seconds),
            "command line": format_with_ratio(cli_seconds, xyzpy_seconds / cli_seconds),
            "Python, imports done": format_with_ratio(api_seconds, xyzpy_seconds / api_seconds),
        }


def benchmark_commands() -> Rows:
    """each command on a tiny study with a warm cache, relative to importing the libraries of `run`."""
    libraries = "import distributed, numba, pydantic, rich, ruamel.yaml, scipy.special, typer, xarray, zarr"
    import_seconds = measure_seconds(partial(run_command, sys.executable, "-c", libraries), 5)
    config = build_density_config(
        dimensions=2, sample_sizes=[100, 1000], estimators=ESTIMATORS, replicates=100
    )
    durations = {"importing": import_seconds, "run": measure_run_seconds(config, repeats=5)}
    with write_temporary_config(config) as path:
        run_command(SIMSTUDY, "run", path)
        for name, options in {
            "--help": [],
            "run": [],
            "plan": ["--store", path.with_name("new.zarr")],
            "status": [],
            "summary": [],
            "compare": ["--baseline", "knn"],
            "failures": [],
            "replay": ["--replicate", 1],
            "report": ["--output", path.with_name("report.html")],
        }.items():
            durations["run, finished" if name == "run" else name] = measure_seconds(
                partial(run_command, SIMSTUDY, name, path, *options)
            )
    for name, seconds in durations.items():
        yield {
            "command": name,
            "time": format_duration(seconds),
            "cost": format_ratio(seconds / import_seconds),
        }


def _build_long_studies() -> dict[str, dict]:
    return {
        "local": build_density_config(**GRID, replicates=25_000),
        "full": build_density_config(**GRID, replicates=1000, sampler="full"),
        "custom": CUSTOM_CONFIG | {"replicates": 2_000_000},
    }


def benchmark_workers() -> Rows:
    """two workers against one, start to finish."""
    for name, config in _build_long_studies().items():
        serial_seconds, parallel_seconds = (
            measure_run_seconds(config, "--workers", workers, repeats=1) for workers in (1, 2)
        )
        yield {
            "study": name,
            "one": format_duration(serial_seconds),
            "two": format_duration(parallel_seconds),
            "faster by": format_ratio(serial_seconds / parallel_seconds),
        }


def benchmark_forecasts() -> Rows:
    """`plan`'s forecast against `simstudy run`, on two workers."""
    region = build_density_config(dimensions=2, sample_sizes=3000, points={}, regions={"r": {"box": [-2, 2]}})
    studies = _build_long_studies() | {"a region": region | {"replicates": 3000}}
    studies["2,000 cells"] = build_density_config(
        dimensions=[2, 3], sample_sizes=[*range(1000, 2000)], replicates=500
    )
    studies["short"] = build_density_config(**GRID, replicates=2000)
    for name, config in studies.items():
        with write_temporary_config(config) as path:
            forecast = simstudy.plan(path, workers=2).seconds
        actual = measure_run_seconds(config, "--workers", 2, repeats=1)
        yield {
            "study": name,
            "forecast": format_duration(forecast),
            "real": format_duration(actual),
            "ratio": format_ratio(forecast / actual),
        }
