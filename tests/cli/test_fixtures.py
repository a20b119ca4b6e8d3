"""Stores written by the first release, which every later one must open and extend."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import simstudy


@pytest.mark.parametrize(("name", "n"), [("full", [300]), ("local", [100_000]), ("custom", [5, 20])])
def test_released_store_opens_and_extends(name, n, tmp_path):
    config = shutil.copytree(Path(__file__).parents[1] / "fixtures", tmp_path / "copy") / f"{name}.yaml"
    old = simstudy.open(config).dataset.sel(n=n).load()
    assert (old.attempted == 20).all()
    assert "bias" in simstudy.summary(config).lower()
    config.write_text(config.read_text().replace("replicates: 20", "replicates: 30"))
    extended = simstudy.run(config, workers=1).dataset.sel(n=n)
    expected = simstudy.run(config, store=tmp_path / "new.zarr", workers=1).dataset
    np.testing.assert_array_equal(extended.estimate[..., :20], old.estimate)
    # The old replicates may come from another kind of machine.
    for variable in ("estimate", "bias", "failed"):
        np.testing.assert_allclose(extended[variable], expected[variable], rtol=1e-9)
