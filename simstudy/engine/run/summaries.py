"""Computing the stored metrics from a store's replicates and cell attributes."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from simstudy.engine.basis import count_not_converged, count_warnings, index_basis_names
from simstudy.engine.errors import UserCodeError, format_suggestion
from simstudy.engine.labels import Label
from simstudy.engine.metrics import Evaluation, Metric, Replicates, evaluate_cells
from simstudy.engine.store.study_store import StudyStore
from simstudy.engine.store.variables import BASIS_ROLES

MAX_BATCH_VALUES = 1 << 21
NOT_RUN_YET = "not run yet"
_NOT_IN_CONFIG = Evaluation(note="its function is no longer in the config")


@dataclass
class _LazyBatch:
    """The outputs of several cells, each read on first access."""

    store: StudyStore
    cells: np.ndarray
    length: int
    _cache: dict[str, np.ndarray] = field(default_factory=dict)

    def read_output(self, name: str) -> np.ndarray:
        if name not in self._cache:
            self._cache[name] = self.store.chunks.read(name, self.cells, 0, self.length)
        return self._cache[name]


@dataclass
class _LazyOutputs(Mapping[str, np.ndarray]):
    """The first `count` replicates of one `row` of `batch`."""

    batch: _LazyBatch
    row: int
    count: int

    def __getitem__(self, name: str) -> np.ndarray:
        values = self.batch.read_output(name)[self.row, : self.count]
        values.setflags(write=False)  # all metrics share it
        return values

    def __iter__(self) -> Iterator[str]:
        return iter(self.batch.store.chunks.outputs)

    def __len__(self) -> int:
        return len(self.batch.store.chunks.outputs)


def find_baseline_indices(store: StudyStore, cells: np.ndarray) -> np.ndarray:
    """Return the index of the cell that each cell's attribute "baseline" names, or -1."""
    if "baseline" not in store.list_variables("fact"):
        return np.full(len(cells), -1)
    estimators = {label: index for index, label in enumerate(store.axes["estimator"])}
    labels = store.cells.get_column("baseline")[cells]
    offsets = np.array([estimators.get(label, -1) for label in labels], dtype=int)
    return np.where(offsets < 0, -1, cells - cells % len(estimators) + offsets)


def list_removed_metrics(store: StudyStore, metrics: Mapping[str, Metric]) -> list[str]:
    """Return the stored user-defined metrics that are not among `metrics`."""
    maintained = {*metrics, *store.get_metric_variables().values()}
    return [name for name in store.list_variables("metric") if name not in maintained]


