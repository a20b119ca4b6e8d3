"""Which edits change the digests of user code, and how a bundle loads in another process."""

import linecache
import pickle
import subprocess
import sys
import textwrap

import pytest

import simstudy
from simstudy.engine.config import read_document
from simstudy.engine.errors import ConfigError
from simstudy.usercode.code import CodeReference, build_code_bundle
from simstudy.usercode.code.fingerprint import DependencyGraph
from simstudy.usercode.code.snapshot import is_installed

FILES = {
    "main.py": '''
        """A module."""
        import dataclasses, enum, functools, pathlib, re
        import numpy as np
        import helpers
        from package.inner import deep
        lazy import deferred, not_installed, tree.left, tree.right
        lazy from deferred import WHEN_USED
        lazy from tree.right import RIGHT

        SCALE = 2 * 3
        TABLE = {}
        TABLE["a"] = np.arange(3)
        HERE = pathlib.Path(__file__).parent
        PATTERN = re.compile("x+")
        Colour = enum.Enum("Colour", "red green")

        @dataclasses.dataclass
        class Model:
            """A model."""
            shift: float = 0.25
            @property
            def twice(self):
                return self.shift + self.shift

        @functools.lru_cache
        def cached(n):
            return n + 10

        vectorised = np.vectorize(lambda x: x + 20)

        def target(x, power=1):
            """Does things."""
            import late
            assert HERE.is_dir() and PATTERN and Colour.red
            # A comment.
            parts = [SCALE, TABLE["a"][1], Model().twice, cached(1), vectorised(0), late.VALUE]
            return x**power + sum(parts) + helpers.used() + deep()

        FROZEN = frozendict(rate=0.75)
        type Level = int

        def lazily(level: Level = 0) -> NeverDefined:
            return deferred.LATER + WHEN_USED + tree.left.LEFT + RIGHT + FROZEN["rate"]

        def unrelated():
            return 5
    ''',
    "helpers.py": "OFFSET = 7\ndef used(): return OFFSET\ndef unused(): return 8",
    "late.py": "VALUE = 30",
    "deferred.py": "LATER = 100\nWHEN_USED = 200\nIDLE = 300",
    "tree/__init__.py": "",
    "tree/left.py": "lazy from . import twig\nLEFT = twig.TWIG",
    "tree/right.py": "RIGHT = 500",
    "tree/twig.py": "TWIG = 400",
    "package/__init__.py": "",
    "package/inner.py": "from . import leaf\ndef deep(): return leaf.LEAF",
    "package/leaf.py": "LEAF = 40",
}
TARGET, LAZILY = CodeReference("main.py", "target"), CodeReference("main.py", "lazily")
VALUE = 1 + 6 + 1 + 0.5 + 11 + 20 + 30 + 7 + 40


def build_edited_bundle(directory, old="", new="", target=TARGET):
    for name, text in FILES.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(textwrap.dedent(text).replace(old, new))
    assert any(old in textwrap.dedent(text) for text in FILES.values())
    return build_code_bundle(read_document({}), {("use",): target})


def call_in_subprocess(code, reference, directory, *arguments):
    """Delete the files in `directory`, call `reference` in a new process, and return what that prints."""
    script = (
        "import pickle, sys; code, reference, arguments = pickle.load(sys.stdin.buffer)\n"
        "with code.loaded.workspace.activate():\n"
        "    print(code.in_driver, code.load_object(reference)(*arguments))"
    )
    payload = pickle.dumps((code, reference, arguments))
    for path in directory.rglob("*.*"):
        path.unlink()
    process = subprocess.run(
        [sys.executable, "-P", "-c", script], input=payload, capture_output=True, check=False
    )
    assert process.returncode == 0, process.stderr.decode()
    return process.stdout.decode().strip()


