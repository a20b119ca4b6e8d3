"""The digest of simstudy's source, which decides whether stored replicates are replayed."""

import shutil
from pathlib import Path

import pytest

import simstudy
from simstudy.engine import environment
from tests.engine.fake_study import FakeStudy

PACKAGE_ROOT = Path(simstudy.__file__).parent


@pytest.fixture
def root(tmp_path):
    return shutil.copytree(PACKAGE_ROOT, tmp_path / "simstudy", ignore=shutil.ignore_patterns("__pycache__"))


def test_versions_holds_source_digest_of_any_installation(root):
    versions = environment.get_study_versions(FakeStudy(replicates=1))
    assert versions[environment.SOURCE] == environment.digest_source(root)


@pytest.mark.parametrize("pattern", ["streams.py", "philox.py", "catalogue.json", "hashing.py", "api.py"])
def test_digest_source_changes_with_numerical_code(root, pattern):
    before, path = environment.digest_source(root), next(root.rglob(pattern))
    path.write_bytes(path.read_bytes() + b"\n")
    assert environment.digest_source(root) != before


def test_digest_source_covers_new_package(root):
    before = environment.digest_source(root)
    (root / "added").mkdir()
    (root / "added" / "module.py").write_text("x = 1")
    assert environment.digest_source(root) != before


def test_digest_source_ignores_presentation_code(root):
    before = environment.digest_source(root)
    (root / "analysis" / "module.py").write_text("x = 1")
    assert environment.digest_source(root) == before


def test_digest_source_raises_for_missing_package(root):
    shutil.rmtree(root / "engine")
    with pytest.raises(FileNotFoundError, match="engine is not a directory"):
        environment.digest_source(root)
