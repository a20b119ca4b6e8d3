"""Arguments that are Python objects, such as a scikit-learn model or a frozen SciPy distribution."""

import copy
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from simstudy.engine.hashing import compute_digest, is_pandas_object, to_builtin
from simstudy.usercode.code.fingerprint import DependencyGraph
from simstudy.usercode.code.pickling import pickle_by_value
from simstudy.usercode.streams import GLOBAL_GENERATORS
from simstudy.usercode.values import ObjectArgument, rebuild_sequence

MAX_REPR_LENGTH = 60
_DIGEST_SUFFIX = re.compile(r"#[0-9a-f]{12}$")


def wrap_objects(value: Any) -> Any:
    """Replace each object in `value` that is not plain data by an `ObjectArgument`, or raise ValueError."""
    if isinstance(value, Mapping):
        items = {key: wrap_objects(item) for key, item in value.items()}
        if all(items[key] is item for key, item in value.items()):
            return value
        mapping = copy.copy(value) if isinstance(value, dict) else {}
        mapping.update(items)
        return mapping
    if isinstance(value, list | tuple):
        elements = list(map(wrap_objects, value))
        is_unchanged = all(new is old for new, old in zip(elements, value, strict=True))
        return value if is_unchanged else rebuild_sequence(value, elements)
    is_array = isinstance(value, np.ndarray | range) or is_pandas_object(value)
    if is_array or value is None or isinstance(to_builtin(value), int | float | str):
        return value
    return _wrap_object(value)


def is_object_label(value: Any) -> bool:
    """Return whether a stored definition stands for an object, which cannot be restored from it."""
    return isinstance(value, str) and _DIGEST_SUFFIX.search(value) is not None


def _wrap_object(value: Any) -> ObjectArgument:
    type_name, graph = type(value).__name__, DependencyGraph("", value, follows_formulas=True)
    if any(all(generator is not shared for shared in GLOBAL_GENERATORS) for generator in graph.generators):
        raise ValueError(
            f"this {type_name} holds a random generator, so every call would draw the same numbers: "
            "draw from the parameter `rng`, or give an integer seed"
        )
    text = getattr(value, "__name__", None) or " ".join(repr(value).split())
    if " at 0x" in text or len(text) > MAX_REPR_LENGTH or isinstance(value, set | frozenset):
        text = type_name
    argument = ObjectArgument(f"{text}#{compute_digest(graph.digests)[:12]}")
    try:
        argument.pickled = pickle_by_value(value, graph, is_argument=True)
    except Exception as error:
        raise ValueError(
            f"this {type_name} cannot be sent to workers ({error}): create it in the function"
        ) from None
    return argument
