"""Extracts some functions from source files, with the imports, classes and constants that they reference.

Outside functions, comments are dropped and string literals are masked. Inside them, only literals bound to
a secret-like name are masked. No source is executed.
"""

import ast
import copy
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import PurePosixPath
from textwrap import dedent, indent
from typing import NamedTuple

from simstudy.engine.redaction.credentials import MASK, mask_credentials
from simstudy.engine.redaction.literals import find_secret_literals

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
# A line and a column.
Position = tuple[int, int]


class SourceFile(NamedTuple):
    """What a store records of a source file or notebook cell."""

    # Of the complete text, so that any change is detected.
    digest: str
    # The part that the study reaches, which may be empty.
    excerpt: str


def parse_statements(source: str) -> list[ast.stmt]:
    """Return the top-level statements of `source`, or none if it is not valid Python."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source).body
    except SyntaxError, ValueError:
        return []


def get_position(node: ast.stmt | ast.expr) -> Position:
    """Return the line and column at which `node` starts."""
    return node.lineno, node.col_offset


def extract_excerpts(
    sources: Mapping[str, str],
    references: Iterable[tuple[str, str]],
    functions: Mapping[str, set[Position]] | None = None,
) -> dict[str, str]:
    """Return the non-empty excerpts of `sources`, by path.

    Parameters
    ----------
    sources : mapping of str to str
        The text of each file, by path.
    references : iterable of (str, str)
        The module and name of each object to start from.
    functions : mapping of str to set of (int, int), optional
        The positions of exactly the functions to keep, by path. By default functions are followed by name.
    """
    selection = _Selection(sources, follow_functions=functions is None)
    for path, positions in (functions or {}).items():
        for statement in selection.statements[path]:
            selection.add_functions(path, statement, positions)
    for module, name in references:
        selection.add_import(module, name)
    return {
        path: _render_statements(nodes, sources[path]) for path, nodes in selection.nodes.items() if nodes
    }


def merge_excerpts(current: str, previous: str) -> str:
    """Append to `current` the statements of `previous` that bind other names."""
    bound = {name for statement in parse_statements(current) for name in _get_bound_names(statement)}
    others = [node for node in parse_statements(previous) if not bound.issuperset(_get_bound_names(node))]
    return "\n\n".join(filter(None, [current, _render_statements(others, previous)]))


class _Selection:
    def __init__(self, sources: Mapping[str, str], follow_functions: bool) -> None:
        self.statements = {path: parse_statements(text) for path, text in sources.items()}
        self.nodes: dict[str, list[ast.stmt | ast.expr]] = {path: [] for path in sources}
        self._follow_functions = follow_functions
        self._visited: set[tuple[str, str, str, bool]] = set()
        self._bindings: dict[tuple[str, str], list[ast.stmt]] = {}
        for path, statements in self.statements.items():
            for statement in statements:
                for name in _get_bound_names(statement):
                    self._bindings.setdefault((path, name), []).append(statement)

    def add_functions(self, path: str, node: ast.AST, positions: set[Position]) -> None:
        """Select the outermost functions at `positions` under `node`: a method with its class."""
        members: list[ast.stmt | ast.expr]
        match node:
            case ast.ClassDef(body=body):
                members = [*body]
            case ast.Assign([ast.Name()], ast.Lambda() as function):
                members = [function]
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda():
                members = [node]
            case _:
                members = []
        if any(isinstance(member, Function) and get_position(member) in positions for member in members):
            assert isinstance(node, ast.stmt | ast.expr)
            self._add_node(path, node)
        else:
            for child in ast.iter_child_nodes(node):
                self.add_functions(path, child, positions)

    def add_import(self, module: str, name: str, attribute: str = "", in_function: bool = True) -> None:
        """Select `name` in the files that `module` may mean. `__main__` may be any script or cell."""
        for path in self.statements:
            file = PurePosixPath(path)
            stem = file.parent.name if file.stem == "__init__" else file.stem
            if module.rpartition(".")[2] in (stem, "__main__"):
                self._add_name(path, name, attribute, in_function)

    def _add_name(self, path: str, name: str, attribute: str, in_function: bool) -> None:
        if (path, name, attribute, in_function) in self._visited:
            return
        self._visited.add((path, name, attribute, in_function))
        for statement in self._bindings.get((path, name), ()):
            if isinstance(statement, ast.Import | ast.ImportFrom):
                self._add_import_statement(path, statement, name, attribute, in_function)
            elif isinstance(statement, Function):
                # A function that only computes a constant may contain that constant's value.
                if self._follow_functions and in_function:
                    self._add_node(path, statement)
            elif in_function or not isinstance(statement, ast.ClassDef):
                self._add_node(path, statement)

    def _add_import_statement(
        self, path: str, statement: ast.Import | ast.ImportFrom, name: str, attribute: str, in_function: bool
    ) -> None:
        if statement not in self.nodes[path]:
            self.nodes[path].append(statement)
        for alias in statement.names:
            if (alias.asname or alias.name) == name:
                self.add_import(alias.name, attribute, "", in_function)
                if isinstance(statement, ast.ImportFrom) and statement.module:
                    self.add_import(statement.module, alias.name, attribute, in_function)

    def _add_node(self, path: str, node: ast.stmt | ast.expr) -> None:
        if node in self.nodes[path]:
            return
        self.nodes[path].append(node)
        children = list(ast.walk(node))
        local_names = {child.arg for child in children if isinstance(child, ast.arg)}
        local_names.update(_get_stored_names(node))
        attributes = {child.value: child.attr for child in children if isinstance(child, ast.Attribute)}
        in_function = isinstance(node, Function | ast.ClassDef)
        for child in children:
            if isinstance(child, ast.Name) and child.id not in local_names:
                self._add_name(path, child.id, attributes.get(child, ""), in_function)


def _get_stored_names(node: ast.AST) -> Iterator[str]:
    for child in ast.walk(node):
        if isinstance(child, ast.Name) and isinstance(child.ctx, ast.Store):
            yield child.id


def _get_bound_names(statement: ast.stmt) -> list[str]:
    match statement:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return [statement.name]
        case ast.Import() | ast.ImportFrom():
            return [alias.asname or alias.name.partition(".")[0] for alias in statement.names]
        case ast.Assign(targets):
            return [name for target in targets for name in _get_stored_names(target)]
        case ast.AnnAssign(target) | ast.AugAssign(target):
            return list(_get_stored_names(target))
    return []


class _StringMasker(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> ast.AST:
        match node:
            case ast.Constant(str() | bytes()) | ast.JoinedStr() | ast.TemplateStr():
                return ast.Constant(MASK)
        return self.generic_visit(node)


def _render_statements(nodes: Iterable[ast.stmt | ast.expr], source: str) -> str:
    text, previous_is_block = "", False
    for node in sorted(nodes, key=get_position):
        is_block = isinstance(node, Function | ast.ClassDef)
        if text and (is_block or previous_is_block):
            text += "\n"
        text += _render_node(node, source) + "\n"
        previous_is_block = is_block
    return mask_credentials(text)


def _render_node(node: ast.stmt | ast.expr, source: str) -> str:
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef():
            decorators = [f"@{_render_masked(decorator)}\n" for decorator in node.decorator_list]
            return "".join(decorators) + dedent(_mask_function_source(node, source))
        case ast.Lambda() | ast.Assign([ast.Name()], ast.Lambda()):
            text = ast.unparse(node)
            return _mask_function_source(ast.parse(text).body[0], text)
        case ast.ClassDef():
            header = copy.replace(node, body=[ast.Pass()])
            members = [member for member in node.body if not isinstance(member, ast.Expr)] or header.body
            body = indent(_render_statements(members, source).rstrip(), "    ")
            return _render_masked(header).removesuffix("    pass") + body
    return _render_masked(node)


def _mask_function_source(node: ast.stmt, source: str) -> str:
    """Return the lines of `node`, without decorators, with its secret literals masked."""
    # Column offsets count UTF-8 bytes.
    lines = source.encode().split(b"\n")[: node.end_lineno]
    literals = find_secret_literals(node)
    # A literal inside a masked f-string is replaced with it.
    nested = {child for literal in literals for child in ast.walk(literal) if child is not literal}
    for literal in sorted(literals.keys() - nested, key=get_position, reverse=True):
        if literal.lineno >= node.lineno:
            first, last = literal.lineno - 1, (literal.end_lineno or literal.lineno) - 1
            prefix, suffix = lines[first][: literal.col_offset], lines[last][literal.end_col_offset :]
            lines[first : last + 1] = [prefix + repr(MASK).encode() + suffix]
    return b"\n".join(lines[node.lineno - 1 :]).decode()


def _render_masked(node: ast.AST) -> str:
    return ast.unparse(_StringMasker().visit(copy.deepcopy(node)))
