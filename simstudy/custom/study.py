"""The custom study: its axes, the definition of each label, and its cells."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from simstudy.catalog import BUILTIN_METRICS
from simstudy.custom.config import CustomConfig
from simstudy.custom.estimands import Estimand
from simstudy.custom.functions import FunctionBindings, Problems, Stage, collect_references
from simstudy.custom.plans import CellPlan, CellSpec, SeededCall, bind_generator
from simstudy.custom.scenarios import build_argument_coordinates
from simstudy.custom.simulator import CustomSimulator
from simstudy.custom.steps import find_step_problems, get_options, list_upstream_steps
from simstudy.custom.truth_layout import TruthLayout
from simstudy.engine import grid
from simstudy.engine.config import ConfigDocument
from simstudy.engine.errors import StoreConflictError, format_suggestion
from simstudy.engine.hashing import canonicalize, compute_digest, to_builtin
from simstudy.engine.labels import Label, format_label
from simstudy.engine.metrics.base import REPLICATE_TRUTH
from simstudy.engine.selection import collect_scenario_arguments
from simstudy.engine.study import AttributeSpec, Axis, Cell, Design, Scope
from simstudy.usercode.arguments import coerce_numbers, describe_types
from simstudy.usercode.code import build_code_bundle
from simstudy.usercode.metrics import (
    CellArgument,
    build_metrics,
    collect_metric_references,
    list_user_metric_names,
)
from simstudy.usercode.objects import is_object_label

CELL_ATTRIBUTES = {
    "truth": AttributeSpec("true value"),
    "truth_mcse": AttributeSpec("Monte Carlo standard error of the true value"),
    "level": AttributeSpec("confidence level"),
    "null_value": AttributeSpec("value under the null hypothesis"),
    "baseline": AttributeSpec("estimator that relative precision is measured against", str),
}
_BUILTIN_AXES = ("scenario", "estimand", "estimator")
EXCLUDED_NOTE = "excluded by the config"


class CustomStudy:
    """The engine's `Study` for a config of user-defined functions. Raises `ConfigError` if invalid."""

    kind = "custom"
    builtin_metrics = BUILTIN_METRICS
    cell_attributes = CELL_ATTRIBUTES

    def __init__(self, document: ConfigDocument) -> None:
        self._document = document
        self.config = config = document.validate_model(CustomConfig)
        if problems := list(find_step_problems(config)):
            raise document.make_error(problems)
        grid.validate_grid_size(document, self._count_labels())
        self._code = code = build_code_bundle(
            document, collect_references(config) | collect_metric_references(config.metrics), config.files
        )
        self._bindings = FunctionBindings(config, code)
        if problems := [*self._bindings.find_problems(), *self._find_problems()]:
            raise document.make_error(problems)
        self._layout = TruthLayout(config, code, self._bindings)
        if config.exclude or isinstance(config.null_value, dict):
            self._compute_exclusion_mask(self.build_design(None))
        attributes = dict.fromkeys(CELL_ATTRIBUTES) | {"level": config.level, "null_value": config.null_value}
        self.metrics = build_metrics(
            document, config.metrics, code, config.seed, self._get_cell_arguments(), attributes
        )
        self.outputs = {"estimate": "estimate"}
        if self._layout.has_replicate_truths:
            self.outputs[REPLICATE_TRUTH] = "true value in each replicate"
        self.libraries, self.sources = code.libraries, code.sources
        used_names = frozenset({*config.factors, *list_user_metric_names(config.metrics)})
        self.simulator = CustomSimulator(
            code, config.block_size, config.timeout, used_names, self._list_requested_metrics()
        )

    def get_annotated_types(self, name: str) -> set[type]:
        """Return those of `int` and `float` with which any function annotates its parameter `name`."""
        return self._bindings.get_annotated_types(name)

    def _get_cell_arguments(self) -> dict[str, CellArgument]:
        arguments = {
            name: CellArgument(name, {format_label(value): value for value in values})
            for name, values in self.config.factors.items()
        }
        for label, scenario in self.config.scenarios.items():
            for name, value in scenario.items():
                arguments.setdefault(name, CellArgument("scenario", {})).values[label] = value
        return arguments

    def _list_requested_metrics(self) -> list[str]:
        """Return the built-in metrics, without a default `rejection_rate` where there is no `null_value`."""
        names = [metric.name for metric in self.metrics if metric.definition is None]
        if "metrics" not in self._document.data and self.config.null_value is None:
            return [name for name in names if name != "rejection_rate"]
        return names

    def _count_labels(self) -> dict[str, int]:
        config = self.config
        counts = {name: len(values) for name, values in config.factors.items()}
        if config.scenarios:
            counts["scenario"] = len(config.scenarios)
        if isinstance(config.truth, dict):
            counts["estimand"] = len(config.truth)
        counts["estimator"] = sum(
            math.prod(
                len(option)
                for stage in (entry, *(config.steps[name] for name in list_upstream_steps(config, entry)))
                for option in get_options(config, stage).values()
                if isinstance(option, list)
            )
            for entry in config.estimators.values()
        )
        return counts

    def _find_problems(self) -> Problems:
        config, labels = self.config, self._bindings.variants
        if config.baseline is not None and config.baseline not in labels:
            yield (
                ("baseline",),
                f"{config.baseline!r} is not an estimator; {format_suggestion(config.baseline, labels)}",
            )

    def _discover_estimands(self, stored: Design | None) -> list[str]:
        """Return the labels of the estimand axis, or none if the study has one unnamed estimand."""
        estimands = self._layout.discover_estimands(self._iterate_arguments, stored)
        labels = [estimand.label for estimand in estimands if estimand.label]
        if labels:
            grid.validate_grid_size(self._document, self._count_labels() | {"estimand": len(labels)})
        if problems := list(self._find_estimand_problems(estimands)):
            raise self._document.make_error(problems)
        return labels

    def _find_estimand_problems(self, estimands: Sequence[Estimand]) -> Problems:
        names = dict.fromkeys(
            name for estimand in estimands for name in (estimand.name, estimand.label) if name
        )
        for label, count in Counter(estimand.label for estimand in estimands).items():
            if count > 1:
                yield ("truth",), f"two estimands have the label {label}: rename one"
        if isinstance(self.config.null_value, dict):
            for name in self.config.null_value.keys() - names.keys():
                hint = format_suggestion(name, names) if names else "`truth` names none"
                yield ("null_value", name), f"{name!r} is not an estimand; {hint}"

    def _iterate_arguments(self) -> Iterator[dict[str, Any]]:
        """Yield each combination of a scenario's arguments and the factors' values."""
        factors = self.config.factors
        for scenario in self.config.scenarios.values() or [{}]:
            for values in itertools.product(*factors.values()):
                yield scenario | dict(zip(factors, values, strict=True))

    def _compute_exclusion_mask(self, design: Design) -> np.ndarray:
        return grid.compute_exclusion_mask(
            self._document,
            _get_axis_labels(design),
            self.config.exclude,
            collect_scenario_arguments(design.coordinates),
        )

    def build_design(self, stored: Design | None) -> Design:
        factors = self._get_factor_levels(stored)
        axes = {name: Axis(name, list(levels)) for name, levels in factors.items()}
        definitions: dict[Scope, Any] = {
            Scope("seed"): self.config.seed,
            Scope("vectorized"): self.config.block_size or False,
            Scope("code"): self._code.compute_digests(self.config.generate) | self._code.files,
        }
        for name, levels in factors.items():
            text_levels = {label: value for label, value in levels.items() if isinstance(label, str)}
            definitions |= {Scope(name, ((name, label),)): value for label, value in text_levels.items()}
        if scenarios := self._get_scenario_definitions(stored):
            axes["scenario"] = Axis(
                "scenario", list(scenarios), implied_label=_find_empty_scenario(scenarios)
            )
            definitions |= {
                Scope("scenario", (("scenario", name),)): arguments for name, arguments in scenarios.items()
            }
        if estimands := self._discover_estimands(stored):
            axes["estimand"] = Axis("estimand", estimands)
        axes["estimator"] = Axis("estimator", list(self._bindings.variants))
        definitions |= dict(self._iterate_estimator_definitions())
        definitions |= dict(self._iterate_type_definitions(factors))
        if stored:
            axes = _order_like_store(axes, stored)
        definitions = {scope: canonicalize(definition) for scope, definition in definitions.items()}
        coordinates = build_argument_coordinates(
            self.config.scenarios, _read_stored_scenarios(stored), self._bindings.get_default
        )
        return Design(axes, definitions, coordinates, dict(self._iterate_settings()))

    @property
    def _baseline(self) -> str:
        return self.config.baseline or next(iter(self._bindings.variants))

    def _iterate_settings(self) -> Iterator[tuple[Scope, Any]]:
        yield Scope("level"), self.config.level
        if "relative_precision" in self.config.metrics:
            yield Scope("baseline"), self._baseline
        for estimand, definition in self._layout.get_definitions().items():
            where = (("estimand", estimand.label),) if estimand.label else ()
            yield Scope("truth", where), definition
            yield (
                Scope("null_value", where),
                repr(float(self.config.get_null_value(estimand.label, estimand.name))),
            )

    def _get_factor_levels(self, design: Design | None) -> dict[str, dict[Label, Any]]:
        """Return each factor's values by label, with labels of the type that `design` has."""
        known = _get_axis_labels(design) if design else {}
        factors = self.config.factors
        return {name: _label_levels(name, values, known.get(name, ())) for name, values in factors.items()}

    def _get_scenario_definitions(self, stored: Design | None) -> dict[Label, Any]:
        """Return each scenario's definition. A config without scenarios selects the store's empty one."""
        if self.config.scenarios or stored is None or "scenario" not in stored.axes:
            return {
                name: self._bindings.get_scenario_definition(arguments)
                for name, arguments in self.config.scenarios.items()
            }
        return {_find_empty_scenario(_read_stored_scenarios(stored)): {}}

    def _iterate_estimator_definitions(self) -> Iterator[tuple[Scope, Any]]:
        """Yield each estimator's options and code, with those of its steps under their positions."""
        references = collect_references(self.config)
        for label, stages in self._bindings.variants.items():
            options, code = dict[str, Any](), dict[str, str]()
            for prefix, stage in _prefix_stages(stages):
                use = references[stage.location]
                # Recorded under the name that keys its random stream, so that a move or a rename is a change.
                digests, stream_name = (
                    dict(self._code.compute_digests(use)),
                    self._code.get_stream_name(use).partition(" ")[0],
                )
                digests[stream_name] = digests.pop(use.name)
                code |= {prefix + name: digest for name, digest in digests.items()}
                options |= {
                    prefix + name: value for name, value in self._bindings.get_stage_definition(stage).items()
                }
                if prefix:
                    options[f"{prefix}use"] = stream_name
            yield Scope("estimator", (("estimator", label),)), options
            yield Scope("code", (("estimator", label),)), code

    def _iterate_type_definitions(
        self, factors: Mapping[str, Mapping[Label, Any]]
    ) -> Iterator[tuple[Scope, Any]]:
        """Yield the argument types: an array and the equal list may give different results."""
        arguments: dict[tuple[str, Label], Mapping[str, Any]] = {
            (name, label): {name: value}
            for name, levels in factors.items()
            for label, value in levels.items()
        }
        arguments |= {("scenario", label): scenario for label, scenario in self.config.scenarios.items()}
        arguments |= {
            ("estimator", label): {
                prefix + name: value
                for prefix, stage in _prefix_stages(stages)
                for name, value in stage.options.items()
            }
            for label, stages in self._bindings.variants.items()
        }
        for where, values in arguments.items():
            if types := describe_types(values):
                yield Scope("argument_types", (where,)), types

    def list_cells(self, design: Design) -> list[Cell]:
        labels, factors = _get_axis_labels(design), self._get_factor_levels(design)
        inner_labels = list(
            itertools.product(*(labels[axis] for axis in ("estimand", "estimator") if axis in labels))
        )
        exclusion_masks = iter(self._compute_exclusion_mask(design).reshape(-1, len(inner_labels)).tolist())
        outer_axes = [axis for axis in labels if axis not in ("estimand", "estimator")]
        cells = []
        for combination in itertools.product(*(labels[axis] for axis in outer_axes)):
            is_excluded = next(exclusion_masks)
            if all(is_excluded):  # binding their functions would dominate the time of a sparse grid
                cells += [Cell((*combination, *inner), skip_reason=EXCLUDED_NOTE) for inner in inner_labels]
                continue
            selected = dict(zip(outer_axes, combination, strict=True))
            arguments = dict(self.config.scenarios.get(str(selected.pop("scenario", "")), {}))
            arguments |= {name: factors[name][label] for name, label in selected.items()}
            for cell, is_skipped in zip(
                self._iterate_cells(combination, arguments, labels), is_excluded, strict=True
            ):
                cells.append(replace(cell, skip_reason=EXCLUDED_NOTE) if is_skipped else cell)
        return cells

    def restore_cell(
        self, labels: Mapping[str, Label], design: Design, definitions: Mapping[Scope, Any]
    ) -> Cell | None:
        if "estimand" in labels and labels["estimand"] not in design.axes["estimand"].labels:
            return None
        factors, arguments = self._get_factor_levels(design), dict[str, Any]()
        outer_axes = [axis for axis in design.axes if axis not in ("estimand", "estimator")]
        for axis in sorted(outer_axes, key=lambda axis: axis != "scenario"):
            label = labels[axis]
            if axis == "scenario" and label in self.config.scenarios:
                arguments |= self.config.scenarios[str(label)]
            elif label in factors.get(axis, ()):
                arguments[axis] = factors[axis][label]
            else:
                stored = definitions.get(Scope(axis, ((axis, label),)), {} if axis == "scenario" else label)
                values = stored if axis == "scenario" else {axis: stored}
                # A stored definition is JSON, which loses the type of an array, a tuple or a key.
                if any(isinstance(value, list | dict) or is_object_label(value) for value in values.values()):
                    return None
                arguments |= values
        combination = tuple(labels[axis] for axis in outer_axes)
        axes = {axis: [label] for axis, label in labels.items()}
        [cell] = self._iterate_cells(combination, arguments, axes)
        return None if cell.skip_reason else cell

    def _iterate_cells(
        self, combination: tuple[Label, ...], arguments: Mapping[str, Any], labels: grid.Axes
    ) -> Iterator[Cell]:
        """Yield the cell of each estimand and estimator in one `combination` of the other labels."""
        generate = bind_generator(self._bindings, self.config.seed, arguments)
        calls = {
            str(label): self._bind_stages(str(label), arguments, generate) for label in labels["estimator"]
        }
        truths = self._layout.resolve_truths(arguments)
        for estimand_label in map(str, labels.get("estimand", [""])):
            truth = truths[estimand_label]
            null = self.config.get_null_value(estimand_label, truth.estimand.name)
            attributes = {"level": self.config.level, "null_value": null, "baseline": self._baseline}
            settings = canonicalize(
                {**attributes, "null_value": None if math.isnan(null) else null, "truth": truth.definition}
            )
            for label, (*steps, estimator) in calls.items():
                plan = CellPlan(
                    generate,
                    tuple(steps),
                    estimator,
                    (*combination, label),
                    truth.estimand,
                    truth.elements,
                    truth.per_replicate,
                )
                yield Cell(
                    (*combination, estimand_label, label) if estimand_label else (*combination, label),
                    generate.key,
                    CellSpec(plan, truth.fixed, attributes),
                    settings,
                    truth.skip_reason,
                    truth_digest=truth.definition if truth.per_replicate else "",
                )

    def _bind_stages(
        self, label: str, arguments: Mapping[str, Any], generate: SeededCall
    ) -> list[SeededCall]:
        """Return the calls of an estimator's steps, then its own. Each key derives from that of its input."""
        calls = [generate]
        for stage in self._bindings.variants[label]:
            invocation = self._bindings.bind_stage(stage, arguments)
            identity = self._code.get_stream_name(invocation.reference)
            role = ["step"] if stage.location[0] == "steps" else []
            calls.append(
                SeededCall(invocation, compute_digest(calls[-1].key, identity, invocation.definition, *role))
            )
        return calls[1:]


