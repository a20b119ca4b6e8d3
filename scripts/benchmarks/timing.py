"""Timing of functions and commands, and formatting of the results."""

import json
import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

Rows = Iterator[dict[str, Any]]
SIMSTUDY = str(Path(sys.executable).with_name("simstudy"))


def measure_seconds(action: Callable[[], object], repeats: int = 3) -> float:
    """Return the minimum wall time of `repeats` calls."""
    durations = []
    for _ in range(repeats):
        start_time = time.perf_counter()
        action()
        durations.append(time.perf_counter() - start_time)
    return min(durations)


def measure_seconds_per_item(action: Callable[[int], object], min_seconds: float = 0.2) -> float:
    """Return the time of `action(count)` divided by `count`, which grows until it takes `min_seconds`."""
    action(count := 1)
    while (elapsed := measure_seconds(partial(action, count), 1)) < min_seconds:
        count = math.ceil(count * min(1.2 * min_seconds / elapsed, 30))
    return min(elapsed, measure_seconds(partial(action, count), 2)) / count


def run_command(*arguments: object) -> str:
    return subprocess.run([*map(str, arguments)], check=True, capture_output=True, text=True).stdout


@contextmanager
def write_temporary_config(config: dict[str, Any]) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "study.yaml")
        path.write_text(json.dumps(config))
        yield path


def measure_run_seconds(config: dict[str, Any], *options: object, repeats: int = 2) -> float:
    """Return the wall time of `simstudy run` into a new store."""

    def run_study() -> None:
        with write_temporary_config(config) as path:
            run_command(SIMSTUDY, "run", path, *options)

    return measure_seconds(run_study, repeats)


def measure_marginal_seconds(config: dict[str, Any], replicates: int) -> float:
    """Return the cost of one additional replicate through `simstudy run --workers 1`."""
    short_seconds, long_seconds = (
        measure_run_seconds(config | {"replicates": count}, "--workers", 1) for count in (20, replicates)
    )
    return (long_seconds - short_seconds) / (replicates - 20)


def build_density_config(**keys: Any) -> dict[str, Any]:
    defaults = {"seed": 1, "replicates": 1, "densities": {"f": "normal"}, "points": {"z": 0.3}}
    return defaults | {"estimators": {"knn": {"kind": "knn", "a": 1}}} | keys


def format_number(value: float) -> str:
    return f"{float(f'{value:.3g}'):,g}"


def format_duration(value: float) -> str:
    for unit, unit_seconds in {"s": 1, "ms": 1e-3, "µs": 1e-6}.items():
        if value >= unit_seconds:
            return f"{format_number(value / unit_seconds)} {unit}"
    return f"{format_number(value / 1e-9)} ns"


def format_ratio(ratio: float) -> str:
    return f"{format_number(ratio) if ratio >= 10 else format(ratio, '.2g')}×"


def format_with_ratio(seconds: float, ratio: float) -> str:
    return f"{format_duration(seconds)} ({format_ratio(ratio)})"
