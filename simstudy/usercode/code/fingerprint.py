"""Digests of a user-defined object's dependencies: its helpers, constants, modules and random generators.

The walk is over live objects, so files, notebooks and lambdas are treated alike, and a constant counts
by its value, however it was computed. The strings that the `_describe_*` methods return are hashed, so
changing one invalidates stored digests.
"""

import copyreg
import hashlib
import re
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import PurePath
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    LazyImportType,
    MappingProxyType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np

from simstudy.engine.hashing import compute_digest
from simstudy.usercode.code import syntax
from simstudy.usercode.code.snapshot import is_installed
from simstudy.usercode.streams import GENERATOR_TYPES

_SCALAR_TYPES = {type(None), bool, int, float, complex}
# A name that is called, or is a keyword's value. Other names are usually columns of the data.
_FORMULA_NAME = re.compile(r"(?<![.\w])[^\W\d]\w*(?=\()|(?<=\w=)[^\W\d]\w*(?=[,)])")
_CACHED_FUNCTION_TYPE = type(cache(len))
_IGNORED_CLASS_ATTRIBUTES = {
    *("__module__", "__doc__", "__dict__", "__weakref__", "__annotations__", "__slotnames__", "_abc_impl"),
    *("__firstlineno__", "__static_attributes__", "__dataclass_params__", "__dataclass_fields__"),
    *("__orig_bases__", "__parameters__", "__abstractmethods__"),
    *("__annotate_func__", "__annotations_cache__"),
}


def is_user_module(module: Any) -> bool:
    """Return whether `module` is a module that is not part of Python or an installed library."""
    if not isinstance(module, ModuleType):
        return False
    paths = [module.__file__] if vars(module).get("__file__") else vars(module).get("__path__", ())
    return any(not is_installed(path) for path in paths)


def _is_user_class(cls: type) -> bool:
    module = sys.modules.get(cls.__module__)
    return module is None or cls.__module__ == "__main__" or is_user_module(module)


