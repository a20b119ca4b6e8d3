"""Records a run, its config and its source text in the store, without secrets."""

import socket
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from simstudy.engine.redaction.credentials import mask_credentials
from simstudy.engine.run.design_diff import DesignDiff
from simstudy.engine.run.outcomes import RunOutcome
from simstudy.engine.store.backend import PARTIAL_SUFFIX
from simstudy.engine.store.redaction import StoreRedaction, build_source_records, is_unredacted, mask_config
from simstudy.engine.store.study_store import StudyStore
from simstudy.engine.study import Study

# Distinguishes a partially written root from a partially written lease.
_ROOT_PREFIX = b'{"attributes"'


@dataclass(frozen=True)
class RunProvenance:
    """The study's name, and the command and config file that a store records for a run."""

    name: str
    command: str = ""
    config_path: str = ""
    # Whether the run extends the store's last record, as a later round of a search does.
    continues_last_run: bool = False


def record_run_start(
    store: StudyStore,
    provenance: RunProvenance,
    kind: str,
    config: Mapping[str, Any],
    versions: Mapping[str, str],
    events: Mapping[str, Any],
) -> None:
    """Append a record, with `events` in it, to the store's `runs`, and commit all that is staged."""
    runs = store.get_json_attribute("runs", [])
    if runs and runs[-1]["outcome"] == RunOutcome.RUNNING:
        runs[-1]["outcome"] = RunOutcome.KILLED
    record = {
        "started": _format_current_time(),
        "command": mask_credentials(provenance.command),
        "config_path": provenance.config_path,
        "host": socket.gethostname(),
        "versions": versions,
        "outcome": RunOutcome.RUNNING,
    }
    if provenance.continues_last_run:
        record = runs.pop() | {"outcome": RunOutcome.RUNNING}
        record.pop("ended", None)
    store.attrs.update(kind=kind, name=provenance.name)
    store.set_json_attributes(
        config=mask_config(config), versions=versions, runs=[*runs, {**record, **events}]
    )
    store.commit()


def record_run_end(store: StudyStore, outcome: RunOutcome) -> RunOutcome:
    """Commit the buffered progress and the run's `outcome`, and return that."""
    store.flush()
    runs = store.get_json_attribute("runs", [])
    runs[-1].update(outcome=outcome, ended=_format_current_time())
    store.set_json_attributes(runs=runs)
    store.fit_replicates()
    store.commit()
    return outcome


def _format_current_time() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def redact_store(store: StudyStore) -> None:
    """Redact a store that recorded whole source files. Call this before its layout changes.

    String variables are overwritten in place, since a new layout leaves the previous one's files on disk.
    The attributes follow at the next commit, so a run that is killed before it redacts the store again.
    """
    if not is_unredacted(store.attrs):
        return
    redaction, backend = StoreRedaction(store.attrs), store.backend
    store.rewrite_strings(redaction.redact_variable)
    for name in backend.list_top_level():
        if name.endswith(PARTIAL_SUFFIX) and (backend.read(name) or b"").startswith(_ROOT_PREFIX):
            backend.delete(name)
    store.attrs.update(redaction.attributes)


def record_sources(store: StudyStore, study: Study, diff: DesignDiff) -> None:
    """Set the records `sources` and `source_digests`."""
    configured_code: set[str] = set()
    omitted_code: set[str] = set()
    for scope, digests in diff.definitions.items():
        if scope.category == "code":
            (configured_code if scope in diff.design.definitions else omitted_code).update(digests)
    store.set_json_attributes(
        **build_source_records(store.attrs, study.sources, omitted_code - configured_code)
    )
