"""User code and data files as one picklable value, from which any process can load the named objects."""

import functools
import hashlib
import os
import shutil
import sys
import tempfile
import uuid
import weakref
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib import metadata
from pathlib import Path
from typing import Any

from simstudy.engine.config import ConfigDocument
from simstudy.engine.config.document import KeyPath
from simstudy.engine.errors import Refusal, UserCodeError, format_suggestion
from simstudy.engine.hashing import compute_digest
from simstudy.engine.local_file import LocalFile
from simstudy.engine.redaction.excerpts import SourceFile
from simstudy.engine.redaction.messages import MessageMask
from simstudy.usercode.code.fingerprint import DependencyGraph
from simstudy.usercode.code.pickling import load_pickled, pickle_by_value
from simstudy.usercode.code.reference import CodeReference
from simstudy.usercode.code.snapshot import Snapshot
from simstudy.usercode.code.sources import collect_sources
from simstudy.usercode.code.workspace import Workspace, extract_user_frames

MAX_DATA_BYTES = 1 << 30
# A pickle is copied several times on its way to a worker, so a larger file stays on disk.
MAX_IN_MEMORY_BYTES = 1 << 20

_IMPORT_ID = uuid.uuid4().hex


class _LoadError(UserCodeError):
    """Loading a reference raised an exception. `detail` describes the exception alone."""

    def __init__(self, message: str, detail: str = "") -> None:
        super().__init__(message)
        self.detail = detail


@dataclass
class LoadedCode:
    """One process's imported copy of a `CodeBundle`, and what its calls have revealed."""

    workspace: Workspace
    objects: dict[CodeReference, Any] = field(default_factory=dict)
    dependencies: dict[CodeReference, DependencyGraph] = field(default_factory=dict)
    # The ids of the shared generators that the code has been seen to draw from.
    used_generator_ids: set[int] = field(default_factory=set)
    # The number of batches in which each function has been called.
    batch_counts: Counter[CodeReference] = field(default_factory=Counter)
    # The normalized messages of the slow failures that the determinism check has repeated.
    repeated_errors: set[str] = field(default_factory=set)


_LOADED_BY_TOKEN: weakref.WeakValueDictionary[str, LoadedCode] = weakref.WeakValueDictionary()


@dataclass
class CodeBundle:
    """The files and Python objects as `build_code_bundle` read them. Later edits do not affect it.

    Pickling it needs none of the user's modules, and unpickling it runs none of them.
    """

    snapshot: Snapshot
    pickled: dict[CodeReference, bytes] = field(default_factory=dict)
    # Digests of the data files by name: entries of the "code" definition of every cell.
    files: dict[str, str] = field(default_factory=dict)
    # Each source file or notebook cell, by relative path.
    sources: dict[str, SourceFile] = field(default_factory=dict)
    # Built in the driver, so that every worker masks a message alike.
    _message_mask: MessageMask = field(default_factory=MessageMask)
    # The installed distributions that the code imports, besides simstudy and NumPy.
    libraries: list[str] = field(default_factory=list)
    _digests: dict[CodeReference, dict[str, str]] = field(default_factory=dict)
    _token: str = field(default_factory=lambda: uuid.uuid4().hex)
    _driver: tuple[str, int] = field(default_factory=lambda: (_IMPORT_ID, os.getpid()))
    _driver_directory: Path | None = None
    _loaded: LoadedCode | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_loaded": None}

    @property
    def in_driver(self) -> bool:
        """Whether this is the process that built the bundle."""
        return self._driver == (_IMPORT_ID, os.getpid())

    @property
    def loaded(self) -> LoadedCode:
        """This process's copy of the code, created on first use."""
        self._loaded = self._loaded or _LOADED_BY_TOKEN.get(self._token)
        if self._loaded is None:
            # Workers end by being killed, so on the driver's machine they leave the cleanup to it.
            parent = self._driver_directory
            workspace = Workspace(self.snapshot, parent if parent and _is_owned_directory(parent) else None)
            workspace.message_mask = self._message_mask
            self._loaded = _LOADED_BY_TOKEN[self._token] = LoadedCode(workspace)
            weakref.finalize(self._loaded, workspace.close)
        return self._loaded

    def copy_unloaded(self) -> CodeBundle:
        """Return a copy that imports its own modules, and so shares no module-level state with this one."""
        return replace(self, _token=uuid.uuid4().hex, _loaded=None)

    def load_object(self, reference: CodeReference) -> Any:
        """Return the referenced object, imported once in each process, or raise `UserCodeError`."""
        loaded = self.loaded
        if reference not in loaded.objects:
            try:
                target = loaded.workspace.run_in_context(self._resolve_reference, reference)
                graph = loaded.workspace.run_in_context(
                    DependencyGraph, reference.name, target, loaded.workspace.strip_temporary_paths
                )
            except Refusal:
                raise
            except (Exception, SystemExit) as error:
                message, traceback = loaded.workspace.format_exception(error)
                if isinstance(error, SyntaxError) or extract_user_frames(error):
                    message += f"\n{traceback.rstrip()}"
                raise _LoadError(f"cannot load {reference}: {message}", detail=message) from None
            loaded.objects[reference], loaded.dependencies[reference] = target, graph
        return loaded.objects[reference]

    def _resolve_reference(self, reference: CodeReference) -> Any:
        if reference.serial:
            return load_pickled(self.pickled[reference])
        target = self.loaded.workspace.import_module(*self.snapshot.locate_module(reference))
        for name in reference.name.split("."):
            if not hasattr(target, name):
                members = (member for member in dir(target) if not member.startswith("_"))
                public = [member for member in members if callable(getattr(target, member, None))]
                raise UserCodeError(
                    f"{reference.module} has no {reference.name}; {format_suggestion(name, public)}"
                )
            target = getattr(target, name)
        return target

    def compute_digests(self, reference: CodeReference) -> dict[str, str]:
        """Return digests by name for the object, and for each helper and constant that it depends on."""
        return self._digests[reference]

    def get_stream_name(self, reference: CodeReference) -> str:
        """Return the name that keys an object's random stream. Edits to a named object do not change it.

        A lambda, a closure or a partial has no unique name, so its digests are used.
        """
        python_object = reference.python_object
        is_named = not reference.serial or "<" not in getattr(python_object, "__qualname__", "<")
        if is_named and not hasattr(python_object, "__func__"):
            return f"{reference.stem}.{reference.name}"
        return f"{reference.name} {compute_digest(self.compute_digests(reference))}"