class DependencyGraph:
    """The objects that `target` depends on, with `digests` for it and for each global, by name.

    `normalize_text` removes what differs between processes from strings and paths before they are hashed.
    With `follows_formulas`, the globals that a model formula calls or passes by keyword are dependencies too.
    """

    def __init__(
        self,
        name: str,
        target: Any,
        normalize_text: Callable[[str], str] = str,
        follows_formulas: bool = False,
    ) -> None:
        self.generators: list[Any] = []
        self.functions: list[FunctionType] = []
        # The name and value of the target, and of each global that it depends on.
        self.variables: list[tuple[str, Any]] = []
        self.user_modules: set[str] = set()
        self.libraries: set[str] = set()
        # Local modules that are imported inside a function.
        self.inner_imports: list[str] = []
        # The attributes, globals and keywords that occur in the functions.
        self.used_names: set[str] = set()
        # Whether a `functools.cache` holds results, which no digest covers.
        self.has_cached_results = False
        # For each function, the globals that its formulas name.
        self.formula_names: dict[FunctionType, list[str]] = {}
        self._normalize_text, self._follows_formulas = normalize_text, follows_formulas
        # Each object is kept beside its description, so that its id is not used again.
        self._described: dict[int, tuple[Any, Any]] = {}
        self._queued: set[tuple[int, str]] = set()
        self._pending = deque([(name, target)])
        descriptions_by_name: dict[str, list[Any]] = {}
        while self._pending:
            name, value = self._pending.popleft()
            self.variables.append((name, value))
            descriptions_by_name.setdefault(name, []).append(self._describe_value(value))
        self.digests = {
            name: compute_digest(descriptions) for name, descriptions in descriptions_by_name.items()
        }

    def _follow_global(self, scope: dict[str, Any], name: str, attributes: set[str]) -> None:
        """Queue a global. Of a user module, only the `attributes` that occur in the function are followed."""
        if isinstance(scope[name], LazyImportType):
            # As its first use would. The unresolved import has no contents to hash, and cannot be pickled.
            with suppress(ImportError):
                scope[name] = scope[name].resolve()
        value = scope[name]
        if is_user_module(value) and "getattr" not in attributes:
            self._follow_module(value, attributes)
        elif (id(scope), name) not in self._queued:
            self._queued.add((id(scope), name))
            self._pending.append((name, value))

    def _follow_module(self, module: ModuleType, attributes: set[str]) -> None:
        self.user_modules.add(module.__name__)
        _resolve_lazy_submodules(module, attributes)
        used = sorted(attributes & vars(module).keys())
        for name in used:
            self._follow_global(vars(module), name, attributes - {name})
        if not used:
            self._describe_value(module)

    def _describe_value(self, value: Any) -> Any:
        if type(value) in _SCALAR_TYPES:
            return repr(value)
        if type(value) is str:
            return repr(self._normalize_text(value))
        if id(value) not in self._described:
            self._described[id(value)] = value, "itself"
            self._described[id(value)] = value, compute_digest(self._describe_contents(value))
        return self._described[id(value)][1]

    def _describe_contents(self, value: Any) -> Any:
        value_type = type(value)
        if value_type in (list, tuple):
            flat = set(map(type, value)) <= _SCALAR_TYPES
            return repr(value) if flat else [value_type.__name__, *map(self._describe_value, value)]
        if value_type in (dict, frozendict, MappingProxyType):
            return [[self._describe_value(key), self._describe_value(item)] for key, item in value.items()]
        if value_type in (set, frozenset):
            return sorted(map(self._describe_value, value))
        if value_type in (bytes, bytearray):
            return hashlib.sha256(value).hexdigest()
        if value_type is np.ndarray or isinstance(value, np.generic):
            items = value.tolist() if value.dtype.kind in "OT" else value.tobytes()
            return [str(value.dtype), value.shape, self._describe_contents(items if value.ndim else [items])]
        if isinstance(value, PurePath):
            return ["a path", self._normalize_text(str(value))]
        if isinstance(value, GENERATOR_TYPES):
            self.generators.append(value)
            return "a random generator"
        if isinstance(value, ModuleType):
            return self._describe_module(value)
        if isinstance(value, type):
            return self._describe_class(value)
        return (
            self._describe_function(value) if value_type is FunctionType else self._describe_instance(value)
        )

    def _describe_library_object(self, module: str | None, name: str) -> str:
        """Identify a library's object by package and name, since private submodules move between versions."""
        package = (module or "").partition(".")[0]
        self.libraries.add(package)
        return f"{package} {name}"

    def _describe_module(self, module: ModuleType) -> str:
        if not is_user_module(module):
            return self._describe_library_object(module.__name__, module.__name__)
        self.user_modules.add(module.__name__)
        _resolve_lazy_submodules(module, None)
        self._follow_all_globals(vars(module))
        return "a module"

    def _follow_all_globals(self, scope: dict[str, Any]) -> None:
        for name in sorted(scope):
            if not name.startswith("_") and name not in ("In", "Out", "exit", "quit", "get_ipython"):
                self._follow_global(scope, name, {"getattr"})

    def _describe_class(self, cls: type) -> Any:
        if not _is_user_class(cls):
            return self._describe_library_object(cls.__module__, cls.__qualname__)
        self.user_modules.add(cls.__module__)
        members = {
            name: self._describe_value(member)
            for name, member in sorted(vars(cls).items())
            if name not in _IGNORED_CLASS_ATTRIBUTES and not _is_generated(name, member)
        }
        fields = getattr(cls, "__dataclass_fields__", {}).values()
        defaults = [
            self._describe_value((field.name, field.default, field.default_factory)) for field in fields
        ]
        return [members, defaults, *map(self._describe_value, cls.__bases__)]

    def _describe_function(self, function: FunctionType) -> Any:
        code = function.__code__
        if is_installed(code.co_filename):
            name = self._describe_library_object(function.__globals__.get("__name__"), function.__name__)
            # What a library's decorator returns holds the user's function in its closure.
            is_closure = "<locals>" in code.co_qualname and not _is_library_export(function)
            return (
                [name, *map(self._describe_value, _get_closure_values(function.__closure__))]
                if is_closure
                else name
            )
        self.functions.append(function)
        self.user_modules.add(function.__globals__.get("__name__", ""))
        attributes = {name for inner in syntax.walk_code(code) for name in inner.co_names}
        self.used_names |= attributes | syntax.find_keyword_names(code)
        for name, is_used_directly in syntax.find_global_names(code).items():
            if name in function.__globals__:
                self._follow_global(
                    function.__globals__, name, {"getattr"} if is_used_directly else attributes
                )
            elif name in ("globals", "eval", "exec"):
                self._follow_all_globals(function.__globals__)
        self._follow_imports(function, attributes)
        if self._follows_formulas:
            self._follow_formulas(function, attributes)
        captured = [
            *_get_closure_values(function.__closure__),
            function.__defaults__,
            function.__kwdefaults__,
        ]
        return [
            syntax.normalize_function_ast(function),
            *map(self._describe_value, [*captured, vars(function)]),
        ]

    def _follow_formulas(self, function: FunctionType, attributes: set[str]) -> None:
        scope = function.__globals__
        constants = [constant for code in syntax.walk_code(function.__code__) for constant in code.co_consts]
        constants += [scope.get(name) for name in attributes]
        formulas = [
            text
            for text in constants
            if isinstance(text, str) and "~" in text and text is not function.__doc__
        ]
        names = {name for text in formulas for name in _FORMULA_NAME.findall(text)} & scope.keys()
        self.formula_names[function] = sorted(names)
        for name in self.formula_names[function]:
            self._follow_global(scope, name, {"getattr"})

    def _follow_imports(self, function: Any, attributes: set[str]) -> None:
        importer = function.__builtins__["__import__"]
        for name, names, level in syntax.find_inner_imports(function.__code__):
            with suppress(ImportError):
                module = importer(name, function.__globals__, None, names, level)
                if is_user_module(module):
                    self.inner_imports.append(name)
                    self._follow_module(module, attributes | set(name.split(".")))
                else:
                    self._describe_library_object(name, name)

    def _describe_instance(self, value: Any) -> Any:
        if isinstance(value, MethodType | BuiltinFunctionType):
            owner = value.__self__
            if owner is None or isinstance(owner, ModuleType):
                return self._describe_library_object(value.__module__, value.__name__)
            return [
                self._describe_value(owner),
                self._describe_value(getattr(value, "__func__", value.__name__)),
            ]
        if isinstance(value, property | cached_property | staticmethod | classmethod):
            parts = ("fget", "fset", "func", "__func__")
            return [self._describe_value(getattr(value, part, None)) for part in parts]
        if type(value) is _CACHED_FUNCTION_TYPE and value.cache_info().currsize:
            self.has_cached_results = True
        attributes = getattr(value, "__dict__", {})
        if "__wrapped__" in attributes and not _is_user_class(type(value)):
            return [self._describe_value(type(value)), self._describe_value(attributes["__wrapped__"])]
        return [self._describe_value(type(value)), self._describe_value(_get_pickled_state(value))]


