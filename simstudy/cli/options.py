"""Arguments and options that several commands share."""

from typing import Annotated

import typer

from simstudy.engine.errors import InvalidArgumentError

StoreArgument = Annotated[str, typer.Argument(help="A store, or the config that names it.", metavar="STORE")]
Where = Annotated[
    list[str] | None,
    typer.Option(help="Only cells with this label, as in p=2. Repeatable.", metavar="KEY=VALUE"),
]


def parse_where(conditions: list[str] | None) -> dict[str, list[str]]:
    """Group KEY=VALUE conditions by key. A repeated key matches any of its values."""
    where: dict[str, list[str]] = {}
    for condition in conditions or ():
        key, separator, value = condition.partition("=")
        if not key.strip() or not separator:
            raise InvalidArgumentError(f"--where must be KEY=VALUE, such as p=2, got {condition!r}")
        where.setdefault(key.strip(), []).append(value)
    return where
