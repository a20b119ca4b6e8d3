"""The config's `metrics:`, and user-defined metrics with their bootstrap standard errors.

A config model has `metrics: Metrics`. A study passes `collect_metric_references(config.metrics)` to
`build_code_bundle` among its other references, and then calls `build_metrics`.
"""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    PlainSerializer,
    SerializerFunctionWrapHandler,
    Tag,
    model_serializer,
    model_validator,
)

from simstudy.catalog import BUILTIN_METRICS
from simstudy.catalog.reserved_names import is_reserved_name
from simstudy.engine.config import ConfigDocument
from simstudy.engine.config.document import KeyPath
from simstudy.engine.config.fields import ConfigModel, OneOrMore, make_choice_metadata, parse_choice
from simstudy.engine.config.supplied import to_config_data
from simstudy.engine.errors import format_suggestion
from simstudy.engine.hashing import canonicalize, compute_digest, make_generator
from simstudy.engine.labels import format_label
from simstudy.engine.metric_names import STATISTICS, normalize_metric_name
from simstudy.engine.metrics import Metric, Replicates, find_metric
from simstudy.engine.metrics.base import RESAMPLE_COUNT, MetricValue, NotApplicableError, require_usable
from simstudy.engine.metrics.inference import STANDARD_OUTPUTS
from simstudy.engine.metrics.output_summaries import build_output_summary
from simstudy.usercode.arguments import Signature, describe_types, restore_options
from simstudy.usercode.code import CodeBundle, CodeReference, CodeReferenceField
from simstudy.usercode.code.reference import is_reference
from simstudy.usercode.streams import reseed_generator, seed_global_rngs
from simstudy.usercode.values import InvalidReturnValueError, copy_value, to_float

_BUILTIN_NAMES = (*BUILTIN_METRICS, *STATISTICS)


