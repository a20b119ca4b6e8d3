"""Problems with exact answers, and a driver that simulates them without the engine."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from scipy import optimize, special, stats

from simstudy.search.algorithm import search_crossing
from simstudy.search.problem import Observations, Problem


@dataclass(frozen=True)
class Case:
    """A metric's exact curve. `noise` is "rate", "shared" (on common data), "squared" or a deviation."""

    problem: Problem
    curve: Callable
    noise: str | float = "rate"
    has_solution: bool = True
    is_sawtooth: bool = False

    @cached_property
    def crossings(self):
        """The first and the last crossing, or None."""
        problem = self.problem
        if not self.has_solution:
            return None
        if self.is_sawtooth:
            levels = np.arange(problem.low, problem.high + 1)
            changes = np.flatnonzero(np.diff([self.curve(level) >= problem.target for level in levels]))
            return levels[changes[0]], levels[changes[-1] + 1]
        root = optimize.brentq(lambda level: self.curve(level) - problem.target, problem.low, problem.high)
        return root, root

    @property
    def exact_solution(self):
        return math.ceil(self.crossings[0]) if self.problem.is_integer else self.crossings[0]

    def is_covered(self, solution):
        first, last = self.crossings
        if self.problem.is_integer and not self.is_sawtooth:
            first = last = self.exact_solution
        return solution.lower <= last and solution.upper >= first

    def compute_noise_scale(self):
        """Return √N times the least standard error that N replicates allow, or NaN if that does not apply."""
        root, target = self.crossings[0], self.problem.target
        if self.is_sawtooth or not self.noise:
            return math.nan
        deviations = {"squared": math.sqrt(2) * target}
        deviation = math.sqrt(target * (1 - target)) if self.noise in ("rate", "shared") else self.noise
        slope = (self.curve(root * 1.0001) - self.curve(root * 0.9999)) / (0.0002 * root)
        return deviations.get(self.noise, deviation) / abs(slope)


def run_search(case, seed):
    """Return the solution and the list of requests. A level's replicates depend only on it and `seed`."""
    streams, requests = {}, []

    def draw_replicates(level, count):
        key = 0 if case.noise == "shared" else int(np.float64(level).view(np.uint64))
        rng, values = streams.get(level) or (np.random.default_rng([seed, key]), np.empty(0))
        if (size := count - len(values)) > 0:
            mean = case.curve(level)
            if case.noise in ("rate", "shared"):
                added = rng.random(size) < mean
            elif case.noise == "squared":
                added = mean * rng.standard_normal(size) ** 2
            else:
                added = mean + case.noise * rng.standard_normal(size)
            values = np.concatenate([values, added])
            streams[level] = rng, values
        return values[:count]

    @cache
    def summarise_level(level, count):
        values = draw_replicates(level, count)
        return values.mean(), values.std() / math.sqrt(count) if count > 1 else math.nan, count

    search = search_crossing(case.problem)
    counts, _ = next(search)
    while True:
        requests.append(counts)
        values, errors, sizes = np.array([summarise_level(*item) for item in counts.items()]).T
        correlation = np.eye(len(counts))
        if case.noise == "shared":
            odds = np.array([case.curve(level) / (1 - case.curve(level) + 1e-12) for level in counts]) * 1.0
            for column in (odds, sizes):
                ratios = np.sqrt(np.minimum.outer(column, column) / np.maximum.outer(column, column))
                correlation = ratios if column is odds else correlation * ratios
        try:
            counts, _ = search.send(
                Observations(np.array(list(counts), float), values, errors, sizes, correlation)
            )
        except StopIteration as stop:
            return stop.value, requests


@cache
def compute_t_test_power(n, effect=0.2):
    degrees, shift = 2 * n - 2, effect * math.sqrt(n / 2)
    critical = special.stdtrit(degrees, 0.975)
    return float(stats.nct.sf(critical, degrees, shift) + stats.nct.sf(critical, degrees, -shift))


