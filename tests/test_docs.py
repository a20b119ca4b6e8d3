"""Runs the examples of the README and the docs, in order, in one temporary directory for each page."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import simstudy
from scripts import api_reference

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "results" / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# These commands would install into the checkout, or run these tests recursively.
SKIPPED_COMMANDS = ("scripts/test", "scripts/reproduce", "scripts/benchmark", "pip install")


def find_code_blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def get_page_id(page):
    return str(page.relative_to(ROOT))


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if {"sh", "python", "yaml"} & dict(find_code_blocks(page)).keys()],
    ids=get_page_id,
)
def test_page_examples_run(page, tmp_path):
    shutil.copytree(ROOT / "configs", tmp_path / "configs")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    stdout_text = ""
    for language, text in find_code_blocks(page):
        if header := re.match(r"# (\w+\.(?:py|yaml))\n", text):
            (tmp_path / header[1]).write_text(text)
        elif language == "yaml" and "densities:" in text:
            (tmp_path / "example.yaml").write_text(text)
            assert simstudy.plan(tmp_path / "example.yaml").replicates_left
        elif language in ("sh", "python"):
            lines = [line for line in text.splitlines() if not line.startswith(SKIPPED_COMMANDS)]
            script = "\n".join(lines).replace("scripts/simstudy", "simstudy")
            command = ["bash", "-ec", script] if language == "sh" else [sys.executable, "-c", script]
            process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
            assert process.returncode == 0, f"{text}\n{process.stderr}"
            stdout_text += process.stdout
        elif language == "console":
            assert set(text.splitlines()) <= set(stdout_text.splitlines()), "the documented output differs"


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_page_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings]


def test_api_reference_matches_docstrings():
    expected = api_reference.render_reference()
    assert (ROOT / "docs" / "api.md").read_text() == expected, "run scripts/api_reference.py"
