"""The cost of one more replicate through the command line."""

from functools import partial

import numpy as np

from benchmarks import peers
from benchmarks.timing import (
    Rows,
    build_density_config,
    format_duration,
    format_ratio,
    measure_marginal_seconds,
    measure_seconds_per_item,
)


def benchmark_replicates() -> Rows:
    """one more replicate through `simstudy run --workers 1`; knn, a = 1, standard normal, z = 0.3."""
    cases = [("local", p, 10**5) for p in (1, 2, 4)] + [("full", p, 10**5) for p in (1, 2, 3, 4, 8, 16)]
    for sampler, p, n in [*cases, ("local", 3, 700), ("full", 3, 700), ("full", 6, 3 * 10**6)]:
        loop_seconds = measure_seconds_per_item(partial(peers.simulate_knn, p, n), min_seconds=0.5)
        expected_seconds = 4e-9 * n ** (4 / (p + 4)) + 2e-7 if sampler == "local" else loop_seconds / 5
        config = build_density_config(dimensions=p, sample_sizes=n, sampler=sampler)
        simstudy_seconds = measure_marginal_seconds(config, min(int(4 / expected_seconds), 10**7))
        row = {"sampler": sampler, "p": p, "n": f"{n:,}", "NumPy loop": format_duration(loop_seconds)}
        yield row | {
            "simstudy": format_duration(simstudy_seconds),
            "faster by": format_ratio(loop_seconds / simstudy_seconds),
        }


def benchmark_user_functions() -> Rows:
    """the mean of 30 normals as a custom study, through `simstudy run --workers 1`."""
    rng = np.random.default_rng(1)

    def run_loop(count: int) -> object:
        return [peers.estimate_mean(peers.draw_sample(rng, 30)) for _ in range(count)]

    def run_blocks(count: int) -> object:
        return [peers.estimate_mean_block(peers.draw_sample_block(rng, 30, 1024)) for _ in range(count)]

    for name, suffix, reference_seconds, count in [
        ("a Python loop", "", measure_seconds_per_item(run_loop), 600_000),
        ("NumPy on blocks (`vectorized`)", "_block", measure_seconds_per_item(run_blocks) / 1024, 10_000_000),
    ]:
        config = {"seed": 1, "factors": {"n": 30}, "truth": 0, "vectorized": bool(suffix)}
        config |= {"generate": f"{peers.__file__}:draw_sample{suffix}"}
        config |= {"estimators": {"mean": f"{peers.__file__}:estimate_mean{suffix}"}}
        simstudy_seconds = measure_marginal_seconds(config, count)
        yield {
            "against": name,
            "that": format_duration(reference_seconds),
            "simstudy": format_duration(simstudy_seconds),
            "cost": format_ratio(simstudy_seconds / reference_seconds),
        }
