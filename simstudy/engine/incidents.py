"""Groups a cell's errors and warnings by message, independently of how its replicates were batched."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from simstudy.engine.redaction.credentials import mask_credentials
from simstudy.engine.redaction.messages import MessageMask, redact_traceback
from simstudy.engine.study import Incident

MAX_GROUPS = 20
MAX_MESSAGE_LENGTH = 1000
MAX_TRACEBACK_LENGTH = 6000
OVERFLOW_MESSAGE = "further messages, not kept"
LOST_MESSAGE = "killed two workers when run alone: a crash, a timeout or too little memory"
TRUTH_FAILURE_PREFIX = "in the per-replicate truth: "

_NUMBER = re.compile(r"0x[0-9a-fA-F]+|[-+]?\d+(\.\d*)?([eE][-+]?\d+)?")


@dataclass
class IncidentGroup:
    """A cell's incidents with one normalized message: the first one's text, and all their replicates."""

    kind: str
    message: str
    traceback: str
    replicates: list[int] = field(default_factory=list)
    is_listed: bool = False
    shared_call: str = ""
    is_code_error: bool = False


def normalize_message(message: str) -> str:
    """Replace each number in `message` by `#`, so that messages from one source compare equal."""
    return _NUMBER.sub("#", message)


def _escape_surrogates(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def group_incidents(incidents: Iterable[Incident]) -> dict[int, list[IncidentGroup]]:
    """Return the groups of each cell's row in a batch, in order of first occurrence."""
    groups_by_row: dict[int, dict[tuple[str, str], IncidentGroup]] = {}
    for incident in sorted(incidents, key=lambda incident: incident.replicate):
        # Mask first: truncation could separate a password from the `@` that identifies it.
        message = _escape_surrogates(mask_credentials(incident.message)[:MAX_MESSAGE_LENGTH])
        groups = groups_by_row.setdefault(incident.cell, {})
        key = (incident.kind, normalize_message(message))
        if key not in groups:
            traceback = redact_traceback(incident.traceback)[-MAX_TRACEBACK_LENGTH:]
            groups[key] = IncidentGroup(
                incident.kind,
                message,
                _escape_surrogates(traceback),
                [],
                incident.is_listed,
                incident.shared_call,
                incident.is_code_error,
            )
        if groups[key].replicates[-1:] != [incident.replicate]:
            groups[key].replicates.append(int(incident.replicate))
    return {row: list(groups.values()) for row, groups in groups_by_row.items()}


def _parse_record(text: str) -> dict[str, Any]:
    return dict(json.loads(text)) if text else {"groups": [], "upto": 0}


def _serialize_record(record: dict[str, Any]) -> str:
    record["groups"].sort(key=lambda group: group["kind"] == "lost")
    return json.dumps(record) if record["groups"] else ""


def merge_incident_groups(text: str, new_groups: Iterable[IncidentGroup], retried: bool = False) -> str:
    """Add `new_groups` to the JSON record `text`, and return the new record.

    Replicates below the record's `upto` index were counted before and are skipped, unless `retried` is set.
    """
    record = _parse_record(text)
    first_uncounted = 0 if retried else record["upto"]
    groups = {(group["kind"], normalize_message(group["message"])): group for group in record["groups"]}
    for new_group in new_groups:
        replicates = [replicate for replicate in new_group.replicates if replicate >= first_uncounted]
        if not replicates:
            continue
        kind, message, traceback = new_group.kind, new_group.message, new_group.traceback
        if (kind, normalize_message(message)) not in groups and len(groups) >= MAX_GROUPS:
            message, traceback = OVERFLOW_MESSAGE, ""
        empty_group = _make_group_record(kind, message, replicates[0], traceback)
        group = groups.setdefault((kind, normalize_message(message)), empty_group)
        group["count"] += len(replicates)
        if new_group.shared_call and message != OVERFLOW_MESSAGE:
            group["call"] = new_group.shared_call
        if new_group.is_listed:
            group["replicates"] = [*group.get("replicates", ()), *replicates]
        record["upto"] = max(record["upto"], replicates[-1] + 1)
    return _serialize_record({**record, "groups": list(groups.values())})


def read_listed_groups(text: str) -> list[IncidentGroup]:
    """Return the groups of the JSON record `text` that list their replicates."""
    return [
        IncidentGroup(
            group["kind"],
            group["message"],
            group["traceback"],
            group["replicates"],
            shared_call=group.get("call", ""),
        )
        for group in _parse_record(text)["groups"]
        if "replicates" in group
    ]


def replace_lost_group(text: str, replicates: list[int]) -> str:
    """Return the JSON record `text` with `replicates` as its only replicates lost to worker crashes."""
    record = _parse_record(text)
    record["groups"] = [group for group in record["groups"] if group["kind"] != "lost"]
    if replicates:
        record["groups"].append(
            {**_make_group_record("lost", LOST_MESSAGE, replicates[0], ""), "count": len(replicates)}
        )
    return _serialize_record(record)


def replace_truth_groups(text: str, groups: Iterable[IncidentGroup]) -> str:
    """Return the JSON record `text` with those of `groups` as its only warnings of a per-replicate truth."""
    record = _parse_record(text)
    record["groups"] = [
        group for group in record["groups"] if not group["message"].startswith(TRUTH_FAILURE_PREFIX)
    ]
    warnings = (group for group in groups if group.message.startswith(TRUTH_FAILURE_PREFIX))
    return merge_incident_groups(_serialize_record(record), warnings, retried=True)


def redact_record(text: str, message_mask: MessageMask) -> str:
    """Redact a record that was stored unmasked, and merge the groups whose messages become equal."""
    record = _parse_record(text)
    groups: dict[tuple[str, str], dict[str, Any]] = {}
    for group in record["groups"]:
        message, traceback = group["message"], group["traceback"]
        # Truncation may have left a part of a secret that no longer matches its pattern.
        if len(message) >= MAX_MESSAGE_LENGTH:
            message = message.rpartition(" ")[0]
        if len(traceback) >= MAX_TRACEBACK_LENGTH:
            traceback = traceback.partition("\n")[2]
        message = message_mask.redact_text(message)
        traceback = redact_traceback(message_mask.redact_text(traceback))
        redacted = {**group, "message": message, "traceback": traceback, "count": 0}
        groups.setdefault((group["kind"], normalize_message(message)), redacted)["count"] += group["count"]
    return _serialize_record({**record, "groups": list(groups.values())})


def _make_group_record(kind: str, message: str, replicate: int, traceback: str) -> dict[str, Any]:
    return {"kind": kind, "message": message, "count": 0, "replicate": replicate, "traceback": traceback}
