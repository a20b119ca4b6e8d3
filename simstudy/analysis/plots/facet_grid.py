"""The layout that all plots share: a grid of panels, a legend and a caption."""

import io
import math
import re
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from simstudy.analysis import footnotes
from simstudy.analysis.basis import format_basis_notes
from simstudy.analysis.cells import NoApplicableCellsError, build_cell_frame
from simstudy.analysis.plots.styles import GREY, assign_estimator_styles
from simstudy.analysis.study_kinds import SAMPLE_SIZE_AXIS
from simstudy.analysis.text_formatting import (
    format_axis_label,
    format_count,
    format_labels,
    get_constant_labels,
    get_display_names,
    get_varying_axes,
    mark_oracle,
)
from simstudy.engine.errors import InvalidArgumentError

_MAX_PANELS = 12
_MAX_ESTIMATORS = 16
_MIN_PANEL_INCHES = 0.8
_MAX_INCHES = 50


class StudyFigure(Figure):
    """A matplotlib figure that a notebook displays without pyplot."""

    # Set by `FacetGrid.finish_figure`. The size, in inches, excludes the title, the legend and the caption.
    panel_area: tuple[float, float]
    title_lines: Sequence[str] = ()
    caption = ""
    legend_entries: Sequence[tuple[str, Artist]] = ()

    def arrange_annotations(
        self, title: str | bool = True, caption: str | bool = True, size: tuple[float, float] | None = None
    ) -> None:
        """Replace the title, the legend and the caption. Without `size`, enlarge the figure to fit them."""
        for artist in [*self.texts, *self.legends]:
            artist.remove()
        width = size[0] if size else self.panel_area[0]
        lines = self.title_lines if title is True else [title or ""]
        title = "\n".join(escape_mathtext(line, int(width * 10)) for line in lines if line)
        caption = escape_mathtext(self.caption if caption is True else caption or "", int(width * 16), None)
        caption_height = 0.15 * len(caption.splitlines()) + 0.1
        names = [escape_mathtext(name, min(50, int(width * 11))) for name, _ in self.legend_entries]
        entry_width = 0.6 + 0.068 * min(max(map(len, names), default=0), 50)
        column_count = max(min(int(width / entry_width), len(names)), 1)
        line_break_count = sum(name.count("\n") for name in names)
        legend_height = 0.21 * math.ceil(len(names) / column_count) + 0.15 * line_break_count + 0.05
        margin = caption_height + legend_height + 0.2 * len(title.splitlines()) + 0.2
        height = size[1] if size else self.panel_area[1] + margin
        if height < margin + _MIN_PANEL_INCHES:
            raise InvalidArgumentError(
                f"size must be at least {margin + _MIN_PANEL_INCHES:.1f} inches high at this width, got "
                f"{height:g}: enlarge it, or omit the title and the caption"
            )
        self.set_size_inches(width, height)
        if title:
            self.suptitle(title, fontsize=11)
        if caption:
            self.text(0.5, 0.06 / height, caption, ha="center", va="bottom", fontsize=8, color=GREY)
        if names:
            self.legend(
                [handle for _, handle in self.legend_entries],
                names,
                loc="lower center",
                bbox_to_anchor=(0.5, caption_height / height),
                ncols=column_count,
                frameon=False,
                fontsize=9,
                borderaxespad=0,
            )
        bottom = (caption_height + legend_height) / height
        self.set_layout_engine("constrained", rect=(0, bottom, 1, 1 - bottom), h_pad=0.07, w_pad=0.07)

    def to_bytes(self, format: str, dpi: int = 150) -> bytes:
        """Render the figure with no date or random identifier, so that equal results give equal files."""
        buffer = io.BytesIO()
        metadata = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(format)
        with matplotlib.rc_context({"svg.hashsalt": "simstudy", "pdf.fonttype": 42}):
            self.savefig(buffer, format=format, dpi=dpi, metadata=metadata)
        return buffer.getvalue()

    def _repr_png_(self) -> bytes:
        return self.to_bytes("png", 100)


def parse_size(size: str | Sequence[float]) -> tuple[float, float]:
    """Return the width and height in `size`, which is a pair or text such as "6.5x4"."""
    with suppress(TypeError, ValueError):
        width, height = map(float, re.split("[xX×,]", size) if isinstance(size, str) else size)
        if 1 <= width <= _MAX_INCHES and 1 <= height <= _MAX_INCHES:
            return width, height
    raise InvalidArgumentError(
        f"size must be a width and a height from 1 to {_MAX_INCHES} inches, such as 6.5x4, got {size!r}"
    )


def escape_mathtext(text: str, width: int = 0, max_lines: int | None = 8) -> str:
    """Escape `text` so that matplotlib does not parse it as mathematics, and wrap it to a nonzero `width`."""
    if width:
        wrapped = textwrap.fill(text.replace(" = ", "\0=\0"), width, max_lines=max_lines, placeholder="…")
        text = wrapped.replace("\0", " ")
    return text.replace("$", r"\$")


