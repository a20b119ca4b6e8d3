"""Pickles Python objects with the user's functions and classes by value, so that any worker can load them."""

import functools
import io
import pickle
import sys
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

from simstudy.usercode.code.fingerprint import DependencyGraph, is_user_module
from simstudy.usercode.streams import GLOBAL_GENERATORS


class _DeferredModule:
    """A library that is imported on first use, since a worker may never need it."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __reduce__(self) -> Any:
        return _DeferredModule, (self._name,)

    def __getattr__(self, attribute: str) -> Any:
        __import__(self._name)
        return getattr(sys.modules[self._name], attribute)


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # A cached function pickles as its name, which means nothing on a worker.
        if type(value) is type(functools.cache(len)):
            return _make_cached_function, (value.__wrapped__, value.cache_parameters())
        if type(value) is sentinel and value.__module__ == "__main__":
            raise pickle.PicklingError(f"the sentinel {value!r} is known only by its name in this script")
        return super().reducer_override(value)


class _ArgumentPickler(_Pickler):
    def reducer_override(self, value: Any) -> Any:
        # A copy of a global generator, as in a frozen SciPy distribution, would repeat its numbers.
        for index, generator in enumerate(GLOBAL_GENERATORS):
            if value is generator:
                return _get_global_generator, (index,)
        return super().reducer_override(value)


def _get_global_generator(index: int) -> Any:
    return GLOBAL_GENERATORS[index]


def _make_cached_function(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def pickle_by_value(target: Any, graph: DependencyGraph, is_argument: bool = False) -> bytes:
    """Return a pickle of `target`, whose dependencies are `graph`, for `load_pickled`."""
    names = graph.user_modules - cloudpickle.list_registry_pickle_by_value()
    modules = [sys.modules[name] for name in names if is_user_module(sys.modules.get(name))]
    string_globals = [(function, _get_string_globals(function, graph)) for function in graph.functions]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        (_ArgumentPickler if is_argument else _Pickler)(buffer := io.BytesIO()).dump((target, string_globals))
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
    return buffer.getvalue()


def load_pickled(content: bytes) -> Any:
    """Return the object that `pickle_by_value` pickled."""
    target, string_globals = pickle.loads(content)
    for function, values in string_globals:
        for name, value in values.items():
            function.__globals__.setdefault(name, value)
    return target


def _get_string_globals(function: FunctionType, graph: DependencyGraph) -> dict[str, Any]:
    """Return the globals that only a string, such as a model formula, may name. cloudpickle omits them."""
    libraries = {
        name: _DeferredModule(value.__name__)
        for name, value in function.__globals__.items()
        if isinstance(value, ModuleType) and not is_user_module(value) and not name.startswith("_")
    }
    return libraries | {name: function.__globals__[name] for name in graph.formula_names.get(function, ())}
