"""Prints each section as a Markdown table. Run it with nothing else running."""

import sys

from benchmarks import accuracy, bisection, cells, commands, custom, points, regions, replicates, solve

SECTIONS = {
    "replicate": replicates.benchmark_replicates,
    "own": replicates.benchmark_user_functions,
    "custom": custom.benchmark_custom_studies,
    "bisection": bisection.benchmark_bisection,
    "growth": bisection.benchmark_growth,
    "neighbour": cells.benchmark_local_sampler,
    "sample": cells.benchmark_full_sampler,
    "metric": cells.benchmark_metrics,
    "points": points.benchmark_many_points,
    "mise": regions.benchmark_mise_study,
    "estimate": regions.benchmark_estimate,
    "ise": accuracy.benchmark_default_ise,
    "likelihood": accuracy.benchmark_default_likelihood,
    "region": regions.benchmark_region_estimators,
    "solve": solve.benchmark_solve,
    "study": commands.benchmark_study,
    "command": commands.benchmark_commands,
    "workers": commands.benchmark_workers,
    "plan": commands.benchmark_forecasts,
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(SECTIONS):
        sys.exit(f"no section {', '.join(sorted(unknown))}; choices: {', '.join(SECTIONS)}")
    for name in sys.argv[1:] or SECTIONS:
        print(f"\n{name}: {SECTIONS[name].__doc__}\n")
        for index, row in enumerate(SECTIONS[name]()):
            if index == 0:
                print(f"| {' | '.join(row)} |\n|{'---|' * len(row)}")
            print(f"| {' | '.join(map(str, row.values()))} |", flush=True)
