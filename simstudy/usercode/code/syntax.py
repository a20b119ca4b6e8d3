"""A function's syntax tree and bytecode, without its comments, docstrings, annotations and layout."""

import ast
import dis
import linecache
import warnings
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from types import CodeType, FunctionType
from typing import Any

_IGNORED_FIELDS = {"ctx", "kind", "type_comment", "annotation", "returns", "type_params", "is_lazy"}
_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


def get_source_text(function: FunctionType) -> str:
    """Return the file or notebook cell that defines a function, or "" if it is unavailable."""
    linecache.checkcache(function.__code__.co_filename)
    return "".join(linecache.getlines(function.__code__.co_filename, function.__globals__))


def normalize_function_ast(function: FunctionType) -> Any:
    """Return the syntax tree as JSON that no Python version changes, or else the bytecode."""
    definition = find_definition(function)
    return _serialize_ast(definition) if definition else _serialize_bytecode(function.__code__)


def find_definition(function: FunctionType) -> _Definition | None:
    """Return a function's node in its `get_source_text`, or None if that text does not define it."""
    code = function.__code__
    definitions, compiled = _parse_source(get_source_text(function))
    # The file may have been edited since it was imported: its text counts only if it gives this code.
    if _serialize_with_positions(code) not in compiled:
        return None
    candidates = definitions.get((code.co_firstlineno, code.co_name), [])
    return next((node for node in reversed(candidates) if _contains_code(node, code)), None)


def walk_code(code: CodeType) -> Iterator[CodeType]:
    """Yield `code` and every code object nested in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from walk_code(constant)


def _list_instructions(code: CodeType) -> list[dis.Instruction]:
    """Return the instructions of `code` and of its nested code objects."""
    instructions = (instruction for inner in walk_code(code) for instruction in dis.get_instructions(inner))
    return [instruction for instruction in instructions if instruction.opname != "EXTENDED_ARG"]


def find_global_names(code: CodeType) -> dict[str, bool]:
    """Map each global of `code`, sorted, to whether it is used other than as `name.attribute`."""
    used_directly: dict[str, bool] = {}
    for instruction, next_instruction in pairwise(_list_instructions(code)):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            for_attribute = next_instruction.opname == "LOAD_ATTR"
            used_directly[instruction.argval] = used_directly.get(instruction.argval) or not for_attribute
    return dict(sorted(used_directly.items()))


def find_keyword_names(code: CodeType) -> set[str]:
    """Return the strings in constant tuples, which include the keyword names of calls."""
    constants = (constant for inner in walk_code(code) for constant in inner.co_consts)
    return {
        item for value in constants if isinstance(value, tuple) for item in value if isinstance(item, str)
    }


def find_inner_imports(code: CodeType) -> Iterator[tuple[str, tuple[str, ...] | None, int]]:
    """Yield the name, `from` list and level of each import statement inside a function."""
    instructions = _list_instructions(code)
    for level, names, instruction in zip(instructions, instructions[1:], instructions[2:], strict=False):
        if instruction.opname == "IMPORT_NAME":
            yield instruction.argval, names.argval, level.argval


@lru_cache(maxsize=64)
def _parse_source(text: str) -> tuple[dict[tuple[int, str], list[_Definition]], set[str]]:
    """Return the definitions in `text` by first line and name, outermost first, and all its bytecode."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
            # A notebook compiles a cell statement by statement, which gives other bytecode.
            units = [tree, *(ast.Module([statement], []) for statement in tree.body)]
            modules = [compile(unit, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, True) for unit in units]
    except SyntaxError, ValueError:
        return {}, set()
    definitions: dict[tuple[int, str], list[_Definition]] = {}
    for node in ast.walk(tree):
        if isinstance(node, _Definition):
            line = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
            definitions.setdefault((line, getattr(node, "name", "<lambda>")), []).append(node)
    return definitions, {_serialize_with_positions(code) for module in modules for code in walk_code(module)}


def _contains_code(node: _Definition, code: CodeType) -> bool:
    """Return whether `node` spans the instructions of `code`, which distinguishes lambdas on one line."""
    if not isinstance(node, ast.Lambda):
        return True
    body = node.body
    start, end = (body.lineno, body.col_offset), (body.end_lineno or 0, body.end_col_offset or 0)
    return all(
        start <= (line, column) <= end
        for line, _, column, end_column in code.co_positions()
        if line and column and end_column
    )


def _serialize_ast(node: Any) -> Any:
    if isinstance(node, list):
        return [_serialize_ast(item) for item in node if not _is_noop_statement(item)]
    if isinstance(node, ast.Constant):
        return repr(node.value)
    if not isinstance(node, ast.AST):
        return node
    fields = {
        name: _serialize_ast(value) for name, value in ast.iter_fields(node) if name not in _IGNORED_FIELDS
    }
    if isinstance(node, ast.arg) and node.annotation and ast.unparse(node.annotation).strip("'") == "float":
        # The one annotation that has an effect: whole numbers then arrive as floats.
        fields["annotation"] = "float"
    # New Python versions add fields, which are empty for code that the old ones accept.
    return [type(node).__name__, {name: value for name, value in fields.items() if value not in (None, [])}]


def _is_noop_statement(node: Any) -> bool:
    return isinstance(node, ast.Pass) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))


def _serialize_with_positions(code: CodeType) -> str:
    return repr((code.co_firstlineno, list(code.co_positions()), _serialize_bytecode(code)))


def _serialize_bytecode(code: Any) -> Any:
    if isinstance(code, frozenset):
        return sorted(map(repr, code))
    if not isinstance(code, CodeType):
        return repr(code)
    instructions = [
        [instruction.opname, _serialize_bytecode(instruction.argval)]
        for instruction in dis.get_instructions(code)
        if instruction.opname != "NOP"
    ]
    counts = [code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount]
    return [counts, list(code.co_varnames), instructions, code.co_exceptiontable.hex()]
