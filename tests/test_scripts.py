"""The scripts use the package's internals, so a rename must not break their imports."""

import runpy
import sys
from pathlib import Path
from types import ModuleType

import pytest

SCRIPT_DIRECTORY = Path(__file__).parents[1] / "scripts"


@pytest.mark.parametrize("name", ["calibrate_stopping.py", "density-check", "scale", "soak"])
def test_script_imports(name):
    namespace = runpy.run_path(str(SCRIPT_DIRECTORY / name))
    assert callable(namespace["main"])


def test_benchmark_sections_import(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPT_DIRECTORY)
    # Only `scripts/benchmark` installs xyzpy.
    monkeypatch.setitem(sys.modules, "xyzpy", ModuleType("xyzpy"))
    sections = runpy.run_module("benchmarks.__main__")["SECTIONS"]
    assert all(section.__doc__ for section in sections.values())