@cache
def compute_binomial_test_power(n, null, alternative):
    return float(stats.binom.sf(stats.binom.isf(0.025, n, null), n, alternative))


def compute_z_test_power(shift):
    return special.ndtr(shift - 1.96) + special.ndtr(-shift - 1.96)


def make_problem(low, high, target, is_integer=False, tolerance=0.02):
    return Problem(low, high, target, is_integer, 1_000_000, tolerance)


T_TEST = make_problem(20, 2000, 0.8, True)
CASES = {
    "t_test": Case(T_TEST, compute_t_test_power),
    "t_test_loose": Case(replace(T_TEST, relative_tolerance=0.05), compute_t_test_power),
    "t_test_tight": Case(replace(T_TEST, relative_tolerance=0.005), compute_t_test_power),
    "t_test_small_n": Case(make_problem(2, 200, 0.8, True), lambda n: compute_t_test_power(n, 1.0)),
    "t_test_near_end": Case(replace(T_TEST, high=410), compute_t_test_power),
    "wide_range": Case(make_problem(2, 10**7, 0.9, True), lambda n: compute_z_test_power(0.05 * n**0.5)),
    "effect": Case(make_problem(0, 2, 0.8), lambda effect: compute_z_test_power(5 * effect)),
    "plateau": Case(make_problem(1, 1000, 0.8), lambda x: 0.05 + 0.85 * special.expit(3 * math.log(x / 40))),
    "cauchy_curve": Case(
        make_problem(1, 1000, 0.8), lambda x: 0.5 + math.atan(6 * math.log(x / 40)) / math.pi
    ),
    "kink": Case(make_problem(0, 1, 0.5), lambda x: min(0.1 + x, 0.5 + 0.4 * (x - 0.4))),
    "coverage": Case(make_problem(5, 500, 0.9, tolerance=0.05), lambda n: 0.95 - 1.5 / n),
    "falling_rate": Case(make_problem(0, 3, 0.9), lambda bias: 1 - compute_z_test_power(bias)),
    "shared_data": Case(make_problem(0, 2, 0.8), lambda effect: compute_z_test_power(5 * effect), "shared"),
    "mse": Case(make_problem(100, 10**12, 1e-3, True), lambda n: 3 * n**-0.5 + 50 / n, "squared"),
    "interval_length": Case(make_problem(5, 5000, 0.3), lambda n: 3.92 / (n - 2.5) ** 0.5, 0.02),
    "signed": Case(make_problem(-2, 3, 0.0), lambda x: math.exp(x) - 2, 1.0),
    "noiseless": Case(make_problem(5, 5000, 0.3), lambda n: 3.92 / (n - 2.5) ** 0.5, 0.0),
    "step": Case(make_problem(1, 100, 0.8), lambda x: 0.3 if x < 17.3 else 0.95, is_sawtooth=True),
    "sawtooth": Case(
        make_problem(5, 500, 0.8, True), lambda n: compute_binomial_test_power(n, 0.5, 0.7), is_sawtooth=True
    ),
    "sawtooth_large_n": Case(
        make_problem(20, 2000, 0.8, True),
        lambda n: compute_binomial_test_power(n, 0.05, 0.1),
        is_sawtooth=True,
    ),
    "above_range": Case(replace(T_TEST, high=350), compute_t_test_power, has_solution=False),
    "below_range": Case(replace(T_TEST, low=450), compute_t_test_power, has_solution=False),
    "flat": Case(T_TEST, lambda n: 0.05, has_solution=False),
    "two_sided": Case(make_problem(-1, 1, 0.8), lambda x: compute_z_test_power(5 * x), has_solution=False),
    "hump": Case(make_problem(0, 1, 0.8), lambda x: min(0.1 + 2 * x, 0.95, 1.7 - x), has_solution=False),
    "u_shaped_mse": Case(
        make_problem(0.01, 10, 1.0), lambda h: 0.1 / h + h**4, "squared", has_solution=False
    ),
}
