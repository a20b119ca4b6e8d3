"""Evaluates the metric on the replicates that a search requested, whatever else the store holds."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np

from simstudy.engine.metrics import Evaluation, Metric, Replicates, evaluate_metric
from simstudy.engine.run.summaries import MetricUpdater
from simstudy.engine.store.study_store import StudyStore
from simstudy.search.algorithm import Counts
from simstudy.search.problem import Observations


@dataclass
class ObservationReader:
    """Reads one search's observations. `evaluations` has the latest of each level, with its count."""

    metric: Metric
    evaluations: dict[float, tuple[int, Evaluation]] = field(default_factory=dict)

    def read_observations(
        self, store: StudyStore, cell_indices: Mapping[float, int], counts: Counts
    ) -> Observations:
        """Evaluate the first `counts[level]` replicates of the cell at `cell_indices[level]`."""
        updater, table = MetricUpdater(store, {self.metric.name: self.metric}), store.cells

        def read_replicates(level: float) -> Replicates:
            [(_, replicates)] = updater.read_replicates(np.array([cell_indices[level]]), counts[level])
            return replicates

        for level, count in counts.items():
            if table.attempted[cell_indices[level]] < count:
                self.evaluations[level] = count, Evaluation(note=str(table.study_note[cell_indices[level]]))
            elif level not in self.evaluations or self.evaluations[level][0] != count:
                self.evaluations[level] = count, evaluate_metric(self.metric, read_replicates(level))
        levels = sorted(counts)
        evaluations = [self.evaluations[level][1] for level in levels]

        rows_by_data_key = defaultdict(list)
        for row, level in enumerate(levels):
            if np.isfinite(evaluations[row].mcse):
                rows_by_data_key[table.draw[cell_indices[level]]].append(row)
        correlation = np.eye(len(levels))
        for rows in rows_by_data_key.values():
            if len(rows) > 1:
                replicates = [read_replicates(levels[row]) for row in rows]
                sizes = np.array([counts[levels[row]] for row in rows])
                correlation[np.ix_(rows, rows)] = self._compute_correlation(replicates, sizes)
        columns = np.array([(item.value, item.mcse, item.count) for item in evaluations], dtype=float).T
        return Observations(np.array(levels, dtype=float), columns[0], columns[1], columns[2], correlation)

    def _compute_correlation(self, cells: list[Replicates], counts: np.ndarray) -> np.ndarray:
        """Return the correlation of the metric's values in cells that share their data."""
        if self.metric.compute_influence is None:
            # The largest that the overlap of the replicates allows.
            return np.asarray(np.sqrt(np.minimum.outer(counts, counts) / np.maximum.outer(counts, counts)))
        scores = []
        for cell in cells:
            with np.errstate(all="ignore"):
                influence = np.asarray(self.metric.compute_influence(cell), dtype=float)
            is_usable = np.isfinite(influence)
            deviations = np.where(is_usable, influence - influence[is_usable].mean(), 0)
            scores.append(deviations / (np.sqrt(np.square(deviations).sum()) or 1))
        correlation = np.eye(len(cells))
        for first, second in combinations(range(len(cells)), 2):
            overlap = min(counts[first], counts[second])
            # Not a dot product, whose rounding depends on the number of BLAS threads.
            product = (scores[first][:overlap] * scores[second][:overlap]).sum()
            correlation[first, second] = correlation[second, first] = product
        return correlation