# For each function: the old text, the new, and the one digest that the edit changes.
EDITS = {
    TARGET: [
        ("x**power", "x**(power + 0)", "target"),
        ("power=1", "power=2", "target"),
        ("(x, power", "(x: float, power", "target"),
        ("2 * 3", "7", "SCALE"),
        ("arange(3)", "arange(4)", "TABLE"),
        ("0.25", "0.3", "Model"),
        ("shift + self", "shift * self", "Model"),
        ("n + 10", "n + 11", "cached"),
        ("x + 20", "x + 21", "vectorised"),
        ("x+", "y+", "PATTERN"),
        ("red green", "green red", "Colour"),
        ("OFFSET = 7", "OFFSET = 6", "OFFSET"),
        ("VALUE = 30", "VALUE = 31", "VALUE"),
        ("LEAF = 40", "LEAF = 41", "LEAF"),
        ("# A comment.", "# Another.\n\n", None),
        ("Does things.", "Does\nother things.", None),
        ("A model.", "The model.", None),
        ('"""A module."""', "\n\nimport os\ndef new(): pass", None),
        ("x**power + sum(parts)", "(x ** power +\n sum( parts ))", None),
        ("(x, power=1)", "(x: complex, power: int = 1) -> float", None),
        ("2 * 3", "6", None),
        ("return 5", "return 6", None),
        ("return 8", "return 9", None),
    ],
    LAZILY: [
        ("LATER = 100", "LATER = 101", "LATER"),
        ("WHEN_USED = 200", "WHEN_USED = 201", "WHEN_USED"),
        ("TWIG = 400", "TWIG = 401", "LEFT"),
        ("RIGHT = 500", "RIGHT = 501", "RIGHT"),
        ("0.75", "0.7", "FROZEN"),
        ("IDLE = 300", "IDLE = 301", None),
        ("lazy from deferred", "from deferred", None),
    ],
}


@pytest.mark.parametrize(
    ("target", "old", "new", "changed"),
    [(target, *edit) for target, edits in EDITS.items() for edit in edits],
)
def test_digests_change_only_for_edited_dependency(working_directory, target, old, new, changed):
    before = build_edited_bundle(working_directory, target=target).compute_digests(target)
    after = build_edited_bundle(working_directory, old, new, target).compute_digests(target)
    assert {name for name in before | after if before.get(name) != after.get(name)} == {changed} - {None}


def test_bundle_resolves_lazy_imports_in_subprocess(working_directory):
    assert (
        call_in_subprocess(build_edited_bundle(working_directory, target=LAZILY), LAZILY, working_directory)
        == "False 1200.75"
    )


def test_bundle_resolves_lazy_imports_of_script(working_directory, monkeypatch):
    (working_directory / "shelf").mkdir()
    for name, text in {"__init__": "", "top": "K = 3", "low": "J = 4", "mid": "M = 5"}.items():
        (working_directory / "shelf" / f"{name}.py").write_text(text)
    monkeypatch.syspath_prepend(working_directory)
    scope = {"__name__": "__main__"}
    imports = "lazy import shelf.top, shelf.low\nlazy from shelf.mid import M\nlazy import scipy.special as s"
    exec(f"{imports}\nf = lambda: shelf.top.K + shelf.low.J + M + s.gamma(1)", scope)
    reference = CodeReference("__main__", "<lambda>", 1, scope["f"])
    code = build_code_bundle(read_document({}), {("use",): reference})
    assert code.libraries == ["scipy"]
    assert {"K", "J", "M"} < set(code.compute_digests(reference))
    assert call_in_subprocess(code, reference, working_directory) == "False 13.0"


def test_build_code_bundle_raises_for_script_sentinel():
    scope = {"__name__": "__main__"}
    exec("MISSING = sentinel('MISSING')\nf = lambda x: x is MISSING", scope)
    with pytest.raises(ConfigError, match=r"sentinel MISSING .* name it as file\.py:name"):
        build_code_bundle(read_document({}), {("use",): CodeReference("__main__", "<lambda>", 1, scope["f"])})


def test_digests_are_the_same_under_every_python_version(working_directory):
    assert (
        build_edited_bundle(working_directory).compute_digests(TARGET)["target"]
        == "e91dab9edccd8061db898d7068ea1288"
    )


def test_bundle_loads_without_original_files(working_directory):
    code = build_edited_bundle(working_directory)
    assert set(code.sources) == set(FILES)
    assert call_in_subprocess(code, TARGET, working_directory, 1) == f"False {VALUE}"


def test_data_file_is_readable_by_relative_and_module_path(working_directory):
    (working_directory / "study").mkdir()
    (working_directory / "data.txt").write_text("12")
    (working_directory / "study/read.py").write_text(
        "import pathlib\nA = open('../data.txt').read()\n"
        "def read(): return A + (pathlib.Path(__file__).parents[1] / 'data.txt').read_text()"
    )
    (working_directory / "study/c.yaml").write_text("a: 1")
    reference = CodeReference("read.py", "read")
    code = build_code_bundle(read_document("study/c.yaml"), {("use",): reference}, ["../data.txt"])
    assert list(code.files) == ["../data.txt"]
    assert call_in_subprocess(code, reference, working_directory) == "False 1212"


