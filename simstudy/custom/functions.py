"""Binding a study's factors, scenarios and options to its functions' parameters."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from simstudy.custom.config import CustomConfig
from simstudy.custom.steps import get_options, list_upstream_steps
from simstudy.engine.config.document import KeyPath
from simstudy.engine.errors import format_suggestion
from simstudy.engine.labels import expand_sweep, format_label
from simstudy.usercode.arguments import (
    Signature,
    coerce_numbers,
    contains_float,
    may_read_kwargs,
    parse_argument,
)
from simstudy.usercode.call import get_parameters
from simstudy.usercode.code import CodeBundle, CodeReference
from simstudy.usercode.metrics import collect_metric_references, list_user_metric_names

Problems = Iterator[tuple[KeyPath, str]]
# The config's sections whose functions take the data, or a step's result, first.
_ANALYSIS_SECTIONS = ("steps", "estimators")


@dataclass(frozen=True)
class Invocation:
    """A function with the arguments that it gets in one cell."""

    reference: CodeReference
    arguments: dict[str, Any]
    # Arguments that arrive as ints, although the config writes some of their values as floats.
    ambiguous_arguments: tuple[str, ...]
    # The arguments as plain data and without defaults, which keys the random stream.
    definition: dict[str, Any]

    def with_float_argument(self, name: str) -> Invocation:
        """Return a copy in which the whole numbers of the argument `name` are floats."""
        return replace(
            self, arguments=self.arguments | {name: coerce_numbers(self.arguments[name], as_float=True)}
        )


@dataclass(frozen=True)
class Stage:
    """A step or an estimator, by the key path of its `use`, with one combination of its options."""

    location: KeyPath
    options: dict[str, Any]


def collect_references(config: CustomConfig) -> dict[KeyPath, CodeReference]:
    """Return the generator, truth functions, steps and estimators, by their key paths in the config."""
    truths = {("truth", name) if name else ("truth",): truth for name, truth in config.truths.items()}
    return {
        ("generate",): config.generate,
        **{location: truth for location, truth in truths.items() if isinstance(truth, CodeReference)},
        **{("steps", name, "use"): entry.use for name, entry in config.steps.items()},
        **{("estimators", name, "use"): entry.use for name, entry in config.estimators.items()},
    }


class FunctionBindings:
    """Decides which arguments each function of a study receives.

    `variants` has, for each label on the estimator axis, its steps in order and then the estimator.
    """

    def __init__(self, config: CustomConfig, code: CodeBundle) -> None:
        self._config, self._code = config, code
        self._references = collect_references(config)
        self._signatures = {location: self._inspect_signature(location) for location in self._references}
        self._argument_paths: dict[str, KeyPath] = {name: ("factors", name) for name in config.factors}
        self._float_names = {name for name, values in config.factors.items() if contains_float(values)}
        for scenario, arguments in config.scenarios.items():
            self._argument_paths = {
                name: ("scenarios", scenario, name) for name in arguments
            } | self._argument_paths
            self._float_names |= {name for name, value in arguments.items() if contains_float(value)}
        self.variants = {
            label: stages for name in config.estimators for label, stages in self._expand_entry(name)
        }

    def _expand_entry(self, entry: str) -> Iterator[tuple[str, list[Stage]]]:
        """Yield each combination of the options of an estimator and of its steps."""
        steps = list_upstream_steps(self._config, self._config.estimators[entry])
        locations = [*(("steps", step, "use") for step in steps), ("estimators", entry, "use")]
        options: dict[str, Any] = {}
        label_keys: dict[tuple[KeyPath, str], str] = {}
        for location in reversed(locations):
            for name, value in self._get_options(location).items():
                key = name
                while key in options:
                    key = re.sub(r"\W", "_", f"{location[1]}_{key}")
                options[key], label_keys[location, name] = value, key
        for label, selected in expand_sweep(entry, options):
            yield (
                label,
                [
                    Stage(
                        location,
                        {
                            name: parse_argument(selected[label_keys[location, name]])
                            for name in self._get_options(location)
                        },
                    )
                    for location in locations
                ],
            )

    def _get_options(self, location: KeyPath) -> dict[str, Any]:
        return get_options(self._config, getattr(self._config, str(location[0]))[location[1]])

    def is_per_replicate(self, name: str) -> bool:
        """Return whether the truth `name` is a function of each replicate's data."""
        signature = self._signatures.get(("truth", name) if name else ("truth",))
        return signature is not None and "data" in signature.named and "data" not in self._argument_paths

    def get_default(self, name: str) -> Any:
        """Return the default of the first function that has one for the argument `name`, or None."""
        signatures = (signature for signature in self._signatures.values() if signature.has_default(name))
        return next((signature.named[name].default for signature in signatures), None)

    def get_annotated_types(self, name: str) -> set[type]:
        """Return those of `int` and `float` with which any function annotates its parameter `name`."""
        signatures = (signature for signature in self._signatures.values() if name in signature.named)
        annotations = [signature.named[name].annotation for signature in signatures]
        return {kind for kind in (int, float) if kind in annotations or kind.__name__ in annotations}

    def _inspect_signature(self, location: KeyPath) -> Signature:
        reference = self._references[location]
        signature = Signature.from_function(
            self._code.load_object(reference), takes_data=location[0] in _ANALYSIS_SECTIONS
        )
        if location[0] in _ANALYSIS_SECTIONS and not self._code.loaded.dependencies[reference].functions:
            # A library's optional parameter is not meant by a factor that happens to share its name.
            return signature.select_parameters({*signature.required, *self._get_options(location)})
        return signature

    def bind_generator(self, arguments: Mapping[str, Any]) -> Invocation:
        return self._make_invocation(("generate",), arguments, self._float_names)

    def bind_truth(self, estimand: str, arguments: Mapping[str, Any]) -> Invocation:
        location = ("truth", estimand) if estimand else ("truth",)
        return self._make_invocation(location, arguments, self._float_names)

    def bind_stage(self, stage: Stage, arguments: Mapping[str, Any]) -> Invocation:
        location = stage.location
        float_names = {name for name, option in self._get_options(location).items() if contains_float(option)}
        named = {name: value for name, value in arguments.items() if name in self._signatures[location].named}
        return self._make_invocation(
            location, named | self._get_stage_arguments(stage), float_names | self._float_names
        )

    def get_stage_definition(self, stage: Stage) -> dict[str, Any]:
        """Return the JSON data of a stage's options."""
        signature = self._signatures[stage.location]
        # An option that overrides a factor changes the results even where it equals the default.
        overrides = {name: value for name, value in stage.options.items() if name in self._argument_paths}
        return overrides | signature.select_arguments(self._get_stage_arguments(stage), include_all=True)

    def _get_stage_arguments(self, stage: Stage) -> dict[str, Any]:
        """Return a stage's options, and the study's `level` and `null_value` if it requires them."""
        required = self._signatures[stage.location].required
        return {name: value for name, value in self._settings.items() if name in required} | stage.options

    @property
    def _settings(self) -> dict[str, Any]:
        null = self._config.null_value
        return {"level": self._config.level, **({} if null is None else {"null_value": null})}

    def _make_invocation(
        self, location: KeyPath, available: Mapping[str, Any], float_names: set[str]
    ) -> Invocation:
        signature = self._signatures[location]
        include_all = signature.accepts_kwargs or location[0] in _ANALYSIS_SECTIONS
        arguments = signature.bind(available, include_all)
        definition = signature.select_arguments(available, include_all)
        ambiguous_arguments = (
            name
            for name in definition
            if name in float_names and signature.is_type_ambiguous(name, arguments[name])
        )
        return Invocation(self._references[location], arguments, tuple(ambiguous_arguments), definition)

    def get_scenario_definition(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Return a scenario's arguments, without those that equal every function's default."""
        used_names = set(self.bind_generator(arguments).definition)
        used_names.update(*(signature.select_arguments(arguments) for signature in self._signatures.values()))
        return {name: value for name, value in arguments.items() if name in used_names}

    def find_problems(self) -> Problems:
        """Yield the key path and message of each mismatch between the config and the signatures."""
        for location, reference in self._references.items():
            function = self._code.load_object(reference)
            if not callable(function):
                yield location, f"{reference} is not a function"
            elif location[0] in _ANALYSIS_SECTIONS:
                yield from self._find_stage_problems(location)
            elif location[0] == "truth" and self.is_per_replicate("".join(map(str, location[1:]))):
                yield from self._find_missing_arguments(location, {"data"})
            else:
                yield from self._find_missing_arguments(
                    location, {"replicates"} if self._is_vectorized(location) else set()
                )
        yield from self._find_argument_problems()

    def _is_vectorized(self, location: KeyPath) -> bool:
        return location == ("generate",) and bool(self._config.block_size)

    def _find_missing_arguments(self, location: KeyPath, provided: set[str]) -> Problems:
        signature, reference = self._signatures[location], self._references[location]
        if self._is_vectorized(location) and "replicates" not in signature.named:
            yield location, f"with `vectorized`, {reference} needs a parameter `replicates`: how many to draw"
        for name in signature.required:
            incomplete_scenarios = [
                label for label, scenario in self._config.scenarios.items() if name not in scenario
            ]
            if (
                name in provided
                or name in self._config.factors
                or (name in self._argument_paths and not incomplete_scenarios)
            ):
                continue
            if name in self._argument_paths:
                yield (
                    ("scenarios", incomplete_scenarios[0]),
                    f"{reference} needs {name}: give it here, or give it a default",
                )
            else:
                hint = format_suggestion(name, ["rng", *self._argument_paths, *sorted(provided)])
                yield location, f"{reference} needs {name}, which the config does not give; {hint}"

    def _find_stage_problems(self, location: KeyPath) -> Problems:
        signature, reference = self._signatures[location], self._references[location]
        if set(get_parameters(self._code.load_object(reference))) == {"rng"}:
            yield location, f"{reference} needs a parameter for the data"
        yield from self._find_missing_arguments(location, {*self._get_options(location), *self._settings})
        for name in self._settings.keys() & signature.named.keys() - self._get_options(location).keys():
            default, setting = signature.named[name].default, self._settings[name]
            # A `level` that is a whole number is a wavelet's or a tree's.
            is_same_type = type(default) is float or (name == "null_value" and type(default) is int)
            if is_same_type and not isinstance(setting, dict) and default != setting:
                yield (
                    location,
                    f"{reference} has {name}={default}, but the study's {name} is {setting:g}: remove that "
                    f"default to use the study's, or give this entry its own `{name}`",
                )
        generate_parameters = self._list_generator_arguments()
        for name in signature.named.keys() - self._get_options(location).keys():
            if name in generate_parameters and self._is_default_ambiguous(signature, name):
                yield location, self._describe_ambiguous_default(location, name)
        for name in self._get_options(location):
            if name in self._argument_paths and name not in generate_parameters:
                yield (
                    (*location[:2], name),
                    f"{name} is also in {self._argument_paths[name][0]}: keep one",
                )
            elif name == "rng" or (name not in signature.named and not signature.accepts_kwargs):
                named = Signature.from_function(self._code.load_object(reference), takes_data=True).named
                hint = f"; {format_suggestion(name, named)}" if named else ""
                yield (*location[:2], name), f"{reference} takes no option {name}{hint}"

    def _list_generator_arguments(self) -> set[str]:
        """Return the names that `generate` may use: its parameters, and all others if it reads `**kwargs`."""
        signature = self._signatures["generate",]
        if signature.accepts_kwargs and may_read_kwargs(self._code.load_object(self._config.generate)):
            return {*signature.named, *self._argument_paths}
        return set(signature.named)

    def _describe_ambiguous_default(self, location: KeyPath, name: str) -> str:
        default, section = self._signatures[location].named[name].default, self._argument_paths[name][0]
        recipient, remedy = "`generate`", "remove that default"
        if name not in self._signatures["generate",].named:
            recipient = "the `**kwargs` of `generate`"
            if (
                any(name not in scenario for scenario in self._config.scenarios.values())
                and section != "factors"
            ):
                remedy = f"add the parameter `{name}={default!r}` to `generate`"
        return (
            f"{self._references[location]} has the default {name}={default!r}, and {name} is also in "
            f"{section} for {recipient}: {remedy} to receive the same value, or keep the default with the "
            f"option `{name}: {format_label(default)}` in this {str(location[0])[:-1]}'s entry"
        )

    def _is_default_ambiguous(self, signature: Signature, name: str) -> bool:
        """Return whether a value that `generate` receives would replace an estimator's default."""
        if not signature.has_default(name):
            return False
        if name in self._config.factors:
            values = self._config.factors[name]
        else:
            # Scenarios that omit an argument need the same default in every function that shares it.
            scenarios = self._config.scenarios.values()
            values = [arguments[name] for arguments in scenarios if name in arguments]
            parameter = self._signatures["generate",].named.get(name)
            if parameter and format_label(parameter.default) == format_label(signature.named[name].default):
                return False
        return any(format_label(value) != format_label(signature.named[name].default) for value in values)

    def _find_argument_problems(self) -> Problems:
        """Find name clashes, and unused factors, which would give the same study under several labels."""
        for scenario, arguments in self._config.scenarios.items():
            for name in arguments.keys() & self._config.factors.keys():
                yield ("scenarios", scenario, name), f"{name} is also a factor: keep one"
        for name in self._config.factors.keys() & set(list_user_metric_names(self._config.metrics)):
            yield ("factors", name), f"{name} is also a metric: choose another name"
        named = {name for signature in self._signatures.values() for name in signature.named}
        for reference in collect_metric_references(self._config.metrics).values():
            named.update(Signature.from_function(self._code.load_object(reference), takes_data=True).required)
        if not self._signatures["generate",].accepts_kwargs:
            for name in self._argument_paths.keys() - named:
                hint = f"; {format_suggestion(name, sorted(named))}" if named else ""
                yield self._argument_paths[name], f"no function has a parameter {name}{hint}"
