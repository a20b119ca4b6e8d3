"""A density study rebuilds the stored cells that its config omits, so that they can be replayed."""

import pytest

from simstudy.density.study import DensityStudy
from simstudy.engine.config import read_document

CONFIG = {
    "seed": 1,
    "replicates": 10,
    "densities": {"normal": {"family": "normal"}},
    "points": {"centre": 0, "offset": 1},
    "estimators": {"knn": {"kind": "knn", "a": [1, 2]}},
}


@pytest.mark.parametrize("sampler", ["local", "full"])
def test_restore_cell_reproduces_omitted_dimension_and_sample_size(sampler):
    old = DensityStudy(read_document(CONFIG | {"dimensions": [1], "sample_sizes": [100], "sampler": sampler}))
    new = DensityStudy(read_document(CONFIG | {"dimensions": [2], "sample_sizes": [200]}))
    stored = old.build_design(None)
    for cell in old.list_cells(stored):
        labels = dict(zip(stored.axes, cell.labels, strict=True))
        restored = new.restore_cell(labels, new.build_design(stored), stored.definitions)
        assert (restored.labels, restored.data_key) == (cell.labels, cell.data_key)
        assert restored.spec.estimator.definition == cell.spec.estimator.definition
        assert restored.spec.sample.sampler == sampler
