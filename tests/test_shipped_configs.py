"""Every study in configs/ and every template passes validation and its pilot. The docs run only some."""

from pathlib import Path

import pytest

import simstudy

CONFIG_PATHS = sorted((Path(__file__).parents[1] / "configs").glob("*.yaml"))


@pytest.mark.slow
@pytest.mark.parametrize("config_path", CONFIG_PATHS, ids=lambda path: path.name)
def test_plan_accepts_shipped_config(config_path, tmp_path):
    assert simstudy.plan(config_path, store=tmp_path / "store.zarr", workers=1).replicates_left


@pytest.mark.slow
@pytest.mark.parametrize("template", ["density", "custom"])
def test_plan_accepts_template(template, tmp_path):
    assert simstudy.plan(simstudy.init(tmp_path, template), workers=1).replicates_left
