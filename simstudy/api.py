"""The public functions. They select the kind of study and connect it to the engine.

Most imports are lazy, so that reading a store loads no compiler and no cluster.
"""

import os
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any
lazy import zipfile

from simstudy.engine.config import ConfigDocument, read_document
from simstudy.engine.durations import parse_duration
from simstudy.engine.errors import InvalidArgumentError, format_suggestion
from simstudy.engine.store import Location, open_dataset
from simstudy.engine.store.backend import is_url
lazy from simstudy.analysis import Results
lazy from simstudy.analysis.solutions import build_solution_table
lazy from simstudy.analysis.tables import RenderedTable, render_table
lazy from simstudy.analysis.tables.formats import parse_table_format
lazy from simstudy.catalog import BUILTIN_METRICS
lazy from simstudy.custom.config import CustomConfig
lazy from simstudy.custom.study import CustomStudy
lazy from simstudy.density.config.study import DensityConfig
lazy from simstudy.density.study import DensityStudy
lazy from simstudy.engine.cluster.options import ClusterOptions
lazy from simstudy.engine.hashing import compute_digest
lazy from simstudy.engine.json_schema import build_model_schemas
lazy from simstudy.engine.metrics import Metric, find_metric
lazy from simstudy.engine.run import forecast
lazy from simstudy.engine.run.compatibility import RunOptions
lazy from simstudy.engine.run.forecast import RunForecast
lazy from simstudy.engine.run.outcomes import RunOutcome
lazy from simstudy.engine.run.replay import ReplayResult, replay_cells
lazy from simstudy.engine.run.session import RunProvenance, RunResult, open_session
lazy from simstudy.engine.run.status import Status, read_status
lazy from simstudy.engine.shards.layout import parse_shard
lazy from simstudy.engine.shards.merge import merge_stores
lazy from simstudy.engine.shards.study import ShardStudy
lazy from simstudy.engine.study import Study
lazy from simstudy.search.config import SearchConfig, parse_search
lazy from simstudy.search.loop import SearchLoop

Config = str | os.PathLike[str] | Mapping[str, Any]

STUDY_KINDS = ("density", "custom")
# A config with any of these keys is a density study.
_DENSITY_KEYS = ("densities", "dimensions", "sample_sizes")


def run(
    config: Config,
    *,
    store: Location | None = None,
    workers: int | None = None,
    scheduler: Location | None = None,
    cluster: Location | None = None,
    client: Any = None,
    shard: str | tuple[int, int] | None = None,
    redo: bool = False,
    accept_edit: bool = False,
    retry: bool = False,
    verify: bool = False,
    max_time: float | str | None = None,
    quiet: bool = False,
    command: str = "simstudy.run",
) -> Results:
    """Start, resume or extend a study: compute what the config requests and the store lacks.

    Parameters
    ----------
    config : str, PathLike or mapping
        The path of a YAML config, or the config as a mapping.
    store : str or PathLike, optional
        The store's path or URL. Default: the config's `store`, or else `results/<name>.zarr` beside the
        config.
    workers : int, optional
        The number of workers on this machine. Default: the cores available to this process. Pass at most one
        of `workers`, `scheduler`, `cluster` and `client`.
    scheduler : str or PathLike, optional
        The address or scheduler file of a running dask scheduler.
    cluster : str or PathLike, optional
        A YAML file that describes the batch queue in which to start workers.
    client : distributed.Client, optional
        A connected dask client, which stays open.
    shard : str or tuple of int, optional
        "I/N" or (I, N): compute only the I-th of N parts, from 1, into a store beside the study's.
        The results then have no metrics: call `merge` once every part has run.
    redo : bool
        Discard and recompute the cells whose definition has changed.
    accept_edit : bool
        Continue after an edit to user-defined code if stored replicates are reproduced.
    retry : bool
        Rerun the replicates that were lost to worker crashes.
    verify : bool
        Verify the checksum of every chunk, regardless of the store's size.
    max_time : float or str, optional
        A time limit, in seconds or as text such as "90s", "1h30m", "3d" or "01:30:00".
    quiet : bool
        Print no progress.
    command : str
        The command that the store's provenance records for this run.

    Returns
    -------
    Results
        The stored results. They are partial if `max_time` expired, which `status` reports.

    Raises
    ------
    ConfigError
        If the config is invalid.
    InvalidArgumentError
        If an option is invalid.
    UserCodeError
        If a user-defined function cannot be loaded, or fails the smoke test.
    StoreConflictError
        If the config, code or library versions conflict with the stored results.
    StoreError
        If the store cannot be written, or another run has locked it.
    RunError
        If the run cannot continue. Stored replicates are kept.
    OutOfTime
        If `max_time` expires during the checks that precede the simulation.
    KeyboardInterrupt
        On SIGINT, SIGTERM or SIGHUP, after completed replicates are stored.
    """
    cluster_options = ClusterOptions(workers, scheduler, cluster, client)
    run_options = RunOptions(redo, accept_edit, retry, verify)
    result = run_config(config, store, cluster_options, run_options, max_time, quiet, command, shard)
    return open(result.location)


