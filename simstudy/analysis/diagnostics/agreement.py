"""The ratio of simulation to theory in each cell, with simultaneous confidence intervals."""

from collections.abc import Sequence
from enum import StrEnum
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from simstudy.analysis import basis, footnotes
from simstudy.analysis.cells import BASIS_PREFIX
from simstudy.analysis.diagnostics.intervals import FAMILYWISE_ERROR_RATE, compute_interval, get_counts
from simstudy.analysis.diagnostics.theory import list_metrics_with_theory, load_theory_columns, require_theory
from simstudy.analysis.footnotes import HeaderKind, HeaderLine
from simstudy.analysis.number_formatting import ABSENT, format_number, format_ratios
from simstudy.analysis.study_kinds import THEORY_NAMES
from simstudy.analysis.tables import (
    Block,
    Column,
    Table,
    build_count_columns,
    build_fit_columns,
    build_key_columns,
)
from simstudy.analysis.text_formatting import (
    describe_cells,
    format_count,
    format_metric_name,
    get_varying_axes,
    to_sentence_case,
)
from simstudy.engine.basis import FIT_SPECS


class Agreement(StrEnum):
    """The values of the column `verdict`."""

    AGREES = "agrees"
    DIFFERS = "differs"
    INCONCLUSIVE = "cannot tell"


def _compare_with_theory(cells: pd.DataFrame, metrics: Sequence[str], theory: str) -> pd.DataFrame:
    """Return a row for each value that has a theory. Bonferroni's bound allows any dependence of cells."""
    compared = {name: cells[cells[name].notna() & cells[f"{name}_{theory}"].notna()] for name in metrics}
    tail = FAMILYWISE_ERROR_RATE / 2 / max(sum(map(len, compared.values())), 1)
    return pd.concat([_compare_metric(rows, metric, theory, tail) for metric, rows in compared.items()])


def _compare_metric(cells: pd.DataFrame, metric: str, theory: str, tail: float) -> pd.DataFrame:
    low, high = compute_interval(cells, metric, tail)
    expected = cells[f"{metric}_{theory}"].to_numpy()
    divisor = np.where(expected == 0, np.nan, expected)
    with np.errstate(over="ignore"):
        ratio_limits = np.array([low, high]) / divisor
    differs = (expected < low) | (expected > high)
    columns = {
        "metric": metric,
        "simulated": cells[metric].to_numpy(),
        "mcse": cells[f"{metric}_mcse"].to_numpy(),
        "theory": expected,
        "ratio": cells[metric].to_numpy() / divisor,
        "ratio_mcse": cells[f"{metric}_mcse"].to_numpy() / abs(divisor),
        "ratio_low": ratio_limits.min(axis=0),
        "ratio_high": ratio_limits.max(axis=0),
        "verdict": np.select(
            [differs, np.isnan(low)], [Agreement.DIFFERS, Agreement.INCONCLUSIVE], Agreement.AGREES
        ),
        "count": get_counts(cells, metric).to_numpy(),
        **{name: cells[BASIS_PREFIX + name].to_numpy() for name in FIT_SPECS if BASIS_PREFIX + name in cells},
    }
    copied = cells.columns.intersection(["oracle", "summarised", "requested", "failed", "lost"])
    return pd.DataFrame(columns | {name: cells[name].to_numpy() for name in copied}, cells.index)


def _summarise_agreement(frame: pd.DataFrame, all_cells: pd.Index, theory: str) -> HeaderLine:
    """Return the conclusion of all tests in `frame`. A difference from exact values is an alarm."""
    differing = frame[frame["verdict"] == Agreement.DIFFERS]
    untested_count = (frame["verdict"] == Agreement.INCONCLUSIVE).sum()
    tested_count = len(frame) - untested_count
    if tested_count == 0:
        return HeaderLine(f"The replicates are too few to test any {THEORY_NAMES[theory]} value.")
    if theory == "exact":
        tested = format_count(tested_count, "exact value")
    else:
        tested = f"{format_count(tested_count, 'value')} of the {THEORY_NAMES[theory]}"
    untested = f" The replicates cannot test {untested_count:,} more." if untested_count else ""
    if differing.empty:
        article = "all" if tested_count > 1 else "the"
        return HeaderLine(f"Simulation agrees with {article} {tested}, within Monte Carlo error.{untested}")
    location = describe_cells(differing.index.unique(), all_cells)
    difference = f"differs from {len(differing):,} of {tested}, in {location}."
    if theory != "exact":
        return HeaderLine(f"Simulation {difference}{untested}")
    cause = (
        "Failed replicates may be the cause." if differing["failed"].any() else "Suspect a bug in the code."
    )
    return HeaderLine(f"ALARM: simulation {difference} {cause}{untested}", HeaderKind.ALARM)


