"""The `Results` class, the public interface to a study's dataset."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr
lazy from matplotlib.figure import Figure

from simstudy.analysis import cells, diagnostics
from simstudy.analysis.averages import AVERAGE_NOTE, resolve_averaged_axis
from simstudy.analysis.cells import Where
from simstudy.analysis.compare import build_comparison_table
from simstudy.analysis.conditions import Keep
from simstudy.analysis.failures import format_failures
from simstudy.analysis.filters import ReplicateFilter
from simstudy.analysis.footnotes import build_filter_notes, build_partial_notice
from simstudy.analysis.metrics import (
    add_missing_basis,
    list_stored_metrics,
    resolve_metric_names,
)
from simstudy.analysis.number_formatting import NumberStyle
from simstudy.analysis.point_sets import unstack_point_set
from simstudy.analysis.query import append_baselines, evaluate_query
from simstudy.analysis.ranking import find_best_cells
from simstudy.analysis.scenarios import attach_scenario_arguments, split_scenario_axis
from simstudy.analysis.study_kinds import RISK_METRICS
from simstudy.analysis.summary import build_summary_frame, build_summary_table
from simstudy.analysis.tables import RenderedTable, Table, Text, arrange_table, render_table
from simstudy.analysis.text_formatting import format_count

# Lazy, so that a table loads neither matplotlib, jinja2 nor the file writers.
lazy from simstudy.analysis.export import ReplicateTable, validate_export_path, write_replicates
lazy from simstudy.analysis.plots import draw_plot
lazy from simstudy.analysis.report import write_report

Metrics = str | Sequence[str] | None


class Results:
    """The results of a study, as returned by `simstudy.run`, `simstudy.open` and `simstudy.summarise`.

    Its text is the summary table. No method changes the store or runs any of the study's code.

    Parameters
    ----------
    dataset : xarray.Dataset
        A dataset with the layout of a store.
    location : str, optional
        The path or URL of the store, for the commands that `failures` prints.

    Attributes
    ----------
    dataset : xarray.Dataset
        The study's variables, with numeric axes sorted. Metrics have the shape (*axes), and outputs
        (*axes, replicate). Replicates are read from the store only when they are used.
    location : str
        The path or URL of the store, or "" if there is none.
    """

    def __init__(self, dataset: xr.Dataset, location: str = "") -> None:
        self.dataset = add_missing_basis(cells.sort_numeric_axes(dataset))
        self.location = location

    def select(self, where: Where | None = None, /, **labels: Any) -> Results:
        """Select cells by their labels.

        Parameters
        ----------
        where : mapping, optional
            Maps an axis or a swept option to a label or a list of labels. A cell must match every key.
            A name such as "knn" matches all of its sweep. It may also be passed as `where=`.
        **labels
            Further conditions, as in `select(p=2, estimator=["knn", "kde"])`.

        Returns
        -------
        Results
            The matching cells. All axes remain, including those with one label.

        Raises
        ------
        SelectionError
            If a key or a label matches nothing.
        """
        # Any other value of the keyword is a label of a factor named `where`.
        if isinstance(labels.get("where", ""), Mapping | None):
            where = {**(where or {}), **(labels.pop("where") or {})}
        return Results(self._select_dataset({**(where or {}), **labels}), self.location)

    def over(self, points: str) -> xr.Dataset:
        """Return the dataset of one line or grid of a density study, indexed by its coordinates.

        Parameters
        ----------
        points : str
            The name of a line or grid in the config's `points`.

        Returns
        -------
        xarray.Dataset
            The axis `point` is replaced by `x` for a line, and by (`y`, `x`) for a grid.

        Raises
        ------
        SelectionError
            If `points` names no line or grid.
        """
        return unstack_point_set(self.dataset, points)

    def frame(
        self,
        where: Where | None = None,
        metrics: Metrics = None,
        *,
        keep: Keep = None,
        common: bool = False,
        average: str | None = None,
    ) -> pd.DataFrame:
        """Return the metrics as a data frame with one row per cell.

        Parameters
        ----------
        where : mapping, optional
            The cells to include, as for `select`.
        metrics : str or sequence of str, optional
            Names, as in "bias,mse". The default is the stored metrics. Others are computed from the
            replicates.
        keep, common, average : optional
            As for `summary`.

        Returns
        -------
        pandas.DataFrame
            A column for each axis, then each metric with its `_mcse` and theoretical values, then the
            cell's settings, counts and `note`.

        Raises
        ------
        InvalidArgumentError
            If `where` matches nothing or a metric is unknown.
        """
        dataset, names = self._select_with_metrics(where, metrics, keep, common, average)
        return cells.to_long_format(
            cells.rename_basis_columns(build_summary_frame(dataset, names), dataset),
            cells.get_scenario_arguments(dataset),
        )

    def summary(
        self,
        where: Where | None = None,
        metrics: Metrics = None,
        format: str = "table",
        limit: int | None = None,
        *,
        keep: Keep = None,
        common: bool = False,
        average: str | None = None,
        columns: str | None = None,
        digits: int | None = None,
        scale: float | None = None,
        percent: bool = False,
        mcse: str = "decimal",
        bold_best: bool = False,
        theory: bool = True,
    ) -> RenderedTable:
        """Tabulate each metric with its Monte Carlo standard error and any theoretical values.

        Parameters
        ----------
        where : mapping, optional
            The cells to include, as for `select`.
        metrics : str or sequence of str, optional
            Names, as in "bias,mse". The default is the stored metrics. Others are computed from the
            replicates. The name of an output stands for its mean.
        format : {"table", "csv", "json", "markdown", "latex", "html"}, default "table"
            CSV and JSON have all rows at full precision.
        limit : int, optional
            The maximum number of rows, or 0 for all. The default is 120 for "table" and otherwise all.
        keep : str or sequence of str, optional
            Use only the replicates whose outputs pass these comparisons, as in "se<10".
        common : bool, default False
            Use only the replicates that every selected estimator completed and kept.
        average : {"estimand"}, optional
            Report the mean over the selected estimands, with an error that allows for their correlation.
        columns : str, optional
            An axis whose labels become columns. It and the options below do not affect CSV and JSON.
        digits : int, optional
            Decimal places. By default a column has those that its smallest standard error supports.
        scale : float, optional
            Multiply the values by this. Without it or `digits`, a column may get a power of ten.
        percent : bool, default False
            Show coverage and rejection rates as percentages, whatever `scale` is.
        mcse : {"decimal", "compact", "none"}, default "decimal"
            Show a standard error as in 0.950 (0.005), as in 0.950 (5), or not at all.
        bold_best : bool, default False
            Mark the estimator nearest each metric's ideal value, and those within 1.96 paired standard
            errors of it. Oracles do not compete. This reads the replicates.
        theory : bool, default True
            Show exact and CLT values.

        Returns
        -------
        RenderedTable
            A string. Its `frame` is the data frame that `Results.frame` returns.

        Raises
        ------
        InvalidArgumentError
            If `where` matches nothing, or a metric or `format` is unknown.
        """
        style, best_masks = NumberStyle(digits, scale, percent, mcse), None
        dataset, names = self._select_with_metrics(where, metrics, keep, common, average)
        notes = [AVERAGE_NOTE] if average else []
        if theory and not average:
            notes += diagnostics.summarise_exact_agreement(dataset, names)
        if bold_best:
            selection = self._select_dataset(where)
            replicates = ReplicateFilter(keep, common).apply(
                append_baselines(self.dataset, selection, names), selection.sizes["estimator"]
            )
            axis = resolve_averaged_axis(selection, average) if average else None
            best_masks = find_best_cells(dataset, replicates, names, axis)
            if "oracle" in dataset.data_vars and dataset["oracle"].any():
                notes.append("Oracles do not compete for the best value.")
        table = build_summary_table(dataset, names, notes, style, theory, best_masks)
        return self._render_table(table, format, limit, columns)

    def compare(
        self,
        baseline: str,
        where: Where | None = None,
        metrics: Metrics = None,
        format: str = "table",
        limit: int | None = None,
        *,
        keep: Keep = None,
        common: bool = False,
        average: str | None = None,
        columns: str | None = None,
        digits: int | None = None,
        scale: float | None = None,
        percent: bool = False,
        mcse: str = "decimal",
    ) -> RenderedTable:
        """Tabulate each estimator's difference from, and ratio to, a baseline estimator.

        Estimators that share their data are paired, on the replicates where both have a result.

        Parameters
        ----------
        baseline : str
            The label of one estimator. `where` need not select it.
        where, metrics, format, limit, keep, common, average, columns, digits, scale, percent, mcse : optional
            As for `summary`.

        Returns
        -------
        RenderedTable
            A string. Its `frame` has a row per cell and metric, with `difference`, `ratio`, their `_mcse`,
            `paired` and `replicates`.

        Raises
        ------
        InvalidArgumentError
            If `baseline` does not name exactly one estimator, no other estimator is selected, or a
            metric is unknown.
        """
        style = NumberStyle(digits, scale, percent, mcse)
        table = build_comparison_table(
            self.dataset, baseline, where or {}, metrics, ReplicateFilter(keep, common), average, style
        )
        return self._render_table(table, format, limit, columns)

    def failures(self, where: Where | None = None, limit: int | None = None) -> Text:
        """List errors, lost replicates and warnings, grouped by message.

        Parameters
        ----------
        where : mapping, optional
            The cells to include, as for `select`.
        limit : int, optional
            The maximum number of messages of each kind, or 0 for all. The default is 10.

        Returns
        -------
        str
            For each message: its count, its cells, a traceback and a command that replays it.

        Raises
        ------
        SelectionError
            If `where` matches nothing.
        """
        return Text(format_failures(self._select_dataset(where), self.location, limit))

    def agreement(
        self,
        against: str = "exact",
        where: Where | None = None,
        metrics: Metrics = None,
        format: str = "table",
        limit: int | None = None,
    ) -> RenderedTable:
        """Test each simulated value against a theory, at a simultaneous confidence level of 99%.

        Parameters
        ----------
        against : {"exact", "clt", "clt_printed"}, default "exact"
            Exact values test the software. The other two test the paper's limits, as corrected and as
            printed.
        where, metrics, format, limit : optional
            As for `summary`.

        Returns
        -------
        RenderedTable
            A string. Its `frame` has a row per cell and metric, with `ratio`, `ratio_low`, `ratio_high` and
            a `verdict` of "agrees", "differs" or "cannot tell".

        Raises
        ------
        Refusal
            If an argument is invalid, or no selected cell has values from the theory.
        """
        table = diagnostics.build_agreement_table(*self._select_with_metrics(where, metrics), against.lower())
        return self._render_table(table, format, limit)

    def arrival(
        self,
        tolerance: float = 0.1,
        where: Where | None = None,
        metrics: Metrics = None,
        format: str = "table",
        limit: int | None = None,
    ) -> RenderedTable:
        """Find the smallest n from which the simulation is within a tolerance of the CLT.

        Parameters
        ----------
        tolerance : float, default 0.1
            A fraction of the CLT's value, between 0 and 1. For a bias, a fraction of the CLT's root MSE.
        where, metrics, format, limit : optional
            As for `summary`.

        Returns
        -------
        RenderedTable
            A string. Its `frame` has a row per metric and series in n, with `verdict`, `from_n` and
            `outside_at_n` at 95% confidence, and `exact_verdict` and `exact_from_n` from exact values.

        Raises
        ------
        Refusal
            If an argument is invalid, or no selected cell has CLT values.
        """
        table = diagnostics.build_arrival_table(*self._select_with_metrics(where, metrics), tolerance)
        return self._render_table(table, format, limit)

    def rates(
        self,
        along: str = "n",
        where: Where | None = None,
        metrics: Metrics = None,
        format: str = "table",
        limit: int | None = None,
    ) -> RenderedTable:
        """Fit the slope of log risk on log n by least squares.

        Parameters
        ----------
        along : str, default "n"
            The numeric axis of sample sizes.
        where, format, limit : optional
            As for `summary`.
        metrics : str or sequence of str, optional
            The default is whichever of mse, mise and hellinger are stored, or else mse.

        Returns
        -------
        RenderedTable
            A string. Its `frame` has a row per metric and series, with `slope`, `slope_mcse`, `exact_slope`,
            `last_slope` and `curved`. For a density study, `paper_slope` is −4/(p+4).

        Raises
        ------
        Refusal
            If an argument is invalid, or no series has positive values at two or more sizes.
        """
        metrics = metrics or [name for name in list_stored_metrics(self.dataset) if name in RISK_METRICS]
        dataset, names = self._select_with_metrics(where, metrics or "mse")
        dataset = split_scenario_axis(dataset, along)
        table = diagnostics.build_rates_table(dataset, names, along)
        return render_table(attach_scenario_arguments(table, dataset), format, limit)

    def plot(
        self,
        kind: str,
        output: str | Path | None = None,
        where: Where | None = None,
        *,
        keep: Keep = None,
        common: bool = False,
        title: str | bool = True,
        caption: str | bool = True,
        size: str | tuple[float, float] | None = None,
        **options: str | bool,
    ) -> Figure:
        """Draw a plot.

        Parameters
        ----------
        kind : str
            One of risk, ratio, tradeoff, qq, curve, map, nested_loop, lollipop, zip, power, box,
            scatter and se.
        output : str or Path, optional
            A .png, .svg or .pdf file to write. An existing file is replaced.
        where : mapping, optional
            The cells to include, as for `select`.
        keep, common : optional
            As for `summary`.
        title, caption : str or bool, default True
            False or "" omits it, and other text replaces it.
        size : (float, float) or str, optional
            The figure's width and height in inches, also as in "6.5x4".
        **options : str or bool
            `metric` names the metric, for the kinds that show one. `along` names the horizontal axis of
            risk, `against` the theory of ratio, and `points` the line of curve or the grid of map.
            For box and scatter, `variable` names the output, `baseline` an estimator, and `log` selects
            logarithmic axes.

        Returns
        -------
        matplotlib.figure.Figure
            The figure, which is not registered with pyplot.

        Raises
        ------
        Refusal
            If an argument is invalid, or the selected cells lack the values that the plot needs.
        """
        dataset = self._select_replicates(where, keep, common)
        return draw_plot(dataset, kind, output, title=title, caption=caption, size=size, **options)

    def report(
        self,
        output: str | Path | None = None,
        where: Where | None = None,
        tolerance: float = 0.1,
        *,
        keep: Keep = None,
        common: bool = False,
    ) -> Path:
        """Write a self-contained HTML page with the design, findings, tables, plots and failures.

        Parameters
        ----------
        output : str or Path, optional
            An .html file, by default `<name>.html` in the working directory. An existing file is replaced.
        where : mapping, optional
            The cells to include, as for `select`.
        tolerance : float, default 0.1
            As for `arrival`.
        keep, common : optional
            As for `summary`.

        Returns
        -------
        Path
            The file written.

        Raises
        ------
        InvalidArgumentError
            If `where` matches nothing, or `output` has another suffix or cannot be written.
        """
        return write_report(self._select_replicates(where, keep, common), output, tolerance)

    def get_replicates(
        self, where: Where | None = None, *, keep: Keep = None, common: bool = False
    ) -> pd.DataFrame:
        """Return the replicates as a data frame in memory, with one row for each.

        Parameters
        ----------
        where, keep, common : optional
            As for `summary`.

        Returns
        -------
        pandas.DataFrame
            A column for each axis, then `replicate`, `truth` and any other settings that metrics use, each
            output, and `failed`. A failed replicate has no outputs. `keep` and `common` omit its row.

        Raises
        ------
        InvalidArgumentError
            If `where` matches nothing or `keep` is invalid.
        """
        return ReplicateTable(
            evaluate_query(self.dataset, where, [], ReplicateFilter(keep, common))
        ).to_frame()

    def export(
        self, output: str | Path, where: Where | None = None, *, keep: Keep = None, common: bool = False
    ) -> Text:
        """Stream the table of `get_replicates` to a file, which R and `simstudy.summarise` can read.

        Parameters
        ----------
        output : str or Path
            A .csv or .parquet file. An existing file is replaced.
        where, keep, common : optional
            As for `summary`.

        Returns
        -------
        str
            The number of rows written, and the counts of any replicates left out.

        Raises
        ------
        InvalidArgumentError
            If `where` matches nothing, `keep` is invalid, or `output` is not a writable file of that type.
        """
        path = validate_export_path(output)
        dataset = evaluate_query(self.dataset, where, [], ReplicateFilter(keep, common))
        row_count, frame = write_replicates(dataset, path), cells.build_cell_frame(dataset)
        notes = [*build_partial_notice(frame), *build_filter_notes(frame)]
        return Text("\n".join([f"Wrote {format_count(row_count, 'row')} to {path}.", *notes]))

    def _render_table(
        self, table: Table, format: str, limit: int | None, columns: str | None = None
    ) -> RenderedTable:
        table = attach_scenario_arguments(arrange_table(table, self.dataset, columns), self.dataset)
        return render_table(table, format, limit)

    def _select_dataset(self, where: Where | None) -> xr.Dataset:
        return cells.select_cells(self.dataset, where) if where else self.dataset

    def _select_replicates(self, where: Where | None, keep: Keep, common: bool) -> xr.Dataset:
        """Return the selected cells, with the stored metrics recomputed if replicates are left out."""
        return self._select_with_metrics(where, None, keep, common)[0]

    def _select_with_metrics(
        self,
        where: Where | None,
        metrics: Metrics,
        keep: Keep = None,
        common: bool = False,
        average: str | None = None,
    ) -> tuple[xr.Dataset, list[str]]:
        """Return the selected cells with `metrics` computed, and the names of those metrics."""
        names = resolve_metric_names(self.dataset, metrics)
        return evaluate_query(self.dataset, where, names, ReplicateFilter(keep, common), average), names

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str | None:
        return self.summary()._repr_html_()
