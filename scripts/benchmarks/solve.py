"""`simstudy solve` beside `SimSolve` of the R package SimDesign."""

import csv
import io
import math
import os
import shutil
import statistics
import time

from benchmarks.timing import SIMSTUDY, Rows, format_duration, run_command, write_temporary_config

SEEDS = range(1, 4)
EXACT_SOLUTION = 393.4
METHODS = """
from scipy.special import stdtr

def generate(rng, n: int):
    return rng.normal(size=n), rng.normal(0.2, size=n)

def t_test(data):
    x, y = data
    statistic = (y.mean() - x.mean()) / ((x.var(ddof=1) + y.var(ddof=1)) / len(x)) ** 0.5
    return {"p_value": 2 * stdtr(2 * len(x) - 2, -abs(statistic))}
"""
R_SCRIPT = """
suppressMessages(library(SimDesign))
set.seed({seed})
Generate <- function(condition, fixed_objects) list(x = rnorm(condition$n), y = rnorm(condition$n, 0.2))
Analyse <- function(condition, dat, fixed_objects) c(p = t.test(dat$x, dat$y, var.equal = TRUE)$p.value)
Summarise <- function(condition, results, fixed_objects) c(power = EDR(results, alpha = 0.05))
result <- SimSolve(createDesign(n = NA), b = 0.8, interval = c(20, 2000), generate = Generate,
                   analyse = Analyse, summarise = Summarise, integer = TRUE, verbose = FALSE, save = FALSE)
cat(result$n)
"""


def solve_with_simstudy(seed: int) -> float:
    # This tolerance takes about the 30,000 replicates that SimSolve does by default.
    solve = {
        "factor": "n",
        "range": [20, 2000],
        "metric": "rejection_rate",
        "target": 0.8,
        "tolerance": 0.015,
    }
    config = {"seed": seed, "generate": "t.py:generate", "estimators": {"t": "t.py:t_test"}, "solve": solve}
    with write_temporary_config(config) as path:
        path.with_name("t.py").write_text(METHODS)
        table = run_command("taskset", "-c", 0, SIMSTUDY, "solve", path, "--workers", 1, "--format", "csv")
    return float(next(csv.DictReader(io.StringIO(table)))["solution"])


def solve_with_r(seed: int) -> float:
    rscript = os.environ.get("RSCRIPT", "Rscript")
    return float(
        run_command("taskset", "-c", 0, rscript, "-e", R_SCRIPT.format(seed=seed).replace("\n ", " "))
    )


def benchmark_solve() -> Rows:
    """the n for a t-test's power of 0.8 at d = 0.2, as whole commands on one core. RSCRIPT names Rscript."""
    solvers = {"simstudy": solve_with_simstudy}
    if shutil.which(os.environ.get("RSCRIPT", "Rscript")):
        solvers["SimSolve"] = solve_with_r
    for name, solve in solvers.items():
        start_time = time.perf_counter()
        solutions = list(map(solve, SEEDS))
        seconds = (time.perf_counter() - start_time) / len(SEEDS)
        rmse = math.sqrt(statistics.fmean((value - EXACT_SOLUTION) ** 2 for value in solutions))
        yield {"program": name, "time": format_duration(seconds), "RMSE": f"{rmse:.1f}"}
