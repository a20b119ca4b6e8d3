"""The config's `use:`, which is `file.py:name`, `package.module:name` or a Python object."""

import re
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator, ValidationInfo, WithJsonSchema

from simstudy.engine.config.fields import describe_value

REFERENCE_PATTERN = r"(.+\.py|\w+(?:\.\w+)*):(\w+(?:\.\w+)*)"


@dataclass(frozen=True)
class CodeReference:
    """The location of a user-defined object. Creating one runs no code; `CodeBundle.load_object` does.

    Pickling omits `python_object`, which reaches the workers in the `CodeBundle`.
    """

    module: str
    name: str
    # Distinguishes the Python objects of one config. It is 0 for a reference to a file or a module.
    serial: int = 0
    python_object: Any = field(default=None, compare=False, repr=False)

    def __str__(self) -> str:
        return self.name if self.serial else f"{self.module}:{self.name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return CodeReference, (self.module, self.name, self.serial)

    @property
    def is_file(self) -> bool:
        return self.module.endswith(".py")

    @property
    def stem(self) -> str:
        return PurePath(self.module).stem if self.is_file else self.module.rpartition(".")[2]


def is_reference(value: Any) -> bool:
    """Return whether a value that might also be a number or a built-in name is meant as code."""
    return callable(value) or isinstance(value, CodeReference) or (isinstance(value, str) and ":" in value)


def to_reference(value: Any, info: ValidationInfo) -> CodeReference:
    """Convert a config value to a reference, or raise ValueError."""
    if isinstance(value, CodeReference):
        return value
    if not (value is None or isinstance(value, str | int | float | list | dict)):
        name = getattr(value, "__name__", None) or f"<{type(value).__name__}>"
        return CodeReference(getattr(value, "__module__", None) or "", name, id(value), value)
    match = re.fullmatch(REFERENCE_PATTERN, value.strip()) if isinstance(value, str) else None
    if match is None:
        raise ValueError(f"should be file.py:name or package.module:name, not {describe_value(value)}")
    reference = CodeReference(match[1], match[2])
    if reference.is_file and info.context and not (info.context.directory / reference.module).is_file():
        raise ValueError(f"there is no file {info.context.directory / reference.module}")
    if "." in reference.stem:
        raise ValueError(f"Python cannot import {reference.module}: remove the extra dot from its name")
    return reference


CodeReferenceField = Annotated[
    CodeReference,
    PlainValidator(to_reference),
    PlainSerializer(lambda reference: f"{reference.module}:{reference.name}", return_type=str),
    WithJsonSchema({"type": "string", "pattern": f"^{REFERENCE_PATTERN}$"}),
]
