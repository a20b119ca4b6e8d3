"""Writes the missing files of expected/, with the first release (commit 444c13c) and no other version.

A golden test that fails means that stored studies would no longer resume, or would mix random streams.
Fix the source: never edit expected/ or studies/. To pin more, add a study to cases.py and run:

    git worktree add ../first-release 444c13c
    PYTHONPATH=../first-release:. python -P -m tests.golden.generate
"""

import json
import subprocess
import tempfile
from pathlib import Path

import simstudy
from tests.golden.cases import CASES, compute_snapshot
from tests.golden.snapshots import EXPECTED_DIRECTORY

RELEASE_COMMIT = "444c13c"


def validate_release():
    package_directory = Path(simstudy.__file__).parent
    if subprocess.run(
        ["git", "diff", "--quiet", RELEASE_COMMIT, "--", "."], cwd=package_directory
    ).returncode:
        raise SystemExit(f"simstudy must be imported from commit {RELEASE_COMMIT}, got {package_directory}")


def write_missing_snapshots():
    for name in CASES:
        path = EXPECTED_DIRECTORY / f"{name}.json"
        if not path.exists():
            with tempfile.TemporaryDirectory() as output_directory:
                entries = compute_snapshot(name, Path(output_directory)).items()
            lines = [
                f"{json.dumps(key)}: {json.dumps(value, separators=(',', ':'))}" for key, value in entries
            ]
            path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
            print(path)


if __name__ == "__main__":
    validate_release()
    write_missing_snapshots()
