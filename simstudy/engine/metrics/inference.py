"""Standard errors, intervals and tests: the measures of Morris, White and Crowther (2019).

Statistics in Medicine 38, 2074–2102. The Monte Carlo errors are those of Stata's `simsum`. Those that involve
the empirical standard error assume approximately normal estimates, so `robust` checks them.
"""

import math
from functools import partial

import numpy as np

from simstudy.engine.metrics import intervals, robust
from simstudy.engine.metrics.base import (
    InsufficientReplicatesError,
    Metric,
    MetricValue,
    NotApplicableError,
    Procedure,
    Replicates,
    compute_mean_and_error,
    compute_proportion,
    compute_root_influence,
    compute_square_root,
    count_deviations,
    require_usable,
)
from simstudy.engine.metrics.moments import compute_variance_influence

# The outputs that the general metrics use. An estimator may return others.
STANDARD_OUTPUTS = (*intervals.INTERVAL_OUTPUTS, "p_value")


def compute_empirical_se(cell: Replicates) -> MetricValue:
    value = cell.finite_deviations.std(ddof=1)
    return value, value / math.sqrt(2 * (count_deviations(cell) - 1))


def compute_model_se(cell: Replicates) -> MetricValue:
    return compute_square_root(*compute_mean_and_error(np.square(cell.get_finite_values("se"))))


