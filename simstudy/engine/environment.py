"""The versions that a study's numbers depend on."""

import hashlib
from collections.abc import Iterable, Mapping
from functools import cache
from importlib import metadata, resources
from pathlib import Path

from simstudy.engine.study import Study

# The key of the digest of simstudy's own source.
SOURCE = "simstudy.source"
# These only read or print results. Every other module is in the digest, including any that is added or moved.
PRESENTATION_PACKAGES = ("analysis", "cli", "templates")


def digest_source(root: Path) -> str:
    """Digest the code and data under the package directory `root` that stored numbers can depend on."""
    for name in ("engine", *PRESENTATION_PACKAGES):
        if not (root / name).is_dir():
            raise FileNotFoundError(f"cannot digest simstudy's source: {root / name} is not a directory")
    source = hashlib.sha256()
    for path in sorted([*root.rglob("*.py"), *root.rglob("*.json")]):
        parts = path.relative_to(root).parts
        if parts[0] not in PRESENTATION_PACKAGES and not any(part.startswith(".") for part in parts):
            source.update("/".join(parts).encode() + hashlib.sha256(path.read_bytes()).digest())
    return source.hexdigest()[:12]


@cache
def _read_version(name: str) -> str:
    if name == SOURCE:
        return digest_source(Path(str(resources.files("simstudy"))))
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return "absent"


def get_installed_versions(names: Iterable[str]) -> dict[str, str]:
    return {name: _read_version(name) for name in names}


def get_study_versions(study: Study) -> dict[str, str]:
    """Return the version of each library that the results of `study` depend on."""
    return get_installed_versions(sorted({"simstudy", SOURCE, "numpy", *study.libraries}))


def format_version_differences(old: Mapping[str, str], new: Mapping[str, str]) -> str:
    return ", ".join(
        f"{name} {old[name]} → {new[name]}" for name in new if old.get(name, new[name]) != new[name]
    )
