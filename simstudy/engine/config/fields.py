"""Pydantic field types that accept the usual ways of typing a value, and reject ambiguous ones."""

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetJsonSchemaHandler,
    WithJsonSchema,
    model_validator,
)

from simstudy.engine.config.supplied import to_config_data
from simstudy.engine.errors import format_suggestion

MAX_NAME_LENGTH = 200

Item = TypeVar("Item")


@dataclass(frozen=True)
class UnknownKey:
    """Replaces the value of an unknown key, so that the validation error can list the valid keys."""

    valid_keys: tuple[str, ...]


class ConfigModel(BaseModel):
    """A mapping in a config, with fixed keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _mark_unknown_keys(cls, data: Any) -> Any:
        if not isinstance(data, Mapping) or cls.model_config["extra"] == "allow":
            return data
        valid_keys = tuple(field.alias or name for name, field in cls.model_fields.items())
        return {key: value if key in valid_keys else UnknownKey(valid_keys) for key, value in data.items()}


def _parse_decimal(value: Any) -> Decimal:
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        raise ValueError(f"should be a number, not {describe_value(value)}")
    try:
        number = Decimal(value)
    except InvalidOperation:
        hint = ": write it without commas, as 0.5 or 20000" if "," in str(value) else ""
        raise ValueError(f"should be a number, not {describe_value(value)}{hint}") from None
    if not number.is_finite() or not math.isfinite(number):
        raise ValueError(f"should be a finite number, not {value}")
    return number


def describe_value(value: Any) -> str:
    """Describe an invalid value in YAML's terms, for an error message."""
    if isinstance(value, Mapping | list):
        return "a list" if isinstance(value, list) else "a mapping"
    if value is None:
        return "nothing"
    return str(value).lower() if isinstance(value, bool) else repr(value)


def parse_float(value: Any) -> float:
    """Parse a finite number, or its text. Raise `ValueError` for anything else, including booleans."""
    return float(_parse_decimal(value))


def parse_int(value: Any) -> int:
    """Parse an integer exactly, also from forms such as `1e6` and `2.0`."""
    number = _parse_decimal(value)
    if number != number.to_integral_value():
        raise ValueError(f"should be a whole number, not {value}")
    return int(number)


def parse_choice(value: Any, choices: Collection[str]) -> str:
    """Return the one of `choices` that equals `value`, ignoring case and surrounding whitespace."""
    name = value.strip().lower() if isinstance(value, str) else None
    if name is None or name not in choices:
        raise ValueError(f"{describe_value(value)} is not known; {format_suggestion(value, choices)}")
    return name


def make_choice_metadata(choices: Collection[str]) -> Any:
    """Return the metadata for `Annotated[str, *make_choice_metadata(choices)]`."""
    return (
        BeforeValidator(lambda value: parse_choice(value, choices)),
        WithJsonSchema({"enum": list(choices)}),
    )


def _validate_name(name: str) -> str:
    if not name.strip() or len(name) > MAX_NAME_LENGTH:
        raise ValueError(
            f"a name has 1 to {MAX_NAME_LENGTH} characters and is not blank, got {len(name)} characters"
        )
    if re.search(r"\[\w+=", name):
        raise ValueError(f"a name cannot contain `[option=`, which marks a sweep, got {name!r}")
    return name


def _validate_distinct(items: list[Any]) -> list[Any]:
    seen = set()
    for item in items:
        # The repr of a long array omits elements.
        if (text := repr(to_config_data(item))) in seen:
            raise ValueError(f"lists {item} twice")
        seen.add(text)
    return items


class _SingleItemSchema:
    """Extends a list's JSON Schema to accept a single item without brackets."""

    def __get_pydantic_json_schema__(self, schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        list_schema = handler(schema)
        return {"anyOf": [list_schema, list_schema["items"]]}


Real = Annotated[float, Field(strict=True), BeforeValidator(parse_float)]
Positive = Annotated[float, Field(gt=0), BeforeValidator(parse_float)]
Name = Annotated[str, AfterValidator(_validate_name)]
OneOrMore = Annotated[
    list[Item],
    BeforeValidator(lambda value: value if isinstance(value, list) else [value]),
    AfterValidator(_validate_distinct),
    _SingleItemSchema(),
]


def bounded_int(minimum: int, maximum: int) -> Any:
    """Return the metadata for `Annotated[int, *bounded_int(1, 64)]`. The bounds are inclusive."""

    def parse_bounded_int(value: Any) -> int:
        number = parse_int(value)
        if number < minimum:
            raise ValueError(f"should be at least {minimum}, not {number}")
        if number > maximum:
            raise ValueError(f"{value} exceeds the limit of {maximum:,}")
        return number

    schema = {"type": "integer", "minimum": minimum, "maximum": maximum}
    return BeforeValidator(parse_bounded_int), WithJsonSchema(schema)
