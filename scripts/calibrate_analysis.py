"""Print the error rates of `agreement`, `compare` and `rates`: `python -m scripts.calibrate_analysis`."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from simstudy.analysis import Results
from simstudy.analysis.diagnostics.intervals import FAMILYWISE_ERROR_RATE, compute_interval
from tests.analysis.datasets import build_dataset
from tests.analysis.test_compare import compute_z_scores, simulate_pairs
from tests.analysis.test_diagnostics import DISTRIBUTIONS, fit_simulated_rates, simulate_cells

STUDY_COUNT, CELL_COUNT = 1000, 30
METRICS = ("bias", "variance", "mse")
TAIL = FAMILYWISE_ERROR_RATE / 2 / (CELL_COUNT * len(METRICS))


def is_outside_interval(cells, metric, factor=1, symmetric=False):
    half_width = -ndtri(TAIL) * cells[f"{metric}_mcse"].where(lambda errors: errors > 0)
    low, high = (
        (cells[metric] - half_width, cells[metric] + half_width)
        if symmetric
        else compute_interval(cells, metric, TAIL)
    )
    expected = cells[f"{metric}_exact"] / factor
    return np.asarray((expected < low) | (expected > high))


def measure_false_alarms():
    for distribution in DISTRIBUTIONS:
        for count in (20, 200, 2000):
            cells = pd.concat(
                [simulate_cells(distribution, STUDY_COUNT, count, seed) for seed in range(CELL_COUNT)]
            )
            row = {"distribution": distribution, "replicates": count}
            for name, symmetric in (("false alarms", False), ("if symmetric", True)):
                is_missed = [is_outside_interval(cells, metric, symmetric=symmetric) for metric in METRICS]
                row[name] = np.reshape(is_missed, (-1, STUDY_COUNT)).any(axis=0).mean()
            yield row | {
                f"×{factor}": is_outside_interval(cells, "variance", factor).mean()
                for factor in (0.5, 0.8, 1.2, 2)
            }


def measure_comparison_coverage():
    for count in (50, 500):
        for skewed in (False, True):
            results = Results(build_dataset(*simulate_pairs(4000, count, skewed=skewed), metrics=()))
            frame = results.compare("base", metrics="bias,variance,mse", format="csv").frame
            targets = [
                ("bias", "difference", 0.3),
                ("variance", "ratio", 1.44),
                ("mse", "difference", 0.53),
                ("mse", "ratio", 1.53),
            ]
            covered = {
                " ".join(target[:2]): (compute_z_scores(frame, *target).abs() < 1.96).mean()
                for target in targets
            }
            yield {"replicates": count, "skewed": skewed} | covered


if __name__ == "__main__":
    print(pd.DataFrame(measure_false_alarms()).to_string(index=False, float_format="{:.3f}".format))
    print(pd.DataFrame(measure_comparison_coverage()).to_string(index=False, float_format="{:.3f}".format))
    rates = fit_simulated_rates(4000, shared=False)
    print("rate covered:", ((rates["slope"] + 0.8).abs() < 1.96 * rates["slope_mcse"]).mean())
    print("straight lines called curved:", rates["curved"].sum())
