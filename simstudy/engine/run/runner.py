"""One run of one study. Starting, resuming and extending a study take the same steps."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from simstudy.engine.cluster.pool import WorkerPool
from simstudy.engine.config import StoppingRule
from simstudy.engine.environment import get_study_versions
from simstudy.engine.errors import Refusal
from simstudy.engine.halts import CancellationMonitor, ClusterError, Interrupted, OutOfTime
from simstudy.engine.hashing import compute_digest
from simstudy.engine.labels import format_label
from simstudy.engine.progress import ProgressReporter, format_indented_list
from simstudy.engine.run.checks import Checks
from simstudy.engine.run.compatibility import (
    Compatibility,
    RunOptions,
    discard_mismatches,
    make_mismatch_error,
    validate_against_store,
)
from simstudy.engine.run.design_diff import DesignDiff, diff_designs
from simstudy.engine.run.dispatch import Dispatcher
from simstudy.engine.run.groups import distribute_saved_work
from simstudy.engine.run.journal import Journal
from simstudy.engine.run.outcomes import RunOutcome
from simstudy.engine.run.provenance import (
    RunProvenance,
    record_run_end,
    record_run_start,
    record_sources,
    redact_store,
)
from simstudy.engine.run.recorder import ResultRecorder
from simstudy.engine.run.replay_check import ReplayCheck
from simstudy.engine.run.settings import record_applied_settings
from simstudy.engine.run.smoke_test import SmokeTest
from simstudy.engine.run.staging import stage_run
from simstudy.engine.run.verification import Comparison
from simstudy.engine.run.work_plan import RunRequest, WorkPlan
from simstudy.engine.store import recovery
from simstudy.engine.store.rechunking import rechunk_if_outgrown
from simstudy.engine.store.study_store import StudyStore
from simstudy.engine.store.variables import ReplicateOutcome
from simstudy.engine.study import Cell, Design, Study
from simstudy.engine.worker import WorkResult

# The time limit for updating metrics after a run is stopped. The next run updates the rest.
FINALIZE_SECONDS = 2
_STOPPED_OUTCOMES: dict[type, RunOutcome] = {
    OutOfTime: RunOutcome.OUT_OF_TIME,
    Interrupted: RunOutcome.INTERRUPTED,
}


def describe_renames(diff: DesignDiff) -> list[str]:
    """Return one line for each renamed label."""
    return [f"{axis} {format_label(old)} → {format_label(new)}" for axis, old, new in diff.renames]


@dataclass
class StudyRun:
    """The steps of `Session.run`, which documents the exceptions."""

    study: Study
    store: StudyStore
    pool: WorkerPool
    provenance: RunProvenance
    options: RunOptions
    cancellation: CancellationMonitor
    progress: ProgressReporter

    def execute(self, verify: bool) -> RunOutcome:
        """Recover the store, validate the study against it, and compute what is missing."""
        with self.cancellation.enforce_time_limit():
            recorder, checks, design = self._plan_run(verify)
        if recorder.plan.groups:
            self.pool.start_cluster()  # before the first commit, so that a failure leaves no store
        with self.cancellation.defer_signals():
            return self._execute_plan(recorder, checks, design)

    def _plan_run(self, verify: bool) -> tuple[ResultRecorder, Checks, Design]:
        study, store = self.study, self.store
        if store.exists and (damaged := recovery.recover_store(store, verify)):
            self.progress.log_message(
                f"Damaged or missing, and to be computed again:{format_indented_list(damaged)}"
            )
        diff, versions = diff_designs(study, store), get_study_versions(study)
        cells, compatibility, events = study.list_cells(diff.design), None, {}
        source_digests = {path: source.digest for path, source in study.sources.items()}
        journal = Journal(
            store,
            compute_digest(diff.serialize_definitions(), source_digests, versions),
            compute_digest([(cell.labels, cell.truth_digest) for cell in cells if cell.truth_digest]),
        )
        held_results: list[WorkResult] = []
        if store.exists:
            compatibility = validate_against_store(
                study, diff, cells, store, journal.results, versions, self.options
            )
            if self.options.redo:
                compatibility, held_results = self._check_before_redo(diff, cells, compatibility, journal)
            events = self._apply_compatibility(diff, compatibility, journal, compute_digest(versions))
        redact_store(store)
        plan = stage_run(study, diff, cells, store, compute_digest(versions), self.options.retry)
        journal.follow_layout()
        saved_results = [
            result
            for result in (*journal.results, *held_results)
            if not (self.options.retry and result.values["outcome"][0, 0] == ReplicateOutcome.LOST)
        ]
        distribute_saved_work(plan.groups, [*saved_results, *journal.interrupted_jobs])
        checks = self._build_checks(
            plan,
            self._build_replay(plan, compatibility, journal, versions),
            compatibility,
            partial(self._commit_run, diff, journal, events, plan.request),
        )
        return ResultRecorder(store, plan, journal), checks, diff.design

    def _build_replay(
        self, plan: WorkPlan, compatibility: Compatibility | None, journal: Journal, versions: dict[str, str]
    ) -> ReplayCheck:
        """Return the replay for a staged store. A mismatch raises `StoreConflictError`."""
        study, table = self.study, self.store.cells

        def raise_conflict(comparison: Comparison, is_change_probe: bool) -> None:
            assert compatibility is not None
            raise make_mismatch_error(study, self.store, compatibility, versions, comparison)

        if compatibility is None:
            return ReplayCheck(study, journal, [], [], raise_conflict)
        is_adding = (self.options.retry and table.lost.any()) or (table.requested > table.attempted).any()
        extension_probes = compatibility.extension_probes if plan.groups and is_adding else []
        return ReplayCheck(study, journal, compatibility.change_probes, extension_probes, raise_conflict)

    def _build_checks(
        self,
        plan: WorkPlan,
        replay: ReplayCheck,
        compatibility: Compatibility | None,
        commit_run: Callable[[], None] | None,
    ) -> Checks:
        smoke_test = SmokeTest(
            plan.groups if self.study.simulator.runs_user_code else [],
            compatibility.cells_with_results if compatibility else [],
            self.progress,
        )
        return Checks(replay, smoke_test, commit_run, self.progress)

    def _check_before_redo(
        self, diff: DesignDiff, cells: Sequence[Cell], compatibility: Compatibility, journal: Journal
    ) -> tuple[Compatibility, list[WorkResult]]:
        """Run the checks before anything is discarded. Return what to discard, and the pilot's results."""
        study, results = self.study, list[WorkResult]()
        mismatches: list[tuple[Comparison, bool]] = []
        while True:
            scratch_store = StudyStore(self.store.backend)  # never written
            scratch_store.cells.reset_cells(compatibility.discard_mask)
            digest = compute_digest(get_study_versions(study))
            plan = stage_run(study, diff, cells, scratch_store, digest, retry=False)
            replay = ReplayCheck(
                study,
                journal,
                compatibility.change_probes,
                compatibility.extension_probes,
                lambda *mismatch: mismatches.append(mismatch),
            )
            checks = self._build_checks(plan, replay, compatibility, None)
            recorder = ResultRecorder(scratch_store, plan, journal)
            dispatcher = Dispatcher(self.pool, recorder, checks, study.simulator, self.progress)
            with self.cancellation.defer_signals():
                dispatcher.execute_plan()
            self.pool.cancel_tasks()
            results += dispatcher.list_held_results()
            compatibility = discard_mismatches(compatibility, diff, mismatches)
            if not mismatches:
                return compatibility, results
            mismatches.clear()  # the estimators that lose their results still need the smoke test

    def _apply_compatibility(
        self, diff: DesignDiff, compatibility: Compatibility, journal: Journal, versions_digest: str
    ) -> dict[str, Any]:
        """Discard cells, and stage the outcome of a replay that agrees. Return the run's events."""
        store, discard_mask = self.store, compatibility.discard_mask
        discarded_count = int(store.cells.attempted[discard_mask].sum())
        if discarded_count:
            self.progress.log_message(f"Discarding {discarded_count:,} replicates.")
        if discard_mask.any():
            journal.discard_cells(discard_mask)
            recovery.discard_cells(store, np.flatnonzero(discard_mask))
        if discarded_count:
            # Tells a reader who opened the store earlier that its replicates are gone.
            store.attrs["revision"] = store.attrs.get("revision", 0) + 1
        states = compatibility.verification_states.copy()
        states[list(compatibility.stored_cells)] = versions_digest
        store.cells.record_verification(~discard_mask, states[~discard_mask])
        store.cells.invalidate_preparation(compatibility.edited_mask)
        edits = list(map(str, compatibility.accepted_edits))
        events = {"renamed": describe_renames(diff), "accepted_edits": edits, "discarded": discarded_count}
        return {name: value for name, value in events.items() if value}

    def _commit_run(
        self, diff: DesignDiff, journal: Journal, events: dict[str, Any], request: RunRequest
    ) -> None:
        """Make the staged changes, once the checks have passed."""
        if renames := events.get("renamed"):
            self.progress.log_message(f"Renamed, with their replicates:{format_indented_list(renames)}")
        if edits := events.get("accepted_edits"):
            self.progress.log_message(f"Replayed after an edit:{format_indented_list(edits)}")
        record_sources(self.store, self.study, diff)
        self._record_start(events, request.rule)
        journal.finish_replay()
        rechunk_if_outgrown(self.store, max(map(len, request.data_groups), default=1))

    def _record_start(self, events: dict[str, Any], rule: StoppingRule | None) -> None:
        study = self.study
        config = study.config.model_dump(mode="json", by_alias=True)
        if rule:  # its `min` may be the store's, not the config's default
            config["replicates"] = rule.model_dump(mode="json")
        record_run_start(self.store, self.provenance, study.kind, config, get_study_versions(study), events)

    def _execute_plan(self, recorder: ResultRecorder, checks: Checks, design: Design) -> RunOutcome:
        updater = recorder.metric_updater
        dispatcher = Dispatcher(self.pool, recorder, checks, self.study.simulator, self.progress)
        try:
            dispatcher.execute_plan()
            self.store.flush()
            dispatcher.save_journal(is_final=True)
            for batch in updater.split_into_batches(updater.find_stale_cells()):
                self.cancellation.raise_if_cancelled()
                updater.update_metrics(batch)
                recorder.flush_if_due()
            updater.validate_required_variables()
        # These are raised between two results. After any other exception the store may be half updated.
        except (OutOfTime, Interrupted, ClusterError, Refusal) as error:
            outcome = _STOPPED_OUTCOMES.get(type(error), RunOutcome.FAILED)
            if not checks.has_passed:
                raise
            self._finalize_stopped_run(recorder, dispatcher, outcome)
            if outcome is RunOutcome.OUT_OF_TIME:
                return outcome
            raise
        record_applied_settings(design, self.store)
        return record_run_end(self.store, RunOutcome.COMPLETE)

    def _finalize_stopped_run(
        self, recorder: ResultRecorder, dispatcher: Dispatcher, outcome: RunOutcome
    ) -> None:
        self.pool.cancel_tasks()
        self.store.flush()
        dispatcher.save_journal(is_final=True)
        updater, deadline = recorder.metric_updater, time.monotonic() + FINALIZE_SECONDS
        for batch in updater.split_into_batches(updater.find_stale_cells()):
            if time.monotonic() < deadline:
                updater.update_metrics(batch)
        record_run_end(self.store, outcome)
