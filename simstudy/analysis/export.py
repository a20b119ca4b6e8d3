"""The long table of replicates, with one row for each, and writing it as CSV or Parquet.

The columns are the axes, with a scenario's arguments after `scenario`, then `replicate`, the truth and other
settings, the outputs and `failed`. `summarise` relies on that order to read a file.
"""

import contextlib
import os
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import xarray as xr

from simstudy.analysis.cells import build_cell_frame
from simstudy.analysis.replicates import CellIndex, ReplicateReader, find_results
from simstudy.analysis.tables.formats import escape_formula
from simstudy.engine.errors import InvalidArgumentError
from simstudy.engine.metrics import Replicates
from simstudy.engine.metrics.base import REPLICATE_TRUTH
from simstudy.engine.metrics.inference import STANDARD_OUTPUTS
from simstudy.engine.metrics.intervals import DEFAULT_LEVEL
from simstudy.engine.store.variables import ReplicateOutcome, find_unused_name

MAX_BATCH_VALUES = 2_000_000
SUFFIXES = (".csv", ".parquet")
# The column of each cell attribute that metrics use. `level` and `baseline` are common names of factors.
SETTING_COLUMNS = {
    "truth": "truth",
    "truth_mcse": "truth_mcse",
    "null_value": "null_value",
    "level": "confidence_level",
    "baseline": "baseline_estimator",
}


class _Segment(NamedTuple):
    """Some replicates of one cell. `replicates` indexes `cell`, which starts at the replicate `offset`."""

    cell_index: CellIndex
    cell: Replicates
    offset: int
    replicates: np.ndarray
    is_failed: np.ndarray


