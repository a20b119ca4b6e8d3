"""Collects the source excerpts that a store may record, and the strings that must be masked in messages."""

import os
from collections.abc import Iterator, Mapping
from importlib.util import decode_source
from itertools import islice
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from simstudy.engine.hashing import compute_digest
from simstudy.engine.redaction.excerpts import Position, SourceFile, extract_excerpts, get_position
from simstudy.engine.redaction.messages import MessageMask, find_string_literals
from simstudy.usercode.code import syntax
from simstudy.usercode.code.fingerprint import DependencyGraph
from simstudy.usercode.code.reference import CodeReference
from simstudy.usercode.code.snapshot import Snapshot
from simstudy.usercode.code.workspace import Workspace

# Settings are small containers. Larger or deeper ones are data, and are not searched to their end.
_MAX_CONTAINER_ITEMS = 30
_MAX_CONTAINER_DEPTH = 3


def collect_sources(
    snapshot: Snapshot, workspace: Workspace, dependencies: Mapping[CodeReference, DependencyGraph]
) -> tuple[dict[str, SourceFile], MessageMask]:
    """Return the record of each source file or notebook cell by relative path, and the mask for messages."""
    texts = {
        snapshot.get_relative_path(path): _decode_source(content)
        for path, content in snapshot.contents.items()
        if path.suffix == ".py"
    }
    positions: dict[str, set[Position]] = {}
    for function in {function: None for graph in dependencies.values() for function in graph.functions}:
        if text := syntax.get_source_text(function):
            filename = function.__code__.co_filename
            if Path(filename).is_relative_to(workspace.root):
                path = Path(os.path.relpath(filename, workspace.directory)).as_posix()
            elif os.path.isfile(filename):
                path = snapshot.get_relative_path(filename)
            else:
                path = f"cell {compute_digest(text)[:8]}"
            texts.setdefault(path, text)
            if definition := syntax.find_definition(function):
                positions.setdefault(path, set()).add(get_position(definition))
    references = [
        (reference.stem, reference.name.partition(".")[0])
        for reference in dependencies
        if not reference.serial
    ]
    excerpts = extract_excerpts(texts, references, positions)
    strings = [
        string
        for graph in dependencies.values()
        for name, value in graph.variables
        for string in _find_strings(name, value, _MAX_CONTAINER_DEPTH)
    ]
    strings += [literal for text in texts.values() for literal in find_string_literals(text)]
    sources = {path: SourceFile(compute_digest(text), excerpts.get(path, "")) for path, text in texts.items()}
    return sources, MessageMask(strings, excerpts)


def _decode_source(content: bytes) -> str:
    try:
        return decode_source(content)
    except SyntaxError, UnicodeError:
        return content.decode(errors="replace")


def _find_strings(name: str, value: Any, depth: int) -> Iterator[tuple[str, str]]:
    """Yield the name and value of each string in a variable, such as one read from the environment."""
    if type(value) is str:
        yield name, value
    elif depth and not isinstance(value, FunctionType | ModuleType):
        if isinstance(value, list | tuple):
            items = ((f"{name}[{index}]", item) for index, item in enumerate(value))
        else:
            members = value if isinstance(value, dict) else getattr(value, "__dict__", {})
            items = ((f"{name}.{key}", item) for key, item in members.items() if str(key)[:1] != "_")
        for item_name, item in islice(items, _MAX_CONTAINER_ITEMS):
            yield from _find_strings(item_name, item, depth - 1)