class UserMetricConfig(ConfigModel):
    """A function of a cell's estimates and its truth. Further keys are passed to it."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Annotated[Any, PlainSerializer(to_config_data)]]

    use: CodeReferenceField
    name: str = ""

    @model_validator(mode="after")
    def _validate_name(self) -> Self:
        if not (self.label.isidentifier() and self.label.isascii()):
            raise ValueError(
                f"needs a name of letters, digits and underscores, got {self.label!r}: "
                "write {name: spread, use: …}"
            )
        if is_reserved_name(self.label):
            raise ValueError(
                f"{self.label} is a reserved name; give the metric another: {{name: my_{self.label}, use: …}}"
            )
        return self

    @model_serializer(mode="wrap")
    def _serialize_under_name(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {self.label: {key: value for key, value in dump(self).items() if key != "name"}}

    @property
    def label(self) -> str:
        return (self.name or self.use.name.rpartition(".")[2]).lower()


def _validate_output_name(name: str) -> str:
    if not (name.isidentifier() and name.isascii()):
        raise ValueError(f"should be the name of an output, or a function as in file.py:name, got {name!r}")
    return name


_OutputNames = Annotated[
    OneOrMore[Annotated[str, AfterValidator(_validate_output_name)]], Field(min_length=1)
]


class SummaryConfig(ConfigModel):
    """The outputs whose mean, and those whose median, is a metric."""

    mean: _OutputNames = Field([])
    median: _OutputNames = Field([])

    @model_serializer(mode="wrap")
    def _serialize_provided_keys(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {statistic: outputs for statistic, outputs in dump(self).items() if outputs}

    @property
    def metric_names(self) -> list[str]:
        return [f"{statistic}_{output}" for statistic in STATISTICS for output in getattr(self, statistic)]


def _is_summary(entry: Any) -> bool:
    """Return whether `entry` is a summary of outputs. `{mean: file.py:f}` is a user-defined metric."""
    if not (isinstance(entry, Mapping) and entry and entry.keys() <= set(STATISTICS)):
        return isinstance(entry, SummaryConfig)
    return not any(isinstance(value, Mapping) or is_reference(value) for value in entry.values())


def _parse_builtin_name(entry: Any) -> str:
    name = normalize_metric_name(entry.strip()) if isinstance(entry, str) else ""
    return name if build_output_summary(name) else parse_choice(entry, _BUILTIN_NAMES)


def _get_entry_tag(entry: Any) -> str:
    if _is_summary(entry):
        return "<summary>"
    return "<user-defined>" if isinstance(entry, Mapping | UserMetricConfig) else "<built-in>"


def _expand_shorthand(entry: Any) -> Any:
    """Expand `file.py:name`, `{name: file.py:name}` and `{name: {use: …}}` to `{name: …, use: …}`."""
    if _is_summary(entry):
        return entry
    if isinstance(entry, Mapping) and len(entry) == 1 and not entry.keys() & {"use", "name"}:
        [(name, inner)] = entry.items()
        keys = (
            restore_options(inner, UserMetricConfig.model_fields)
            if isinstance(inner, Mapping)
            else {"use": inner}
        )
        return {"name": name, **keys}
    return {"use": entry} if is_reference(entry) else restore_options(entry, UserMetricConfig.model_fields)


def _validate_unique_names(entries: list[Any]) -> list[Any]:
    names = [name for entry in entries for name in _list_metric_names(entry)]
    if duplicates := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"lists {duplicates[0]} twice")
    return entries


def _list_metric_names(entry: MetricEntry) -> list[str]:
    if isinstance(entry, SummaryConfig):
        return entry.metric_names
    return [entry if isinstance(entry, str) else entry.label]


def list_user_metric_names(entries: Sequence[MetricEntry]) -> list[str]:
    """Return the names of the user-defined metrics, which no factor or output can have."""
    return [entry.label for entry in entries if isinstance(entry, UserMetricConfig)]


MetricEntry = Annotated[
    Annotated[str, BeforeValidator(_parse_builtin_name), Tag("<built-in>")]
    | Annotated[SummaryConfig, Tag("<summary>")]
    | Annotated[UserMetricConfig, Tag("<user-defined>")],
    Discriminator(_get_entry_tag),
    BeforeValidator(
        _expand_shorthand,
        json_schema_input_type=Annotated[str, *make_choice_metadata(_BUILTIN_NAMES)]
        | Annotated[str, Field(pattern=r"^(mean|median)_\w+$")]
        | CodeReferenceField
        | dict[str, Any],
    ),
]
Metrics = Annotated[OneOrMore[MetricEntry], AfterValidator(_validate_unique_names)]


def collect_metric_references(entries: Sequence[MetricEntry]) -> dict[KeyPath, CodeReference]:
    """Return the reference of each user-defined metric, by its key path in the config."""
    return {
        ("metrics", index): entry.use
        for index, entry in enumerate(entries)
        if isinstance(entry, UserMetricConfig)
    }


@dataclass(frozen=True)
class CellArgument:
    """A factor or a scenario argument: its axis, and its value under the text of each label that has one."""

    axis: str
    values: dict[str, Any]


def build_metrics(
    document: ConfigDocument,
    entries: Sequence[MetricEntry],
    code: CodeBundle,
    seed: int,
    cell_arguments: Mapping[str, CellArgument],
    cell_attributes: Mapping[str, Any],
) -> list[Metric]:
    """Build the config's metrics.

    Parameters
    ----------
    document : ConfigDocument
        The config, for the locations in errors.
    entries : sequence of str, SummaryConfig or UserMetricConfig
        Its validated `metrics:`.
    code : CodeBundle
        Holds the user-defined metrics.
    seed : int
        The study's seed, from which the bootstrap's is derived.
    cell_arguments : mapping of str to CellArgument
        The factors and scenario arguments that a metric may take as parameters.
    cell_attributes : mapping
        Each cell attribute's value, or None if it differs between cells.

    Raises
    ------
    ConfigError
        If a metric is not callable, or its parameters do not match its options.
    """
    metrics: list[Metric] = []
    for index, entry in enumerate(entries):
        if not isinstance(entry, UserMetricConfig):
            metrics += filter(
                None, (find_metric(name, BUILTIN_METRICS) for name in _list_metric_names(entry))
            )
            continue
        if problems := list(_find_binding_problems(entry, code, cell_arguments, cell_attributes)):
            raise document.make_error((("metrics", index), problem) for problem in problems)
        options = entry.model_extra or {}
        required = Signature.from_function(code.load_object(entry.use), takes_data=True).required
        unbound = [name for name in required if name not in options]
        bound = {name: cell_arguments[name] for name in unbound if name in cell_arguments}
        definition = {
            "code": code.compute_digests(entry.use),
            "files": code.files,
            "options": canonicalize(options),
        }
        if bound or describe_types(options):
            # A factor's label gives its value, but a scenario's value can change under the same label.
            sources = {
                name: argument.values if argument.axis == "scenario" else argument.axis
                for name, argument in bound.items()
            }
            definition["arguments"] = compute_digest(sources, describe_types(options))
        compute = BootstrapMetric(code, entry.use, options, bound, compute_digest("bootstrap", seed))
        metrics.append(
            Metric(
                entry.label,
                entry.label.replace("_", " "),
                compute,
                definition=definition,
                count_replicates=compute.count_replicates,
                compute_resamples=compute.compute_shared_resamples,
                required_variables=tuple(name for name in unbound if name not in {*bound, *STANDARD_OUTPUTS}),
            )
        )
    return metrics


def _find_binding_problems(
    entry: UserMetricConfig,
    code: CodeBundle,
    cell_arguments: Mapping[str, CellArgument],
    cell_attributes: Mapping[str, Any],
) -> Iterator[str]:
    function, options = code.load_object(entry.use), entry.model_extra or {}
    if not callable(function):
        yield f"{entry.use} is not a function"
        return
    signature = Signature.from_function(function, takes_data=True)
    if not signature.accepts_kwargs:
        for name in options.keys() - signature.named.keys():
            yield f"{entry.use} takes no option {name}; {format_suggestion(name, signature.named)}"
    # A library's optional parameter is not meant by a factor that happens to share its name.
    if not code.loaded.dependencies[entry.use].functions:
        return
    for name in filter(signature.has_default, signature.named.keys() - options.keys()):
        default = signature.named[name].default
        if name in cell_arguments:
            values = list(cell_arguments[name].values.values())
        elif name in cell_attributes and name != "truth" and default is not None:
            values = [cell_attributes[name]]
        else:
            continue
        if any(format_label(value) != format_label(default) for value in values):
            yield (
                f"{entry.use} has the default {name}={default!r}, and the study also sets {name}: remove "
                f"that default to receive the cell's value, or keep it with the option "
                f"`{name}: {format_label(default)}` in this metric's entry"
            )


@dataclass(frozen=True)
class BootstrapMetric:
    """`function(estimates, …)`, with its standard deviation over resamples of the replicates.

    Further parameters receive the option, factor, output or cell attribute of their name.
    A simulated truth is redrawn for each resample, which carries its error into the metric's.
    """

    code: CodeBundle
    reference: CodeReference
    options: Mapping[str, Any]
    cell_arguments: Mapping[str, CellArgument]
    key: str

    def __call__(self, cell: Replicates) -> MetricValue:
        value, resampled = self._resample(cell, from_all_replicates=False)
        cell.cache[id(self)] = resampled
        return value, float(np.std(resampled, ddof=1)) if np.isfinite(resampled).all() else math.nan

    def compute_shared_resamples(self, cell: Replicates) -> np.ndarray:
        """Return the values on resamples of all replicates, usable or not, which other cells share."""
        if self.count_replicates(cell) == len(cell.outputs["estimate"]):
            return np.asarray(cell.cache[id(self)])
        try:
            return self._resample(cell, from_all_replicates=True)[1]
        except NotApplicableError:
            return np.empty(0)

    def _resample(self, cell: Replicates, from_all_replicates: bool) -> tuple[float, np.ndarray]:
        """Return the function's value, and its values on the usable replicates of each resample."""
        function = self.code.load_object(self.reference)
        columns, constants, takes_truth = self._collect_arguments(function, cell)
        workspace, rng = self.code.loaded.workspace, make_generator(self.key)
        is_usable = _find_complete_rows(columns)
        usable_rows = np.flatnonzero(is_usable)
        population = np.arange(len(is_usable)) if from_all_replicates else usable_rows

        def draw_rows() -> np.ndarray:
            rows: np.ndarray = population[rng.integers(len(population), size=len(population))]
            return rows[is_usable[rows]] if from_all_replicates else rows

        def compute_value(rows: np.ndarray, truth_error: float) -> float:
            named = {name: values[rows] for name, values in columns.items()} | copy_value(constants)
            truth = {"truth": cell.get_attribute("truth") + truth_error} if takes_truth else {}
            return to_float(workspace.context.copy().run(function, named.pop(""), **named, **truth))

        with workspace.activate(), seed_global_rngs(self.key), warnings.catch_warnings(action="ignore"):
            for index, generator in enumerate(self.code.loaded.dependencies[self.reference].generators):
                reseed_generator(generator, int(compute_digest(self.key, index), 16))
            try:
                value = compute_value(usable_rows, 0.0)
                errors = cell.get_attribute("truth_mcse", 0) * rng.standard_normal(RESAMPLE_COUNT)
                resampled = [compute_value(draw_rows(), error) for error in errors]
            except InvalidReturnValueError as error:
                raise NotApplicableError(f"{self.reference.name} {error}") from None
            except NotApplicableError:
                raise
            except (Exception, SystemExit) as error:
                raise NotApplicableError(
                    f"{self.reference.name} raised {workspace.format_exception(error)[0]}"
                ) from None
        return value, np.array(resampled)

    def count_replicates(self, cell: Replicates) -> int:
        """Return the number of replicates that the function receives."""
        columns = self._collect_arguments(self.code.load_object(self.reference), cell)[0]
        return int(np.count_nonzero(_find_complete_rows(columns)))

    def _collect_arguments(
        self, function: Any, cell: Replicates
    ) -> tuple[dict[str, np.ndarray], dict[str, Any], bool]:
        """Return its outputs (the estimates under ""), its constants, and whether it takes `truth`."""
        cell.get_finite_values("estimate")
        signature = Signature.from_function(function, takes_data=True)
        columns, constants, takes_truth = {"": cell.outputs["estimate"]}, dict(self.options), False
        for name, argument in self.cell_arguments.items():
            label = format_label(cell.labels[argument.axis])
            if label not in argument.values:
                raise NotApplicableError(f"the config gives no {name} for {argument.axis}={label}")
            constants |= signature.bind({name: argument.values[label]})
        for name in signature.named.keys() - constants.keys():
            if name == "truth" and cell.has_replicate_truth:
                columns[name] = np.asarray(cell.truth)
            elif name == "truth":
                takes_truth = True
            elif name in cell.outputs:
                columns[name] = cell.outputs[name]
            elif name in cell.cell_attributes:
                constants[name] = cell.cell_attributes[name]
            elif not signature.has_default(name):
                raise NotApplicableError(f"there is no {name}")
        return columns, constants, takes_truth


def _find_complete_rows(columns: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return the mask of the replicates that are finite in all `columns`. Raises as `require_usable` does."""
    return require_usable(np.logical_and.reduce([np.isfinite(values) for values in columns.values()]))
