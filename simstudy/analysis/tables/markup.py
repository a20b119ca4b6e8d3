"""Tables as Markdown and as HTML."""

import html
import re
from collections.abc import Iterator, Sequence

from simstudy.analysis.tables.model import Block, list_header_spans

_MAX_ROWS_WITHOUT_SCROLLING = 100
# Padding in a fixed-width font aligns the decimal points.
_STYLE = """<style>
.simstudy .rows {overflow: auto}
.simstudy .long {max-height: min(80vh, 45em)}
.simstudy table th, .simstudy table td {text-align: left}
.simstudy table .n {text-align: right}
.simstudy table .span {text-align: center; border-bottom: 1px solid #999; position: static}
.simstudy td.n {white-space: pre; font-family: monospace}
.simstudy .note {font-size: 0.85em; margin: 0.3em 0}
</style>"""


def _escape_markdown(text: str) -> str:
    """Escape what Markdown would parse as markup, a link, a list or mathematics."""
    text = re.sub(r"[\\`*_\[\]<>|&~$#@]|:(?=//)|(?<=www)\.", r"\\\g<0>", text)
    return re.sub(r"^(\d*)([-+]|(?<=\d)[.)])(?=\s)", r"\1\\\2", text)


def render_markdown(
    title: str, header_lines: Sequence[str], blocks: Sequence[Block], notes: Sequence[str]
) -> str:
    """Render a table as GitHub-flavoured Markdown."""
    parts = [f"**{_escape_markdown(title)}**", *map(_escape_markdown, header_lines)]
    for block in blocks:
        if block.title:
            parts.append(f"**{_escape_markdown(block.title)}**")
        headers = [column.full_header for column in block.columns]
        alignments = ["--:" if column.numeric else ":--" for column in block.columns]
        rows = [list(map(_escape_markdown, headers)), alignments]
        for index, row in enumerate(block.format_rows()):
            cells = zip(map(_escape_markdown, row), block.columns, strict=True)
            rows.append([f"**{cell}**" if index in column.bold_rows else cell for cell, column in cells])
        parts.append("\n".join(f"| {' | '.join(row)} |" for row in rows))
    return "\n\n".join([*parts, *map(_escape_markdown, notes)])


def render_html_note(text: str) -> str:
    """Escape `text`, and mark the simstudy commands in backquotes as code."""
    return re.sub(r"`(simstudy [\w -]+)`", r"<code>\1</code>", html.escape(text))


def _render_html_block(block: Block) -> Iterator[str]:
    attributes = [' class="n"' if column.numeric else "" for column in block.columns]
    rows = block.format_rows(align=True)
    if block.title:
        yield f"<h4>{html.escape(block.title)}</h4>"
    if is_long := len(rows) > _MAX_ROWS_WITHOUT_SCROLLING:
        yield f'<p class="note">{len(rows):,} rows: scroll within the table.</p>'
    yield f'<div class="{"rows long" if is_long else "rows"}"><table><thead><tr>'
    if spans := list_header_spans(block.columns):
        for group, start, stop in spans:
            attribute = ' class="span"' if group else ""
            yield f'<th{attribute} colspan="{stop - start}">{html.escape(group)}</th>'
        yield "</tr><tr>"
    for attribute, column in zip(attributes, block.columns, strict=True):
        yield f"<th{attribute}>{html.escape(column.header)}</th>"
    yield "</tr></thead><tbody>"
    for index, row in enumerate(rows):
        if starts_group := any(row[: len(block.keys) - 1]):
            # Repeat all the keys, since the rows above may have scrolled out of view.
            row[: len(block.keys)] = [key.cells[index] for key in block.keys]
        yield '<tr class="first">' if starts_group else "<tr>"
        for attribute, column, cell in zip(attributes, block.columns, row, strict=True):
            text = f"<b>{html.escape(cell)}</b>" if index in column.bold_rows else html.escape(cell)
            yield f"<td{attribute}>{text}</td>"
        yield "</tr>\n"
    yield "</tbody></table></div>"


def render_html(
    title: str, header_lines: Sequence[str], blocks: Sequence[Block], notes: Sequence[str]
) -> str:
    """Render a table as an HTML fragment with its own style sheet."""
    parts = [f'<div class="simstudy">{_STYLE}', f'<p class="title"><b>{html.escape(title)}</b></p>']
    parts += [f"<p>{html.escape(line)}</p>" for line in header_lines]
    parts += ["".join(_render_html_block(block)) for block in blocks]
    parts += [f'<p class="note">{render_html_note(note)}</p>' for note in notes]
    return "\n".join([*parts, "</div>"])
