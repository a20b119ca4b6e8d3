"""Removes the values of module-level strings from messages and tracebacks."""

import ast
import re
from collections.abc import Iterable, Iterator, Mapping

from simstudy.engine.redaction.credentials import SECRET_NAME, mask_credentials
from simstudy.engine.redaction.excerpts import parse_statements
from simstudy.engine.redaction.literals import find_secret_literals

# Shorter strings are ordinary words, such as a column's name, unless their variable's name says otherwise.
MIN_STRING_LENGTH = 8
MIN_SECRET_LENGTH = 4

# The source lines under a traceback's frame that is not a named function, under a syntax error's location,
# and under a warning. They may be module-level statements.
_FRAME_SOURCE = re.compile(
    r'^(([ |]*)File "[^\n]*", line \d+(?:, in <\w+>)?\n)((?:\2  [^\n]*\n)+)', re.MULTILINE
)
_WARNING_SOURCE = re.compile(r"\A([^\n]*:\d+: \w+: ().*\n)(  [^\n]*\n)\Z", re.DOTALL)


def find_string_literals(source: str) -> Iterator[tuple[str, str]]:
    """Yield the variable's name and the value of each module-level or secret string literal."""
    pending: list[tuple[str, ast.AST]] = [("", statement) for statement in parse_statements(source)]
    while pending:
        name, node = pending.pop()
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda():
                pending += [
                    (secret_name, literal) for literal, secret_name in find_secret_literals(node).items()
                ]
            case ast.Subscript():
                pass
            case ast.Constant(str(value)) if name:
                yield name, value
            case ast.Assign([target, *_], assigned) | ast.AnnAssign(target, _, ast.expr() as assigned):
                pending.append((ast.unparse(target), assigned))
            case ast.keyword(str(keyword), argument):
                pending.append((f"{name}.{keyword}".lstrip("."), argument))
            case ast.Dict(keys, items) if name:
                for key, item in zip(keys, items, strict=True):
                    suffix = f".{key.value!s}" if isinstance(key, ast.Constant) else ""
                    pending.append((name + suffix, item))
            case _:
                pending += [(name, child) for child in ast.iter_child_nodes(node)]


class MessageMask:
    """Replaces each module-level string in a message by its variable's name, and masks URL credentials.

    Parameters
    ----------
    strings : iterable of (str, str)
        The name and value of each module-level string.
    excerpts : mapping of str to str
        The stored source text by path. A value that it shows anyway stays in messages.
    """

    def __init__(self, strings: Iterable[tuple[str, str]] = (), excerpts: Mapping[str, str] = {}) -> None:
        stored_text = "\n".join([*excerpts, *excerpts.values()])
        self._names: dict[str, str] = {}
        for name, value in strings:
            min_length = MIN_SECRET_LENGTH if SECRET_NAME.search(name) else MIN_STRING_LENGTH
            if len(value.strip()) >= min_length and value not in stored_text:
                # Exceptions such as KeyError show the repr, with its escapes.
                for variant in (value, repr(value)[1:-1]):
                    self._names.setdefault(mask_credentials(variant), name)
        self._values = sorted(self._names, key=len, reverse=True)

    def redact_text(self, text: str) -> str:
        """Return `text` with the strings and credentials masked."""
        # First, since replacing a base URL by its name would hide the credentials that follow it.
        text = mask_credentials(text)
        if values := [value for value in self._values if value in text]:
            pattern = rf"(?<![^\W_])(?:{'|'.join(map(re.escape, values))})(?![^\W_])"
            text = re.sub(pattern, lambda match: f"<{self._names[match[0]]}>", text)
        return text


def redact_traceback(text: str) -> str:
    """Mask URL credentials, and drop quoted module-level source that has a string literal or a comment."""

    def drop_source(match: re.Match[str]) -> str:
        return match[1] if re.search(r"""['"#]""", match[3]) else match[0]

    return mask_credentials(_WARNING_SOURCE.sub(drop_source, _FRAME_SOURCE.sub(drop_source, text)))
