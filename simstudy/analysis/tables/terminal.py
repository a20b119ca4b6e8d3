"""Tables as plain text, 80 columns wide."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace

from rich.cells import cell_len

from simstudy.analysis.tables.model import Block, Column, list_header_spans

_PAGE_WIDTH = 80
_GAP = "  "


def _split_header(header: str) -> list[str]:
    """Return the words of `header`. A multiplier such as "× 10³" is one word."""
    return [word.replace("\0", " ") for word in header.replace("× ", "×\0").split()]


def measure_column(column: Column) -> int:
    return max(map(cell_len, [*column.align_cells(), *_split_header(column.header)]), default=0)


def _measure_columns(columns: Sequence[Column]) -> int:
    return sum(measure_column(column) + len(_GAP) for column in columns)


def split_into_panels(block: Block) -> tuple[int, list[Block]]:
    """Fit `block` to the page width. Return how many outer keys become subheadings, and the panels."""
    groups: list[list[Column]] = []
    for column in block.values:
        if not (column.attached and groups):
            groups.append([])
        groups[-1].append(column)
    widths = [_measure_columns(group) for group in groups]
    panels_by_cost = {}
    for heading_key_count in range(max(len(block.keys), 1)):
        available_width = (
            _PAGE_WIDTH + len(_GAP) - _measure_columns([*block.keys[heading_key_count:], *block.counts])
        )
        panels: list[list[Column]] = [[]]
        used_width = 0
        for group, width in zip(groups, widths, strict=True):
            if panels[-1] and used_width + width > available_width:
                panels.append([])
                used_width = 0
            panels[-1] += group
            used_width += width
        overflow = max(max(widths, default=0) - available_width, 0)
        panels_by_cost[overflow, len(panels), heading_key_count] = panels
    cost = min(panels_by_cost)
    return cost[-1], [replace(block, values=values) for values in panels_by_cost[cost]]


def format_subheadings(block: Block, key_count: int) -> list[str]:
    """Return each row's heading from the first `key_count` keys, or "" if it repeats the previous one."""
    headings = [
        ", ".join(f"{key.header} = {key.cells[row]}" for key in block.keys[:key_count])
        for row in range(len(block.columns[0].cells))
    ]
    return [
        "" if text == previous else text for previous, text in zip(["", *headings], headings, strict=False)
    ]


def _format_line(cells: Sequence[str], columns: Sequence[Column], widths: Sequence[int]) -> str:
    padded = []
    for cell, column, width in zip(cells, columns, widths, strict=True):
        padding = " " * (width - cell_len(cell))
        padded.append(padding + cell if column.numeric else cell + padding)
    return _GAP.join(padded).rstrip()


def wrap_header(header: str, width: int) -> list[str]:
    lines = textwrap.wrap(header.replace("× ", "×\0"), max(width, 1), break_on_hyphens=False)
    return [line.replace("\0", " ") for line in lines]


def _render_spans(spans: Sequence[tuple[str, int, int]], widths: list[int]) -> Iterator[str]:
    """Yield the spanning headers and their rules, after increasing `widths` in place to fit their words."""
    headers, span_widths = [], []
    for group, start, stop in spans:
        width = sum(widths[start:stop]) + len(_GAP) * (stop - start - 1)
        shortfall = max(max(map(cell_len, _split_header(group)), default=0) - width, 0)
        widths[start] += shortfall
        span_widths.append(width + shortfall)
        headers.append([*wrap_header(group, span_widths[-1]), "─" * span_widths[-1]] if group else [])
    for offset in range(max(map(len, headers)), 0, -1):
        texts = (lines[-offset] if offset <= len(lines) else "" for lines in headers)
        yield _GAP.join(map(str.center, texts, span_widths, strict=True)).rstrip()


def _append_asterisks(column: Column) -> Column:
    cells = [cell + "*" if row in column.bold_rows else cell for row, cell in enumerate(column.cells)]
    return replace(column, cells=cells)


def _render_panel(block: Block, heading_key_count: int) -> Iterator[str]:
    columns = block.columns[heading_key_count:]
    spans = list_header_spans(columns)
    widths = [measure_column(column) for column in columns]
    unwrapped = [max(width, cell_len(column.header)) for width, column in zip(widths, columns, strict=True)]
    if sum(unwrapped) + len(_GAP) * (len(columns) - 1) <= _PAGE_WIDTH:
        widths = unwrapped
    if spans:
        yield from _render_spans(spans, widths)
    headers = [wrap_header(column.header, width) for column, width in zip(columns, widths, strict=True)]
    # Headers are aligned on their last line.
    for offset in range(max(map(len, headers)), 0, -1):
        yield _format_line(
            [lines[-offset] if offset <= len(lines) else "" for lines in headers], columns, widths
        )
    yield _GAP.join("─" * width for width in widths)
    headings = format_subheadings(block, heading_key_count)
    for index, (heading, row) in enumerate(zip(headings, block.format_rows(align=True), strict=True)):
        if heading:
            yield ("\n" if index else "") + wrap_paragraph(heading + ":")
        yield _format_line(row[heading_key_count:], columns, widths)


def wrap_paragraph(text: str, indent: str = "") -> str:
    """Wrap `text` to the page width with a hanging indent, without breaking a condition such as "p = 2"."""
    lines = textwrap.wrap(
        text.replace(" = ", "\0=\0"),
        _PAGE_WIDTH,
        initial_indent=indent,
        subsequent_indent=indent + "  ",
        break_long_words=False,
        break_on_hyphens=False,
    )
    return "\n".join(lines).replace("\0", " ")


def render_text(
    title: str, header_lines: Sequence[str], blocks: Sequence[Block], notes: Sequence[str]
) -> str:
    """Render a table for a terminal."""
    parts = ["\n".join(map(wrap_paragraph, [title, *header_lines]))]
    for block in blocks:
        values = [_append_asterisks(column) for column in block.values]
        heading_key_count, panels = split_into_panels(replace(block, values=values))
        for index, panel in enumerate(panels):
            heading = [wrap_paragraph(block.title + (", continued" if index else ""))] if block.title else []
            parts.append("\n".join([*heading, *_render_panel(panel, heading_key_count)]))
    return "\n\n".join(filter(None, [*parts, "\n".join(map(wrap_paragraph, notes))]))
