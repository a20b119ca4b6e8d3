"""Header lines and notes of tables and plots: replicate counts, failures and missing values."""

from enum import Enum, auto
from typing import NamedTuple

import pandas as pd
import xarray as xr

from simstudy.analysis.cells import BASIS_PREFIX, compute_unfinished_mask
from simstudy.analysis.text_formatting import (
    ORACLE,
    describe_cells,
    format_count,
    format_labels,
    get_constant_labels,
)
from simstudy.engine.incidents import normalize_message
from simstudy.engine.labels import escape_control_characters

_ORACLE_NOTE = (
    f"{ORACLE} Oracle: tuned with the true density, which is unknown for real data. "
    "The default, a: optimal, is only asymptotically optimal."
)


class HeaderKind(Enum):
    """What a line above a table states."""

    INFORMATION = auto()
    PARTIAL = auto()
    ALARM = auto()


class HeaderLine(NamedTuple):
    """A sentence between a table's title and its rows."""

    text: str
    kind: HeaderKind = HeaderKind.INFORMATION


def format_replicate_range(cells: pd.DataFrame) -> str:
    """Return the range of summarised replicates over the `cells` that have any: "32 to 100 replicates"."""
    counts = cells["summarised"][cells["summarised"] > 0]
    if counts.empty:
        return "no replicates"
    prefix = f"{counts.min():,} to " if counts.min() < counts.max() else ""
    return prefix + format_count(counts.max(), "replicate")


def build_partial_notice(cells: pd.DataFrame) -> list[str]:
    """Return a notice if some of `cells` have replicates left to run or to summarise."""
    is_unfinished = compute_unfinished_mask(cells)
    if not (is_unfinished | (cells["summarised"] < cells["attempted"])).any():
        return []
    stored_count = cells["attempted"].sum()
    requested_count = stored_count + (cells["requested"] - cells["attempted"])[is_unfinished].sum()
    empty_count = (is_unfinished & (cells["summarised"] == 0)).sum()
    basis = f"Values are based on {format_replicate_range(cells)} per cell"
    if not cells["summarised"].any():
        basis = "There are no values yet"
    elif empty_count:
        basis += f"; {format_count(empty_count, 'cell')} {'has' if empty_count == 1 else 'have'} none yet"
    return [f"PARTIAL: {stored_count:,} of {requested_count:,} replicates are stored. {basis}."]


def build_header_lines(cells: pd.DataFrame) -> list[HeaderLine]:
    """Return the labels that all `cells` share, and the notice that the study is unfinished."""
    constant_labels = get_constant_labels(cells.index)
    lines = [HeaderLine(f"Throughout: {format_labels(constant_labels)}.")] if constant_labels else []
    return lines + [HeaderLine(text, HeaderKind.PARTIAL) for text in build_partial_notice(cells)]


def build_oracle_notes(rows: pd.DataFrame) -> list[str]:
    """Return the definition of the oracle mark if any of `rows` has it."""
    return [_ORACLE_NOTE] if "oracle" in rows and rows["oracle"].any() else []


def build_filter_notes(cells: pd.DataFrame) -> list[str]:
    """Return the rules and counts of the replicates that `keep` and `common` kept in `cells`."""
    if BASIS_PREFIX + "kept" not in cells:
        return []
    notes, simulated = [], cells[cells["summarised"] > 0]
    for rule, rows in simulated.groupby(simulated[BASIS_PREFIX + "kept_rule"].to_numpy(), sort=False):
        location, counts = describe_cells(rows.index, cells.index), rows[BASIS_PREFIX + "kept"]
        if not rule:
            notes.append(f"Not filtered, having none of the compared outputs: {location}.")
            continue
        span = f"; {counts.min():,} to {counts.max():,} in a cell" if counts.nunique() > 1 else ""
        total = format_count(rows["summarised"].sum(), "replicate")
        notes.append(f"Kept ({rule}): {counts.sum():,} of {total} in {location}{span}.")
    return notes


def build_fit_notes(cells: pd.DataFrame) -> list[str]:
    """Return notes on the filtered replicates, warnings and unconverged fits in `cells`."""
    parts, filter_notes = [], build_filter_notes(cells)
    for name, label, noun in (("warnings", "Warnings", ""), ("not_converged", "Not converged", "fit")):
        if BASIS_PREFIX + name in cells and (counts := cells[BASIS_PREFIX + name]).any():
            total = format_count(counts.sum(), noun) if noun else f"{counts.sum():,}"
            parts.append(f"{label}: {total}, in {describe_cells(cells.index[counts > 0], cells.index)}.")
    if parts:
        scope = "Warnings are counted in all replicates, and unconverged fits in those kept."
        parts.append(scope if filter_notes else "The values include these fits.")
    return [*filter_notes, " ".join(parts)] if parts else filter_notes


def build_failure_notes(dataset: xr.Dataset, cells: pd.DataFrame) -> list[str]:
    """Return notes on the warnings, unconverged fits, failed replicates and lost replicates in `cells`."""
    notes = build_fit_notes(cells)
    lost_count = cells["lost"].sum()
    if failed_count := cells["failed"].sum() - lost_count:
        # A dataset from `summarise` has no record of incidents, and no store for the command to read.
        cause = (
            "`simstudy failures` lists the errors"
            if "incidents" in dataset.data_vars
            else "their rows in the data frame are missing or have no finite result"
        )
        notes.append(
            f"Failed: {format_count(failed_count, 'replicate')}. The values exclude failures, which can "
            f"favour a method; {cause}."
        )
    if lost_count:
        notes.append(
            f"Lost with their workers, and excluded: {format_count(lost_count, 'replicate')}. "
            "`simstudy run --retry` reruns them."
        )
    return notes


def build_cell_notes(cells: pd.DataFrame, max_notes: int = 8) -> list[str]:
    """Return each distinct `note` with its cells: notes of cells not run first, then by frequency."""
    is_pending = compute_unfinished_mask(cells) & (cells["attempted"] == 0)
    annotated = cells[(cells["note"] != "") & ~is_pending]
    keys = [annotated["attempted"].to_numpy() > 0, annotated["note"].map(normalize_message).to_numpy()]
    groups = [(was_run, texts) for (was_run, _), texts in annotated["note"].groupby(keys, sort=False)]
    groups.sort(key=lambda group: (group[0], -len(group[1])))
    notes = []
    for was_run, texts in groups[:max_notes]:
        example = ", for example" if texts.nunique() > 1 else ""
        location = f"{'In' if was_run else 'Not run,'} {describe_cells(texts.index, cells.index)}{example}"
        notes.append(f"{location}: {escape_control_characters(texts.iloc[0]).rstrip('.')}.")
    if len(groups) > max_notes:
        notes.append(f"And {format_count(len(groups) - max_notes, 'more note')}: csv and json have all.")
    return notes