def summarise_exact_agreement(dataset: xr.Dataset, metrics: Sequence[str]) -> list[str]:
    """Return a sentence on whether `metrics` agree with their exact values, if there are any."""
    if not (metrics := list_metrics_with_theory(dataset, metrics, "exact")):
        return []
    cells = load_theory_columns(dataset, metrics)
    frame = _compare_with_theory(cells, metrics, "exact")
    return [_summarise_agreement(frame, cells.index, "exact").text] if len(frame) else []


def build_agreement_table(dataset: xr.Dataset, metrics: Sequence[str], theory: str) -> Table:
    """Return the tests of `metrics` against `theory`. The first header line is their conclusion."""
    metrics = require_theory(dataset, metrics, theory)
    cells = load_theory_columns(dataset, metrics)
    frame = _compare_with_theory(cells, metrics, theory)
    if theory == "exact":
        title = "Simulation against exact values: a test of the software"
        # Differences come first, so that a truncated table keeps them.
        rows = frame.iloc[np.argsort(frame["verdict"].to_numpy() != Agreement.DIFFERS, kind="stable")]
    else:
        title, rows = (
            f"Simulation against the {THEORY_NAMES[theory]}: how far these n are from the limit",
            frame,
        )
    notes = [
        f"The intervals ({len(frame):,}) have a simultaneous confidence level of "
        f"{1 - FAMILYWISE_ERROR_RATE:.0%}. "
        "Agreement means that no difference was detected: the interval bounds any undetected one.",
        *basis.format_count_legend(cells, metrics),
        *footnotes.build_oracle_notes(frame),
        *footnotes.build_failure_notes(dataset, cells),
    ]
    with_replicates = frame["summarised"].nunique() > 1
    layout = partial(
        _build_blocks, metrics, THEORY_NAMES[theory], get_varying_axes(cells.index), with_replicates
    )
    header_lines = [_summarise_agreement(frame, cells.index, theory), *footnotes.build_header_lines(cells)]
    return Table(title, frame, rows, layout, header_lines, notes)


def _format_interval(low: float, high: float) -> str:
    if np.isnan(low):
        return ABSENT
    # Two significant digits of the interval's width.
    decimals = int(np.clip(1 - np.floor(np.log10(min(max(high - low, 1e-9), 1))), 2, 8))
    return " to ".join(
        f"{end:z.{decimals}f}" if abs(end) < 100 else format_number(end, 2) for end in (low, high)
    )


def _build_blocks(
    metrics: Sequence[str], theory_name: str, axes: list[str], with_replicates: bool, frame: pd.DataFrame
) -> list[Block]:
    blocks = []
    for metric in metrics:
        rows = frame[frame["metric"] == metric]
        if rows.empty:
            continue
        intervals = list(map(_format_interval, rows["ratio_low"], rows["ratio_high"], strict=True))
        values = [
            Column(f"simulated / {theory_name}", format_ratios(rows["ratio"], rows["ratio_mcse"])),
            Column("interval", intervals, numeric=False),
            Column("verdict", rows["verdict"].tolist(), numeric=False),
        ]
        counts = [*build_count_columns(rows, with_replicates), *build_fit_columns(rows)]
        if (rows["count"] != rows["requested"]).any():
            counts.insert(0, basis.build_count_column("count", rows["count"]))
        title = to_sentence_case(format_metric_name(metric))
        blocks.append(Block(title, build_key_columns(rows, axes), values, counts))
    return blocks
