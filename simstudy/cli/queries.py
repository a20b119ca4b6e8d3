"""The commands that read a store."""

from pathlib import Path
from typing import Annotated, Any

import typer

import simstudy
from simstudy.cli.options import StoreArgument, Where, parse_where
lazy from simstudy.analysis import Results
lazy from simstudy.analysis.tables import RenderedTable

app = typer.Typer()

Metrics = Annotated[
    list[str] | None, typer.Option(help="Metrics, as in bias,mse. Default: those stored.", metavar="NAMES")
]
Format = Annotated[str, typer.Option(help="table, csv, json, markdown, latex or html.", metavar="NAME")]
ShowAll = Annotated[bool, typer.Option("--all", help="Do not truncate long output.")]
Tolerance = Annotated[float, typer.Option(help="Relative deviation from the CLT: 0.1 is 10%.")]
Keep = Annotated[
    list[str] | None,
    typer.Option(help='Only replicates whose outputs pass, as in "se<10". Repeatable.', metavar="COMPARISON"),
]
Common = Annotated[bool, typer.Option("--common", help="Only replicates that every selected estimator kept.")]
Average = Annotated[
    str | None, typer.Option(help="Average each metric over the selected estimands.", metavar="estimand")
]
Columns = Annotated[str | None, typer.Option(help="Make this axis the columns.", metavar="AXIS")]
Digits = Annotated[int | None, typer.Option(help="Decimal places.", metavar="N")]
Scale = Annotated[float | None, typer.Option(help="Multiply the values by this.", metavar="X")]
Percent = Annotated[bool, typer.Option("--percent", help="Show rates as percentages.")]
Mcse = Annotated[str, typer.Option(help="Standard errors: decimal, compact or none.", metavar="STYLE")]


def _open_selection(store: str, where: list[str] | None) -> Results:
    conditions = parse_where(where)
    return simstudy.open(store).select(conditions)


def _print_table(text: RenderedTable) -> None:
    typer.echo(text)
    if text.format_name in ("csv", "json"):
        # These formats have no field for the notice.
        for notice in text.table.partial_notices:
            typer.echo(notice, err=True)


@app.command("summary")
def show_summary(
    store: StoreArgument,
    where: Where = None,
    metrics: Metrics = None,
    format: Format = "table",
    show_all: ShowAll = False,
    keep: Keep = None,
    common: Common = False,
    average: Average = None,
    columns: Columns = None,
    digits: Digits = None,
    scale: Scale = None,
    percent: Percent = False,
    mcse: Mcse = "decimal",
    bold_best: Annotated[
        bool, typer.Option("--bold-best", help="Mark the best estimator, and those tied with it.")
    ] = False,
    no_theory: Annotated[bool, typer.Option("--no-theory", help="Omit exact and CLT values.")] = False,
) -> None:
    """Show each metric and its standard error, beside theory."""
    _print_table(
        simstudy.open(store).summary(
            parse_where(where),
            metrics,
            format,
            0 if show_all else None,
            keep=keep,
            common=common,
            average=average,
            columns=columns,
            digits=digits,
            scale=scale,
            percent=percent,
            mcse=mcse,
            bold_best=bold_best,
            theory=not no_theory,
        )
    )


@app.command("compare")
def show_comparison(
    store: StoreArgument,
    baseline: Annotated[str, typer.Option(help="The estimator to compare with.", metavar="ESTIMATOR")],
    where: Where = None,
    metrics: Metrics = None,
    format: Format = "table",
    show_all: ShowAll = False,
    keep: Keep = None,
    common: Common = False,
    average: Average = None,
    columns: Columns = None,
    digits: Digits = None,
    scale: Scale = None,
    percent: Percent = False,
    mcse: Mcse = "decimal",
) -> None:
    """Show paired differences and ratios against one estimator."""
    _print_table(
        simstudy.open(store).compare(
            baseline,
            parse_where(where),
            metrics,
            format,
            0 if show_all else None,
            keep=keep,
            common=common,
            average=average,
            columns=columns,
            digits=digits,
            scale=scale,
            percent=percent,
            mcse=mcse,
        )
    )


@app.command("failures")
def show_failures(store: StoreArgument, where: Where = None, show_all: ShowAll = False) -> None:
    """Show errors and warnings, and how to replay them."""
    typer.echo(_open_selection(store, where).failures(limit=0 if show_all else None))


