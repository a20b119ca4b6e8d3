"""Forecasts what a run would do, and its cost from a short pilot. Nothing is written."""

from dataclasses import dataclass, field

from dask.utils import format_bytes, format_time

from simstudy.engine.cluster.options import ClusterOptions
from simstudy.engine.environment import get_study_versions
from simstudy.engine.hashing import compute_digest
from simstudy.engine.progress import format_indented_list
from simstudy.engine.run.compatibility import get_affected_mask, select_changes_with_results
from simstudy.engine.run.design_diff import diff_designs
from simstudy.engine.run.pilot import TIMEOUT_SECONDS, Pilot
from simstudy.engine.run.runner import describe_renames
from simstudy.engine.run.staging import stage_run
from simstudy.engine.store.backend import Location, open_backend
from simstudy.engine.store.study_store import StudyStore, validate_store_location
from simstudy.engine.study import Study


@dataclass
class RunForecast:
    """What a run would do. `str` gives the output of `simstudy plan`.

    Attributes
    ----------
    location : str
        The store's path or URL.
    axes : dict of str to int
        The number of labels on each axis.
    cells, workers : int
        The number of cells, and the number of workers that `seconds` assumes.
    not_applicable : dict of str to list of str
        For each reason, the cells that it excludes.
    renamed, changed : list of str
        The renamed labels, and the changed definitions that affect stored replicates.
    errors : dict of str to str
        The first error of each estimator that failed in the pilot.
    stored, redo_discards, replicates_left : int
        The replicates that are stored, that `redo` would discard, and that remain to be computed.
    at_most : bool
        Whether the work, time and disk space are upper bounds, as with a stopping rule.
    seconds : float or None
        The estimated running time, or None if the pilot timed out.
    bytes : int
        The estimated additional disk space.
    groups, groups_piloted : int
        The groups of cells with remaining work, and how many of them the pilot ran.
    """

    location: str
    axes: dict[str, int]
    cells: int
    workers: int
    not_applicable: dict[str, list[str]] = field(default_factory=dict)
    renamed: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    errors: dict[str, str] = field(default_factory=dict)
    stored: int = 0
    redo_discards: int = 0
    at_most: bool = False
    replicates_left: int = 0
    seconds: float | None = 0
    bytes: int = 0
    groups: int = 0
    groups_piloted: int = 0

    @property
    def is_partial(self) -> bool:
        """Whether the pilot missed some groups, so that `not_applicable` and `errors` may be incomplete."""
        return self.groups_piloted < self.groups

    def __str__(self) -> str:
        bound = "at most " if self.at_most else ""
        sizes = " × ".join(f"{size:,} {axis}" for axis, size in self.axes.items())
        lines = [
            f"store       {self.location}",
            f"cells       {self.cells:,} ({sizes})",
            f"stored      {self.stored:,} replicates",
            f"to do       {'at most ' if self.is_partial else bound}{self.replicates_left:,} replicates",
        ]
        if self.seconds is None:
            lines.append(
                f"time        unknown: no replicate finished in the pilot, which has {TIMEOUT_SECONDS} s"
            )
        elif self.groups:
            workers = "1 worker" if self.workers == 1 else f"{self.workers} workers"
            lines.append(f"time        {bound or 'about '}{format_time(self.seconds)} on {workers}")
            lines.append(f"disk        {bound or 'about '}{format_bytes(self.bytes)} more")
        if self.is_partial:
            lines.append(f"pilot       {self.groups_piloted:,} of {self.groups:,} groups of cells, scaled up")
            unpiloted_count = self.groups - self.groups_piloted
            lines.append(
                f"\nThis plan is partial: the other {unpiloted_count:,} groups count as work, "
                "and may hold further cells that do not apply or that fail."
            )
        qualifier = "At least " if self.is_partial else ""
        for reason, cells in self.not_applicable.items():
            examples = "; ".join(cells[:3]) + ("; …" if len(cells) > 3 else "")
            lines.append(f"\n{qualifier}{len(cells):,} not run: {reason}\n  {examples}")
        if self.errors:
            errors = [f"{name}: {error}" for name, error in self.errors.items()]
            lines.append(f"\nFailed in some replicates of the pilot:{format_indented_list(errors)}")
        if self.renamed:
            lines.append(f"\nRenamed, with their replicates:{format_indented_list(self.renamed)}")
        if self.changed:
            lines.append(f"\nChanged, so `run` refuses:{format_indented_list(self.changed)}")
            lines.append(
                f"--redo would discard {self.redo_discards:,} replicates; the work above counts on that."
            )
        return "\n".join(lines)


def forecast_run(study: Study, location: Location, workers: int | None = None) -> RunForecast:
    """Forecast a run of `study` on `workers` workers, from a pilot on one local worker."""
    backend = open_backend(location)
    validate_store_location(backend)
    store = StudyStore(backend)
    diff = diff_designs(study, store)
    cells, axes = study.list_cells(diff.design), diff.design.axes
    sizes = {name: len(axis.labels) for name, axis in axes.items()}
    forecast = RunForecast(backend.location, sizes, len(cells), ClusterOptions(workers).local_workers)
    forecast.renamed = describe_renames(diff)
    if store.exists:
        discard_mask = get_affected_mask(diff, store, diff.changes)
        forecast.changed = list(map(str, select_changes_with_results(diff, store)))
        forecast.stored = int(store.cells.attempted.sum())
        forecast.redo_discards = int(store.cells.attempted[discard_mask].sum())
        store.cells.reset_cells(discard_mask)
    plan = stage_run(study, diff, cells, store, compute_digest(get_study_versions(study)), retry=False)
    forecast.at_most, forecast.groups = plan.request.rule is not None, len(plan.groups)
    if plan.groups:
        pilot = Pilot(study, store, plan.groups)
        pilot.time_groups()
        forecast.groups_piloted, forecast.errors = len(pilot.results), pilot.errors
        forecast.replicates_left = pilot.replicates_left
        forecast.seconds, forecast.bytes = (
            pilot.extrapolate_cost(forecast.workers) if pilot.results else (None, 0)
        )
    for cell in diff.locate_cells(cells, diff.after):
        if store.cells.requested[cell] == 0:
            forecast.not_applicable.setdefault(store.cells.study_note[cell], []).append(
                store.describe_cell(cell)
            )
    return forecast