def run_config(
    config: Config,
    store: Location | None,
    cluster_options: ClusterOptions,
    run_options: RunOptions,
    max_time: float | str | None,
    quiet: bool,
    command: str,
    shard: str | tuple[int, int] | None = None,
) -> RunResult:
    """Run `config` in a new session and return how the run ended. The parameters are those of `run`."""
    max_seconds = None if max_time is None else parse_duration(max_time, "max_time")
    document = read_document(config)
    study, location = _create_study(document), _resolve_store_location(document, store)
    if shard is not None:
        if not cluster_options.is_local:
            raise InvalidArgumentError("shard runs on this machine: omit scheduler, cluster and client")
        shard_study = ShardStudy(study, parse_shard(shard), location)
        study, location = shard_study, shard_study.location
    provenance = _build_provenance(document, command)
    with open_session(location, provenance, cluster_options, max_seconds, quiet) as session:
        return session.run(study, run_options)


def solve(
    config: Config,
    *,
    store: Location | None = None,
    workers: int | None = None,
    scheduler: Location | None = None,
    cluster: Location | None = None,
    client: Any = None,
    redo: bool = False,
    accept_edit: bool = False,
    retry: bool = False,
    verify: bool = False,
    max_time: float | str | None = None,
    quiet: bool = False,
    format: str = "table",
    command: str = "simstudy.solve",
) -> RenderedTable:
    """Find the value of a factor at which a metric meets a target, as the config's `solve` section asks.

    Stored replicates are reused, and the solutions do not depend on them or on the workers.

    Parameters
    ----------
    config : str, PathLike or mapping
        The path of a YAML config, or the config as a mapping.
    store, workers, scheduler, cluster, client, redo, accept_edit, retry, verify, max_time, quiet : optional
        As for `run`.
    format : {"table", "csv", "json", "markdown", "latex", "html"}
        The format of the returned text.
    command : str
        The command that the store's provenance records for this search.

    Returns
    -------
    RenderedTable
        A row for each combination of the other labels. Its `.frame` has the columns `solution`, `lower`
        and `upper` (a 95% interval, NaN where there is no solution), `replicates` and `note`. If `max_time`
        expired, `note` marks the unfinished rows.

    Raises
    ------
    Refusal, RunError, OutOfTime, KeyboardInterrupt
        As for `run`.
    """
    cluster_options = ClusterOptions(workers, scheduler, cluster, client)
    run_options = RunOptions(redo, accept_edit, retry, verify)
    return solve_config(config, store, cluster_options, run_options, max_time, quiet, command, format)[0]


def solve_config(
    config: Config,
    store: Location | None,
    cluster_options: ClusterOptions,
    run_options: RunOptions,
    max_time: float | str | None,
    quiet: bool,
    command: str,
    format: str,
) -> tuple[RenderedTable, RunOutcome]:
    """Return the solutions of `config`, and how the last round ended. The parameters are those of `solve`."""
    max_seconds = None if max_time is None else parse_duration(max_time, "max_time")
    format = parse_table_format(format)
    document = read_document(config)
    search = parse_search(document, _get_study_kind(document) == "density")
    section, annotated_types = search.config.solve, set[type]({int})
    if not search.is_density and section.integer is None:
        study = CustomStudy(search.build_study_document(section.range))
        annotated_types = study.get_annotated_types(section.factor)
    loop = SearchLoop(search, search.build_problem(annotated_types), _create_study)
    location, provenance = _resolve_store_location(document, store), _build_provenance(document, command)
    with open_session(location, provenance, cluster_options, max_seconds, quiet) as session:
        outcome = loop.run(session, run_options).outcome
        return render_table(build_solution_table(open_dataset(location)), format), outcome


