"""Reading a file that `export` wrote, for `summarise`."""

from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pyarrow as pa

from simstudy.analysis.export import SETTING_COLUMNS, SUFFIXES
from simstudy.analysis.tables.formats import escape_formula
from simstudy.engine.errors import InvalidArgumentError


class ExportedFile(NamedTuple):
    """The rows of a file, with the names of its axes other than `estimator`, and of its outputs."""

    frame: pd.DataFrame
    axes: list[str]
    outputs: list[str]


def read_exported_file(path: Path) -> ExportedFile:
    """Read `path`, and identify its columns by their order. Raise `InvalidArgumentError` for other files."""
    if path.suffix.lower() not in SUFFIXES:
        raise InvalidArgumentError(
            f"frame must be a data frame, or a {' or '.join(SUFFIXES)} file, got {str(path)!r}"
        )
    is_csv = path.suffix.lower() == ".csv"
    try:
        names = list(pd.read_csv(path, nrows=0)) if is_csv else list(frame := pd.read_parquet(path))
        position = names.index("estimator") if "estimator" in names else len(names)
        if names[position + 1 : position + 2] != ["replicate"] or names[-1] != "failed":
            raise InvalidArgumentError(
                f"{path} does not have the columns that `export` writes: read it with pandas, "
                "and pass the data frame"
            )
        if is_csv:
            frame = _read_csv(path, names[: position + 1])
    except (
        OSError,
        UnicodeError,
        pa.ArrowException,
        pd.errors.ParserError,
        pd.errors.EmptyDataError,
    ) as error:
        raise InvalidArgumentError(f"cannot read {path}: {error}") from None
    labels = names[:position]
    arguments = labels[labels.index("scenario") + 1 :] if "scenario" in labels else []
    arguments = [name for name in arguments if name != "estimand"]
    outputs = [name for name in names[position + 2 : -1] if name not in SETTING_COLUMNS.values()]
    return ExportedFile(
        frame.drop(columns=arguments), [name for name in labels if name not in arguments], outputs
    )


def _read_csv(path: Path, label_columns: list[str]) -> pd.DataFrame:
    """Labels are read as text, since pandas would take "NA" as missing and "007" as 7."""
    text_columns = [*label_columns, SETTING_COLUMNS["baseline"]]
    frame = pd.read_csv(
        path,
        dtype=dict.fromkeys(text_columns, str),
        keep_default_na=False,
        na_values=[""],
    )
    for name in frame.columns.intersection(text_columns):
        frame[name] = frame[name].astype("category")
        texts = frame[name].cat.categories
        frame[name] = frame[name].cat.rename_categories(
            _parse_labels(texts, is_text=name not in label_columns[:-1])
        )
    return frame


def _parse_labels(texts: pd.Index, is_text: bool) -> pd.Index:
    """Return numbers or booleans if `export` would write them as exactly `texts`, or else unescaped text."""
    for label_type in [] if is_text else [pa.int64(), pa.float64(), pa.bool_()]:
        try:
            values = pa.array(texts.tolist(), pa.string()).cast(label_type)
        except pa.ArrowInvalid:
            continue
        if values.cast(pa.string()).to_pylist() == texts.tolist() and "nan" not in texts:
            return pd.Index(values.to_pylist())
    unescaped = texts.map(
        lambda text: text[1:] if text[:1] == "'" and escape_formula(text[1:]) == text else text
    )
    return unescaped if unescaped.is_unique else texts
