"""Assembling the report and writing it to a file."""

import base64
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jinja2
import xarray as xr
from markupsafe import Markup
from ruamel.yaml import YAML

from simstudy.analysis import failures, footnotes
from simstudy.analysis.cells import (
    STORED_ORDER,
    NoApplicableCellsError,
    build_cell_frame,
    get_axis_names,
    read_json_attribute,
)
from simstudy.analysis.files import write_file
from simstudy.analysis.metrics import list_stored_metrics
from simstudy.analysis.plots import draw_plot
from simstudy.analysis.report.design import describe_design
from simstudy.analysis.report.findings import collect_findings
from simstudy.analysis.scenarios import attach_scenario_arguments
from simstudy.analysis.study_kinds import get_study_kind
from simstudy.analysis.summary import build_summary_table
from simstudy.analysis.tables import arrange_table, render_table
from simstudy.analysis.tables.markup import render_html_note
from simstudy.analysis.text_formatting import describe_cells, format_multiline_text
from simstudy.engine.errors import InvalidArgumentError
from simstudy.engine.labels import escape_control_characters

_MAX_ROWS = 1200
_MAX_NOTES = 50
_MAX_FAILURE_GROUPS = 30
_MAX_LISTING_LENGTH = 50_000
_CSS_PIXELS_PER_INCH = 96


def _render_plots(dataset: xr.Dataset) -> Iterator[dict[str, Any]]:
    for selection, kind, options in get_study_kind(dataset).plan_report_plots(list_stored_metrics(dataset)):
        try:
            figure = draw_plot(selection, kind, **options)
        except NoApplicableCellsError:
            continue
        arguments = [word for name, value in options.items() for word in (f"--{name}", value)]
        yield {
            "png": base64.b64encode(figure.to_bytes("png")).decode(),
            "title": figure.get_suptitle().replace(r"\$", "$").replace("\n", "; "),
            "width": round(figure.get_figwidth() * _CSS_PIXELS_PER_INCH),
            "arguments": failures.format_shell_command(kind, *arguments),
        }


def _split_description(dataset: xr.Dataset) -> list[str]:
    """Return the paragraphs of the config's `description`."""
    text = format_multiline_text(read_json_attribute(dataset, "config", {}).get("description") or "")
    return [paragraph for paragraph in re.split(r"\n\s*\n", text) if paragraph.strip()]


def _describe_selection(dataset: xr.Dataset) -> str:
    """Describe the cells of `dataset` among those of its store, or return "" if it has them all."""
    all_cells = xr.Dataset(coords=dataset.encoding[STORED_ORDER]).coords.to_index(get_axis_names(dataset))
    selected = build_cell_frame(dataset).index
    return describe_cells(selected, all_cells) if len(selected) < len(all_cells) else ""


def _format_config(dataset: xr.Dataset) -> str:
    if (config := read_json_attribute(dataset, "config", None)) is None:
        return ""
    writer, buffer = YAML(typ="safe", pure=True), io.StringIO()
    writer.representer.sort_base_mapping_type_on_output = False
    writer.dump(config, buffer)
    return buffer.getvalue()


def _format_listing(text: str) -> str:
    suffix = "\n… (the store has the rest)" if len(text) > _MAX_LISTING_LENGTH else ""
    return format_multiline_text(text[:_MAX_LISTING_LENGTH]) + suffix


def write_report(dataset: xr.Dataset, output: str | Path | None, tolerance: float) -> Path:
    """Write the report on `dataset` and return its path. `Results.report` documents the arguments."""
    name = escape_control_characters(str(dataset.attrs.get("name", "study")))
    path = Path(output if output is not None else re.sub(r"[^\w-]+", "_", name) + ".html")
    if path.suffix.lower() not in (".html", ".htm"):
        raise InvalidArgumentError(f"output must end in .html, got {str(path)!r}")
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters.update(
        table=lambda table: Markup(
            render_table(attach_scenario_arguments(arrange_table(table, dataset), dataset), "html", _MAX_ROWS)
        ),
        note=lambda text: Markup(render_html_note(text)),
        listing=_format_listing,
    )
    # The page is shared, so it omits the directory of the config.
    config_path = Path((failures.get_config_path(dataset) or Path("study.yaml")).name)
    cells = build_cell_frame(dataset)
    page = environment.get_template("page.html").render(
        name=name,
        description=_split_description(dataset),
        selection=_describe_selection(dataset),
        partial_notices=footnotes.build_partial_notice(cells),
        design=describe_design(dataset),
        findings=list(collect_findings(dataset, tolerance)),
        finding_notes=footnotes.build_failure_notes(dataset, cells) + footnotes.build_oracle_notes(cells),
        summary=build_summary_table(dataset, list_stored_metrics(dataset)),
        plots=list(_render_plots(dataset)),
        failure_counts=failures.format_failure_counts(cells),
        failure_groups=failures.group_failures(dataset, config_path),
        failure_headings=failures.HEADINGS,
        max_groups=_MAX_FAILURE_GROUPS,
        notes=footnotes.build_cell_notes(cells, _MAX_NOTES),
        command=failures.format_shell_command("simstudy", "run", failures.format_path_argument(config_path)),
        config=_format_config(dataset),
        sources=read_json_attribute(dataset, "sources", {}),
        versions=read_json_attribute(dataset, "versions", {}),
        runs=read_json_attribute(dataset, "runs", []),
    )
    write_file(path, page.encode())
    return path
