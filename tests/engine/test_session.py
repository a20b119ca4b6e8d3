"""A session runs several studies on one store and one cluster."""

import logging
from unittest import mock

import pytest

from simstudy.engine.cluster.lifecycle import Cluster
from simstudy.engine.cluster.options import ClusterOptions
from simstudy.engine.errors import StoreConflictError, StoreError
from simstudy.engine.halts import OutOfTime
from simstudy.engine.progress import ProgressReporter
from simstudy.engine.run.outcomes import RunOutcome
from simstudy.engine.run.provenance import RunProvenance
from simstudy.engine.run.session import open_session
from simstudy.engine.store import open_dataset
from tests.engine.fake_study import FakeStudy, assert_datasets_equal


@pytest.fixture
def session(store, client):
    with open_session(store, RunProvenance("study"), ClusterOptions(client=client)) as session:
        yield session


@pytest.fixture
def connect():
    with mock.patch.object(
        ClusterOptions, "connect", autospec=True, side_effect=ClusterOptions.connect
    ) as spy:
        yield spy


def test_run_with_growing_study_matches_single_run(session, store, run_in_new_store):
    estimators = {"plain": {}, "flaky": {"fail_every": 3}}
    final_config = {"n": [1, 2, 3], "replicates": 90, "estimators": estimators}
    for config in ({"n": [1], "replicates": 30}, {"n": [2], "replicates": 60}, final_config):
        result = session.run(FakeStudy(**config))
    assert result.outcome is RunOutcome.COMPLETE
    assert result.store.cells.attempted.tolist() == [90] * 6
    assert_datasets_equal(open_dataset(store).load(), run_in_new_store(**final_config))


def test_run_connects_once_for_several_studies(session, connect):
    for count in (10, 20):
        session.run(FakeStudy(replicates=count))
    assert connect.call_count == 1


def test_run_after_conflict_is_unaffected(session, store, run_in_new_store):
    session.run(FakeStudy(replicates=10))
    with pytest.raises(StoreConflictError):
        session.run(FakeStudy(replicates=20, n=[4, 5], drift=1))
    session.run(FakeStudy(replicates=20))
    assert_datasets_equal(open_dataset(store).load(), run_in_new_store(replicates=20))


def test_session_holds_lease_between_runs(session, store, run):
    session.run(FakeStudy(replicates=10))
    with pytest.raises(StoreError):
        run(store, replicates=20)


def test_run_returns_out_of_time_once_store_is_written(store, client):
    with open_session(store, RunProvenance("study"), ClusterOptions(client=client), max_seconds=0) as session:
        assert session.run(FakeStudy(replicates=10)).outcome is RunOutcome.OUT_OF_TIME
    assert '"outcome": "out of time"' in open_dataset(store).attrs["runs"]


def test_run_raises_out_of_time_before_store_is_written(store, run):
    before = run(store, replicates=10)
    with pytest.raises(OutOfTime):
        run(store, replicates=20, max_seconds=0)
    assert open_dataset(store).attrs["runs"] == before.attrs["runs"]


def test_require_processes_restarts_threaded_cluster_once(client, connect):
    cluster = Cluster(ClusterOptions(client=client), ProgressReporter())
    for _ in range(3):
        cluster.connect()
        cluster.require_processes()
    cluster.close()
    assert [call.args[1] for call in connect.call_args_list] == [False, True]


@pytest.mark.parametrize(("quiet", "expected_stderr"), [(False, "100% done\n"), (True, "")])
def test_log_message_logs_and_prints_unless_quiet(quiet, expected_stderr, caplog, capsys):
    with caplog.at_level(logging.INFO, "simstudy"):
        ProgressReporter(quiet).log_message("100% done")
    assert ("simstudy", logging.INFO, "100% done") in caplog.record_tuples
    assert capsys.readouterr().err == expected_stderr
