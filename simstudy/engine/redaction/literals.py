"""Finds the string literals that source code binds to a secret-like name, such as `password`."""

import ast
from collections.abc import Iterator

from simstudy.engine.redaction.credentials import SECRET_NAME


def find_secret_literals(root: ast.AST) -> dict[ast.expr, str]:
    """Return each such literal under `root`, with the name that it is bound to."""
    return {
        literal: name
        for node in ast.walk(root)
        for name, value in _iterate_bindings(node)
        if SECRET_NAME.search(name)
        for literal in _iterate_literals(value)
    }


def _iterate_bindings(node: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    match node:
        case ast.arguments():
            parameters = [*node.posonlyargs, *node.args, *node.kwonlyargs]
            defaults = [*node.defaults, *node.kw_defaults]
            for parameter, default in zip(reversed(parameters), reversed(defaults), strict=False):
                if default:
                    yield parameter.arg, default
        case ast.Assign(targets, value):
            yield from ((ast.unparse(target), value) for target in targets)
        case (
            ast.AnnAssign(target, _, ast.expr() as value)
            | ast.AugAssign(target, _, value)
            | ast.NamedExpr(target, value)
        ):
            yield ast.unparse(target), value
        case ast.keyword(str(name), value) | ast.Call(_, [ast.Constant(str(name)), value]):
            # The call is a lookup with a default, such as `os.getenv("TOKEN", "…")`.
            yield name, value
        case ast.Dict(keys, values):
            for key, value in zip(keys, values, strict=True):
                if isinstance(key, ast.Constant):
                    yield str(key.value), value


def _iterate_literals(node: ast.AST) -> Iterator[ast.expr]:
    match node:
        case ast.Constant(str() | bytes()) | ast.JoinedStr() | ast.TemplateStr():
            yield node
        case ast.Subscript() | ast.Lambda():
            pass
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _iterate_literals(child)