def _resolve_lazy_submodules(package: ModuleType, names: set[str] | None) -> None:
    """Resolve the submodules `names`, or all, that `lazy import package.name` has left pending."""
    prefix = f"{package.__name__}."
    submodules = (name.removeprefix(prefix) for name in tuple(sys.lazy_modules) if name.startswith(prefix))
    for name in sorted({name.partition(".")[0] for name in submodules}):
        if names is None or name in names:
            with suppress(ImportError):
                getattr(package, name, None)


def _get_pickled_state(value: Any) -> Any:
    """Return the state that pickling would keep of an object, or else its attributes."""
    try:
        reducer = copyreg.dispatch_table.get(type(value))
        reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    except Exception:
        return getattr(value, "__dict__", None)
    if isinstance(reduced, str):
        return reduced
    return [list(part) if isinstance(part, Iterator) else part for part in reduced[1:]]


def _get_closure_values(cells: tuple[CellType, ...] | None) -> Iterator[Any]:
    for cell in cells or ():
        with suppress(ValueError):
            yield cell.cell_contents


def _is_library_export(function: FunctionType) -> bool:
    module = sys.modules.get(function.__module__)
    exported = getattr(module, function.__name__, None) is function
    return exported and function.__module__ != "__main__" and not is_user_module(module)


def _is_generated(name: str, member: Any) -> bool:
    """Return whether Python generated a class member, as for dataclasses, differently in each version."""
    function = getattr(member, "__func__", member)
    if not (name.startswith("_") and isinstance(function, FunctionType)):
        return False
    code = function.__code__
    is_synthesized = "__create_fn__" in code.co_qualname or code.co_name == "<lambda>"
    return (code.co_filename == "<string>" and is_synthesized) or (
        is_installed(code.co_filename) and function.__globals__.get("__name__") in sys.stdlib_module_names
    )