def _select_finite_pairs(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    usable = require_usable(np.isfinite(first) & np.isfinite(second))
    return first[usable], second[usable]


def _select_estimates_with_se(cell: Replicates) -> tuple[np.ndarray, np.ndarray]:
    return _select_finite_pairs(cell.deviations, cell.get_output("se"))


def compute_model_se_relative_error(cell: Replicates) -> MetricValue:
    """Return model SE / empirical SE − 1, over the replicates that have both `estimate` and `se`."""
    estimates, se = _select_estimates_with_se(cell)
    complete = Replicates({"estimate": estimates, "se": se}, cell.cell_attributes)
    model_se, model_mcse = compute_model_se(complete)
    empirical_se, empirical_mcse = compute_empirical_se(complete)
    ratio = np.float64(model_se) / empirical_se
    return ratio - 1, math.hypot(model_mcse, ratio * empirical_mcse) / empirical_se


def _compute_log_mean_influence(values: np.ndarray, is_usable: np.ndarray) -> np.ndarray:
    """Return the influence function of the log of the mean of the usable `values`, plus 1."""
    return np.where(is_usable, values / values[require_usable(is_usable)].mean(), np.nan)


def _compute_log_variance_influence(values: np.ndarray, is_usable: np.ndarray) -> np.ndarray:
    return _compute_log_mean_influence(
        np.square(values - values[require_usable(is_usable)].mean()), is_usable
    )


def _compute_model_se_error_influence(cell: Replicates) -> np.ndarray:
    se = cell.get_output("se")
    is_usable = np.isfinite(cell.deviations) & np.isfinite(se)
    model_term = _compute_log_mean_influence(np.square(se), is_usable)
    empirical_term = _compute_log_variance_influence(cell.deviations, is_usable)
    return (compute_model_se_relative_error(cell)[0] + 1) * (model_term - empirical_term) / 2


def _select_intervals(cell: Replicates) -> tuple[np.ndarray, np.ndarray]:
    lower, upper = intervals.compute_confidence_limits(cell)
    usable = require_usable(~np.isnan(lower))
    return lower[usable], upper[usable]


def _compute_coverage_of(cell: Replicates, target: np.ndarray | float) -> MetricValue:
    is_covered = intervals.compute_coverage_indicators(cell, target)
    return compute_proportion(is_covered[require_usable(~np.isnan(is_covered))])


def compute_coverage(cell: Replicates) -> MetricValue:
    """A simulated truth adds to the error half the change in coverage over truth ± truth_mcse."""
    _select_intervals(cell)  # a cell without intervals needs no note about its truth
    value, mcse = _compute_coverage_of(cell, cell.truth)
    if not (truth_mcse := cell.get_attribute("truth_mcse", 0)):
        return value, mcse
    below, above = (_compute_coverage_of(cell, cell.truth + sign * truth_mcse)[0] for sign in (-1, 1))
    return value, math.hypot(mcse, (above - below) / 2)


def _add_bias_to_truth(cell: Replicates) -> np.ndarray | float:
    """Return truth + bias, which for a fixed truth is the mean estimate."""
    mean = float(cell.finite_deviations.mean())
    return cell.truth + mean if cell.has_replicate_truth else mean


def compute_bias_eliminated_coverage(cell: Replicates) -> MetricValue:
    _select_intervals(cell)
    return _compute_coverage_of(cell, _add_bias_to_truth(cell))


def _classify_intervals_with_truth(cell: Replicates) -> dict[intervals.Method, np.ndarray]:
    masks = intervals.classify_intervals(cell)
    if not cell.has_replicate_truth:
        return masks
    return {method: mask & ~np.isnan(cell.truth) for method, mask in masks.items()}


def _compute_lengths(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    lengths = upper - lower
    if not (np.isfinite(lengths) | np.isnan(lower)).all():
        raise NotApplicableError("some intervals are unbounded")
    return lengths


def compute_rejection_rate(cell: Replicates) -> MetricValue:
    rejected = intervals.compute_rejection_indicators(cell)
    if np.isnan(rejected).all() and not np.isnan(intervals.compute_confidence_limits(cell)[0]).all():
        raise NotApplicableError("there is no null_value")
    return compute_proportion(rejected[require_usable(~np.isnan(rejected))])


def _select_paired_estimates(cell: Replicates) -> tuple[np.ndarray, np.ndarray]:
    """Return the cell's and its baseline's estimates, over the replicates that both completed."""
    if cell.baseline is None:
        raise NotApplicableError("there is no baseline")
    estimates, baseline = cell.deviations, cell.baseline.deviations
    return _select_finite_pairs(estimates[: len(baseline)], baseline[: len(estimates)])


def compute_relative_precision(cell: Replicates) -> MetricValue:
    """Return the baseline's variance / the cell's variance − 1."""
    estimates, baseline = _select_paired_estimates(cell)
    if np.array_equal(estimates, baseline):
        return 0.0, 0.0
    # The correlation of two pairs is always ±1, which would give a standard error of 0.
    if len(estimates) < 3:
        raise InsufficientReplicatesError
    ratio = baseline.var() / estimates.var()
    unexplained_fraction = max(1 - np.corrcoef(estimates, baseline)[0, 1] ** 2, 0) if ratio else 0
    return ratio - 1, 2 * ratio * math.sqrt(unexplained_fraction / (len(estimates) - 1))


def _compute_relative_precision_influence(cell: Replicates) -> np.ndarray:
    ratio = compute_relative_precision(cell)[0] + 1
    assert cell.baseline is not None
    estimates, baseline = cell.deviations, cell.baseline.deviations
    estimates, baseline = estimates[: len(baseline)], baseline[: len(estimates)]
    is_usable = np.isfinite(estimates) & np.isfinite(baseline)
    return ratio * (
        _compute_log_variance_influence(baseline, is_usable)
        - _compute_log_variance_influence(estimates, is_usable)
    )


_make_interval_metric = partial(
    Metric,
    required_outputs=(),
    procedure=Procedure.INTERVAL,
    count_replicates=lambda cell: intervals.count_classified(intervals.classify_intervals(cell)),
    describe_method=lambda cell: intervals.describe_methods(intervals.classify_intervals(cell)),
)
_make_coverage_metric = partial(
    _make_interval_metric,
    ideal_value="level",
    count_replicates=lambda cell: intervals.count_classified(_classify_intervals_with_truth(cell)),
    describe_method=lambda cell: intervals.describe_methods(_classify_intervals_with_truth(cell)),
)

METRICS = (
    Metric(
        "empirical_se",
        "empirical standard error",
        compute_empirical_se,
        compute_influence=lambda cell: compute_root_influence(compute_variance_influence(cell)),
        moment=2,
        ideal_value=0,
        count_replicates=count_deviations,
        compute_robust_mcse=lambda cell: robust.compute_deviation_error(cell.finite_deviations),
    ),
    Metric(
        "model_se",
        "root mean square of the model's standard errors",
        compute_model_se,
        compute_influence=lambda cell: compute_root_influence(np.square(cell.get_output("se"))),
        required_outputs=("se",),
        count_replicates=partial(Replicates.count_finite, output="se"),
    ),
    Metric(
        "model_se_relative_error",
        "model SE over empirical SE, less 1",
        compute_model_se_relative_error,
        compute_influence=_compute_model_se_error_influence,
        required_outputs=("estimate", "se"),
        moment=2,
        is_signed=True,
        ideal_value=0,
        count_replicates=lambda cell: len(_select_estimates_with_se(cell)[0]),
        compute_robust_mcse=lambda cell: robust.compute_model_ratio_error(*_select_estimates_with_se(cell)),
    ),
    _make_coverage_metric(
        "coverage",
        "coverage",
        compute_coverage,
        compute_influence=lambda cell: intervals.compute_coverage_indicators(cell, cell.truth),
        required_attributes=("truth",),
    ),
    _make_coverage_metric(
        "coverage_bias_eliminated",
        "coverage of the mean estimate",
        compute_bias_eliminated_coverage,
        compute_influence=lambda cell: intervals.compute_coverage_indicators(cell, _add_bias_to_truth(cell)),
        required_outputs=("estimate",),
        moment=1,
    ),
    _make_interval_metric(
        "interval_length",
        "mean length of the interval",
        lambda cell: compute_mean_and_error(_compute_lengths(*_select_intervals(cell))),
        compute_influence=lambda cell: _compute_lengths(*intervals.compute_confidence_limits(cell)),
        ideal_value=0,
    ),
    Metric(
        "rejection_rate",
        "rejection rate (power or size)",
        compute_rejection_rate,
        compute_influence=intervals.compute_rejection_indicators,
        required_outputs=(),
        procedure=Procedure.TEST,
        count_replicates=lambda cell: intervals.count_classified(intervals.classify_tests(cell)),
        describe_method=lambda cell: intervals.describe_methods(intervals.classify_tests(cell)),
    ),
    Metric(
        "relative_precision",
        "gain in precision over the baseline",
        compute_relative_precision,
        compute_influence=_compute_relative_precision_influence,
        paired=True,
        moment=2,
        is_signed=True,
        ideal_value=math.inf,
        count_replicates=lambda cell: len(_select_paired_estimates(cell)[0]),
        compute_robust_mcse=lambda cell: robust.compute_variance_ratio_error(*_select_paired_estimates(cell)),
    ),
)
