"""Plots. Each is a function of a dataset, and its keyword parameters are the plot's options."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import xarray as xr

from simstudy.analysis.files import write_file
from simstudy.analysis.metrics import add_missing_metrics, resolve_metric_names
from simstudy.analysis.plots import convergence, outputs, points, power, samples, scenarios, tradeoff
from simstudy.analysis.plots.facet_grid import StudyFigure, parse_size
from simstudy.engine.errors import InvalidArgumentError, format_suggestion

_PLOTS: dict[str, Callable[..., StudyFigure]] = {
    "risk": convergence.plot_risk,
    "ratio": convergence.plot_ratio,
    "tradeoff": tradeoff.plot_tradeoff,
    "qq": samples.plot_qq,
    "curve": points.plot_curve,
    "map": points.plot_map,
    "nested_loop": scenarios.plot_nested_loop,
    "lollipop": scenarios.plot_lollipop,
    "zip": samples.plot_zip,
    "power": power.plot_power,
    "box": outputs.plot_box,
    "scatter": outputs.plot_scatter,
    "se": outputs.plot_standard_errors,
}
_SUFFIXES = (".png", ".svg", ".pdf")


def draw_plot(
    dataset: xr.Dataset,
    kind: str,
    output: str | Path | None = None,
    *,
    title: str | bool = True,
    caption: str | bool = True,
    size: str | tuple[float, float] | None = None,
    **options: Any,
) -> StudyFigure:
    """Draw the plot `kind`, and save it to `output` if given. `Results.plot` documents the arguments."""
    if (function := _PLOTS.get(kind.lower().replace("-", "_"))) is None:
        raise InvalidArgumentError(f"unknown kind of plot {kind!r}; {format_suggestion(kind, _PLOTS)}")
    accepted = list(inspect.signature(function).parameters)[1:]
    if unknown := [name for name in options if name not in accepted]:
        raise InvalidArgumentError(
            f"the {kind} plot has no option {unknown[0]}; it takes: {', '.join(accepted) or 'none'}"
        )
    if output is not None and Path(output).suffix.lower() not in _SUFFIXES:
        raise InvalidArgumentError(f"output must end in one of {', '.join(_SUFFIXES)}, got {str(output)!r}")
    if options.get("metric"):
        metrics = resolve_metric_names(dataset, options["metric"])
        if len(metrics) != 1:
            raise InvalidArgumentError(f"metric must name one metric, got {options['metric']!r}")
        options["metric"], dataset = metrics[0], add_missing_metrics(dataset, metrics)
    inches = None if size is None else parse_size(size)
    figure = function(dataset, **options)
    figure.arrange_annotations(title, caption, inches)
    if output is not None:
        write_file(Path(output), figure.to_bytes(Path(output).suffix[1:].lower()))
    return figure
