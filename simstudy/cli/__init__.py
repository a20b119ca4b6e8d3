"""The command line. Commands only wrap `simstudy.api`, and load it when they run."""

import gc
import os
import sys
from contextlib import suppress
from typing import Annotated, NoReturn

import typer

import simstudy
from simstudy.cli import queries, studies
from simstudy.engine.errors import Refusal
from simstudy.engine.halts import OutOfTime, RunError
lazy from simstudy.engine.progress import ProgressReporter

EXIT_FAILURE, EXIT_REFUSAL, EXIT_OUT_OF_TIME, EXIT_INTERRUPTED = 1, 2, 3, 130

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)
app.add_typer(studies.app)
app.add_typer(queries.app)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"simstudy {simstudy.__version__}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_print_version)
    ] = False,
) -> None:
    """Monte Carlo simulation studies: a YAML file in, reproducible numbers with standard errors out."""


def _print_message(message: object) -> None:
    ProgressReporter().log_message(str(message))


def invoke_command(arguments: list[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    try:
        app(arguments, prog_name="simstudy")
    except SystemExit as exit:
        if exit.code == EXIT_INTERRUPTED:
            _print_message("Interrupted. Stored replicates are kept: run again to resume.")
        return int(exit.code or 0)
    except Refusal as refusal:
        _print_message(refusal)
        return EXIT_REFUSAL
    except OutOfTime:
        _print_message("Stopped at --max-time. Run again to resume.")
        return EXIT_OUT_OF_TIME
    except (RunError, OSError) as failure:
        _print_message(failure)
        return EXIT_FAILURE
    return 0


def main() -> NoReturn:
    # Most objects come from imports and live until exit, and scanning them for garbage takes a second.
    gc.set_threshold(100_000)
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    status = invoke_command()
    gc.freeze()
    if status in (EXIT_OUT_OF_TIME, EXIT_INTERRUPTED):
        # A thread may be computing a long replicate, and a normal exit would wait for it.
        with suppress(OSError):
            sys.stdout.flush()
        os._exit(status)
    sys.exit(status)
