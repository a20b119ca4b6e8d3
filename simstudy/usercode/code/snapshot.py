"""Reading user code files once, with the local modules that they import."""

import ast
import importlib.util
import os
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from importlib import resources
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

from simstudy.engine.local_file import LocalFile
from simstudy.usercode.code.reference import CodeReference

PACKAGE_DIRECTORY = str(resources.files("simstudy"))
_LIBRARY_DIRECTORIES = tuple(
    os.path.join(os.path.realpath(directory), "")
    for directory in (sysconfig.get_path("stdlib"), *site.getsitepackages(), PACKAGE_DIRECTORY)
)


@cache
def is_installed(filename: str) -> bool:
    """Return whether a file belongs to Python or a library. An editable install is user code."""
    path = Path(os.path.realpath(filename))
    return (
        filename.startswith("<frozen ")
        or str(path).startswith(_LIBRARY_DIRECTORIES)
        or not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    )


def _find_imported_names(tree: ast.AST) -> Iterator[tuple[int, str]]:
    """Yield the level and dotted name of each possible module in the imports of `tree`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((0, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            prefix = f"{node.module}." if node.module else ""
            yield from ((node.level, prefix + alias.name) for alias in node.names)


@dataclass
class Snapshot:
    """File contents by absolute path. An import root is a directory that acts as an entry of `sys.path`."""

    # The config's directory.
    directory: Path
    contents: dict[Path, bytes] = field(default_factory=dict)
    # Data files that are not in `contents`. A worker on another machine receives their bytes.
    large_files: dict[Path, LocalFile | bytes] = field(default_factory=dict)
    # Maps an import root and a top-level name that its modules import to the root that holds that name.
    import_map: dict[tuple[Path, str], Path] = field(default_factory=dict)
    libraries: set[str] = field(default_factory=set)
    _scanned: set[tuple[Path, Path]] = field(default_factory=set, repr=False)

    def resolve_path(self, name: str) -> Path:
        return Path(os.path.normpath(self.directory / name))

    def get_relative_path(self, path: Path | str) -> str:
        return Path(os.path.relpath(path, self.directory)).as_posix()

    def locate_module(self, reference: CodeReference) -> tuple[Path | None, str]:
        """Return the import root of a reference's module (None for a library) and the module's name."""
        if reference.is_file:
            return self.resolve_path(reference.module).parent, reference.stem
        return self.import_map.get((self.directory, reference.module.partition(".")[0])), reference.module

    def add_reference(self, reference: CodeReference) -> None:
        """Read a reference's module and, recursively, the local modules that it imports."""
        if reference.is_file:
            self._add_source(self.resolve_path(reference.module), self.resolve_path(reference.module).parent)
        else:
            self._add_import(reference.module, self.directory)

    def _add_source(self, path: Path, import_root: Path) -> None:
        if path not in self.contents:
            self.contents[path] = path.read_bytes()
        if (path, import_root) in self._scanned:
            return
        self._scanned.add((path, import_root))
        try:
            tree = ast.parse(self.contents[path])
        except SyntaxError, ValueError:
            return  # Importing the file reports it, with the line.
        for level, name in _find_imported_names(tree):
            if level == 0:
                self._add_import(name, import_root)
            elif level <= len(path.parents):
                self._add_modules(path.parents[level - 1], name, import_root)

    def _add_import(self, name: str, importing_root: Path) -> None:
        top_level_name = name.partition(".")[0]
        import_root = _find_import_root(top_level_name, (importing_root, self.directory))
        if import_root is None:
            self.libraries.add(top_level_name)
        else:
            self.import_map[importing_root, top_level_name] = import_root
            self._add_modules(import_root, name, import_root)

    def _add_modules(self, directory: Path, name: str, import_root: Path) -> None:
        for part in name.split("."):
            for path in (directory / part / "__init__.py", directory / f"{part}.py"):
                if path.is_file():
                    self._add_source(path, import_root)
            directory /= part


def _find_import_root(top_level_name: str, candidates: Iterable[Path]) -> Path | None:
    """Return the import root of a top-level module, or None unless it is pure-Python user code."""
    if top_level_name in ("simstudy", "__main__", *sys.builtin_module_names):
        return None
    for directory in candidates:
        if (directory / f"{top_level_name}.py").is_file() or (
            directory / top_level_name / "__init__.py"
        ).is_file():
            return None if _is_compiled(directory / top_level_name) else directory
    spec = (
        getattr(sys.modules[top_level_name], "__spec__", None)
        if top_level_name in sys.modules
        else importlib.util.find_spec(top_level_name)
    )
    if spec is None or spec.origin is None:
        # A directory with no __init__.py is a package only where nothing else has its name.
        return next(
            (directory for directory in candidates if any((directory / top_level_name).glob("**/*.py"))), None
        )
    if not spec.origin.endswith(".py") or is_installed(spec.origin):
        return None
    import_root = Path(spec.origin).absolute().parents[1 if spec.submodule_search_locations else 0]
    return None if _is_compiled(import_root / top_level_name) else import_root


def _is_compiled(package: Path) -> bool:
    return any(path.name.endswith(tuple(EXTENSION_SUFFIXES)) for path in package.glob("**/*"))
