"""Tables and their output formats."""

from simstudy.analysis.tables.arrangement import arrange_table
from simstudy.analysis.tables.formats import RenderedTable, Text, render_table
from simstudy.analysis.tables.model import (
    Block,
    Column,
    Table,
    build_count_columns,
    build_fit_columns,
    build_key_columns,
)

__all__ = [
    "Block",
    "Column",
    "RenderedTable",
    "Table",
    "Text",
    "arrange_table",
    "build_count_columns",
    "build_fit_columns",
    "build_key_columns",
    "render_table",
]
