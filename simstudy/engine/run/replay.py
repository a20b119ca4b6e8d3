"""Recomputes one replicate in this process, where a debugger can inspect it."""

import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, compress, repeat
from typing import Any

import numpy as np

from simstudy.engine.config.shared import MAX_REPLICATES
from simstudy.engine.errors import InvalidArgumentError, SelectionError
from simstudy.engine.labels import Label, format_cell_labels
from simstudy.engine.run.design_diff import DesignDiff, diff_designs
from simstudy.engine.run.groups import group_by_data_key
from simstudy.engine.run.probes import Outputs, Probe, read_probe
from simstudy.engine.run.verification import compare_probes
from simstudy.engine.selection import collect_scenario_arguments, match_cells
from simstudy.engine.store.backend import Location, open_backend
from simstudy.engine.store.study_store import StudyStore
from simstudy.engine.store.variables import ReplicateOutcome
from simstudy.engine.study import Cell, Incident, OutputBatch, Study

MAX_CELLS = 1000
_HASH_SEED_ADVICE = "\nIf user code iterates over a set, replay with PYTHONHASHSEED=0, as workers run."


@dataclass
class ReplayResult:
    """One recomputed replicate of one cell.

    Attributes
    ----------
    labels : dict
        The cell's label on each axis.
    outputs : dict of str to float
        The outputs that are not NaN.
    incidents : list of Incident
        The errors and warnings.
    note : str
        Why the cell cannot be run, or how the replicate compares with the stored one.
    """

    labels: dict[str, Label]
    outputs: dict[str, float] = field(default_factory=dict)
    incidents: list[Incident] = field(default_factory=list)
    note: str = ""

    def __str__(self) -> str:
        lines = [f"{name} = {value!r}" for name, value in self.outputs.items()]
        for incident in self.incidents:
            lines.append(f"{incident.kind}: {incident.message}\n{incident.traceback}".rstrip())
        body = "\n".join([*lines, self.note]).rstrip().replace("\n", "\n  ")
        return f"{format_cell_labels(self.labels, self.labels.values())}\n  {body}"


def replay_cells(
    study: Study, location: Location, where: Mapping[str, Any], replicate: int, debug: bool = False
) -> list[ReplayResult]:
    """Recompute `replicate` of the cells that match `where`. With `debug`, the study's errors propagate."""
    if not 0 <= replicate < MAX_REPLICATES:
        raise InvalidArgumentError(f"replicate is numbered from 0 to {MAX_REPLICATES - 1:,}, got {replicate}")
    store, replicates = StudyStore(open_backend(location)), range(replicate, replicate + 1)
    diff = diff_designs(study, store)
    cells = _select_cells(study.list_cells(diff.design), diff, where)
    store_indices = diff.locate_cells(cells, diff.before)
    results = [
        ReplayResult(dict(zip(diff.design.axes, cell.labels, strict=True)), note=cell.skip_reason)
        for cell in cells
    ]
    for group in group_by_data_key(
        cells, (index for index, cell in enumerate(cells) if not cell.skip_reason)
    ):
        plans = {}
        prepared_cells = study.simulator.prepare_cells([cells[index] for index in group])
        for index, prepared in zip(group, prepared_cells, strict=True):
            results[index].note = prepared.note
            if prepared.plan is not None:
                plans[index] = prepared.plan
        if not plans:
            continue
        batch = study.simulator.simulate_replicates(list(plans.values()), replicates, debug)
        for row, (index, plan) in enumerate(plans.items()):
            result, store_index = results[index], store_indices[index]
            outputs = {name: float(values[row, 0]) for name, values in batch.outputs.items()}
            result.outputs = {name: value for name, value in outputs.items() if not math.isnan(value)}
            result.incidents = [incident for incident in batch.incidents if incident.cell == row]
            if store_index < 0 or replicate >= store.cells.attempted[store_index]:
                result.note = "not in the store"
            else:
                probe = read_probe(store, cells[index], store_index, replicates)
                result.note = _compare_with_store(study, probe, plan, _extract_outputs(batch, row))
    return results


def _select_cells(cells: list[Cell], diff: DesignDiff, where: Mapping[str, Any]) -> list[Cell]:
    axes = {name: list(axis.labels) for name, axis in diff.design.axes.items()}
    mask = match_cells(axes, where, collect_scenario_arguments(diff.design.coordinates))
    selected = list(compress(cells, mask.reshape(-1)[diff.locate_cells(cells, axes)]))
    if not 0 < len(selected) <= MAX_CELLS:
        raise SelectionError(
            f"--where must select 1 to {MAX_CELLS:,} cells for replay, got {len(selected):,}"
        )
    return selected


def _extract_outputs(batch: OutputBatch, row: int) -> Outputs:
    if any(incident.cell == row and incident.kind == "error" for incident in batch.incidents):
        return {"outcome": np.array([ReplicateOutcome.FAILED])}
    outputs = {name: values[row] for name, values in batch.outputs.items()}
    if batch.seconds is not None:
        outputs["mean_seconds"] = batch.seconds[row]
    return outputs | {"outcome": np.array([ReplicateOutcome.COMPLETED])}


def _compare_with_store(study: Study, probe: Probe, plan: Any, outputs: Outputs) -> str:
    if probe.stored["outcome"][0] == ReplicateOutcome.LOST:
        return "stored as lost: it killed its workers"
    batches = map(study.simulator.simulate_replicates, repeat([plan]), repeat(probe.replicates))
    # The first computation is the one that is shown. Any further one runs on demand.
    computations = chain([outputs], (_extract_outputs(batch, 0) for batch in batches))

    def recompute_probes(probes: Sequence[Probe]) -> Iterator[tuple[Probe, Outputs]]:
        return zip(probes, computations, strict=False)

    (comparison,) = compare_probes(study, [probe], recompute_probes, {})
    if comparison.mismatch:
        advice = _HASH_SEED_ADVICE if sys.flags.hash_randomization else ""
        return f"differs from the store: {comparison.mismatch}{advice}"
    if names := ", ".join(comparison.differences):
        return f"agrees with the store, except in outputs that vary between calls: {names}"
    return "agrees with the store"
