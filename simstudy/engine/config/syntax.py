"""Detects valid YAML that is probably a typing error, and YAML that exceeds the size limits."""

import re
from collections.abc import Iterator
from itertools import pairwise

from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

MAX_BYTES = 1 << 20
MAX_VALUES = 200_000
MAX_DEPTH = 30
# In a list without spaces, a larger ratio between neighbours may be one number with a thousands separator.
MAX_UNSPACED_RATIO = 20

# A line number and a message.
SyntaxIssue = tuple[int, str]
_INTENDED_LITERALS = {"yes": "true", "on": "true", "no": "false", "off": "false", "none": "null"}


class ConfigLimitError(Exception):
    """A YAML tree exceeds `MAX_DEPTH` or `MAX_VALUES`."""


def walk_nodes(root: Node) -> Iterator[Node]:
    """Yield each node once for each alias to it, so that exponential expansion or a cycle hits a limit."""
    pending, count = [(root, 0)], 0
    while pending:
        node, depth = pending.pop()
        count += 1
        if depth > MAX_DEPTH:
            raise ConfigLimitError(f"is nested deeper than the limit of {MAX_DEPTH} levels")
        if count > MAX_VALUES:
            raise ConfigLimitError(
                f"expands beyond the limit of {MAX_VALUES:,} values: use fewer aliases, or a grid"
            )
        yield node
        if isinstance(node, SequenceNode):
            pending += [(item, depth + 1) for item in node.value]
        elif isinstance(node, MappingNode):
            pending += [(item, depth + 1) for pair in node.value for item in pair]


def find_syntax_issues(root: Node) -> list[SyntaxIssue]:
    """Return the probable typing errors under `root`, sorted by line."""
    issues: list[SyntaxIssue] = []
    for node in dict.fromkeys(walk_nodes(root)):
        if isinstance(node, SequenceNode) and node.flow_style:
            issues += _find_split_numbers(node)
        elif isinstance(node, MappingNode):
            issues += _find_invalid_keys(node)
        issues += _find_ambiguous_words(node)
    for section in _get_values(root):
        for entry in _get_values(section):
            issues += _find_empty_options(entry)
    return sorted(set(issues))


def _get_values(node: Node) -> list[Node]:
    """Return the items of a sequence or the values of a mapping."""
    if isinstance(node, MappingNode):
        return [value for _, value in node.value]
    return list(node.value) if isinstance(node, SequenceNode) else []


def _find_empty_options(entry: Node) -> Iterator[SyntaxIssue]:
    """An option without a value parses as null, which would silently select a default or pass None."""
    if not isinstance(entry, MappingNode):
        return
    for key, value in entry.value:
        if _is_plain_scalar(key, r"[^\W\d]\w*") and _is_plain_scalar(value, ""):
            yield (
                key.start_mark.line + 1,
                f"`{key.value}` has no value: give one, write null, or remove the key",
            )


def _is_plain_scalar(node: Node, pattern: str) -> bool:
    return isinstance(node, ScalarNode) and not node.style and bool(re.fullmatch(pattern, node.value))


def _find_ambiguous_words(node: Node) -> Iterator[SyntaxIssue]:
    """YAML 1.2 parses `no`, `off` and the like as strings, which are truthy in Python."""
    for value in _get_values(node):
        if _is_plain_scalar(value, "(?i:yes|no|on|off)|None"):
            literal = _INTENDED_LITERALS[value.value.lower()]
            yield (
                value.start_mark.line + 1,
                f'`{value.value}` is ambiguous: write {literal}, or "{value.value}" for the text',
            )


def find_no_break_spaces(text: str) -> list[SyntaxIssue]:
    """Find no-break spaces where YAML needs a space, as in text copied from a web page."""
    return [
        (line_number, "a no-break space: replace it with a plain space")
        for line_number, line in enumerate(text.splitlines(), 1)
        if re.match(r"""[ -]*\xa0|[^#"']*(\xa0[:#]|[:,]\xa0|: +\xa0)""", line)
    ]


def _are_unspaced(left: Node, right: Node) -> bool:
    return bool(right.start_mark.index == left.end_mark.index + 1)


def _make_comma_issue(left: Node, right: Node) -> SyntaxIssue:
    return (
        right.start_mark.line + 1,
        f"`{left.value},{right.value}` reads as two values: write one number without a comma "
        "(20000, 0.5), or put a space after the comma",
    )


def _find_split_numbers(node: SequenceNode) -> Iterator[SyntaxIssue]:
    """[1,2,4] is three numbers, but [20,000], [1,500] and [0,5, 1,5] may not be what they parse as."""
    neighbours = list(pairwise(node.value))
    has_spaces = any(
        not _are_unspaced(*pair) and pair[0].end_mark.line == pair[1].start_mark.line for pair in neighbours
    )
    for left, right in neighbours:
        are_numbers = _is_plain_scalar(left, r"[-+]?\d+") and _is_plain_scalar(right, r"\d+(\.\d*)?")
        if not (are_numbers and _are_unspaced(left, right)):
            continue
        if has_spaces or _is_plain_scalar(right, r"0\d.*") or _may_be_thousands(left, right):
            yield _make_comma_issue(left, right)


def _may_be_thousands(left: Node, right: Node) -> bool:
    """True for 1,500 and 12,500. False for 0,100 and 50,100, which are ordinary lists."""
    if not (_is_plain_scalar(left, r"[-+]?[1-9]\d?") and _is_plain_scalar(right, r"\d{3}(\.\d*)?")):
        return False
    return float(right.value) > MAX_UNSPACED_RATIO * abs(int(left.value))


def _find_invalid_keys(node: MappingNode) -> Iterator[SyntaxIssue]:
    lines: dict[str, int] = {}
    previous = None
    for key, value in node.value:
        line, is_empty = key.start_mark.line + 1, _is_plain_scalar(value, "")
        if not isinstance(key, ScalarNode):
            yield line, "a key must be a name"
        elif is_empty and _is_plain_scalar(key, r"\d+") and previous and _is_plain_scalar(previous, r".+"):
            yield _make_comma_issue(previous, key)
        elif is_empty and ":" in key.value:
            yield line, f"`{key.value}` needs a space after the colon"
        elif key.value in lines:
            yield line, f"duplicate key `{key.value}`, already given on line {lines[key.value]}"
        else:
            lines[key.value] = line
        previous = value