def build_code_bundle(
    document: ConfigDocument, references: Mapping[KeyPath, CodeReference], files: Sequence[str] = ()
) -> CodeBundle:
    """Read, import and fingerprint the code that a config references.

    Parameters
    ----------
    document : ConfigDocument
        The config. Relative paths are resolved against its directory.
    references : mapping of KeyPath to CodeReference
        Each reference, by its key path in the config.
    files : sequence of str
        Data files and directories that the code reads.

    Returns
    -------
    CodeBundle

    Raises
    ------
    ConfigError
        For whatever cannot be read, imported or pickled, with its line in the config.
    """
    if any(Path.cwd() == loaded.workspace.directory for loaded in _LOADED_BY_TOKEN.values()):
        raise UserCodeError('importing this file starts a study: put that under `if __name__ == "__main__":`')
    code = CodeBundle(Snapshot(Path(os.path.normpath(document.directory))))
    problems = list(_add_files(code, files))
    # A file that cannot be imported is reported once, however many functions it holds.
    reported_causes: set[str] = set()
    for process_reference in (_add_reference, _fingerprint_reference):
        for location, reference in references.items():
            try:
                process_reference(code, reference)
            except (Refusal, OSError) as error:
                cause = error.detail if isinstance(error, _LoadError) else str(error)
                if cause not in reported_causes:
                    reported_causes.add(cause)
                    problems.append((location, str(error)))
        if problems:
            raise document.make_error(problems)
    if references:
        workspace = code.loaded.workspace
        code._driver_directory = workspace.root
        code.sources, code._message_mask = collect_sources(code.snapshot, workspace, code.loaded.dependencies)
        workspace.message_mask = code._message_mask
    code.libraries = _find_distributions(code.snapshot.libraries)
    return code


def _add_files(code: CodeBundle, files: Sequence[str]) -> Iterable[tuple[KeyPath, str]]:
    total_bytes = 0
    for index, name in enumerate(files):
        source_path = code.snapshot.resolve_path(name)
        try:
            paths = filter(Path.is_file, source_path.rglob("*")) if source_path.is_dir() else [source_path]
            for path in sorted(paths):
                total_bytes += path.stat().st_size
                if total_bytes > MAX_DATA_BYTES:
                    yield ("files", index), f"the files exceed the limit of {MAX_DATA_BYTES:,} bytes"
                    return
                code.files[code.snapshot.get_relative_path(path)] = _add_data_file(code, path)
        except OSError as error:
            yield ("files", index), f"cannot read {source_path}: {error.strerror}"


def _add_data_file(code: CodeBundle, path: Path) -> str:
    """Add the present content of `path` to the snapshot, and return its digest."""
    if path.stat().st_size <= MAX_IN_MEMORY_BYTES or path.suffix == ".py":
        content = code.snapshot.contents[path] = path.read_bytes()
        return hashlib.sha256(content).hexdigest()[:32]
    directory = tempfile.mkdtemp(prefix="simstudy_data_")
    weakref.finalize(code, shutil.rmtree, directory, ignore_errors=True)
    private_copy = code.snapshot.large_files[path] = LocalFile(path.copy_into(directory))
    with private_copy.path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _is_owned_directory(directory: Path) -> bool:
    return os.path.isdir(directory) and directory.stat().st_uid == os.getuid()


def _add_reference(code: CodeBundle, reference: CodeReference) -> None:
    if not reference.serial:
        code.snapshot.add_reference(reference)
        return
    graph = DependencyGraph(reference.name, reference.python_object, follows_formulas=True)
    if graph.inner_imports:
        raise UserCodeError(
            f"{reference} imports {graph.inner_imports[0]} inside a function, so the workers would not get "
            "it: import it at the top, or name the function as file.py:name"
        )
    try:
        code.pickled[reference] = pickle_by_value(reference.python_object, graph)
    except Exception as error:
        raise UserCodeError(
            f"{reference} cannot be sent to workers ({error}): name it as file.py:name"
        ) from None
    code._digests[reference] = graph.digests
    code.snapshot.libraries |= graph.libraries


def _fingerprint_reference(code: CodeBundle, reference: CodeReference) -> None:
    code.load_object(reference)
    code._digests.setdefault(reference, code.loaded.dependencies[reference].digests)


def _find_distributions(packages: set[str]) -> list[str]:
    distributions: set[str] = set()
    for package in packages - sys.stdlib_module_names - {"", "__main__", "numpy", "simstudy"}:
        try:
            distributions.add(metadata.distribution(package).name)
        except metadata.PackageNotFoundError:
            distributions.update(_get_distributions_by_package().get(package, ()))
    return sorted(distributions)


# Slow, since it reads every installed distribution's list of files.
_get_distributions_by_package = functools.cache(metadata.packages_distributions)
