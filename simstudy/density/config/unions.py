"""Discriminated unions for config values. Selecting the member first limits errors to that member."""

import operator
from collections.abc import Callable, Collection, Mapping
from functools import reduce
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Discriminator, Field, PlainValidator, Tag, WithJsonSchema

from simstudy.engine.config.fields import OneOrMore, describe_value, parse_choice
from simstudy.engine.errors import format_suggestion


def make_tagged_union(get_tag: Callable[[Any], str], types: Mapping[str, Any]) -> Any:
    """Return a union of `types`, discriminated by `get_tag`, which receives a validated model as a dict."""

    def format_tag(value: Any) -> str:
        return f"<{get_tag(dict(value) if isinstance(value, BaseModel) else value)}>"

    union = reduce(
        operator.or_, (Annotated[member_type, Tag(f"<{name}>")] for name, member_type in types.items())
    )
    return Annotated[union, Discriminator(format_tag)]


def make_keyed_union(key: str, config_types: Mapping[str, Any], user_type: Any) -> Any:
    """Return a union of `config_types`, selected by the value of `key`, and `user_type`, selected by `use`.

    A bare name is shorthand for `{key: name}`, and a code reference or a callable for `{use: reference}`.
    """

    def expand_shorthand(entry: Any) -> Any:
        if isinstance(entry, str) and ":" not in entry:
            entry = {key: entry}
        elif isinstance(entry, str) or callable(entry):
            entry = {"use": entry}
        if isinstance(entry, Mapping) and isinstance(entry.get(key), str):
            return {**entry, key: entry[key].strip().lower()}
        return entry

    def get_tag(entry: Any) -> str:
        if not isinstance(entry, Mapping):
            return "unknown"
        name = entry.get(key)
        if isinstance(name, str) and name in config_types:
            return name
        return "user" if "use" in entry else "unknown"

    def reject_entry(entry: Any) -> None:
        if isinstance(entry, Mapping) and key in entry:
            choices = format_suggestion(entry[key], config_types)
            raise ValueError(f"{key} {describe_value(entry[key])} is not known; {choices}")
        raise ValueError(
            f"requires `{key}`, or `use` for user-defined code; {format_suggestion('', config_types)}"
        )

    unknown = Annotated[Any, PlainValidator(reject_entry), WithJsonSchema({"type": "string"})]
    return Annotated[
        make_tagged_union(get_tag, {**config_types, "user": user_type, "unknown": unknown}),
        BeforeValidator(expand_shorthand),
    ]


def make_sweepable(option: Any) -> Any:
    """Return a type that accepts one `option`, or a non-empty list of them to sweep."""
    sweep = Annotated[OneOrMore[option], Field(min_length=1)]
    return make_tagged_union(
        lambda value: "sweep" if isinstance(value, list) else "single", {"single": option, "sweep": sweep}
    )


def make_choice_or(names: Collection[str], member_type: Any, is_member: Callable[[Any], bool]) -> Any:
    """Return a type that accepts `member_type` if `is_member(value)`, and otherwise one of `names`."""
    name = Annotated[
        str, PlainValidator(lambda value: parse_choice(value, names)), WithJsonSchema({"enum": list(names)})
    ]
    return make_tagged_union(
        lambda value: "other" if is_member(value) else "name", {"name": name, "other": member_type}
    )


def is_mapping(value: Any) -> bool:
    return isinstance(value, Mapping)


def is_not_name(value: Any) -> bool:
    """Return whether `value` is anything but a string that starts with a letter."""
    return not (isinstance(value, str) and value.strip()[:1].isalpha())