def _prefix_stages(stages: Sequence[Stage]) -> Iterator[tuple[str, Stage]]:
    """Yield each stage with the prefix of its entries in a definition. A step's name is only a label."""
    for position, stage in enumerate(stages, 1):
        yield f"step {position}: " if position < len(stages) else "", stage


def _label_levels(name: str, values: Sequence[Any], stored_labels: Sequence[Label]) -> dict[Label, Any]:
    """Return a factor's values by label. An axis has one type, so mixed values get string labels."""
    labels = [to_builtin(value) for value in values]
    stored_types = _get_label_types(stored_labels)
    if _get_label_types(labels) | stored_types in ({float}, {bool}):
        return {
            coerce_numbers(label, as_float=False): value for label, value in zip(labels, values, strict=True)
        }
    if stored_types - {str}:
        raise StoreConflictError(
            f"the store's factor {name} holds {'numbers' if float in stored_types else 'true or false'} "
            f"only, and cannot take the values {', '.join(map(format_label, values))}: use a new store"
        )
    return {format_label(value): value for value in values}


def _get_label_types(labels: Sequence[Any]) -> set[type]:
    return {float if type(label) is int else type(label) for label in labels}


def _get_axis_labels(design: Design) -> dict[str, Sequence[Label]]:
    return {name: axis.labels for name, axis in design.axes.items()}


