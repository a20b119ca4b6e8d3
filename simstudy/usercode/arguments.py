"""Binding config values to the parameters of user-defined functions.

A function receives the object that the user supplied. Definitions and random streams depend on its plain data
alone, so an array has the stream of the equal list.

`1` and `1.0` are one value, so they must reach a function as one type: a whole number arrives as an int,
unless the parameter is annotated `float` or has a float as its default.
"""

import copy
import dis
import inspect
import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, BeforeValidator, PlainSerializer

from simstudy.engine.config.supplied import get_supplied, to_config_data
from simstudy.engine.errors import UserCodeError
from simstudy.engine.hashing import canonicalize, is_pandas_object, to_builtin
from simstudy.engine.labels import format_label
from simstudy.usercode.call import get_parameters
from simstudy.usercode.objects import wrap_objects
from simstudy.usercode.values import IMMUTABLE_TYPES, rebuild_sequence

# From this magnitude on every float is integral, and NumPy has no integer type to hold it.
_INTEGER_LIMIT = 2**63


def restore_options(entry: Any, fields: Collection[str]) -> Any:
    """Return a config entry whose keys other than `fields` have their values as the user supplied them."""
    if not isinstance(entry, Mapping):
        return entry
    supplied = get_supplied(entry)
    return {key: value if key in fields else supplied[key] for key, value in entry.items()}


def expand_sweep(value: Any) -> Any:
    """Convert the sequence that a factor or an option sweeps to a list. The rows of a matrix stay arrays."""
    if is_pandas_object(value):
        raise ValueError(
            f"a {type(value).__name__} could be one value or values to sweep: pass it whole as "
            '{"value": …}, or give a list of values'
        )
    if isinstance(value, np.ndarray) and value.ndim > 0:
        return value.tolist() if value.ndim == 1 else list(value)
    return list(value) if isinstance(value, list | tuple | range) else value


def parse_argument(value: Any) -> Any:
    """Unwrap `{value: …}`, and raise ValueError unless the value can be recorded as JSON data."""
    if isinstance(value, Mapping) and set(value) == {"value"}:
        value = value["value"]
    _validate_serializable(value)
    return value


def validate_sweep(values: list[Any]) -> list[Any]:
    """Return `values`, or raise ValueError if it is empty or two of them have the same label."""
    if not values:
        raise ValueError("needs at least one value")
    labels: set[str] = set()
    for label in map(format_label, values):
        if label in labels:
            raise ValueError(f"lists {label} twice")
        labels.add(label)
    return values


def _validate_option(option: Any) -> Any:
    for value in validate_sweep(option) if isinstance(option, list) else [option]:
        parse_argument(value)
    return option


# Config fields: one value that is passed to a function, and one value or a list of values to sweep.
Argument = Annotated[
    Any, BeforeValidator(wrap_objects), AfterValidator(parse_argument), PlainSerializer(to_config_data)
]
Option = Annotated[
    Any,
    BeforeValidator(wrap_objects),
    BeforeValidator(expand_sweep),
    AfterValidator(_validate_option),
    PlainSerializer(to_config_data),
]


def _validate_serializable(value: Any) -> None:
    value = to_builtin(value)
    if isinstance(value, Mapping) and len(set(map(str, value))) < len(value):
        raise ValueError(f"has keys that are equal as text, which a store cannot tell apart: {list(value)}")
    if isinstance(value, Mapping | list | tuple):
        for item in _get_items(value):
            _validate_serializable(item)
    elif isinstance(value, float) and math.isnan(value):
        raise ValueError("cannot be NaN")
    elif not (value is None or isinstance(value, int | float | str)):
        raise ValueError(
            f"should be a number, text, true or false, or a list, array or mapping of those, not a "
            f"{type(value).__name__}: give a name here, and look the object up in the function"
        )


def _get_items(container: Any) -> Iterable[Any]:
    return container.values() if isinstance(container, Mapping) else container


