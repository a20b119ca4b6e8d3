"""The commands that create, run and monitor a study."""

import json
import shlex
import sys
from typing import Annotated
lazy import pdb
lazy import traceback

import typer

import simstudy
from simstudy.cli.options import StoreArgument, Where, parse_where
from simstudy.engine.errors import Refusal
from simstudy.engine.halts import OutOfTime
lazy from simstudy.api import run_config, solve_config
lazy from simstudy.engine.cluster.options import ClusterOptions
lazy from simstudy.engine.labels import escape_multiline_text
lazy from simstudy.engine.run.compatibility import RunOptions
lazy from simstudy.engine.run.outcomes import RunOutcome

app = typer.Typer()

Config = Annotated[str, typer.Argument(help="The study's YAML file.", metavar="CONFIG")]
StoreOption = Annotated[str | None, typer.Option(help="Overrides the config's store.", metavar="PATH_OR_URL")]
Workers = Annotated[
    int | None, typer.Option(help="Local workers. Default: the available cores.", metavar="N")
]
Scheduler = Annotated[
    str | None, typer.Option(help="A running dask scheduler, or its scheduler file.", metavar="ADDRESS")
]
ClusterFile = Annotated[str | None, typer.Option(help="A batch queue, described in YAML.", metavar="FILE")]
MaxTime = Annotated[
    str | None, typer.Option(help="Stop after this long, as in 2h, and exit 3.", metavar="TIME")
]
Redo = Annotated[bool, typer.Option("--redo", help="Recompute cells whose definition changed.")]
AcceptEdit = Annotated[
    bool,
    typer.Option("--accept-edit", help="Continue after a code edit if stored replicates are reproduced."),
]
Retry = Annotated[bool, typer.Option("--retry", help="Rerun replicates lost to worker crashes.")]
Verify = Annotated[bool, typer.Option("--verify", help="Check every chunk of a large store.")]


def _print_escaped(text: object) -> None:
    typer.echo(escape_multiline_text(str(text)))


def _get_command() -> str:
    return shlex.join(["simstudy", *sys.argv[1:]])


@app.command("run")
def run_study(
    config: Config,
    store: StoreOption = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    cluster: ClusterFile = None,
    shard: Annotated[
        str | None, typer.Option(help="Compute the I-th of N parts, for a later merge.", metavar="I/N")
    ] = None,
    max_time: MaxTime = None,
    redo: Redo = False,
    accept_edit: AcceptEdit = False,
    retry: Retry = False,
    verify: Verify = False,
    quiet: Annotated[bool, typer.Option("--quiet", help="Print no progress and no summary.")] = False,
) -> None:
    """Start, resume or extend a study, and show its summary."""
    cluster_options = ClusterOptions(workers, scheduler, cluster)
    run_options = RunOptions(redo, accept_edit, retry, verify)
    result = run_config(config, store, cluster_options, run_options, max_time, quiet, _get_command(), shard)
    if not quiet:
        if shard:
            _print_escaped(simstudy.status(result.location))
        else:
            typer.echo(simstudy.summary(result.location))
    if result.outcome is RunOutcome.OUT_OF_TIME:
        raise OutOfTime


@app.command("solve")
def solve_study(
    config: Config,
    store: StoreOption = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    cluster: ClusterFile = None,
    max_time: MaxTime = None,
    redo: Redo = False,
    accept_edit: AcceptEdit = False,
    retry: Retry = False,
    verify: Verify = False,
    quiet: Annotated[bool, typer.Option("--quiet", help="Print only the solutions.")] = False,
    format: Annotated[
        str, typer.Option(help="table, csv, json, markdown, latex or html.", metavar="NAME")
    ] = "table",
) -> None:
    """Find the value of a factor, such as the sample size, at which a metric meets a target."""
    cluster_options = ClusterOptions(workers, scheduler, cluster)
    run_options = RunOptions(redo, accept_edit, retry, verify)
    table, outcome = solve_config(
        config, store, cluster_options, run_options, max_time, quiet, _get_command(), format
    )
    typer.echo(table)
    if outcome is RunOutcome.OUT_OF_TIME:
        raise OutOfTime


@app.command("merge")
def merge_stores(
    config: Config,
    stores: Annotated[
        list[str] | None, typer.Argument(help="Stores of other parts of the study.", metavar="[STORE]...")
    ] = None,
    store: StoreOption = None,
    quiet: Annotated[bool, typer.Option("--quiet", help="Print no summary.")] = False,
) -> None:
    """Add a study's shards, and any stores named, to its store, and show its summary."""
    results = simstudy.merge(config, *stores or (), store=store, command=_get_command())
    if not quiet:
        typer.echo(results.summary())


@app.command("plan")
def show_plan(config: Config, store: StoreOption = None, workers: Workers = None) -> None:
    """Check a config, and show its cells, the remaining work, and the time and disk that it needs."""
    _print_escaped(simstudy.plan(config, store=store, workers=workers))


@app.command("status")
def show_status(store: StoreArgument, where: Where = None) -> None:
    """Show whether a study is running, stopped or complete, and its progress."""
    _print_escaped(simstudy.status(store, parse_where(where)))


@app.command("replay")
def replay_replicate(
    config: Config,
    replicate: Annotated[int, typer.Option(help="The replicate's index, from 0.", metavar="I")],
    where: Where = None,
    store: StoreOption = None,
    debug: Annotated[bool, typer.Option("--pdb", help="Open the debugger where it fails.")] = False,
) -> None:
    """Recompute one replicate in this process, and compare it with the store."""
    try:
        cells = simstudy.replay(config, parse_where(where), replicate, store=store, debug=debug)
    except Exception as error:
        if not debug or isinstance(error, Refusal):
            raise
        traceback.print_exception(error)
        pdb.post_mortem(error.__traceback__)
        raise typer.Exit(1) from None
    for cell in cells:
        _print_escaped(cell)


@app.command("init")
def write_template(
    output_directory: Annotated[str, typer.Argument(help="The output directory.", metavar="DIR")] = ".",
    template: Annotated[str, typer.Option(help="density or custom.", metavar="KIND")] = "density",
) -> None:
    """Write a commented example study."""
    config_path = simstudy.init(output_directory, template)
    _print_escaped(f"Wrote a study. Next: {shlex.join(['simstudy', 'run', str(config_path)])}")


@app.command("schema")
def show_schema(
    kind: Annotated[
        str | None, typer.Option(help="density or custom. Default: either.", metavar="NAME")
    ] = None,
) -> None:
    """Print the JSON Schema of a config, for editors."""
    typer.echo(json.dumps(simstudy.schema(kind), indent=2))
