"""The cost of custom studies in CPU time, summed over the driver and its worker."""

import resource
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks import custom_functions as functions
from benchmarks.timing import (
    SIMSTUDY,
    Rows,
    format_duration,
    format_ratio,
    run_command,
    write_temporary_config,
)


def measure_study(config: dict[str, Any], count: int) -> float:
    """Return the CPU seconds of one more replicate through `simstudy run --workers 1`, storing included."""
    seconds = []
    for replicates in (20, count):
        with write_temporary_config({"seed": 1, "replicates": replicates} | config) as path:
            before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            run_command(SIMSTUDY, "run", path, "--workers", 1)
            seconds.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)
    return (seconds[1] - seconds[0]) / (count - 20)


def measure_loop(draw: Callable[[], Any], estimate: Callable[[Any], Any], count: int) -> float:
    """Return the CPU seconds of one call of each function, in a loop that keeps its results."""
    start_time = time.process_time()
    _ = [estimate(draw()) for _ in range(count)]
    return (time.process_time() - start_time) / count


def benchmark_custom_studies() -> Rows:
    """CPU time of one more replicate through `simstudy run --workers 1`, of the driver and its worker."""
    rng = np.random.default_rng(1)

    def build_row(study: str, against: str, reference: float, seconds: float) -> dict[str, str]:
        durations = {"that": format_duration(reference), "simstudy": format_duration(seconds)}
        return {"study": study, "against": against, **durations, "cost": format_ratio(seconds / reference)}

    def refer_to(function: Any) -> str:
        return f"{function.__code__.co_filename}:{function.__name__}"

    config: dict[str, Any] = {
        "generate": refer_to(functions.draw_matrix),
        "truth": {"beta": refer_to(functions.get_coefficients)},
        "estimators": {"means": refer_to(functions.estimate_means)},
        "metrics": ["bias", "empirical_se", "model_se", "coverage"],
    }
    seconds = measure_study(config, 25_000)
    reference = measure_loop(partial(functions.draw_matrix, rng), functions.estimate_means, 8000)
    yield build_row("200 means of 30 normals, with `se`", "a Python loop", reference, seconds)

    config = {
        "generate": refer_to(functions.draw_sample),
        "truth": 0,
        "steps": {"medians": refer_to(functions.bootstrap_medians)},
    }
    analysis = {"use": refer_to(functions.compute_quantile), "input": "medians"}
    one, four = (
        measure_study(config | {"estimators": {"quantile": analysis | {"probability": probabilities}}}, 2000)
        for probabilities in ([0.05], [0.05, 0.25, 0.75, 0.95])
    )
    yield build_row("four analyses of a bootstrap step", "one analysis", one, four)
