"""A snapshot written to a temporary directory of this process, and imported from there.

Its modules live under private package names, so two studies with a `helpers.py` each, or two versions
of one, never collide, and the caller's `sys.modules` and `sys.path` stay as they were.
"""

import builtins
import contextvars
import importlib
import os
import pickle
import re
import sys
import tempfile
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import chdir, contextmanager, suppress
from dataclasses import replace
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec
from pathlib import Path
from threading import RLock
from types import ModuleType
from typing import Any

from simstudy.engine.hashing import compute_digest
from simstudy.engine.local_file import LocalFile
from simstudy.engine.redaction.messages import MessageMask
from simstudy.usercode.code.snapshot import PACKAGE_DIRECTORY, Snapshot
from simstudy.usercode.streams import seed_global_rngs

# The working directory, the warning filters and the global generators belong to the whole process.
_PROCESS_LOCK = RLock()
_CHILD_DIRECTORY = ".simstudy-packages"
_HIDDEN_FRAME_PREFIXES = (PACKAGE_DIRECTORY + os.sep, "<frozen importlib", importlib.__file__)


def extract_user_frames(error: BaseException) -> list[traceback.FrameSummary]:
    """Return the frames of an exception's traceback that are outside simstudy and the import system."""
    frames = traceback.extract_tb(error.__traceback__)
    return [frame for frame in frames if not frame.filename.startswith(_HIDDEN_FRAME_PREFIXES)]


