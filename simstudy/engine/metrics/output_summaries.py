"""The mean and the median of any output: the metrics `mean`, `median`, `mean_<output>` and `median_<output>`.

They form an open family, so they are built from their names and are not in a registry.
"""

import math
from collections.abc import Mapping
from statistics import NormalDist

import numpy as np

from simstudy.engine.metric_names import STATISTICS
from simstudy.engine.metrics.base import (
    Metric,
    MetricValue,
    NotApplicableError,
    Replicates,
    compute_mean_and_error,
    require_usable,
)


def compute_median_and_error(values: np.ndarray) -> MetricValue:
    """Return the median, with the standard error that its distribution-free 95% interval implies."""
    z = NormalDist().inv_cdf(0.975)
    half_width = min(z / (2 * math.sqrt(len(values))), 0.5)
    lower, median, upper = np.quantile(values, [0.5 - half_width, 0.5, 0.5 + half_width])
    # Interpolation gives NaN beside an infinite value, even one with a weight of 0.
    return np.median(values) if np.isnan(median) else median, (upper - lower) / (2 * z)


def _require_no_infinity(values: np.ndarray) -> np.ndarray:
    if np.isinf(values).any():
        raise NotApplicableError("some values are infinite")
    return values


def build_output_summary(name: str) -> Metric | None:
    """Return the summary that `name` denotes, such as "mean_test_mse", or None if it denotes none."""
    statistic, separator, output = name.partition("_")
    output = output if separator else "estimate"
    if statistic not in STATISTICS or not (output.isidentifier() and output.isascii()):
        return None
    is_mean = statistic == "mean"

    def select_values(cell: Replicates) -> np.ndarray:
        values = cell.get_output(output)
        return values[require_usable(~np.isnan(values))]

    def compute(cell: Replicates) -> MetricValue:
        values = select_values(cell)
        return (
            compute_mean_and_error(_require_no_infinity(values))
            if is_mean
            else compute_median_and_error(values)
        )

    return Metric(
        name,
        f"{statistic} of {output}",
        compute,
        compute_influence=(lambda cell: _require_no_infinity(cell.get_output(output))) if is_mean else None,
        required_outputs=(output,),
        moment=int(is_mean and output == "estimate"),
        count_replicates=lambda cell: len(select_values(cell)),
        summarised_output=output,
    )


def find_metric(name: str, registry: Mapping[str, Metric]) -> Metric | None:
    """Return the metric `name` of `registry`, or else the summary that `name` denotes, or None."""
    return registry.get(name) or build_output_summary(name)
