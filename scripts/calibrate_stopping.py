"""Print the coverage table of docs/long-runs.md: `.venv/bin/python scripts/calibrate_stopping.py`."""

from collections.abc import Callable

import numpy as np

from simstudy.engine.config import StoppingRule
from simstudy.engine.metrics import METRICS, Replicates
from simstudy.engine.run.stopping import evaluate_stopping_rule, get_next_checkpoint

Sampler = Callable[[np.random.Generator, int], np.ndarray]

RUN_COUNT = 4000
MAX_REPLICATES = 100_000
OUTLIER_PROBABILITY, OUTLIER_SCALE = 0.001, 100
TARGETS = [
    ("bias", "absolute", 0.02),
    ("mse", "relative", 0.02),
    ("mse", "relative", 0.1),
    ("mse", "absolute", 0.1),
]


def draw_normal(rng: np.random.Generator, size: int) -> np.ndarray:
    return rng.normal(size=size)


def draw_exponential(rng: np.random.Generator, size: int) -> np.ndarray:
    return rng.exponential(size=size) - 1


def draw_contaminated(rng: np.random.Generator, size: int) -> np.ndarray:
    return rng.normal(size=size) * np.where(rng.random(size) < OUTLIER_PROBABILITY, OUTLIER_SCALE, 1)


# Each distribution has mean 0, so its variance is the MSE.
VARIANCES: dict[Sampler, float] = {
    draw_normal: 1,
    draw_exponential: 1,
    draw_contaminated: 1 + OUTLIER_PROBABILITY * (OUTLIER_SCALE**2 - 1),
}


def measure_coverage(draw: Sampler, rule: StoppingRule, true_value: float, run_count: int) -> float:
    """Return the fraction of stopped runs where the rule's one metric ± 1.96 errors covers `true_value`."""
    (metric,), rng, covered_count = rule.until, np.random.default_rng(7), 0
    for _ in range(run_count):
        estimates = draw(rng, rule.min)
        while True:
            cell = Replicates({"estimate": estimates}, {"truth": 0})
            if len(estimates) == rule.max or evaluate_stopping_rule(rule, METRICS, cell).may_stop:
                break
            added_count = get_next_checkpoint(rule, len(estimates)) - len(estimates)
            estimates = np.append(estimates, draw(rng, added_count))
        value, error = METRICS[metric].compute(cell)
        covered_count += abs(value - true_value) <= 1.96 * error
    return covered_count / run_count


def main() -> None:
    print("| target | `min` | normal | exponential | rare outliers |\n|---|---|--:|--:|--:|")
    rows = [(*target, {}) for target in TARGETS] + [(*target, {"min": 500}) for target in TARGETS[2:]]
    for metric, kind, tolerance, options in rows:
        rule = StoppingRule(max=MAX_REPLICATES, until={metric: {kind: tolerance}}, **options)
        coverages = (
            f"{measure_coverage(draw, rule, variance if metric == 'mse' else 0, RUN_COUNT):.1%}"
            for draw, variance in VARIANCES.items()
        )
        label = f"`{metric}: {{{kind}: {tolerance}}}`"
        print("|", " | ".join([label, str(options.get("min", "default")), *coverages]), "|", flush=True)


if __name__ == "__main__":
    main()