def _read_stored_scenarios(stored: Design | None) -> dict[Label, Any]:
    """Return the definition of each stored scenario: its arguments, without those that equal a default."""
    if stored is None or "scenario" not in stored.axes:
        return {}
    labels = stored.axes["scenario"].labels
    return {label: stored.definitions.get(Scope("scenario", (("scenario", label),)), {}) for label in labels}


def _find_empty_scenario(scenarios: Mapping[Label, Any]) -> Label:
    """Return the label of the scenario without arguments, or else an unused label."""
    for label, arguments in scenarios.items():
        if not arguments:
            return label
    unused_label = "base"
    while unused_label in scenarios:
        unused_label += "_"
    return unused_label


def _order_like_store(axes: dict[str, Axis], stored: Design) -> dict[str, Axis]:
    if added := [name for name in axes if name not in stored.axes and name not in _BUILTIN_AXES]:
        raise StoreConflictError(
            f"the store was made without the factor {added[0]}, and cannot gain one. Vary {added[0]} under "
            "`scenarios`, beside an empty scenario for what is stored, or use a new store"
        )
    if dropped := [name for name in stored.axes if name not in axes and name not in _BUILTIN_AXES]:
        raise StoreConflictError(
            f"the store has the factor {dropped[0]}: give it at least one value, or use a new store"
        )
    if ("estimand" in axes) != ("estimand" in stored.axes):
        qualifier = "with" if "estimand" in stored.axes else "without"
        raise StoreConflictError(
            f"the store was made {qualifier} estimands under `truth`: do the same, or use a new store"
        )
    order = [*(name for name in stored.axes if name not in _BUILTIN_AXES), *_BUILTIN_AXES]
    return {name: axes[name] for name in order if name in axes}