class Workspace:
    """A snapshot's temporary directory, created under `parent`, and the import finder for its modules.

    With `root`, it uses the directory of another process's workspace, and does not delete it.
    """

    def __init__(self, snapshot: Snapshot, parent: Path | None = None, root: Path | None = None) -> None:
        self._snapshot = snapshot
        self._temporary_directory = None
        if root is None:
            self._temporary_directory = tempfile.TemporaryDirectory(
                prefix="simstudy_code_", dir=parent, ignore_cleanup_errors=True
            )
            root = Path(self._temporary_directory.name).resolve()
        self.root = root
        files = {**snapshot.contents, **snapshot.large_files}
        self._common_directory = Path(os.path.commonpath([snapshot.directory, *files]))
        self._packages: dict[Path, str] = {}
        self._filters: list[Any] = []
        self.message_mask = MessageMask()
        # Keeps what importing the code set, such as `np.seterr`, for its calls only.
        self.context = contextvars.Context()
        self.directory = self._get_temporary_path(snapshot.directory)
        if self._temporary_directory:
            self._write_files(files)
        sys.meta_path.insert(0, self)

    def _write_files(self, files: Mapping[Path, LocalFile | bytes]) -> None:
        self.directory.mkdir(parents=True, exist_ok=True)
        for path, content in files.items():
            target = self._get_temporary_path(path)
            target.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, LocalFile):
                content.path.copy(target)
            else:
                target.write_bytes(content)

    def close(self) -> None:
        """Unload the modules and delete the directory."""
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]
        for name in [name for name in list(sys.modules) if name.startswith(self.root.name)]:
            del sys.modules[name]
        if self._temporary_directory:
            self._temporary_directory.cleanup()

    def _get_temporary_path(self, path: Path) -> Path:
        return self.root / path.relative_to(self._common_directory)

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Change to the snapshot's directory, and show every warning that the user code does not filter."""
        with _PROCESS_LOCK, chdir(self.directory), warnings.catch_warnings(), self._expose_packages():
            warnings.resetwarnings()
            for category in (ResourceWarning, ImportWarning, PendingDeprecationWarning):
                warnings.simplefilter("ignore", category)
            warnings.simplefilter("always", append=True)
            warnings.filters[:0] = self._filters  # type: ignore[index]
            yield

    @contextmanager
    def _expose_packages(self) -> Iterator[None]:
        """Let processes that user code starts, which inherit `sys.path`, unpickle the user's functions."""
        sys.path.append(entry := str(self.root / _CHILD_DIRECTORY))
        try:
            yield
        finally:
            with suppress(ValueError):
                sys.path.remove(entry)

    def _write_child_module(self, name: str) -> None:
        """Write a module `name` that a child process imports in place of the private package."""
        (directory := self.root / _CHILD_DIRECTORY).mkdir(exist_ok=True)
        paths = dict.fromkeys([*self._snapshot.contents, *self._snapshot.large_files], b"")
        snapshot = replace(self._snapshot, contents=paths, large_files={})
        state = pickle.dumps((snapshot, self.root, list(self._packages)))
        (directory / f"{name}.py").write_text(
            f"import {__name__} as module\nmodule.attach_workspace({state!r})\n"
        )

    def run_in_context(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call `function`, such as an import, and keep its context variables and warning filters."""
        with self.activate():
            old_filters = list(warnings.filters)
            warnings.showwarning = lambda *_: None
            result = self.context.run(function, *arguments)
            self._filters[:0] = [entry for entry in warnings.filters if entry not in old_filters]
        return result

    def import_module(self, import_root: Path | None, name: str) -> ModuleType:
        """Import a module from the snapshot, or a library if `import_root` is None."""
        prefix = f"{self._get_package_name(import_root)}." if import_root else ""
        return importlib.import_module(prefix + name)

    def _get_package_name(self, import_root: Path) -> str:
        if import_root not in self._packages:
            self._packages[import_root] = name = f"{self.root.name}_{len(self._packages)}"
            sys.modules[name] = module_from_spec(ModuleSpec(name, None, is_package=True))
            sys.modules[name].__path__ = [str(self._get_temporary_path(import_root))]
            if self._temporary_directory:
                self._write_child_module(name)
        return self._packages[import_root]

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        package = name.partition(".")[0]
        import_root = next((root for root, alias in self._packages.items() if alias == package), None)
        spec = PathFinder.find_spec(name, path) if import_root else None
        if import_root and spec and spec.origin:
            spec.loader = _SeededLoader(name, spec.origin, self._make_importers(import_root))
        return spec

    def _make_importers(self, import_root: Path) -> dict[str, Callable[..., Any]]:
        """Return the import builtins for `import_root`, which resolve local names to the snapshot."""

        def import_eagerly(
            name: str, scope: Any = None, local: Any = None, fromlist: Any = (), level: int = 0
        ) -> Any:
            top_level_name = name.partition(".")[0]
            target = None if level else self._snapshot.import_map.get((import_root, top_level_name))
            if target is None:
                return builtins.__import__(name, scope, local, fromlist, level)
            module = builtins.__import__(f"{self._get_package_name(target)}.{name}", scope, local, fromlist)
            return module if fromlist else sys.modules[f"{self._get_package_name(target)}.{top_level_name}"]

        def import_lazily(name: str, scope: Any, local: Any, fromlist: Any, level: int, *_: Any) -> Any:
            arguments, top_level_name = (name, scope, local, fromlist, level), name.partition(".")[0]
            is_local = (import_root, top_level_name) in self._snapshot.import_map
            if is_local and top_level_name != name and not fromlist:
                # Python would later look for a lazy `package.module` under the package's public name.
                return import_eagerly(*arguments)
            # The built-in cannot be called from inside a function.
            return eval("__lazy_import__(*arguments)", {"arguments": arguments})

        return {"__import__": import_eagerly, "__lazy_import__": import_lazily}

    def strip_temporary_paths(self, text: str) -> str:
        """Return `text` without the temporary directory and package names, which differ between processes."""
        if self.root.name not in text:
            return text
        text = text.replace(f"{self.directory}{os.sep}", "").replace(str(self.directory), ".")
        text = text.replace(str(self.root), os.path.relpath(self.root, self.directory))
        return re.sub(rf"{self.root.name}_\d+\.?", "", text)

    def redact_message(self, text: str) -> str:
        """Return `text` without temporary paths, module-level strings and URL credentials."""
        return self.message_mask.redact_text(self.strip_temporary_paths(text))

    def format_exception(self, error: BaseException) -> tuple[str, str]:
        """Return an exception's redacted message, and its traceback without simstudy's frames."""
        report = traceback.TracebackException.from_exception(error)
        report.stack[:] = extract_user_frames(error)
        message = f"{type(error).__name__}: {error}".removesuffix(": ")
        if isinstance(error, FileNotFoundError):
            message += " (the code sees only the data files that `files:` lists)"
        elif isinstance(error, ModuleNotFoundError):
            message += " (install it; a user-defined module must be importable without changing `sys.path`)"
        return self.redact_message(message), self.redact_message("".join(report.format()))


def attach_workspace(state: bytes) -> None:
    """In a process that user code started, make the private packages of its parent's workspace importable."""
    snapshot, root, import_roots = pickle.loads(state)
    workspace = Workspace(snapshot, root=root)
    for import_root in import_roots:
        workspace._get_package_name(import_root)


class _SeededLoader(SourceFileLoader):
    def __init__(self, name: str, path: str, importers: dict[str, Callable[..., Any]]) -> None:
        super().__init__(name, path)
        self._importers = importers

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = vars(builtins) | self._importers
        # A constant drawn on import, such as a fixed design, must be the same on every worker.
        with seed_global_rngs(compute_digest("import", self.name.partition(".")[2])):
            super().exec_module(module)