def subsample_evenly[Item](items: Sequence[Item], max_items: int) -> list[Item]:
    """Return at most `max_items` of `items`, evenly spaced from the first to the last."""
    indices = np.linspace(0, len(items) - 1, min(max_items, len(items))).round().astype(int)
    return [items[index] for index in indices]


class FacetGrid:
    """A plot with a panel for each combination of labels on the axes that do not vary within a panel.

    Draw in each panel from `iterate_panels`, then call `finish_figure`.

    Parameters
    ----------
    dataset : xarray.Dataset
        The selected results.
    cells : pandas.DataFrame
        The cells to draw, indexed by the axes.
    inner_axes : sequence of str
        The axes that vary within a panel.
    title : str

    Attributes
    ----------
    cells : pandas.DataFrame
        The cells that remain after limiting the numbers of panels and estimators.

    Raises
    ------
    NoApplicableCellsError
        If `cells` is empty.
    """

    def __init__(
        self, dataset: xr.Dataset, cells: pd.DataFrame, inner_axes: Sequence[str], title: str
    ) -> None:
        if cells.empty:
            raise NoApplicableCellsError(f"no selected cell has the values that this plot needs ({title})")
        self._all_cells = build_cell_frame(dataset)
        self._display_names = get_display_names(dataset)
        self._styles = assign_estimator_styles(dataset)
        constant = {
            axis: label for axis, label in get_constant_labels(cells.index).items() if axis not in inner_axes
        }
        self._title_lines = [title, format_labels(constant)]
        self._captions: list[str] = []
        self._estimator_legend: dict[int, tuple[str, Artist]] = {}
        self._line_legend: dict[str, Artist] = {}
        if "estimator" in inner_axes:
            estimators = self._list_estimators(cells)
            shown = subsample_evenly(estimators, _MAX_ESTIMATORS)
            self._note_omissions(len(shown), len(estimators), "estimators")
            cells = cells[cells.index.get_level_values("estimator").isin(shown)]
        self.cells = cells
        facets = [
            axis
            for axis in dict.fromkeys([*get_varying_axes(cells.index), "estimator"])
            if axis not in inner_axes
        ]
        # Sample sizes vary along a row, so that convergence reads from left to right.
        self._facets = sorted(facets, key=lambda axis: (axis == "estimator", axis == SAMPLE_SIZE_AXIS))
        self._limit_panel_count()

    def format_estimator(self, cells: pd.DataFrame) -> str:
        """Format the name of the one estimator in `cells`, marked if it is an oracle in any of them."""
        label = cells.index.get_level_values("estimator")[0]
        name = self._display_names.get(label, format_axis_label(label))
        return mark_oracle(name, "oracle" in cells and cells["oracle"].any())

    def _list_estimators(self, cells: pd.DataFrame) -> list[str]:
        present = set(cells.index.unique("estimator"))
        return [label for label in self._all_cells.index.unique("estimator") if label in present]

    def rank_cells(self, axes: Sequence[str]) -> np.ndarray:
        """Return each cell's dense rank by its labels on `axes`, in the dataset's order."""
        codes = np.zeros(len(self.cells), dtype=int)
        for axis in axes:
            labels = self.cells.index.get_level_values(axis)
            # Labels that the plot created, and the dataset lacks, come last.
            order = self._all_cells.index.unique(axis).append(labels).unique()
            codes = codes * len(order) + order.get_indexer(labels)
        return np.unique_inverse(codes).inverse_indices

    def _note_omissions(self, shown_count: int, total_count: int, noun: str) -> None:
        if shown_count < total_count:
            self._captions.append(
                f"Only {shown_count} of {total_count:,} {noun} are shown: select to see others."
            )

    def _limit_panel_count(self) -> None:
        """Drop labels of the longest axes until there are few enough panels, so that they remain a grid."""
        total_count = self.rank_cells(self._facets).max() + 1
        if total_count <= _MAX_PANELS:
            return
        ranks = {axis: self.rank_cells([axis]) for axis in self._facets}
        label_counts = {axis: min(ranks[axis].max() + 1, _MAX_PANELS) for axis in ranks}
        while math.prod(label_counts.values()) > _MAX_PANELS:
            label_counts[max(label_counts, key=label_counts.__getitem__)] -= 1
        mask = np.ones(len(self.cells), dtype=bool)
        for axis, count in label_counts.items():
            mask &= np.isin(ranks[axis], subsample_evenly(np.unique(ranks[axis][mask]).tolist(), count))
        self.cells = self.cells[mask]
        self._note_omissions(self.rank_cells(self._facets).max() + 1, total_count, "panels")

    def _choose_column_count(self, panel_count: int) -> int:
        """Return the size of the innermost facet if it fits in a row, or else make the grid near square."""
        sizes = [len(self.cells.index.unique(axis)) for axis in self._facets]
        inner_size = next((size for size in reversed(sizes) if size > 1), 1)
        if 2 <= inner_size <= 4 and panel_count % inner_size == 0 and panel_count // inner_size <= 4:
            return inner_size
        return panel_count if panel_count <= 3 else math.ceil(math.sqrt(panel_count))

    def _format_panel_title(self, cells: pd.DataFrame) -> str:
        labels = {axis: cells.index.get_level_values(axis)[0] for axis in self._facets if axis != "estimator"}
        estimator = self.format_estimator(cells) if "estimator" in self._facets else ""
        return ", ".join(filter(None, [format_labels(labels), estimator]))

    def iterate_panels(
        self, size: tuple[float, float] = (3.1, 2.5), **subplot_options: Any
    ) -> Iterator[tuple[Axes, pd.DataFrame]]:
        """Create `figure`, and yield each panel with its cells. `size` is that of one panel, in inches."""
        panel_indices = self.rank_cells(self._facets)
        panel_count = int(panel_indices.max()) + 1
        column_count = self._choose_column_count(panel_count)
        row_count = math.ceil(panel_count / column_count)
        scale = 1.6 if panel_count == 1 and size[0] < 4 else 1
        inches = (max(size[0] * column_count * scale + 0.5, 6.4), size[1] * row_count * scale)
        self.figure = StudyFigure(figsize=inches, layout="constrained")
        panels = list(self.figure.subplots(row_count, column_count, squeeze=False, **subplot_options).ravel())
        while len(panels) > panel_count:
            panels.pop().remove()
        self.panels = panels
        self._bottom_panels, self._left_panels = panels[-column_count:], panels[::column_count]
        for index, axes in enumerate(panels):
            cells = self.cells[panel_indices == index]
            axes.set_title(escape_mathtext(self._format_panel_title(cells), int(size[0] * 12)), fontsize=9)
            axes.spines[["top", "right"]].set_visible(False)
            axes.tick_params(which="both", labelsize=8, labelbottom=True)
            axes.grid(color="#e8e8e8", linewidth=0.6)
            axes.set_axisbelow(True)
            yield axes, cells

    def get_style(self, cells: pd.DataFrame) -> dict[str, Any]:
        """Return the line properties of the one estimator in `cells`."""
        return self._styles[str(cells.index.get_level_values("estimator")[0])]

    def iterate_estimators(self, panel: pd.DataFrame) -> Iterator[tuple[pd.DataFrame, dict[str, Any], float]]:
        """Yield each estimator's cells in `panel`, its style, and an offset in ±½ that separates markers."""
        order = self._list_estimators(self.cells)
        for label in self._list_estimators(panel):
            cells, index = panel[panel.index.isin([label], level="estimator")], order.index(label)
            name = self.format_estimator(self.cells[self.cells.index.isin([label], level="estimator")])
            style = self.get_style(cells)
            self._estimator_legend[index] = name, Line2D([], [], linestyle="", **style)
            yield cells, style, (index + 0.5) / len(order) - 0.5

    def add_legend_entry(self, text: str, **properties: Any) -> dict[str, Any]:
        """Explain a line or marker in the legend, and return its `properties` for drawing it."""
        self._line_legend.setdefault(text, Line2D([], [], **{"color": GREY, **properties}))
        return properties

    def finish_figure(self, x_label: str, y_label: str, *captions: str) -> StudyFigure:
        """Add the axis labels, the title, the legend and the caption."""
        for axes in self._bottom_panels:
            axes.set_xlabel(escape_mathtext(x_label), fontsize=9)
        for axes in self._left_panels:
            axes.set_ylabel(escape_mathtext(y_label, 36), fontsize=9)
        figure, estimators = self.figure, self._estimator_legend
        figure.panel_area = figure.get_figwidth(), figure.get_figheight()
        figure.title_lines = self._title_lines
        figure.caption = " ".join(filter(None, [*captions, *self._captions, *self._build_notes()]))
        figure.legend_entries = [
            *(estimators[index] for index in sorted(estimators)),
            *self._line_legend.items(),
        ]
        figure.arrange_annotations()
        return figure

    def _build_notes(self) -> list[str]:
        notes = []
        if "error" in self.cells and self.cells["error"].isna().any():
            notes.append("A marker with no bar has no standard error.")
        replicate_range = f"{footnotes.format_replicate_range(self.cells)} per cell."
        notes += footnotes.build_partial_notice(self._all_cells) or [replicate_range]
        notes += format_basis_notes(self.cells)
        if failed_count := self._all_cells["failed"].sum():
            notes.append(f"Excluded: {format_count(failed_count, 'failed or lost replicate')}.")
        return notes + footnotes.build_fit_notes(self.cells) + footnotes.build_oracle_notes(self.cells)
