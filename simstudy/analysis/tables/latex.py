"""Tables as LaTeX, with booktabs rules. Long tables use longtable."""

import re
import unicodedata
from collections.abc import Iterator, Sequence

from simstudy.analysis.number_formatting import ABSENT, SUPERSCRIPTS
from simstudy.analysis.tables.model import Block, Column, list_header_spans
from simstudy.analysis.tables.terminal import (
    format_subheadings,
    measure_column,
    split_into_panels,
    wrap_header,
)

_MAX_TABULAR_ROWS = 40
_MIN_HEADER_WIDTH = 16
_TEXT_ESCAPES = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    # After a rule or a line break, these would be parsed as its options.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "–": "--",
    "…": r"\dots{}",
}
_MATH_SYMBOLS = {"†": r"^\dagger", "±": r"\pm", "×": r"\times", "−": "-", "≤": r"\le", "≥": r"\ge"}
_MATH_SYMBOLS |= {"√": r"\surd", "‖": r"\|", "∞": r"\infty", "≈": r"\approx", "∫": r"\int"}


def _escape_character(character: str) -> str:
    if character in _MATH_SYMBOLS:
        return f"${_MATH_SYMBOLS[character]}$"
    if character in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ":
        name = unicodedata.name(character).split()[-1].replace("LAMDA", "LAMBDA")
        return f"$\\{name.lower() if character.islower() else name.title()}$"
    return _TEXT_ESCAPES.get(character, character)


def _escape_text(text: str) -> str:
    # Separate consecutive hyphens, which LaTeX would set as a dash.
    text = "".join(map(_escape_character, re.sub("-(?=-)", "-\0", text))).replace("\0", "{}")
    to_digits = str.maketrans(SUPERSCRIPTS, "-0123456789")
    return re.sub(f"[{SUPERSCRIPTS}]+", lambda match: f"$^{{{match[0].translate(to_digits)}}}$", text)


def _format_cell(text: str, column: Column, row_index: int) -> str:
    if not column.numeric or text in ("", ABSENT):
        return _escape_text(text)
    text = re.sub(r"e(-?\d+)", r"\\times10^{\1}", text.replace(",", "{,}").replace(" ", r"\,"))
    text = "$" + text.replace("inf", r"\infty").replace("<", "{<}") + "$"
    return rf"{{\boldmath{text}}}" if row_index in column.bold_rows else text


def _format_header(header: str, width: int) -> str:
    """Escape `header`, and break it into lines if it is wider than `width` characters."""
    lines = [_escape_text(line) for line in wrap_header(header, width)]
    if len(lines) < 2:
        return "".join(lines)
    return r"\begin{tabular}[b]{@{}c@{}}" + r"\\".join(lines) + r"\end{tabular}"


def _render_headers(columns: Sequence[Column]) -> Iterator[str]:
    widths = [measure_column(column) for column in columns]
    if spans := list_header_spans(columns):
        cells = (
            rf"\multicolumn{{{stop - start}}}{{c}}{{{_format_header(group, sum(widths[start:stop]) + 8)}}}"
            for group, start, stop in spans
        )
        yield " & ".join(cells) + r" \\"
        yield " ".join(rf"\cmidrule(lr){{{start + 1}-{stop}}}" for group, start, stop in spans if group)
    headers = (
        _format_header(column.header, max(width, _MIN_HEADER_WIDTH))
        for column, width in zip(columns, widths, strict=True)
    )
    yield re.sub(r"^\(", "{}(", " & ".join(headers)) + r" \\"


def _render_panel(block: Block, heading_key_count: int) -> Iterator[str]:
    columns = block.columns[heading_key_count:]
    rows, headings = block.format_rows(), format_subheadings(block, heading_key_count)
    environment = "longtable" if len(rows) + sum(map(bool, headings)) > _MAX_TABULAR_ROWS else "tabular"
    full_width = rf"\multicolumn{{{len(columns)}}}{{l}}"
    yield rf"\begin{{{environment}}}{{{''.join('r' if column.numeric else 'l' for column in columns)}}}"
    if block.title:
        yield rf"{full_width}{{\textbf{{{_escape_text(block.title)}}}}} \\"
    yield r"\toprule"
    yield from _render_headers(columns)
    yield r"\midrule" + (r" \endhead" if environment == "longtable" else "")
    for index, (heading, row) in enumerate(zip(headings, rows, strict=True)):
        if heading:
            yield rf"\addlinespace {full_width}{{\emph{{{_escape_text(heading)}}}}} \\"
        cells = map(_format_cell, row[heading_key_count:], columns, [index] * len(columns), strict=True)
        # The braces prevent a leading parenthesis from being parsed as an option of the rule.
        yield re.sub(r"^\(", "{}(", " & ".join(cells)) + r" \\"
    yield r"\bottomrule"
    yield rf"\end{{{environment}}}"


def render_latex(
    title: str, header_lines: Sequence[str], blocks: Sequence[Block], notes: Sequence[str]
) -> str:
    """Render a table as a LaTeX fragment."""
    parts = [
        r"% Needs \usepackage{booktabs,longtable}",
        r"\noindent " + _escape_text(" ".join([f"{title}.", *header_lines])),
    ]
    for block in blocks:
        heading_key_count, panels = split_into_panels(block)
        for panel in panels:
            parts.append("\n".join([r"\medskip\noindent", *_render_panel(panel, heading_key_count)]))
    if notes:
        parts.append(r"\medskip\noindent{\footnotesize " + "\n".join(map(_escape_text, notes)) + r"\par}")
    return "\n\n".join(parts)