def merge(
    config: Config, *stores: Location, store: Location | None = None, command: str = "simstudy.merge"
) -> Results:
    """Add the replicates of a study's shards, and of other stores, to the study's store.

    No replicate is simulated or counted twice. User code is imported only for a user-defined metric.

    Parameters
    ----------
    config : str, PathLike or mapping
        The path of a YAML config, or the config as a mapping.
    *stores : str or PathLike
        Stores of other parts of the same study. They are only read.
    store : str or PathLike, optional
        The study's store, as for `run`.
    command : str
        The command that the store's provenance records for this merge.

    Returns
    -------
    Results

    Raises
    ------
    StoreConflictError
        If two stores differ in a definition, or in a replicate that both have. Nothing is merged.
    StoreError
        If shards are missing or unfinished. The replicates before the first gap are merged.
    """
    document = read_document(config)
    location, kind = _resolve_store_location(document, store), _get_study_kind(document)
    model = document.validate_model(DensityConfig if kind == "density" else CustomConfig)

    def resolve_metrics(digests: Mapping[str, str]) -> list[Metric]:
        builtin_metrics = [
            metric
            for name, digest in digests.items()
            if (metric := find_metric(name, BUILTIN_METRICS)) and compute_digest(metric.definition) == digest
        ]
        if len(builtin_metrics) == len(digests):
            return builtin_metrics
        return list(
            {metric.name: metric for metric in (*builtin_metrics, *_create_study(document).metrics)}.values()
        )

    with open_session(location, _build_provenance(document, command)) as session:
        merge_stores(session, kind, model, [_locate_store(source) for source in stores], resolve_metrics)
    return open(location)


def plan(config: Config, *, store: Location | None = None, workers: int | None = None) -> RunForecast:
    """Validate a config, and forecast the remaining work from a short pilot run. Nothing is written.

    Parameters
    ----------
    config : str, PathLike or mapping
        The path of a YAML config, or the config as a mapping.
    store : str or PathLike, optional
        The store's path or URL. Default: the config's `store`, or else `results/<name>.zarr` beside the
        config.
    workers : int, optional
        The number of workers that the forecast assumes. Default: the cores available to this process.

    Returns
    -------
    RunForecast
        The cells, the remaining replicates, and the expected time and disk space. `str` formats it.

    Raises
    ------
    ConfigError
        If the config is invalid.
    UserCodeError
        If a user-defined function cannot be loaded.
    """
    document = read_document(config)
    return forecast.forecast_run(_create_study(document), _resolve_store_location(document, store), workers)


def replay(
    config: Config,
    where: Mapping[str, Any] | None = None,
    replicate: int = 0,
    *,
    store: Location | None = None,
    debug: bool = False,
) -> list[ReplayResult]:
    """Recompute one replicate of some cells in this process, and compare it with the store.

    Parameters
    ----------
    config : str, PathLike or mapping
        The path of a YAML config, or the config as a mapping.
    where : mapping, optional
        Selects cells: maps an axis or a swept option to a label or a list of labels. Default: all cells.
    replicate : int
        The replicate's index, from 0.
    store : str or PathLike, optional
        The store's path or URL. Default: the config's `store`, or else `results/<name>.zarr` beside the
        config.
    debug : bool
        Propagate exceptions from user-defined code instead of recording them.

    Returns
    -------
    list of ReplayResult
        The outputs, errors and warnings of each selected cell.

    Raises
    ------
    ConfigError
        If the config is invalid.
    SelectionError
        If `where` is ambiguous or matches no cell.
    InvalidArgumentError
        If `replicate` is out of range, or `where` selects too many cells.
    """
    document = read_document(config)
    location = _resolve_store_location(document, store)
    if "solve" in document.data:
        search = parse_search(document, _get_study_kind(document) == "density")
        levels = open_dataset(location).coords.get(search.config.solve.factor)
        document = search.build_study_document(
            search.config.solve.range if levels is None else levels.values.tolist()
        )
    return replay_cells(_create_study(document), location, where or {}, replicate, debug)