def test_bundles_with_same_module_name_are_independent(working_directory):
    old, new = (
        build_edited_bundle(working_directory),
        build_edited_bundle(working_directory, "OFFSET = 7", "OFFSET = 8"),
    )
    assert (old.load_object(TARGET)(1), new.load_object(TARGET)(1)) == (VALUE, VALUE + 1)
    assert "helpers" not in sys.modules
    temporary_directory = old.loaded.workspace.root
    del old
    assert not temporary_directory.exists()


def test_pickled_object_includes_local_modules(working_directory, monkeypatch):
    (working_directory / "nearby.py").write_text(
        "import functools\nK = 3\n@functools.cache\ndef times(x): return K * x"
    )
    monkeypatch.syspath_prepend(working_directory)
    scope = {"__name__": "__main__"}
    exec("import nearby, scipy.special as s\nf = lambda x: nearby.times(x) + s.gamma(1)", scope)
    reference = CodeReference("__main__", "<lambda>", 1, scope["f"])
    code = build_code_bundle(read_document({}), {("use",): reference})
    del sys.modules["nearby"]
    assert code.libraries == ["scipy"]
    assert {"times", "K"} < set(code.compute_digests(reference))
    assert call_in_subprocess(code, reference, working_directory, 2) == "False 7.0"


def compute_notebook_digests(monkeypatch, text, cached_text=None):
    monkeypatch.setitem(linecache.cache, "cell", (0, None, (cached_text or text).splitlines(True), "cell"))
    scope = {"__name__": "__main__"}
    exec(compile(text, "cell", "exec"), scope)
    return [DependencyGraph("f", function).digests for function in scope["functions"]]


def test_digests_distinguish_lambdas_on_one_line_and_ignore_layout(monkeypatch):
    first, second = compute_notebook_digests(monkeypatch, "functions = [lambda x: x + 1, lambda x: x + 2]")
    assert first != second
    assert compute_notebook_digests(monkeypatch, "\nfunctions = [\nlambda x:x+2]") == [second]


def test_digests_ignore_stale_source_text(monkeypatch):
    one, two = "functions = [lambda x: x + 1]", "functions = [lambda x: x + 2]"
    assert compute_notebook_digests(monkeypatch, one, cached_text=two) != compute_notebook_digests(
        monkeypatch, two
    )


def test_bundle_lists_libraries_by_distribution_name(working_directory):
    (working_directory / "uses.py").write_text(
        "import os, numpy\ndef f():\n    import dateutil.parser, scipy.special"
    )
    code = build_code_bundle(read_document({}), {("use",): CodeReference("uses.py", "f")})
    assert code.libraries == ["python-dateutil", "scipy"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def tagret(): pass", "did you mean tagret"),
        ("x = 1\ndef target(:", 'File "main.py", line 2'),
        ("import not_installed", "No module named 'not_installed'"),
        ("raise SystemExit", "SystemExit"),
        ("import simstudy.usercode.code as c\nc.build_code_bundle(None, {})", "__main__"),
    ],
)
def test_build_code_bundle_raises_with_config_line_for_load_error(working_directory, source, message):
    (working_directory / "main.py").write_text(source)
    (working_directory / "c.yaml").write_text("a: 1\nuse: main.py:target")
    with pytest.raises(ConfigError, match=r"^c.yaml:2: use: ") as raised:
        build_code_bundle(read_document("c.yaml"), {("use",): TARGET})
    assert message in str(raised.value)


def build_bundle_of_two_functions(directory, source):
    (directory / "main.py").write_text(source)
    references = {(name,): CodeReference("main.py", name) for name in ("first", "second")}
    return build_code_bundle(read_document({}), references)


def test_build_code_bundle_reports_import_error_once(working_directory):
    with pytest.raises(ConfigError, match=r"main\.py:first") as raised:
        build_bundle_of_two_functions(working_directory, "import not_installed")
    assert "second" not in str(raised.value)


def test_build_code_bundle_reports_each_missing_function(working_directory):
    with pytest.raises(ConfigError, match=r"(?s)has no first.*has no second"):
        build_bundle_of_two_functions(working_directory, "")


def test_is_installed_covers_package_but_not_repository():
    assert is_installed(simstudy.__file__)
    assert not is_installed(__file__)
