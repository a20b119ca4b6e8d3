"""The transitions of `CellTable`, and planning a run without writing."""

import numpy as np
import pytest

from simstudy.engine.run.design_diff import diff_designs
from simstudy.engine.run.staging import stage_run
from simstudy.engine.run.work_plan import build_work_plan
from simstudy.engine.store.backend import LocalBackend, open_backend
from simstudy.engine.store.cell_table import CellTable, Column
from simstudy.engine.store.study_store import StudyStore
from simstudy.engine.store.variables import PROGRESS, ReplicateOutcome
from tests.engine.fake_study import FakeStudy

STUDY = FakeStudy(replicates=10, n=[1, 2])


def stage_study(location):
    study_store = StudyStore(open_backend(location))
    diff = diff_designs(STUDY, study_store)
    return study_store, stage_run(STUDY, diff, STUDY.list_cells(diff.design), study_store, "", retry=False)


@pytest.fixture
def study_store(store):
    """A store whose two cells have buffered replicates: two completed and one failed."""
    store.mkdir()
    study_store, _ = stage_study(store)
    study_store.commit()
    outcomes = np.array([[ReplicateOutcome.COMPLETED] * 2 + [ReplicateOutcome.FAILED]] * 2, dtype=np.int8)
    study_store.cells.record_replicates(np.arange(2), 0, {"outcome": outcomes}, {}, None)
    return study_store


def test_columns_match_progress_variables():
    assert {name for name, value in vars(CellTable).items() if isinstance(value, Column)} == set(PROGRESS)


def test_column_assignment_raises(study_store):
    with pytest.raises(ValueError, match="read-only"):
        study_store.cells.attempted[0] = 5


def test_stage_run_writes_nothing(store):
    _, plan = stage_study(store)
    assert plan.requested.tolist() == [10, 10]
    assert not store.exists()


def test_build_work_plan_changes_no_table(store):
    study_store, plan = stage_study(store)
    study_store.tables.dirty.clear()
    assert build_work_plan(STUDY, plan.request, study_store).requested.tolist() == [10, 10]
    assert not study_store.tables.dirty


def test_commit_writes_buffered_replicates_before_their_count(study_store, monkeypatch):
    keys, write = [], LocalBackend.write

    def record_write(self, key, content):
        keys.append(key)
        write(self, key, content)

    monkeypatch.setattr(LocalBackend, "write", record_write)
    study_store.commit()
    names = [key.partition("/")[0] for key in keys]
    assert names.index("estimate") < names.index("outcome") < names.index("failed") < names.index("attempted")


def test_truncate_cells_records_owed_replicates_on_disk(study_store, store):
    study_store.cells.truncate_cells(np.array([3, 1]))
    table = StudyStore(open_backend(store)).cells
    assert (table.attempted.tolist(), table.owed.tolist()) == ([3, 1], [0, 3])