def status(store: Config, where: Mapping[str, Any] | None = None) -> Status:
    """Report whether a study is running, stopped or complete, without reading any replicate.

    Parameters
    ----------
    store : str, PathLike or mapping
        A store's path or URL, or a config that names the store.
    where : mapping, optional
        Selects cells: maps an axis or a swept option to a label or a list of labels. Default: all cells.

    Returns
    -------
    Status
        The state of the study, and the replicate counts of the selected cells. `str` formats it.

    Raises
    ------
    StoreError
        If the store does not exist or is corrupt.
    SelectionError
        If `where` is ambiguous or matches no cell.
    """
    return read_status(_locate_store(store), where or {})


def open(store: Config) -> Results:
    """Open the results in a store. No code of the study is executed.

    Parameters
    ----------
    store : str, PathLike or mapping
        A store's path or URL, or a config that names the store.

    Returns
    -------
    Results
        The dataset, with methods for tables, plots and reports. Replicates are read on demand.

    Raises
    ------
    StoreError
        If the store does not exist or is corrupt.
    ConfigError
        If `store` is a config that cannot be read.
    """
    location = _locate_store(store)
    return Results(open_dataset(location), os.fspath(location))


def summary(
    store: Config,
    where: Mapping[str, Any] | None = None,
    metrics: str | Sequence[str] | None = None,
    format: str = "table",
    limit: int | None = None,
    *,
    keep: str | Sequence[str] | None = None,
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
    """Tabulate each metric with its Monte Carlo standard error, as `Results.summary` does.

    Parameters
    ----------
    store : str, PathLike or mapping
        A store's path or URL, or a config that names the store.
    where : mapping, optional
        Selects cells: maps an axis or a swept option to a label or a list of labels. Default: all cells.
    metrics : str or sequence of str, optional
        Metric names. Those that are not stored are computed from the replicates. Default: the stored metrics.
    format : {"table", "csv", "json", "markdown", "latex", "html"}
        The format of the returned text.
    limit : int, optional
        The maximum number of rows, or 0 for all. By default, long output is truncated.
    keep : str or sequence of str, optional
        Use only the replicates whose outputs pass these comparisons, as in "se<10".
    common : bool, default False
        Use only the replicates that every selected estimator completed and kept.
    average : {"estimand"}, optional
        Report the mean over the selected estimands, with an error that allows for their correlation.
    columns, digits, scale, percent, mcse, bold_best, theory : optional
        The table's layout, as for `Results.summary`.

    Returns
    -------
    RenderedTable
        A string, with its values as the data frame `.frame`.

    Raises
    ------
    StoreError
        If the store does not exist or is corrupt.
    SelectionError
        If `where` is ambiguous or matches no cell.
    InvalidArgumentError
        If `metrics`, `format` or `limit` is invalid.
    """
    return open(store).summary(
        where,
        metrics,
        format,
        limit,
        keep=keep,
        common=common,
        average=average,
        columns=columns,
        digits=digits,
        scale=scale,
        percent=percent,
        mcse=mcse,
        bold_best=bold_best,
        theory=theory,
    )


def compare(
    store: Config,
    baseline: str,
    where: Mapping[str, Any] | None = None,
    metrics: str | Sequence[str] | None = None,
    format: str = "table",
    limit: int | None = None,
    *,
    keep: str | Sequence[str] | None = None,
    common: bool = False,
    average: str | None = None,
    columns: str | None = None,
    digits: int | None = None,
    scale: float | None = None,
    percent: bool = False,
    mcse: str = "decimal",
) -> RenderedTable:
    """Tabulate differences and ratios against one estimator, as `Results.compare` does.

    Standard errors are paired where estimators share their data.

    Parameters
    ----------
    store : str, PathLike or mapping
        A store's path or URL, or a config that names the store.
    baseline : str
        The label of the estimator to compare with.
    where : mapping, optional
        Selects cells: maps an axis or a swept option to a label or a list of labels. Default: all cells.
    metrics : str or sequence of str, optional
        Metric names. Those that are not stored are computed from the replicates. Default: the stored metrics.
    format : {"table", "csv", "json", "markdown", "latex", "html"}
        The format of the returned text.
    limit : int, optional
        The maximum number of rows, or 0 for all. By default, long output is truncated.
    keep : str or sequence of str, optional
        Use only the replicates whose outputs pass these comparisons, as in "se<10".
    common : bool, default False
        Use only the replicates that every selected estimator completed and kept.
    average : {"estimand"}, optional
        Report the mean over the selected estimands, with an error that allows for their correlation.
    columns, digits, scale, percent, mcse : optional
        The table's layout, as for `Results.compare`.

    Returns
    -------
    RenderedTable
        A string, with its values as the data frame `.frame`.

    Raises
    ------
    StoreError
        If the store does not exist or is corrupt.
    SelectionError
        If `where` matches no cell, or `baseline` does not match exactly one estimator.
    InvalidArgumentError
        If `metrics`, `format` or `limit` is invalid.
    """
    return open(store).compare(
        baseline,
        where,
        metrics,
        format,
        limit,
        keep=keep,
        common=common,
        average=average,
        columns=columns,
        digits=digits,
        scale=scale,
        percent=percent,
        mcse=mcse,
    )


def failures(store: Config, where: Mapping[str, Any] | None = None, limit: int | None = None) -> str:
    """List errors, warnings and lost replicates by message, as `Results.failures` does.

    Parameters
    ----------
    store : str, PathLike or mapping
        A store's path or URL, or a config that names the store.
    where : mapping, optional
        Selects cells: maps an axis or a swept option to a label or a list of labels. Default: all cells.
    limit : int, optional
        The maximum number of messages, or 0 for all. By default, long output is truncated.

    Returns
    -------
    str
        Each message with its count, and a command that replays one occurrence.

    Raises
    ------
    StoreError
        If the store does not exist or is corrupt.
    SelectionError
        If `where` is ambiguous or matches no cell.
    """
    return open(store).failures(where, limit)


def report(
    store: Config,
    output: str | Path | None = None,
    where: Mapping[str, Any] | None = None,
    tolerance: float = 0.1,
    *,
    keep: str | Sequence[str] | None = None,
    common: bool = False,
) -> Path:
    """Write a self-contained HTML report, as `Results.report` does.

    Parameters
    ----------
    store : str, PathLike or mapping
        A store's path or URL, or a config that names the store.
    output : str or Path, optional
        The file to write. Default: `<name>.html` in the working directory.
    where : mapping, optional
        Selects cells: maps an axis or a swept option to a label or a list of labels. Default: all cells.
    tolerance : float
        For a density study, the relative deviation from the CLT that counts as agreement.
    keep : str or sequence of str, optional
        Use only the replicates whose outputs pass these comparisons, as in "se<10".
    common : bool, default False
        Use only the replicates that every selected estimator completed and kept.

    Returns
    -------
    Path
        The file that was written.

    Raises
    ------
    StoreError
        If the store does not exist or is corrupt.
    SelectionError
        If `where` is ambiguous or matches no cell.
    """
    return open(store).report(output, where, tolerance, keep=keep, common=common)


def export(
    store: Config,
    output: str | Path,
    where: Mapping[str, Any] | None = None,
    *,
    keep: str | Sequence[str] | None = None,
    common: bool = False,
) -> str:
    """Write one row for each replicate to a CSV or Parquet file, as `Results.export` does.

    Parameters
    ----------
    store : str, PathLike or mapping
        A store's path or URL, or a config that names the store.
    output : str or Path
        A .csv or .parquet file. An existing file is replaced.
    where : mapping, optional
        Selects cells: maps an axis or a swept option to a label or a list of labels. Default: all cells.
    keep : str or sequence of str, optional
        Use only the replicates whose outputs pass these comparisons, as in "se<10".
    common : bool, default False
        Use only the replicates that every selected estimator completed and kept.

    Returns
    -------
    str
        The number of rows written, and the counts of any replicates left out.

    Raises
    ------
    StoreError
        If the store does not exist or is corrupt.
    InvalidArgumentError
        If `where` matches no cell, `keep` is invalid, or `output` has another suffix or cannot be written.
    """
    return open(store).export(output, where, keep=keep, common=common)


def init(output_directory: Location = ".", template: str = "density") -> Path:
    """Write a commented example study. No file is overwritten.

    Parameters
    ----------
    output_directory : str or PathLike
        The directory for `study.yaml` and any code that it references. It is created if needed.
    template : {"density", "custom"}
        The kind of study.

    Returns
    -------
    Path
        The path of the config.

    Raises
    ------
    InvalidArgumentError
        If `template` is unknown, one of the files exists, or the directory is not writable.
    """
    directory = Path(output_directory)
    template_directory = resources.files("simstudy") / "templates" / _parse_study_kind(template, "template")
    sources = {directory / source.name: source for source in template_directory.iterdir() if source.is_file()}
    if existing := sorted(str(path) for path in sources if os.path.lexists(path)):
        raise InvalidArgumentError(f"init would overwrite {', '.join(existing)}: choose another directory")
    try:
        directory.mkdir(parents=True, exist_ok=True)
        for path, source in sources.items():
            path.write_bytes(source.read_bytes())
    except OSError as error:
        raise InvalidArgumentError(f"cannot write in the directory {directory}: {error.strerror}") from None
    return directory / "study.yaml"


def schema(kind: str | None = None) -> dict[str, Any]:
    """Build the JSON Schema of a config, for completion and validation in editors.

    Parameters
    ----------
    kind : {"density", "custom"}, optional
        The kind of study. By default the schema accepts both.

    Returns
    -------
    dict
        The schema, as JSON data.

    Raises
    ------
    InvalidArgumentError
        If `kind` is unknown.
    """
    (density, custom, _), root_schema = build_model_schemas([DensityConfig, CustomConfig, SearchConfig])
    definitions = root_schema["$defs"]
    search_properties = definitions.pop(SearchConfig.__name__)["properties"]
    for model in (definitions[DensityConfig.__name__], definitions[CustomConfig.__name__]):
        # A search needs no replicate count, and chooses the sample sizes.
        replaced = [key for key in model["required"] if key in ("replicates", "sample_sizes")]
        model["required"] = [key for key in model["required"] if key not in replaced]
        model["properties"]["solve"] = search_properties["solve"]
        model |= {"if": {"required": ["solve"]}, "else": {"required": replaced}}
    if kind is not None:
        return {**root_schema, "allOf": [density if _parse_study_kind(kind, "kind") == "density" else custom]}
    is_density = {"anyOf": [{"required": [key]} for key in _DENSITY_KEYS]}
    return {**root_schema, "if": is_density, "then": density, "else": custom}


def _parse_study_kind(value: str, parameter: str) -> str:
    if value.lower() not in STUDY_KINDS:
        suggestion = format_suggestion(value, STUDY_KINDS)
        raise InvalidArgumentError(f"{parameter} must be a kind of study, got {value!r}; {suggestion}")
    return value.lower()


def _get_study_kind(document: ConfigDocument) -> str:
    return "density" if any(key in document.data for key in _DENSITY_KEYS) else "custom"


def _create_study(document: ConfigDocument) -> Study:
    if "solve" in document.data:
        raise document.make_error([(("solve",), "a config with this section is run by `simstudy solve`")])
    return DensityStudy(document) if _get_study_kind(document) == "density" else CustomStudy(document)


def _build_provenance(document: ConfigDocument, command: str) -> RunProvenance:
    config_path = str(document.path.absolute()) if document.path else ""
    return RunProvenance(_get_study_name(document), command, config_path)


def _get_study_name(document: ConfigDocument) -> str:
    if (name := document.data.get("name")) is not None:
        return str(name)
    return document.path.stem if document.path else "study"


def _resolve_store_location(document: ConfigDocument, store: Location | None) -> Location:
    """Return `store`, or else the config's `store`, or else the default for the study's name."""
    if store is not None:
        if not os.fspath(store):
            raise InvalidArgumentError("store must be a path or a URL, got an empty string")
        return store
    location = document.data.get("store")
    if location is None:
        name = _get_study_name(document)
        if os.sep in name or "\0" in name:
            message = f"{name!r} cannot be part of a file name: change it, or set `store`"
            raise document.make_error([(("name",), message)])
        location = f"results/{name}.zarr"
    if is_url(str(location)):
        return str(location)
    # Not `document.directory`: messages show this path, so it stays relative if the config's path is.
    return (document.path.parent if document.path else Path()) / Path(str(location)).expanduser()


def _locate_store(store: Config) -> Location:
    """Return the location of `store`, which is either a store or a config that names one."""
    if not isinstance(store, Mapping) and zipfile.is_zipfile(store):
        raise InvalidArgumentError(
            f"{os.fspath(store)} is a zip archive: extract it, and name the store inside"
        )
    if isinstance(store, Mapping) or os.path.isfile(store) or Path(store).suffix in (".yaml", ".yml"):
        return _resolve_store_location(read_document(store), None)
    return store
