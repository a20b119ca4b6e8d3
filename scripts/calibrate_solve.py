"""Measure the search's coverage and error on problems with exact answers, without the engine.

Usage: python scripts/calibrate_solve.py [SEED_COUNT] [NAME ...]
"""

import sys
from collections import Counter
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.search.problems import CASES, run_search


def main() -> None:
    seed_count, *names = sys.argv[1:] or ["400"]
    print(f"{'problem':24}{'coverage':>9}{'RMSE/bound':>11}{'replicates':>11}{'rounds':>7}  outcomes")
    for name in names or CASES:
        case = CASES[name]
        solutions, requests = zip(*(run_search(case, seed) for seed in range(int(seed_count))), strict=True)
        counts = np.array([solution.replicate_count for solution in solutions])
        mean_count = counts.mean()
        coverage = ratio = np.nan
        if case.crossings:
            coverage = np.mean([case.is_covered(solution) for solution in solutions])
            errors = np.array([solution.value for solution in solutions]) - case.exact_solution
            ratio = np.sqrt(np.mean(errors**2 * counts)) / case.compute_noise_scale()
        outcomes = Counter(solution.outcome.value for solution in solutions)
        round_count = np.mean([len(history) for history in requests])
        print(f"{name:24}{coverage:9.3f}{ratio:11.2f}{mean_count:11,.0f}{round_count:7.1f}  {dict(outcomes)}")


if __name__ == "__main__":
    main()
