"""Runs one search for each combination of the other labels, in rounds over one engine session."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from simstudy.engine.config import ConfigDocument
from simstudy.engine.errors import format_suggestion
from simstudy.engine.halts import OutOfTime
from simstudy.engine.labels import Label
from simstudy.engine.metrics import Metric, find_metric
from simstudy.engine.run.compatibility import RunOptions
from simstudy.engine.run.design_diff import DesignDiff
from simstudy.engine.run.outcomes import RunOutcome
from simstudy.engine.run.session import RunResult, Session
from simstudy.engine.store.study_store import StudyStore
from simstudy.engine.study import Cell, Design, Study
from simstudy.search.algorithm import Counts, list_scan_levels, search_crossing
from simstudy.search.config import SearchDocument
from simstudy.search.notes import format_note
from simstudy.search.observations import ObservationReader
from simstudy.search.problem import Problem, SearchOutcome

NOT_SAMPLED_NOTE = "not sampled by the search"

# A cell's labels without the solved factor's. The estimator's is last.
SearchKey = tuple[Label, ...]


class _SearchState:
    """One search, with its pending request and its latest solution."""

    def __init__(self, problem: Problem, metric: Metric) -> None:
        self._search, self.reader = search_crossing(problem), ObservationReader(metric)
        self.counts, self.solution = next(self._search)

    @property
    def is_finished(self) -> bool:
        return self.solution.outcome is not SearchOutcome.UNFINISHED

    def send_observations(self, store: StudyStore, cell_indices: Mapping[float, int]) -> None:
        try:
            observations = self.reader.read_observations(store, cell_indices, self.counts)
            self.counts, self.solution = self._search.send(observations)
        except StopIteration as stop:
            self.solution = stop.value


@dataclass
class _RoundStudy:
    """`study` with one more metric, and with the replicate counts that `assign_counts` gives its cells."""

    study: Study
    metrics: list[Metric]
    assign_counts: Callable[[Design, list[Cell]], list[Cell]]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.study, name)

    def list_cells(self, design: Design) -> list[Cell]:
        return self.assign_counts(design, self.study.list_cells(design))


class SearchLoop:
    """The searches of one config. Raises `ConfigError` if the metric is unknown.

    A search has no stored state. After a kill it starts again and makes the same requests, which the store
    already satisfies.
    """

    def __init__(
        self, search: SearchDocument, problem: Problem, create_study: Callable[[ConfigDocument], Study]
    ) -> None:
        self._search, self._config, self._problem = search, search.config.solve, problem
        self._create_study = create_study
        self._states: dict[SearchKey, _SearchState] = {}
        self._levels = list_scan_levels(problem)
        self._study = create_study(search.build_study_document(self._levels))
        available = {**self._study.builtin_metrics, **{item.name: item for item in self._study.metrics}}
        name = self._config.metric
        if (metric := available.get(name.lower()) or find_metric(name, available)) is None:
            message = f"{name!r} is not a metric; {format_suggestion(name, available)}"
            raise search.document.make_error([(("solve", "metric"), message)])
        self._metric = metric

    def run(self, session: Session, options: RunOptions) -> RunResult:
        """Run rounds until every search ends or the time is up, and record the solutions in the store."""
        result = self._run_round(session, options)
        # The store has one record of a run for the whole search.
        session = replace(session, provenance=replace(session.provenance, continues_last_run=True))
        while result.outcome is RunOutcome.COMPLETE and (
            unfinished_count := self._advance_searches(result.store)
        ):
            spent_count = sum(state.solution.replicate_count for state in self._states.values())
            session.progress.log_periodically(
                f"{unfinished_count:,} of {len(self._states):,} searches left; {spent_count:,} replicates"
            )
            try:
                result = self._run_round(session, replace(options, verify=False))
            except OutOfTime:
                result = replace(result, outcome=RunOutcome.OUT_OF_TIME)
        self._record_solutions(result.store)
        return result

    def _run_round(self, session: Session, options: RunOptions) -> RunResult:
        levels = sorted(
            {*self._levels, *(level for state in self._states.values() for level in state.counts)}
        )
        if levels != self._levels:
            self._levels, self._study = levels, self._create_study(self._search.build_study_document(levels))
        metrics = {metric.name: metric for metric in (*self._study.metrics, self._metric)}
        study: Any = _RoundStudy(self._study, list(metrics.values()), self._assign_counts)
        return session.run(study, options)

    def _split_labels(self, cell: Cell) -> tuple[SearchKey, float]:
        index = list(self._design.axes).index(self._config.factor)
        return (*cell.labels[:index], *cell.labels[index + 1 :]), float(cell.labels[index])

    def _assign_counts(self, design: Design, cells: list[Cell]) -> list[Cell]:
        """Limit each cell to its search's request. The first call starts the searches."""
        self._design, self._cells = design, cells
        if not self._states:
            keys = dict.fromkeys(self._split_labels(cell)[0] for cell in cells if not cell.skip_reason)
            self._states = {key: _SearchState(self._problem, self._metric) for key in keys}
        # A paired metric needs its baseline's replicates, so all estimators then get the largest request.
        key_length = -1 if self._metric.paired else None
        requests: dict[SearchKey, Counts] = defaultdict(dict)
        for key, state in self._states.items():
            request = requests[key[:key_length]]
            request |= {level: max(count, request.get(level, 0)) for level, count in state.counts.items()}
        assigned = []
        for cell in cells:
            key, level = self._split_labels(cell)
            count = requests[key[:key_length]].get(level, 0)
            skip_reason = cell.skip_reason or ("" if count else NOT_SAMPLED_NOTE)
            assigned.append(replace(cell, max_replicates=count, skip_reason=skip_reason))
        return assigned

    def _advance_searches(self, store: StudyStore) -> int:
        """Send each unfinished search its observations. Return how many need another round."""
        indices = DesignDiff(self._design, store.axes, store.axes, {}).locate_cells(self._cells, store.axes)
        cell_indices: dict[SearchKey, dict[float, int]] = defaultdict(dict)
        for cell, index in zip(self._cells, indices.tolist(), strict=True):
            key, level = self._split_labels(cell)
            cell_indices[key][level] = index
        for key, state in self._states.items():
            if not state.is_finished:
                state.send_observations(store, cell_indices[key])
        return sum(not state.is_finished for state in self._states.values())

    def _record_solutions(self, store: StudyStore) -> None:
        """Commit the attribute `solve`, which docs/solve.md describes."""
        axes = [axis for axis in self._design.axes if axis != self._config.factor]
        solutions = []
        for key, state in self._states.items():
            solution = state.solution
            values = {"solution": solution.value, "lower": solution.lower, "upper": solution.upper}
            solutions.append(
                {
                    "labels": dict(zip(axes, key, strict=True)),
                    **{name: value if value == value else None for name, value in values.items()},
                    "replicates": solution.replicate_count,
                    "outcome": solution.outcome,
                    "note": format_note(self._config, solution, state.reader.evaluations),
                }
            )
        record = self._config.model_dump(mode="json") | {
            "metric": store.get_metric_variables().get(self._metric.name, self._metric.name),
            "integer": self._problem.is_integer,
            "run_count": len(store.get_json_attribute("runs", [])),
            "solutions": solutions,
        }
        store.set_json_attributes(solve=record)
        store.commit()