class ReplicateTable:
    """The replicates of a dataset as Arrow batches. With `escape_formulas`, text is safe in a spreadsheet."""

    def __init__(self, dataset: xr.Dataset, escape_formulas: bool = False) -> None:
        self._reader = reader = ReplicateReader(dataset)
        self._escape_formulas = escape_formulas
        self._labels: dict[str, tuple[int, pa.Array]] = {}
        for position, axis in enumerate(reader.axes):
            arguments = [str(name) for name in dataset[axis].coords if axis == "scenario" and name != axis]
            self._labels |= {
                name: (position, self._to_arrow(dataset[name].values)) for name in [axis, *arguments]
            }
        self._outputs = sorted(
            (name for name in reader.outputs if name != REPLICATE_TRUTH),
            key=lambda name: (*STANDARD_OUTPUTS, name).index(name),
        )
        self._settings = {
            name: self._to_arrow(reader.cell_attributes[name].ravel()) for name in self._list_settings()
        }
        names = list(self._labels)
        for name in [
            "replicate",
            *(SETTING_COLUMNS[name] for name in self._settings),
            *self._outputs,
            "failed",
        ]:
            # Outputs differ from each other, even if only in case.
            others = self._outputs if name not in self._outputs else ()
            names.append(find_unused_name(name, [*names, *others]) if name in (*names, *others) else name)
        self._names = list(map(escape_formula, names)) if escape_formulas else names
        self._failed_counts = build_cell_frame(dataset)["failed"].to_numpy().reshape(reader.shape)

    def _list_settings(self) -> list[str]:
        """Return the attributes in `SETTING_COLUMNS` that differ from the defaults of `summarise`."""
        reader = self._reader
        first_estimator = reader.dataset["estimator"].values[0]
        defaults: dict[str, list[object]] = {
            "truth_mcse": [0],
            "level": [DEFAULT_LEVEL],
            "baseline": ["", first_estimator],
        }
        return [
            name
            for name in SETTING_COLUMNS
            if name in reader.cell_attributes
            and (
                (name == "truth" and REPLICATE_TRUTH in reader.outputs)
                or set(pd.Series(reader.cell_attributes[name].ravel()).dropna()) - set(defaults.get(name, ()))
            )
        ]

    def _to_arrow(self, values: np.ndarray) -> pa.Array:
        if values.dtype.kind in "biuf":
            return pa.array(values, from_pandas=True)
        texts = values.tolist()
        return pa.array(
            list(map(escape_formula, texts)) if self._escape_formulas else texts,
            pa.string(),
            from_pandas=True,
        )

    @property
    def schema(self) -> pa.Schema:
        types = [labels.type for _, labels in self._labels.values()]
        types += [pa.int64(), *(values.type for values in self._settings.values())]
        types += [*(pa.float64() for _ in self._outputs), pa.int8()]
        return pa.schema(zip(self._names, types, strict=True))

    def iterate_batches(self) -> Iterator[pa.RecordBatch]:
        """Yield all rows, in the order in which the store's chunks are read."""
        max_rows = max(MAX_BATCH_VALUES // len(self._names), 1)
        segments: list[_Segment] = []
        row_count = 0
        for offset, cells in self._reader.iterate_windows():
            for index, cell in cells.items():
                replicates, is_failed = self._select_rows(index, cell, offset)
                for start in range(0, len(replicates), max_rows):
                    window = slice(start, start + max_rows)
                    segments.append(_Segment(index, cell, offset, replicates[window], is_failed[window]))
                    row_count += len(segments[-1].replicates)
                    if row_count >= max_rows:
                        yield self._build_batch(segments)
                        segments, row_count = [], 0
            # A segment refers to its block, which must not stay in memory.
            if segments:
                yield self._build_batch(segments)
                segments, row_count = [], 0

    def _select_rows(self, index: CellIndex, cell: Replicates, offset: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the replicates to write, and which of them failed. A filter omits failures too."""
        has_result = find_results(cell)
        if self._reader.is_filtered or not self._failed_counts[index]:
            replicates = np.flatnonzero(has_result)
            return replicates, np.zeros(len(replicates), dtype=bool)
        is_failed = ~has_result
        # An estimator may also omit the estimand from a replicate that did not fail.
        has_exact_count = np.count_nonzero(is_failed) == self._failed_counts[index]
        is_whole_cell = len(is_failed) == self._reader.counts[index]
        if "outcome" in self._reader.dataset.data_vars and not (is_whole_cell and has_exact_count):
            outcomes = (
                self._reader.dataset["outcome"].variable[index][offset : offset + len(is_failed)].values
            )
            is_failed = outcomes != ReplicateOutcome.COMPLETED.value
        replicates = np.flatnonzero(has_result | is_failed)
        return replicates, is_failed[replicates]

    def _build_batch(self, segments: Sequence[_Segment]) -> pa.RecordBatch:
        lengths = [len(segment.replicates) for segment in segments]
        indices = np.array([segment.cell_index for segment in segments]).T
        columns = [
            labels.take(indices[position].repeat(lengths)) for position, labels in self._labels.values()
        ]
        columns.append(
            pa.array(np.concatenate([segment.offset + segment.replicates for segment in segments]))
        )
        cell_indices = np.ravel_multi_index(tuple(indices), self._reader.shape).repeat(lengths)
        for name, values in self._settings.items():
            if name == "truth" and REPLICATE_TRUTH in self._reader.outputs:
                columns.append(
                    pa.array(np.concatenate(list(map(_select_truths, segments))), from_pandas=True)
                )
            else:
                columns.append(values.take(cell_indices))
        for name in self._outputs:
            parts = [segment.cell.outputs[name][segment.replicates] for segment in segments]
            columns.append(pa.array(np.concatenate(parts), from_pandas=True))
        # As 0 and 1, like a boolean output: R would read Arrow's "true" and "false" as text.
        columns.append(pa.array(np.concatenate([segment.is_failed for segment in segments]).view(np.int8)))
        return pa.record_batch(columns, names=self._names)

    def to_frame(self) -> pd.DataFrame:
        """Return all rows, ordered by cell and then by replicate."""
        frame: pd.DataFrame = pa.Table.from_batches(self.iterate_batches(), self.schema).to_pandas()
        keys = [
            pd.Index(self._labels[axis][1].to_pandas()).get_indexer(pd.Index(frame[axis]))
            for axis in self._reader.axes
        ]
        return frame.iloc[np.lexsort(keys[::-1])].reset_index(drop=True)


def _select_truths(segment: _Segment) -> np.ndarray:
    if segment.cell.has_replicate_truth:
        return np.asarray(segment.cell.outputs[REPLICATE_TRUTH][segment.replicates])
    return np.full(len(segment.replicates), segment.cell.get_attribute("truth", np.nan))


def validate_export_path(output: str | Path) -> Path:
    """Return `output` as a path. Raise `InvalidArgumentError` unless it ends in one of `SUFFIXES`."""
    if Path(output).suffix.lower() not in SUFFIXES:
        raise InvalidArgumentError(f"output must end in one of {', '.join(SUFFIXES)}, got {str(output)!r}")
    return Path(output)


def write_replicates(dataset: xr.Dataset, path: Path) -> int:
    """Stream the replicates to `path`, and return the number of rows. An error leaves any old file intact."""
    is_csv = path.suffix.lower() == ".csv"
    table, row_count = ReplicateTable(dataset, escape_formulas=is_csv), 0
    create_writer = pyarrow.csv.CSVWriter if is_csv else pyarrow.parquet.ParquetWriter
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with temporary_path.open("wb") as file, create_writer(file, table.schema) as writer:
            for batch in table.iterate_batches():
                writer.write_batch(batch)
                row_count += batch.num_rows
        os.replace(temporary_path, path)
    except OSError as error:
        raise InvalidArgumentError(f"cannot write output {path}: {error.strerror or error}") from None
    finally:
        with contextlib.suppress(OSError):
            temporary_path.unlink()
    return row_count
