"""Write docs/api.md from the docstrings: `.venv/bin/python scripts/api_reference.py`."""

import re
from pathlib import Path

import griffe
from griffe2md import render_object_docs

ROOT = Path(__file__).parents[1]
HEADER = "# Python API\n\nGenerated from the docstrings by `scripts/api_reference.py`.\n"
OPTIONS = {
    "heading_level": 2,
    "members_order": "source",
    "docstring_section_style": "list",
    "filters": ["!^_"],
    "summary": False,
    "show_root_full_path": False,
    "show_root_members_full_path": False,
    "show_object_full_path": False,
    "show_if_no_docstring": False,
    "show_bases": False,
    "signature_crossrefs": False,
}


def render_exports(module: griffe.Module) -> list[str]:
    """Render each name in `module.__all__`, followed by the exports of its submodules."""
    members = [module[str(name)] for name in module.exports]
    members.sort(key=lambda member: (member.is_module, member.is_class, member.name))
    sections = []
    for member in members:
        if member.is_module:
            sections += render_exports(member)
        elif not member.is_attribute:
            text = render_object_docs(member, OPTIONS, format_md=True)
            sections.append(text.replace(f"`{member.name}`", f"`{module.path}.{member.name}`", 1))
    return sections


def render_reference() -> str:
    package = griffe.load("simstudy", search_paths=[ROOT], docstring_parser="numpy", resolve_aliases=True)
    text = "\n".join([HEADER, *render_exports(package)])
    # Type names link to anchors that only a documentation site would define.
    text = re.sub(r"\[([^][]+)\]\(#[^)]*\)", r"\1", text)
    # Signatures are not runnable examples.
    return text.replace("```python", "```py")


if __name__ == "__main__":
    (ROOT / "docs" / "api.md").write_text(render_reference())
