"""Metric values with the terms of their error, so that sums and differences allow for correlation.

To first order a metric is a constant plus the mean of its influence function, which gives one term for each
replicate. A metric without one has a term for each bootstrap resample. Cells with the same data share their
replicates and their resamples, so their terms add.
"""

import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import norm

from simstudy.engine.hashing import compute_digest, make_generator
from simstudy.engine.metrics import Evaluation, Metric, Replicates, evaluate_metric
from simstudy.engine.metrics.base import (
    REPLICATE_TRUTH,
    RESAMPLE_COUNT,
    InsufficientReplicatesError,
    NotApplicableError,
)

_RESAMPLE_KEY = compute_digest("paired bootstrap")
MIXED_METHODS = "mixed"


@dataclass(frozen=True)
class LinearizedValue:
    """A metric's value, or a linear combination of such values.

    Attributes
    ----------
    value : float
    error_terms : mapping of data key to ndarray
        Their sum of squares is the sampling variance. Different keys are independent. NaN if it is unknown.
    truth_terms : mapping of estimand to float
        The change in `value` per standard error of a simulated truth.
    count : int
        The smallest number of replicates among the combined values.
    method : str
        The interval or test used, if any.
    """

    value: float
    error_terms: Mapping[Hashable, np.ndarray]
    truth_terms: Mapping[Hashable, float]
    count: int
    method: str = ""

    @property
    def mcse(self) -> float:
        """The correlation of two simulated truths is unknown, so their terms add up to an upper bound."""
        # Unlike a sum of squares, `norm` does not underflow for tiny values.
        errors = (norm(terms, check_finite=False) for terms in self.error_terms.values())
        return math.hypot(*errors, sum(map(abs, self.truth_terms.values())))

    def __add__(self, other: LinearizedValue) -> LinearizedValue:
        error_terms, truth_terms = dict(self.error_terms), dict(self.truth_terms)
        for key, terms in other.error_terms.items():
            shorter, longer = sorted([error_terms.get(key, terms[:0]), terms], key=len)
            error_terms[key] = np.concatenate([longer[: len(shorter)] + shorter, longer[len(shorter) :]])
        for key, term in other.truth_terms.items():
            truth_terms[key] = truth_terms.get(key, 0) + term
        method = self.method if self.method == other.method else MIXED_METHODS
        count = min(self.count, other.count)
        return LinearizedValue(self.value + other.value, error_terms, truth_terms, count, method)

    def __mul__(self, weight: float) -> LinearizedValue:
        return replace(
            self,
            value=self.value * weight,
            error_terms={key: terms * weight for key, terms in self.error_terms.items()},
            truth_terms={key: term * weight for key, term in self.truth_terms.items()},
        )


@dataclass(frozen=True)
class ComputedOperand:
    """A built-in metric of one cell. `data_key` identifies its samples, and `estimand` its truth."""

    metric: Metric
    cell: Replicates
    data_key: Hashable
    estimand: Hashable

    @cached_property
    def _influence(self) -> np.ndarray:
        assert self.metric.compute_influence is not None
        try:
            with np.errstate(all="ignore"):
                return self.metric.compute_influence(self.cell)
        except NotApplicableError, InsufficientReplicatesError:
            return np.empty(0)

    @cached_property
    def usable_mask(self) -> np.ndarray:
        """The mask of the replicates that the metric uses."""
        if self.metric.compute_influence:
            return np.asarray(np.isfinite(self._influence))
        names = list(self.metric.required_outputs)
        if "truth" in self.metric.required_attributes and self.cell.has_replicate_truth:
            names.append(REPLICATE_TRUTH)
        return np.asarray(~np.isnan([self.cell.get_output(name) for name in names]).any(axis=0))

    def apply_mask(self, mask: np.ndarray) -> ComputedOperand:
        """Keep the replicates that `mask` selects, at their indices. Those beyond its length are dropped."""
        if len(mask) == len(self.cell.get_output("estimate")) and mask.all():
            return self
        outputs = {
            name: np.where(mask, values[: len(mask)], np.nan) for name, values in self.cell.outputs.items()
        }
        return replace(self, cell=replace(self.cell, outputs=outputs))

    @cached_property
    def evaluation(self) -> Evaluation:
        return evaluate_metric(self.metric, self.cell)

    @cached_property
    def linearized(self) -> LinearizedValue | None:
        """The value with its error terms, or None if there is no value."""
        evaluation = self.evaluation
        if math.isnan(evaluation.value):
            return None
        if math.isnan(evaluation.mcse):
            terms = np.full(1, np.nan)
        elif self.metric.compute_influence:
            terms = self._compute_replicate_terms()
        else:
            terms = _compute_resample_terms(np.fromiter(self._iterate_resampled_values(), float))
        truth_terms = {}
        if step := self.cell.get_attribute("truth_mcse", 0):
            truth_terms[self.estimand] = (self._evaluate_shifted(step) - self._evaluate_shifted(-step)) / 2
        return LinearizedValue(
            evaluation.value, {self.data_key: terms}, truth_terms, evaluation.count, evaluation.method
        )

    def _compute_replicate_terms(self) -> np.ndarray:
        usable = self._influence[self.usable_mask]
        scale = math.sqrt(len(usable) * (len(usable) - 1))
        return np.where(self.usable_mask, (self._influence - usable.mean()) / scale, 0)

    def _iterate_resampled_values(self) -> Iterator[float]:
        """Resample with Poisson weights, which are the same for a replicate whatever the cell's length."""
        names = {*self.metric.required_outputs, REPLICATE_TRUTH} & self.cell.outputs.keys()
        indices = np.arange(len(self.usable_mask))
        for resample in range(RESAMPLE_COUNT):
            rows = indices.repeat(make_generator(_RESAMPLE_KEY, resample).poisson(size=len(indices)))
            cell = replace(self.cell, outputs={name: self.cell.outputs[name][rows] for name in names})
            try:
                with np.errstate(all="ignore"):
                    value = self.metric.compute(cell)[0]
            except NotApplicableError, InsufficientReplicatesError:
                value = math.nan
            yield value

    def _evaluate_shifted(self, shift: float) -> float:
        attributes = {
            **self.cell.cell_attributes,
            "truth": self.cell.get_attribute("truth", math.nan) + shift,
        }
        return evaluate_metric(self.metric, replace(self.cell, cell_attributes=attributes)).value


def linearize_resamples(
    value: float, resamples: np.ndarray, data_key: Hashable, count: int
) -> LinearizedValue:
    """Return a user-defined metric's stored `value`, with the error terms of its stored `resamples`."""
    return LinearizedValue(value, {data_key: _compute_resample_terms(resamples)}, {}, count)


def _compute_resample_terms(values: np.ndarray) -> np.ndarray:
    if len(values) < 2 or not np.isfinite(values).all():
        return np.full(1, np.nan)
    return np.asarray((values - values.mean()) / math.sqrt(len(values) - 1))
