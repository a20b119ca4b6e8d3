"""The `Metric` record, and the replicates that it is a pure function of."""

import math
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from enum import StrEnum
from functools import cached_property, wraps
from typing import Any

import numpy as np

MetricValue = tuple[float, float]
"""A value and its Monte Carlo standard error."""

# The output that holds a true value which differs between replicates.
REPLICATE_TRUTH = "replicate_truth"
# Bootstrap resamples. A standard error is then itself within about 5%.
RESAMPLE_COUNT = 200


class NotApplicableError(Exception):
    """The cell lacks an input of the metric, so more replicates would not help. The message may be empty."""


class InsufficientReplicatesError(Exception):
    """The metric needs more usable replicates than the cell has."""


@dataclass(frozen=True)
class Replicates:
    """The first m replicates of one cell.

    Attributes
    ----------
    outputs : mapping of str to ndarray of shape (m,)
        NaN where a replicate has no value. `REPLICATE_TRUTH`, if it has any value, takes precedence over
        the attribute "truth".
    cell_attributes : mapping of str to scalar
        Such as "truth" and "level".
    baseline : Replicates or None
        The cell of the estimator that the attribute "baseline" names, for paired metrics.
    labels : mapping of str to label
        The cell's label on each axis, from which user-defined metrics get their factors.
    """

    outputs: Mapping[str, np.ndarray]
    cell_attributes: Mapping[str, Any]
    baseline: Replicates | None = None
    labels: Mapping[str, Any] = field(default_factory=dict)
    # Results of the functions decorated with `cache_per_cell`.
    cache: dict[object, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    def get_output(self, name: str) -> np.ndarray:
        """Return an output, or NaN for every replicate if the cell lacks it."""
        if (key := ("output", name)) not in self.cache:
            values = self.outputs.get(name)
            length = len(next(iter(self.outputs.values()), ())) if values is None else len(values)
            # A read-only view, since all of the cell's metrics share it.
            self.cache[key] = np.broadcast_to(np.nan if values is None else values, length)
        output: np.ndarray = self.cache[key]
        return output

    def get_finite_values(self, output: str) -> np.ndarray:
        """Return the finite values of `output`. Raises as `require_usable` does."""
        values = self.get_output(output)
        is_finite = require_usable(np.isfinite(values))
        return values if is_finite.all() else values[is_finite]

    @cached_property
    def estimates(self) -> np.ndarray:
        return self.get_finite_values("estimate")

    @cached_property
    def has_replicate_truth(self) -> bool:
        truths = self.outputs.get(REPLICATE_TRUTH)
        return truths is not None and not np.isnan(truths).all()

    @cached_property
    def truth(self) -> np.ndarray | float:
        """Each replicate's truth, or the cell's fixed one. Raises `NotApplicableError` if there is none."""
        return self.outputs[REPLICATE_TRUTH] if self.has_replicate_truth else self.get_attribute("truth")

    @cached_property
    def errors(self) -> np.ndarray:
        """The finite values of estimate − truth."""
        return self.finite_deviations if self.has_replicate_truth else self.estimates - self.truth

    @cached_property
    def deviations(self) -> np.ndarray:
        """The values whose spread a model's `se` estimates: the estimates, less any per-replicate truth."""
        estimates = self.get_output("estimate")
        return estimates - self.truth if self.has_replicate_truth else estimates

    @cached_property
    def finite_deviations(self) -> np.ndarray:
        if not self.has_replicate_truth:
            return self.estimates
        return self.deviations[require_usable(np.isfinite(self.deviations))]

    def count_finite(self, output: str) -> int:
        return int(np.count_nonzero(np.isfinite(self.outputs.get(output, np.empty(0)))))

    def get_attribute(self, name: str, default: float | None = None) -> float:
        """Return a numeric cell attribute. If it is NaN or absent, return `default` or raise without one."""
        value = float(self.cell_attributes.get(name, math.nan))
        if not math.isnan(value):
            return value
        if default is None:
            raise NotApplicableError(f"there is no {name}")
        return default


def require_usable(mask: np.ndarray) -> np.ndarray:
    """Return `mask` if it selects at least two replicates, and raise otherwise."""
    count = np.count_nonzero(mask)
    if count == 0:
        raise NotApplicableError
    if count == 1:
        raise InsufficientReplicatesError
    return mask


def cache_per_cell[Result](function: Callable[[Replicates], Result]) -> Callable[[Replicates], Result]:
    """Compute `function` once for all of a cell's metrics. Callers must not modify the result."""

    @wraps(function)
    def get_cached(cell: Replicates) -> Result:
        if function not in cell.cache:
            cell.cache[function] = function(cell)
        result: Result = cell.cache[function]
        return result

    return get_cached


def count_estimates(cell: Replicates) -> int:
    return len(cell.estimates)


def count_deviations(cell: Replicates) -> int:
    return len(cell.finite_deviations)


class Procedure(StrEnum):
    """The inference procedure that a metric assesses. The values are column headers."""

    INTERVAL = "interval"
    TEST = "test"


@dataclass(frozen=True)
class Metric:
    """A performance measure, with all that the run, the tables and the plots know about it.

    Attributes
    ----------
    name, long_name : str
        The name of its dataset variable, and a description.
    compute : callable
        Returns the value and its standard error, or raises `NotApplicableError` or
        `InsufficientReplicatesError`.
    compute_influence : callable or None
        Returns an array of shape (m,), NaN for unusable replicates. To first order the metric is a constant
        plus its mean, which gives `compare` its paired standard errors. With None it uses the bootstrap.
    required_outputs, required_attributes : tuple of str
        The inputs of `compute`, besides those of its `procedure`.
    procedure : Procedure or None
        Whether it also needs each replicate's interval or test, which several sets of outputs can supply.
    paired : bool
        Whether it needs `Replicates.baseline`.
    moment : int
        The moment of the estimate that must be finite for the value to exist. Its error needs twice that.
    is_signed : bool
        Whether the value can be negative, so that a ratio of two values is not meaningful.
    ideal_value : float, str or None
        The best possible value, or the name of the cell attribute that holds it. None if there is none.
    count_replicates : callable
        Returns the number of replicates that `compute` used. Called only after `compute` has returned.
    describe_method : callable or None
        Names the interval or test that `compute` used. Set if and only if `procedure` is.
    compute_robust_mcse : callable or None
        Where the standard error assumes normal estimates, returns one that does not.
    definition : JSON
        Changes when a user-defined metric does, which invalidates its stored values. None if built in.
    required_variables : tuple of str
        Parameters of a user-defined metric that must be outputs or cell attributes, checked after the run.
    summarised_output : str or None
        The output that the metric is the mean or the median of. That it exists is checked after the run.
    compute_resamples : callable or None
        For a user-defined metric, returns its values on bootstrap resamples that are the same for all cells
        with m replicates. They are stored, because `compare` cannot call user code.
    """

    name: str
    long_name: str
    compute: Callable[[Replicates], MetricValue]
    _: KW_ONLY
    compute_influence: Callable[[Replicates], np.ndarray] | None = None
    required_outputs: tuple[str, ...] = ("estimate",)
    required_attributes: tuple[str, ...] = ()
    procedure: Procedure | None = None
    paired: bool = False
    moment: int = 0
    is_signed: bool = False
    ideal_value: float | str | None = None
    count_replicates: Callable[[Replicates], int] = count_estimates
    describe_method: Callable[[Replicates], str] | None = None
    compute_robust_mcse: Callable[[Replicates], float] | None = None
    definition: Any = None
    required_variables: tuple[str, ...] = ()
    summarised_output: str | None = None
    compute_resamples: Callable[[Replicates], np.ndarray] | None = None


def compute_mean_and_error(values: np.ndarray) -> MetricValue:
    mean = values.mean()
    deviations = values - mean
    return float(mean), math.sqrt(
        np.square(deviations, out=deviations).sum() / (len(values) - 1) / len(values)
    )


def compute_proportion(events: np.ndarray) -> MetricValue:
    proportion = float(np.count_nonzero(events) / len(events))
    return proportion, math.sqrt(proportion * (1 - proportion) / len(events))


def compute_square_root(mean: float, mcse: float) -> MetricValue:
    """Return the square root of `mean`, with its standard error by the delta method."""
    return math.sqrt(mean), mcse / (2 * math.sqrt(mean)) if mean else 0.0


def compute_root_influence(squares: np.ndarray) -> np.ndarray:
    """Return the influence function of the square root of the mean of `squares`."""
    finite = squares[np.isfinite(squares)]
    return squares / (2 * np.sqrt(finite.mean())) if finite.any() else squares
