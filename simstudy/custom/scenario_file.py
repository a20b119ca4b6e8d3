"""Reading a table of scenarios from a CSV file, as spreadsheets, R and pandas save it."""

import csv
import io
import math
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

MAX_BYTES = 1 << 26
LABEL_COLUMN = "scenario"
_DELIMITERS = ",;\t"
_NUMBER = re.compile(
    r"[-+]?(?:(?:\d+(?P<mark>[.,])?\d*|(?P<leading_mark>[.,])\d+)(?:e[-+]?\d+)?|inf)", re.I | re.A
)
# 1,000 and 1.000 may each be one or one thousand.
_GROUPED_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
# A number with thousands separators, a unit symbol or parentheses; or a spreadsheet's error value.
_FORMATTED_NUMBER = re.compile(r"\W*\d[\d\s.,'’]*\W*|#[A-Z/0]+[!?]")
# Among numbers, R's NA is an empty cell. These may instead be a failed formula.
_INVALID_MARKERS = frozenset({"n/a", "#n/a", "nan", "-"})
_TO_ASCII = {0x2212: "-"} | {code + 0xFEE0: chr(code) for code in range(0x21, 0x7F)}
_BOOLEANS = {"true": True, "false": False}


class _Row(NamedTuple):
    line: int
    cells: list[str]


def read_scenario_rows(path: Path) -> list[dict[str, Any]]:
    """Return each row's non-empty cells by column, as numbers, booleans or text. Raises `ValueError`."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"{path} is larger than the limit of {MAX_BYTES:,} bytes")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text: save it as CSV UTF-8") from None
    try:
        delimiter, header, rows = _parse_table(text)
        return _convert_rows(delimiter, header, rows)
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path.name}: {error}") from None


def _parse_table(text: str) -> tuple[str, list[str], list[_Row]]:
    """Use the delimiter that gives the widest valid header."""
    tables, errors = [], []
    for delimiter in _DELIMITERS:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        rows = [_Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        rows = [row for row in rows if any(row.cells)]
        try:
            tables.append((delimiter, *_split_header(rows)))
        except ValueError as error:
            errors.append((sum(len(row.cells) for row in rows), error))
    if not tables:
        raise max(errors, key=lambda pair: pair[0])[1]
    return max(tables, key=lambda table: sum(map(bool, table[1])))


def _count_values(row: _Row) -> int:
    return sum(map(bool, row.cells))


def _split_header(rows: Sequence[_Row]) -> tuple[list[str], list[_Row]]:
    """Return the header and the rows below it. A title above it has fewer cells, or is not a name."""
    if not rows:
        raise ValueError("the file is empty")
    widths = sorted(map(_count_values, rows))
    # A header lacks at most the name of a column of row numbers.
    min_width = min(widths[-1], max(widths[-1] - 1, 2))
    candidates = [index for index, row in enumerate(rows) if _count_values(row) >= min_width]
    has_names = [all(cell.isidentifier() for cell in row.cells if cell) for row in rows]
    index = next(
        (index for index in candidates if has_names[index] or _count_values(rows[index]) == widths[-1] > 1),
        candidates[0],
    )
    (line, header), body = rows[index], list(rows[index + 1 :])
    for name in filter(None, header):
        if not name.isidentifier():
            raise ValueError(
                f"line {line}: a column name has only letters, digits and underscores, got {name!r}"
            )
        if header.count(name) > 1:
            raise ValueError(f"line {line}: the header has the column {name} twice")
    if not body:
        raise ValueError(f"line {line}: there are no rows below the header")
    first_cells = [row.cells[0] for row in body]
    has_row_numbers = not header[0] and all(cell.isdecimal() for cell in first_cells)
    for row in body:
        if row.cells == header:
            raise ValueError(f"line {row.line}: repeats the header")
        for column, cell in enumerate(row.cells):
            if cell and not any(header[column : column + 1]) and not (column == 0 and has_row_numbers):
                raise ValueError(f"line {row.line}: the value {cell!r} is in a column without a name")
        if all(re.fullmatch(r"[(\[].*[)\]]|-", cell) for cell in row.cells if cell):
            raise ValueError(f"line {row.line}: looks like a row of units, not a scenario: remove it")
        if any(header[len(row.cells) :]):
            raise ValueError(f"line {row.line}: has {len(row.cells)} cells, but the header has {len(header)}")
    return header, body


def _convert_rows(delimiter: str, header: Sequence[str], rows: Sequence[_Row]) -> list[dict[str, Any]]:
    texts = [
        {name: cell for name, cell in zip(header, row.cells, strict=False) if name and cell} for row in rows
    ]
    cells = [(name, text) for row in texts for name, text in row.items() if name != LABEL_COLUMN]
    numbers = [(name, match) for name, text in cells if (match := _match_number(text))]
    typed_columns = {name for name, _ in numbers} | {
        name for name, text in cells if text.lower() in _BOOLEANS
    }
    marks = {
        match["mark"] or match["leading_mark"]
        for _, match in numbers
        if not _GROUPED_NUMBER.fullmatch(match[0])
    } - {None}
    # Spreadsheets write semicolons where the decimal mark is a comma.
    decimal_marks = marks or (set() if delimiter == ";" else {"."})
    converted = []
    for row, row_texts in zip(rows, texts, strict=True):
        values: dict[str, Any] = {}
        for name, text in row_texts.items():
            try:
                if name == LABEL_COLUMN:
                    values[name] = text
                elif name in typed_columns and text.lower() in _INVALID_MARKERS:
                    raise ValueError("is not a number: give one, or leave the cell empty for the default")
                elif not (name in typed_columns and text == "NA"):
                    values[name] = _parse_cell(text, decimal_marks)
            except ValueError as error:
                raise ValueError(f"line {row.line}, column {name}: {text!r} {error}") from None
        converted.append(values)
    if _is_total_row(converted):
        raise ValueError(f"line {rows[-1].line}: is the sum of the rows above, not a scenario: remove it")
    return converted


def _is_total_row(rows: Sequence[dict[str, Any]]) -> bool:
    *body, last = rows
    if not any(str(value).lower().rstrip(":") in ("total", "totals", "sum") for value in last.values()):
        return False
    numbers = {name: value for name, value in last.items() if type(value) in (int, float)}
    return bool(numbers) and all(
        math.isclose(value, sum(row[name] for row in body if type(row.get(name)) in (int, float)))
        for name, value in numbers.items()
    )


def _match_number(text: str) -> re.Match[str] | None:
    return _NUMBER.fullmatch(text.translate(_TO_ASCII))


def _parse_cell(text: str, decimal_marks: Collection[str]) -> Any:
    if match := _match_number(text):
        mark = match["mark"] or match["leading_mark"]
        if _GROUPED_NUMBER.fullmatch(match[0]) and list(decimal_marks) != [mark]:
            raise ValueError(
                f"may have a decimal mark or a thousands separator: write {text}0 or {text.replace(mark, '')}"
            )
        if mark == "," and "." in decimal_marks:
            raise ValueError("has a decimal comma, but other cells have a decimal point: use one of them")
        return int(match[0]) if match[0].lstrip("+-").isdecimal() else float(match[0].replace(",", "."))
    if _FORMATTED_NUMBER.fullmatch(text):
        raise ValueError("is not a plain number: write it without separators or symbols, as 0.05 or 20000")
    return _BOOLEANS.get(text.lower(), text)
