"""The package, installed outside the checkout, contains every file that `init` and `run` need."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def run_command(*command, cwd):
    process = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_init_and_run_work_from_an_installed_package(source, tmp_path):
    pip = [sys.executable, "-m", "pip"]
    if source == "wheel":
        run_command(*pip, "wheel", "--no-deps", ROOT, cwd=tmp_path)
    elif not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    package = next(tmp_path.glob("*.whl")) if source == "wheel" else f"git+{ROOT.as_uri()}"
    run_command(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=tmp_path)
    python, simstudy = (tmp_path / "venv" / "bin" / name for name in ("python", "simstudy"))
    run_command(*pip, "--python", python, "install", "--no-deps", package, cwd=tmp_path)
    # Reuse this environment's dependencies. A plain path entry does not activate its editable install.
    [site] = tmp_path.glob("venv/lib/*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib") + os.linesep)
    assert str(site) in run_command(python, "-c", "import simstudy; print(simstudy.__file__)", cwd=tmp_path)
    for template in ("density", "custom"):
        run_command(simstudy, "init", "--template", template, template, cwd=tmp_path)
        assert "Bias" in run_command(simstudy, "run", f"{template}/study.yaml", cwd=tmp_path).title()
