"""A config's raw data with its origin, so that any error can name a file, a line and a key."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode
from ruamel.yaml.reader import Reader

from simstudy.engine.config import syntax
from simstudy.engine.config.fields import UnknownKey
from simstudy.engine.config.supplied import to_config_data
from simstudy.engine.errors import ConfigError, format_suggestion

KeyPath = Sequence[str | int]


@dataclass(frozen=True)
class ConfigDocument:
    """An unvalidated config.

    Attributes
    ----------
    data : mapping
        The config as plain data.
    path : Path or None
        The YAML file, or None for a config passed as a mapping.
    tree : Node or None
        The file's YAML nodes, which have the line numbers.
    """

    data: Mapping[str, Any]
    path: Path | None = None
    tree: Node | None = None

    @property
    def directory(self) -> Path:
        """The directory that paths in the config are relative to."""
        return self.path.absolute().parent if self.path else Path.cwd()

    def validate_model[Model: BaseModel](self, model: type[Model]) -> Model:
        """Validate as `model`, with this document as context. Raise one `ConfigError` with all errors."""
        try:
            return model.model_validate(self.data, context=self)
        except ValidationError as error:
            problems = [(details["loc"], _format_validation_error(details)) for details in error.errors()]
            raise self.make_error(problems) from None

    def make_error(self, problems: Iterable[tuple[KeyPath, str]]) -> ConfigError:
        """Return an error with the line `file:line: key: message` for each key path and message."""
        entries = {(self._find_line(path), self._format_key(path), message) for path, message in problems}
        lines = []
        for line, key, message in sorted(entries):
            source = f"{self.path}:{line}: " if self.path else ""
            lines.append(f"{source}{key}: {message}" if key else source + message)
        return ConfigError("\n".join(lines))

    def _format_key(self, location: KeyPath) -> str:
        """Return the dotted key path, without the steps that pydantic adds for unions and implied lists."""
        key, value = "", self.data
        for position, step in enumerate(location):
            if isinstance(value, Mapping) and step in value:
                key, value = f"{key}.{step}", value[str(step)]
            elif isinstance(value, list) and isinstance(step, int) and step < len(value):
                key, value = f"{key}[{step}]", value[step]
            elif position == len(location) - 1 and isinstance(step, str) and step.isidentifier():
                key = f"{key}.{step}"
        return key.removeprefix(".")

    def _find_line(self, location: KeyPath) -> int:
        node, line = self.tree, 0
        for step in location:
            if isinstance(node, MappingNode):
                for key, value in node.value:
                    if key.value == str(step):
                        node, line = value, key.start_mark.line
            elif isinstance(node, SequenceNode) and isinstance(step, int) and step < len(node.value):
                node = node.value[step]
                line = node.start_mark.line
        return line + 1


def _format_validation_error(error: ErrorDetails) -> str:
    if isinstance(error["input"], UnknownKey):
        return f"unknown key; {format_suggestion(error['loc'][-1], error['input'].valid_keys)}"
    if error["type"] == "missing":
        return "this key is required"
    if error["type"] in ("model_type", "dict_type"):
        return "should be a mapping of keys to values"
    if error["type"] == "too_short":
        return f"needs at least {error['ctx']['min_length']} here"
    return re.sub(r"^(Value error, |Input )", "", error["msg"])


def read_document(source: str | os.PathLike[str] | Mapping[str, Any]) -> ConfigDocument:
    """Read a YAML file or wrap a mapping. Raise `ConfigError` if the file is unreadable or malformed."""
    if isinstance(source, Mapping):
        return ConfigDocument(to_config_data(source))
    path = Path(source)
    try:
        with path.open("rb") as file:
            content = file.read(syntax.MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{path}: cannot read the config: {error.strerror}") from None
    if len(content) > syntax.MAX_BYTES:
        raise ConfigError(f"{path}: is larger than the limit of {syntax.MAX_BYTES:,} bytes for a config")
    try:
        return _parse_yaml(content, path)
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        problem = "a tab: YAML indents with spaces" if "'\\t'" in str(error.problem) else error.problem
        context = f" ({error.context}, line {error.context_mark.line + 1})" if error.context_mark else ""
        raise ConfigError(f"{path}:{mark.line + 1}: {problem}{context}") from None
    except YAMLError as error:
        raise ConfigError(f"{path}: is not text in UTF-8 or UTF-16: {str(error).splitlines()[0]}") from None
    except syntax.ConfigLimitError as error:
        raise ConfigError(f"{path}: {error}") from None
    except RecursionError:
        raise ConfigError(f"{path}: is nested deeper than the limit of {syntax.MAX_DEPTH} levels") from None
    except ValueError as error:
        raise ConfigError(f"{path}: contains a value that YAML cannot parse: {error}") from None


def _parse_yaml(content: bytes, path: Path) -> ConfigDocument:
    yaml = YAML(typ="safe", pure=True)
    _raise_syntax_issues(
        path, syntax.find_no_break_spaces(content.decode(Reader(content).encoding or "utf-8"))
    )
    tree = yaml.compose(content)
    if not isinstance(tree, MappingNode):
        raise ConfigError(f"{path}:1: a config is a mapping of keys to values; `simstudy init` writes one")
    _raise_syntax_issues(path, syntax.find_syntax_issues(tree))
    return ConfigDocument(to_config_data(yaml.constructor.construct_document(tree)), path, tree)


def _raise_syntax_issues(path: Path, issues: list[syntax.SyntaxIssue]) -> None:
    if issues:
        raise ConfigError("\n".join(f"{path}:{line}: {message}" for line, message in issues))