@app.command("report")
def write_report(
    store: StoreArgument,
    output: Annotated[Path | None, typer.Option(help="Default: <name>.html here.", metavar="FILE")] = None,
    where: Where = None,
    tolerance: Tolerance = 0.1,
    keep: Keep = None,
    common: Common = False,
) -> None:
    """Write a report of the study as one HTML page."""
    typer.echo(simstudy.open(store).report(output, parse_where(where), tolerance, keep=keep, common=common))


@app.command("export")
def export_replicates(
    store: StoreArgument,
    output: Annotated[Path, typer.Argument(help="A .csv or .parquet file.", metavar="FILE")],
    where: Where = None,
    keep: Keep = None,
    common: Common = False,
) -> None:
    """Write one row for each replicate, for R or Stata."""
    typer.echo(simstudy.open(store).export(output, parse_where(where), keep=keep, common=common))


@app.command("agreement")
def show_agreement(
    store: StoreArgument,
    against: Annotated[str, typer.Option(help="exact, clt or clt_printed.", metavar="THEORY")] = "exact",
    where: Where = None,
    metrics: Metrics = None,
    format: Format = "table",
    show_all: ShowAll = False,
) -> None:
    """Test each cell against exact values or the CLT."""
    _print_table(
        _open_selection(store, where).agreement(against, None, metrics, format, 0 if show_all else None)
    )


@app.command("arrival")
def show_arrival(
    store: StoreArgument,
    tolerance: Tolerance = 0.1,
    where: Where = None,
    metrics: Metrics = None,
    format: Format = "table",
    show_all: ShowAll = False,
) -> None:
    """Show the smallest n from which the CLT is within a tolerance."""
    _print_table(
        _open_selection(store, where).arrival(tolerance, None, metrics, format, 0 if show_all else None)
    )


@app.command("rates")
def show_rates(
    store: StoreArgument,
    along: Annotated[str, typer.Option(help="The axis of sample sizes.", metavar="AXIS")] = "n",
    where: Where = None,
    metrics: Metrics = None,
    format: Format = "table",
    show_all: ShowAll = False,
) -> None:
    """Fit the rate at which the MSE falls with n."""
    _print_table(_open_selection(store, where).rates(along, None, metrics, format, 0 if show_all else None))


@app.command("plot")
def write_plot(
    store: StoreArgument,
    kind: Annotated[
        str,
        typer.Argument(
            help="risk, ratio, tradeoff, qq, curve, map, nested_loop, lollipop, zip, power, box, scatter "
            "or se.",
            metavar="KIND",
        ),
    ],
    output: Annotated[
        Path | None, typer.Option(help="A .png, .svg or .pdf file. Default: KIND.png.", metavar="FILE")
    ] = None,
    where: Where = None,
    metric: Annotated[str, typer.Option(help="The metric to draw.", metavar="NAME")] = "",
    against: Annotated[
        str, typer.Option(help="For ratio: exact, clt or clt_printed.", metavar="THEORY")
    ] = "",
    points: Annotated[str, typer.Option(help="For curve and map: the line or grid.", metavar="NAME")] = "",
    along: Annotated[str, typer.Option(help="For risk: the horizontal axis.", metavar="AXIS")] = "",
    keep: Keep = None,
    common: Common = False,
    variable: Annotated[str, typer.Option(help="For box and scatter: the output.", metavar="NAME")] = "",
    baseline: Annotated[
        str, typer.Option(help="For box and scatter: the reference estimator.", metavar="ESTIMATOR")
    ] = "",
    log: Annotated[bool, typer.Option("--log", help="For box and scatter: logarithmic axes.")] = False,
    title: Annotated[str | None, typer.Option(help="Replace the title.", metavar="TEXT")] = None,
    no_title: Annotated[bool, typer.Option("--no-title", help="Omit the title.")] = False,
    no_caption: Annotated[bool, typer.Option("--no-caption", help="Omit the caption.")] = False,
    size: Annotated[str | None, typer.Option(help="In inches, as in 6.5x4.", metavar="WIDTHxHEIGHT")] = None,
) -> None:
    """Draw one plot and save it."""
    options: dict[str, Any] = {"metric": metric, "against": against, "points": points, "along": along}
    options |= {"variable": variable, "baseline": baseline, "log": log, "size": size}
    output = output or Path(f"{kind}.png")
    provided_options = {name: value for name, value in options.items() if value}
    provided_options |= {"title": not no_title and (title is None or title), "caption": not no_caption}
    simstudy.open(store).plot(kind, output, parse_where(where), keep=keep, common=common, **provided_options)
    typer.echo(output)
