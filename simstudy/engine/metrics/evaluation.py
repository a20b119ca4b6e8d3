"""Evaluating metrics. `evaluate_cells` produces every metric variable of a dataset, stored or on demand."""

import base64
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from simstudy.engine.metrics.base import InsufficientReplicatesError, Metric, NotApplicableError, Replicates


@dataclass(frozen=True)
class Evaluation:
    """One metric of one cell.

    Attributes
    ----------
    value, mcse : float
        NaN where they cannot be computed.
    note : str
        The reason for a NaN, or a warning about the standard error.
    has_standard_error : bool
        False where no number of replicates would give a standard error.
    count, method : int, str
        The number of replicates and the interval or test used; 0 and "" where there is no value.
    robust_mcse : float
        The result of `Metric.compute_robust_mcse`, or 0 if the metric has none.
    resamples : str
        The result of `Metric.compute_resamples`, for `decode_resamples`; "" if there is none.
    """

    value: float = math.nan
    mcse: float = math.nan
    note: str = ""
    has_standard_error: bool = True
    count: int = 0
    method: str = ""
    robust_mcse: float = 0
    resamples: str = ""


def _encode_resamples(values: np.ndarray) -> str:
    return base64.b64encode(values.astype("<f8").tobytes()).decode()


def decode_resamples(text: str) -> np.ndarray:
    """Return the bootstrap values in one cell of a variable `<metric>_resamples`."""
    return np.frombuffer(base64.b64decode(text), "<f8")


def evaluate_metric(metric: Metric, replicates: Replicates) -> Evaluation:
    """Compute `metric`, or the reason why it has no value.

    The cell attribute "finite_moments" is the highest order of moment of the estimate that exists.
    """
    max_moment = replicates.get_attribute("finite_moments", math.inf)
    if metric.moment > max_moment:
        note = f"the estimate's moment of order {max_moment + 1:g} is infinite"
        return Evaluation(note=note, has_standard_error=False)
    try:
        with np.errstate(all="ignore"):
            value, mcse = metric.compute(replicates)
        count = metric.count_replicates(replicates)
    except NotApplicableError as reason:
        return Evaluation(note=str(reason), has_standard_error=False)
    except InsufficientReplicatesError:
        return Evaluation(note="too few usable replicates")
    if not math.isfinite(value):
        return Evaluation(note="it is not finite for these replicates")
    method = metric.describe_method(replicates) if metric.describe_method else ""
    if 2 * metric.moment > max_moment:
        note = f"the standard error needs an infinite moment (order {2 * metric.moment})"
        return Evaluation(float(value), note=note, has_standard_error=False, count=count, method=method)
    with np.errstate(all="ignore"):
        robust_mcse = metric.compute_robust_mcse(replicates) if metric.compute_robust_mcse else 0
    note = _describe_understated_error(mcse, robust_mcse, count)
    resamples = _encode_resamples(metric.compute_resamples(replicates)) if metric.compute_resamples else ""
    return Evaluation(
        float(value),
        float(mcse),
        note,
        count=count,
        method=method,
        robust_mcse=robust_mcse,
        resamples=resamples,
    )


def _describe_understated_error(mcse: float, robust_mcse: float, count: int) -> str:
    """Return a note if `robust_mcse` exceeds `mcse` by a quarter, and by more than sampling noise."""
    # For normal estimates, the ratio of the two has a standard deviation of about 1.2 / √count.
    if robust_mcse > mcse * max(1.25, 1 + 5 / math.sqrt(max(count, 1))):
        return f"the standard error assumes normality and is too small here (without that: {robust_mcse:.2g})"
    return ""


@dataclass(frozen=True)
class CellSummary:
    """The evaluations of one cell's metrics, by metric name, and the replicates that they used."""

    replicates: Replicates
    evaluations: dict[str, Evaluation]

    def get_metric_values(self) -> dict[str, float]:
        """Return the variables `<metric>` and `<metric>_mcse`."""
        values = {}
        for name, evaluation in self.evaluations.items():
            values[name], values[f"{name}_mcse"] = evaluation.value, evaluation.mcse
        return values

    def get_basis_values(self) -> dict[str, int | str]:
        """Return the variables `<metric>_count`, `_method` and `_resamples`, by canonical name."""
        values: dict[str, int | str] = {}
        for name, evaluation in self.evaluations.items():
            values[f"{name}_count"], values[f"{name}_method"] = evaluation.count, evaluation.method
            values[f"{name}_resamples"] = evaluation.resamples
        return values

    def format_note(self, prefix: str) -> str:
        """Append the metrics' notes to the note `prefix`, as in "prefix; mse, variance: reason"."""
        names_by_note = defaultdict(list)
        for name, evaluation in sorted(self.evaluations.items()):
            if evaluation.note:
                names_by_note[evaluation.note].append(name)
        notes = [f"{', '.join(names)}: {note}" for note, names in names_by_note.items()]
        return "; ".join(filter(None, [prefix, *notes]))


def evaluate_cells[Index](
    metrics: Collection[Metric], source: Iterable[tuple[Index, Replicates]]
) -> Iterator[tuple[Index, CellSummary]]:
    """Evaluate `metrics` on each cell of `source`.

    Parameters
    ----------
    metrics : collection of Metric
    source : iterable of (index, Replicates)
        Consumed lazily, so it can read one block of cells at a time. The index can have any type.

    Yields
    ------
    index, CellSummary
    """
    for index, replicates in source:
        evaluations = {metric.name: evaluate_metric(metric, replicates) for metric in metrics}
        yield index, CellSummary(replicates, evaluations)