class MetricUpdater:
    """The source of replicates of a run, which records the results of `evaluate_cells` in the store."""

    def __init__(self, store: StudyStore, metrics: Mapping[str, Metric]) -> None:
        self._store, self.metrics = store, metrics
        self._attribute_names = store.list_variables("fact")
        self._removed_metrics = list_removed_metrics(store, metrics)
        self._has_paired_metrics = any(metric.paired for metric in metrics.values())
        self._has_user_metrics = any(metric.definition is not None for metric in metrics.values())

    def validate_required_variables(self) -> None:
        """Raise `UserCodeError` if a metric names an unknown variable. Call once all outputs are known."""
        known = [*self._store.chunks.outputs, *self._attribute_names]
        problems = [
            f"the metric {metric.name} has a parameter {name}, which is not an output, factor, option or "
            f"setting: {format_suggestion(name, known)}. If it is the true value, rename it to truth"
            for metric in self.metrics.values()
            for name in metric.required_variables
            if name not in known
        ]
        outputs = self._store.chunks.outputs
        problems += [
            f"the metric {metric.name} needs the output {metric.summarised_output}, which no estimator "
            f"returned: {format_suggestion(metric.summarised_output, outputs)}"
            for metric in self.metrics.values()
            if metric.summarised_output not in (None, *outputs) and self._store.cells.completed.any()
        ]
        if problems:
            raise UserCodeError(
                "\n".join([*problems, "The replicates are stored, and are not computed again."])
            )

    def find_stale_cells(self) -> np.ndarray:
        return np.flatnonzero(self._store.cells.summarised != self._store.cells.attempted)

    def split_into_batches(self, cells: np.ndarray) -> Iterator[np.ndarray]:
        """Split `cells` into batches that share their chunks and have at most `MAX_BATCH_VALUES` values."""
        blocks = self._store.chunks.block[cells]
        order = np.argsort(blocks, kind="stable")
        for members in np.split(cells[order], np.flatnonzero(np.diff(blocks[order])) + 1):
            size = max(MAX_BATCH_VALUES // int(self._store.cells.attempted[members].max(initial=1)), 1)
            yield from (members[start : start + size] for start in range(0, len(members), size))

    def read_replicates(
        self, cells: np.ndarray, count: int | None = None
    ) -> Iterator[tuple[int, Replicates]]:
        """Yield each cell's index and its first `count` replicates, by default all of them."""
        store = self._store
        for members in self.split_into_batches(cells):
            counts = store.cells.attempted[members] if count is None else np.full(len(members), count)
            baselines = (
                find_baseline_indices(store, members)
                if self._has_paired_metrics
                else np.full(len(members), -1)
            )
            batch = _LazyBatch(store, members, int(counts.max()))
            baseline_batch = _LazyBatch(store, np.where(baselines < 0, members, baselines), batch.length)
            for row, cell in enumerate(members):
                baseline = (
                    self._build_replicates(baseline_batch, row, counts[row]) if baselines[row] >= 0 else None
                )
                yield cell, self._build_replicates(batch, row, counts[row], baseline)

    def update_metrics(self, cells: np.ndarray) -> None:
        """Compute and record the metrics, basis variables and notes of `cells`."""
        table = self._store.cells
        # Looked up on each call, since an output that appears mid-run can rename these variables.
        variables = self._store.get_metric_variables()
        metrics = [
            replace(metric, name=variables[name]) if name in variables else metric
            for name, metric in self.metrics.items()
        ]
        basis_names = index_basis_names(self._store.list_variables(*BASIS_ROLES))
        empty_cells = cells[table.attempted[cells] == 0]
        table.record_metrics(empty_cells, {}, [note or NOT_RUN_YET for note in table.study_note[empty_cells]])
        source = self.read_replicates(cells[table.attempted[cells] > 0])
        for cell, summary in evaluate_cells(metrics, source):
            # A removed metric keeps its value until the cell's replicates change.
            for name in self._removed_metrics:
                if math.isnan(table.get_column(name)[cell]) or table.summarised[cell]:
                    summary.evaluations[name] = _NOT_IN_CONFIG
            basis = summary.get_basis_values()
            basis["warnings"] = count_warnings(table.incidents[cell])
            basis["not_converged"] = count_not_converged(summary.replicates)
            values: dict[str, object] = {
                basis_names[name]: value for name, value in basis.items() if name in basis_names
            }
            if summary.replicates.has_replicate_truth:
                values["truth"] = np.nanmean(summary.replicates.truth)
            table.record_metrics(
                cell, summary.get_metric_values() | values, summary.format_note(table.study_note[cell])
            )

    def _build_replicates(
        self, batch: _LazyBatch, row: int, count: int, baseline: Replicates | None = None
    ) -> Replicates:
        cell = int(batch.cells[row])
        attributes = {name: self._store.cells.get_column(name).item(cell) for name in self._attribute_names}
        labels = self._get_labels(cell) if self._has_user_metrics else {}
        return Replicates(_LazyOutputs(batch, row, count), attributes, baseline, labels)

    def _get_labels(self, cell: int) -> dict[str, Label]:
        pairs = zip(self._store.axes.items(), np.unravel_index(cell, self._store.shape), strict=True)
        return {axis: labels[index] for (axis, labels), index in pairs}
