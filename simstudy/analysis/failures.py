"""Errors, lost replicates and warnings, grouped by message, each with a command that reproduces it."""

import json
import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from simstudy.analysis import footnotes
from simstudy.analysis.cells import build_cell_frame, read_json_attribute
from simstudy.analysis.tables.terminal import wrap_paragraph
from simstudy.analysis.text_formatting import describe_cells, format_count, format_multiline_text
from simstudy.engine.incidents import normalize_message
from simstudy.engine.labels import escape_control_characters, format_label

_DEFAULT_GROUP_LIMIT = 10
# By kind of incident, in display order.
HEADINGS = {
    "error": "Errors: the values exclude these replicates",
    "lost": "Lost with their workers: `simstudy run --retry` reruns these",
    "warning": "Warnings: the values include these replicates",
}


@dataclass(frozen=True)
class FailureGroup:
    """Incidents whose messages differ only in their numbers. The first one represents them all."""

    message: str
    count: int
    cell_description: str
    traceback: str
    replay_command: str


def _quote_shell_word(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    # Ordinary quotes would pass a control character to the terminal unescaped.
    escaped = (
        chr(byte) if 32 <= byte < 127 and byte not in b"'\\" else f"\\x{byte:02x}" for byte in word.encode()
    )
    return f"$'{''.join(escaped)}'"


def format_shell_command(*words: str) -> str:
    """Join `words` into a command, quoted for a shell."""
    return " ".join(map(_quote_shell_word, words))


def get_config_path(dataset: xr.Dataset) -> Path | None:
    """Return the config file of the last run, or None if its config was a mapping."""
    runs = read_json_attribute(dataset, "runs", [])
    return Path(runs[-1]["config_path"]) if runs and runs[-1].get("config_path") else None


def format_path_argument(path: Path) -> str:
    """Format `path` relative to the working directory if it is inside it, and never like an option."""
    text = str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
    return f"./{text}" if text.startswith("-") else text


def _get_store_override(dataset: xr.Dataset, config_path: Path | None, location: str) -> str:
    """Return `location`, or "" if the config resolves to the same store."""
    config = read_json_attribute(dataset, "config", {})
    configured = config.get("store") or f"results/{dataset.attrs.get('name')}.zarr"
    configured_path = (config_path.parent if config_path else Path()) / configured
    return "" if location == configured or Path(location).resolve() == configured_path.resolve() else location


def format_replay_command(
    config_path: Path | None, store: str, labels: Mapping[str, Any], replicate: int
) -> str:
    """Return the shell command that replays one replicate, or the Python call if there is no config file."""
    if config_path is None:
        store_argument = f", store={store!r}" if store else ""
        return f"simstudy.replay(config, where={dict(labels)!r}, replicate={replicate}{store_argument})"
    words = ["simstudy", "replay", format_path_argument(config_path)]
    for axis, label in labels.items():
        words += ["--where", f"{axis}={format_label(label)}"]
    words += ["--replicate", str(replicate)]
    if store:
        words += ["--store", store]
    return format_shell_command(*words)


def group_failures(
    dataset: xr.Dataset, config_path: Path | None, store: str = ""
) -> dict[str, list[FailureGroup]]:
    """Return the groups of each kind of incident in `HEADINGS`, by decreasing count."""
    cells = build_cell_frame(dataset, ["incidents"])
    incidents_by_key = defaultdict(list)
    for row, text in enumerate(cells.get("incidents", [])):
        if text:
            for incident in json.loads(text)["groups"]:
                incidents_by_key[incident["kind"], normalize_message(incident["message"])].append(
                    (row, incident)
                )
    groups: dict[str, list[FailureGroup]] = {kind: [] for kind in HEADINGS}
    for (kind, _), incidents in incidents_by_key.items():
        index = cells.index[sorted({row for row, _ in incidents})]
        first = incidents[0][1]
        labels = dict(zip(index.names, index.tolist()[0], strict=True))
        groups[kind].append(
            FailureGroup(
                escape_control_characters(first["message"]),
                _count_calls(incidents),
                describe_cells(index, cells.index),
                format_multiline_text(first.get("traceback") or ""),
                format_replay_command(config_path, store, labels, first["replicate"]),
            )
        )
    return {kind: sorted(groups[kind], key=lambda group: -group.count) for kind in groups}


def _count_calls(incidents: list[tuple[int, dict[str, Any]]]) -> int:
    """Count each row's incidents, but only once where rows share the call, as they do a step's."""
    counts: dict[int | str, int] = defaultdict(int)
    for row, incident in incidents:
        key = incident.get("call", row)
        counts[key] = max(counts[key], incident["count"])
    return sum(counts.values())


def format_failure_counts(cells: pd.DataFrame) -> str:
    """Return a sentence with the counts of failed and lost replicates in `cells`."""
    lost_count = cells["lost"].sum()
    failed_count = cells["failed"].sum() - lost_count
    total = format_count(cells["attempted"].sum(), "replicate")
    text = f"{failed_count:,} of {total} failed" if failed_count else f"None of {total} failed"
    if lost_count:
        text += f", and {lost_count:,} more {'was' if lost_count == 1 else 'were'} lost"
    return f"{text}."


def _format_group(group: FailureGroup) -> Iterator[str]:
    yield wrap_paragraph(f"{group.count:,} × {group.message}")
    yield wrap_paragraph(f"in {group.cell_description}", indent="  ")
    yield from (f"    {line}" for line in group.traceback.splitlines())
    yield f"  {group.replay_command}"


def format_failures(dataset: xr.Dataset, location: str, limit: int | None = None) -> str:
    """List the incidents of the store at `location`: at most `limit` groups of each kind, or all if 0."""
    cells, config_path = build_cell_frame(dataset), get_config_path(dataset)
    groups = group_failures(dataset, config_path, _get_store_override(dataset, config_path, location))
    limit = _DEFAULT_GROUP_LIMIT if limit is None else limit or sum(map(len, groups.values()))
    counts = format_failure_counts(cells) + ("" if groups["warning"] else " There were no warnings.")
    parts = ["\n".join(map(wrap_paragraph, [counts, *footnotes.build_partial_notice(cells)]))]
    for kind, heading in HEADINGS.items():
        if groups[kind]:
            parts.append(f"{heading}\n{'─' * len(heading)}")
            parts += ["\n".join(_format_group(group)) for group in groups[kind][:limit]]
        if omitted := groups[kind][limit:]:
            times = format_count(sum(group.count for group in omitted), "time")
            parts.append(
                f"And {format_count(len(omitted), 'more message')}, {times} in all; --all shows them."
            )
    if config_path and groups["error"]:
        parts.append("Add --pdb to a replay command to stop in the debugger where the error was raised.")
    return "\n\n".join(parts)