def coerce_numbers(value: Any, as_float: bool) -> Any:
    """Apply the rule for whole numbers. Containers keep their type and order, and arrays their dtype."""
    if isinstance(value, Mapping):
        # A copy keeps a subclass's state, such as a defaultdict's factory.
        mapping = copy.copy(value) if isinstance(value, dict) else {}
        for key, item in value.items():
            mapping[key] = coerce_numbers(item, as_float)
        return mapping
    if isinstance(value, list | tuple):
        return rebuild_sequence(value, (coerce_numbers(item, as_float) for item in value))
    if as_float and isinstance(value, np.integer):
        return float(value)
    if isinstance(value, bool) or not isinstance(value, int | float):
        return value
    if as_float or abs(value) >= _INTEGER_LIMIT:
        return value if isinstance(value, float) else float(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def make_number_type_error(reference: object, name: str, value: Any) -> UserCodeError:
    """Return the error for an argument whose whole numbers give different results as ints and as floats."""
    return UserCodeError(
        f"{reference} gives different results for {name}={value} and "
        f"{name}={coerce_numbers(value, as_float=True)}, which a config does not distinguish: "
        f"annotate the parameter as `{name}: float` or `{name}: int`"
    )


def may_read_kwargs(function: Any) -> bool:
    """Return False only for a plain function whose bytecode cannot read a `**kwargs` parameter."""
    if not inspect.isfunction(function):
        return True
    name = inspect.getargs(function.__code__).varkw
    # An instruction that loads two variables has a tuple of their names.
    operands = (instruction.argval for instruction in dis.get_instructions(function))
    return name is not None and any(
        item in (name, "locals", "vars")
        for operand in operands
        for item in (operand if isinstance(operand, tuple) else [operand])
        if isinstance(item, str)
    )


def contains_float(value: Any) -> bool:
    """Return whether `value` is a float or a container with one at any depth."""
    if isinstance(value, Mapping | list | tuple):
        return any(map(contains_float, _get_items(value)))
    return isinstance(value, float)


def describe_type(value: Any) -> str:
    """Describe what a value's plain data omits: container types, dtypes and keys. Empty for a scalar."""
    if type(value) in IMMUTABLE_TYPES or isinstance(value, np.str_):
        return ""
    name = type(value).__name__
    if isinstance(value, np.ndarray):
        return f"{name}[{value.dtype}, {value.shape}]"
    if is_pandas_object(value):
        return f"{name}[{', '.join(map(str, value.dtypes if value.ndim == 2 else [value.dtype]))}]"
    if isinstance(value, Mapping):
        items = [f"{to_builtin(key)!r} {describe_type(item)}".strip() for key, item in value.items()]
    elif isinstance(value, list | tuple):
        items = [describe_type(item) for item in value]
    else:
        items = []
    return f"{name}[{', '.join(items)}]" if any(items) else name


def describe_types(arguments: Mapping[str, Any]) -> dict[str, str]:
    """Return `describe_type` of each argument that is not a plain scalar."""
    return {name: text for name, value in arguments.items() if (text := describe_type(value))}


def _are_identical(left: Any, right: Any) -> bool:
    """Compare values and types at every depth, so that True differs from 1."""
    return repr(left) == repr(right)


@dataclass(frozen=True)
class Signature:
    """The parameters that a function takes by name, besides `rng` and an estimator's data."""

    named: Mapping[str, inspect.Parameter]
    # Whether it has `**kwargs`, or no signature to inspect.
    accepts_kwargs: bool

    @classmethod
    def from_function(cls, function: Any, takes_data: bool = False) -> Signature:
        """Inspect `function`. With `takes_data`, its first parameter other than `rng` is omitted."""
        all_parameters = get_parameters(function)
        parameters = [parameter for parameter in all_parameters.values() if parameter.name != "rng"]
        has_kwargs = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
        if takes_data:
            parameters = parameters[1:]
        kinds = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
        named = {parameter.name: parameter for parameter in parameters if parameter.kind in kinds}
        return cls(named, has_kwargs or (takes_data and not all_parameters))

    @property
    def required(self) -> list[str]:
        """The names of the parameters without a default."""
        return [name for name, parameter in self.named.items() if parameter.default is parameter.empty]

    def select_parameters(self, names: Collection[str]) -> Signature:
        """Return the signature restricted to `names`."""
        named = {name: parameter for name, parameter in self.named.items() if name in names}
        return Signature(named, self.accepts_kwargs)

    def has_default(self, name: str) -> bool:
        return name in self.named and self.named[name].default is not inspect.Parameter.empty

    def bind(self, available: Mapping[str, Any], include_all: bool = False) -> dict[str, Any]:
        """Return the `available` arguments that the function names, or all, as it receives them."""
        names = (name for name in sorted(available) if include_all or name in self.named)
        return {name: coerce_numbers(available[name], self._expects_float(name)) for name in names}

    def select_arguments(self, available: Mapping[str, Any], include_all: bool = False) -> dict[str, Any]:
        """Return the arguments of `bind` as JSON data for a definition, without those equal to a default."""
        canonical = {
            name: canonicalize(value)
            for name, value in available.items()
            if include_all or name in self.named
        }
        arguments = self.bind(canonical, include_all=True)
        return {name: value for name, value in arguments.items() if not self._is_default(name, value)}

    def is_type_ambiguous(self, name: str, value: Any) -> bool:
        """Return whether `value` arrives with ints in it, for a parameter that is not annotated `int`."""
        parameter = self.named.get(name)
        if self._expects_float(name) or (parameter and parameter.annotation in (int, "int")):
            return False
        return not _are_identical(coerce_numbers(value, as_float=False), coerce_numbers(value, as_float=True))

    def list_ambiguous_options(self, options: Mapping[str, Any]) -> list[str]:
        """Return the `options` that are written with floats, arrive with ints and are not the default."""
        return [
            name
            for name in self.select_arguments(options, include_all=True)
            if contains_float(options[name]) and self.is_type_ambiguous(name, options[name])
        ]

    def _expects_float(self, name: str) -> bool:
        parameter = self.named.get(name)
        if parameter is None:
            return False
        return parameter.annotation in (float, "float") or type(parameter.default) is float

    def _is_default(self, name: str, value: Any) -> bool:
        return name in self.named and _are_identical(self.named[name].default, value)
