"""A copy of a live store has files from different times. It is never read as data, and `run` repairs it."""

import itertools
import json
import random
import shutil
import threading
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from simstudy.engine.errors import StoreError
from simstudy.engine.run import provenance, recorder, sizing
from simstudy.engine.run.status import read_status
from simstudy.engine.store import lease, open_dataset, recovery
from simstudy.engine.store.backend import MANIFEST, LocalBackend, open_backend
from simstudy.engine.store.study_store import StudyStore
from tests.engine.fake_study import assert_datasets_equal

ESTIMATORS = {"plain": {}, "flaky": {"fail_every": 5}, "late": {"extra_from": 1100, "shift": 2}}
INITIAL = {"replicates": 1050, "n": [1], "estimators": ESTIMATORS}
CHANGES = {
    "replicates": {"replicates": 2300},
    "labels": {"n": [1, 0.5], "metrics": ["bias", "variance", "mse"]},
    "axis": {"scenario": ["base", "other"]},
    "redo": {"estimators": {**ESTIMATORS, "flaky": {"fail_every": 3, "shift": 1}}, "redo": True},
    "truth": {"truth": 1},
}


def read_files(store):
    paths = (path for path in store.rglob("*") if path.is_file() and not path.name.startswith("."))
    return {path.relative_to(store).as_posix(): path.read_bytes() for path in paths}


def write_files(store, contents):
    for key, content in contents.items():
        (store / key).parent.mkdir(parents=True, exist_ok=True)
        (store / key).write_bytes(content)
    return store


@contextmanager
def record_states(store):
    """Yield a list that receives the store's files after each write or deletion."""
    states, lock = [read_files(store)], threading.Lock()

    def record_calls(method):
        def change_file(self, key, *content):
            with lock:
                method(self, key, *content)
                if not key.startswith("."):
                    state = {name: value for name, value in states[-1].items() if name != key}
                    states.append(state | dict.fromkeys([key] if content else [], *content))

        return change_file

    with (
        mock.patch.multiple(
            LocalBackend, write=record_calls(LocalBackend.write), delete=record_calls(LocalBackend.delete)
        ),
        mock.patch.object(recorder, "FLUSH_SECONDS", 0),
        mock.patch.object(sizing, "TASK_VALUES", 1500),
    ):
        yield states


def mix_states(states, rng):
    """Copy each file at its own time within a random interval, as `cp` does."""
    start = rng.randrange(len(states))
    interval = states[start : start + rng.choice([3, 15, 60, len(states)])]
    keys = sorted({key for state in interval for key in state})
    return {key: state[key] for key in keys if key in (state := rng.choice(interval))}


def assert_counted_values_equal(actual, expected):
    """Replicates below `attempted` are those of `expected`, and so are metrics computed from as many."""
    expected = expected.reindex_like(actual)
    is_counted = actual.replicate < actual.attempted
    for name in ("estimate", "outcome"):
        assert actual[name].where(is_counted).equals(expected[name].where(is_counted))
    is_final = (actual.summarised == expected.attempted) & (actual.truth == expected.truth)
    for name in ("bias", "bias_mcse", "variance"):
        assert actual[name].where(is_final).equals(expected[name].where(is_final))


@pytest.mark.parametrize("copy_count", [3, pytest.param(20, marks=pytest.mark.slow)])
@pytest.mark.parametrize("change", CHANGES)
def test_mixed_copy_is_rejected_or_correct_and_run_repairs_it(run, store, tmp_path, change, copy_count):
    config, rng = INITIAL | CHANGES[change], random.Random(change)
    before = run(store, **INITIAL)
    with record_states(store) as states:
        after = run(store, **config)
    for index in range(copy_count):
        copy = write_files(tmp_path / f"{index}.zarr", mix_states(states, rng))
        with suppress(StoreError):
            actual = open_dataset(copy).load()
            is_old = (actual.definitions, actual.sizes) == (before.definitions, before.sizes)
            assert_counted_values_equal(actual, before if is_old else after)
        # After a redo, the old config must not receive the new definition's replicates either.
        if change == "redo" and index % 2:
            assert_datasets_equal(run(copy, **INITIAL, redo=True), before)
        else:
            assert_datasets_equal(run(copy, **config), after)


def test_every_intermediate_state_is_readable(run, store, tmp_path):
    run(store, **INITIAL)
    with record_states(store) as states:
        run(store, **INITIAL | CHANGES["redo"] | CHANGES["axis"])
    for index, state in enumerate(states[::7]):
        copy = write_files(tmp_path / f"{index}.zarr", state)
        assert open_dataset(copy).load().attempted.sum() == read_status(copy, {}).attempted


def test_metric_value_is_paired_with_its_own_error_after_every_write(run, store, monkeypatch):
    run(store, replicates=50, n=[1, 2])
    with record_states(store) as states:
        estimates = run(store, replicates=3000, n=[1, 2]).estimate.values[:, 0]
    observed_counts = set()
    for state in states:
        monkeypatch.setattr(LocalBackend, "read", lambda _, key, state=state: state.get(key))
        table = StudyStore(open_backend(store)).cells
        bias, mcse, counts = map(table.get_column, ["bias", "bias_mcse", "bias_count"])
        for cell in np.flatnonzero(~np.isnan(bias)):
            values = estimates[cell, : counts[cell]]
            expected = values.mean(), values.std(ddof=1) / np.sqrt(len(values))
            assert (bias[cell], mcse[cell]) == pytest.approx(expected, rel=1e-12)
            assert table.summarised[cell] in (0, counts[cell])
            observed_counts.add(counts[cell])
    assert {50, 3000} <= observed_counts


def test_added_metric_does_not_erase_unchanged_values(run, store, monkeypatch):
    expected = run(store, replicates=50).bias.item()
    with record_states(store) as states:
        run(store, replicates=50, metrics=["bias", "mse"])
    for state in states:
        monkeypatch.setattr(LocalBackend, "read", lambda _, key, state=state: state.get(key))
        assert StudyStore(open_backend(store)).cells.get_column("bias") == expected


def test_reader_retries_while_store_changes(run, store, monkeypatch):
    run(store, **INITIAL)
    with record_states(store) as states:
        expected = run(store, **INITIAL | CHANGES["replicates"] | CHANGES["labels"])
    for start in range(0, len(states), 15):
        # Each read sees the store one write later than the read before it.
        remaining = itertools.chain(states[start:], itertools.repeat(states[-1]))
        monkeypatch.setattr(
            LocalBackend, "read", lambda _, key, remaining=remaining: next(remaining).get(key)
        )
        assert_counted_values_equal(open_dataset(store).load(), expected)


@pytest.fixture(scope="module")
def versions(run, tmp_path_factory):
    """One store's files at 1,200 and at 1,500 replicates, and its final dataset."""
    store = tmp_path_factory.mktemp("versions") / "study.zarr"
    run(store, **INITIAL | {"replicates": 10})
    run(store, **INITIAL | {"replicates": 1200})
    old_files = read_files(store)
    expected = run(store, **INITIAL | {"replicates": 1500})
    return old_files, read_files(store), expected


@pytest.mark.parametrize("name", ["estimate", "outcome", "extra", "bias", "incidents", "attempted"])
def test_outdated_array_in_large_store_is_detected_without_verify(run, store, versions, monkeypatch, name):
    old_files, new_files, expected = versions
    monkeypatch.setattr(recovery, "CHECK_ALL_BYTES", 0)
    write_files(store, new_files | {key: old_files[key] for key in old_files if key.startswith(f"{name}/")})
    with pytest.raises(StoreError, match="copied at another time"):
        open_dataset(store)[name].load()
    with pytest.raises(StoreError, match="copied at another time"):
        read_status(store, {})
    assert_datasets_equal(run(store, **INITIAL), expected)


@pytest.mark.parametrize(
    ("key", "expected_count"),
    [("estimate/c.0.0.1", 3 * 476), ("attempted/c.0.0", 0), ("incidents/c.0.0", 1500)],
)
def test_repair_recomputes_only_affected_replicates(store, versions, key, expected_count):
    old_files, new_files, _ = versions
    write_files(store, new_files | {key: old_files[key]})
    recovery.recover_store(study_store := StudyStore(open_backend(store)), verify=False)
    assert 3 * 1500 - study_store.cells.attempted.sum() == expected_count


def convert_to_format_1(contents):
    root = json.loads(contents["zarr.json"])
    del root["attributes"]["epoch"]
    root["attributes"]["simstudy_format"] = 1
    return {key: contents[key] for key in contents.keys() - {MANIFEST}} | {
        "zarr.json": json.dumps(root).encode()
    }


@pytest.mark.parametrize("name", ["estimate", "outcome", "extra"])
def test_outdated_array_in_format_1_store_is_detected(run, store, versions, name):
    old_files, new_files, expected = versions
    outdated_files = {key: old_files[key] for key in old_files if key.startswith(f"{name}/")}
    write_files(store, convert_to_format_1(new_files | outdated_files))
    with pytest.raises(StoreError, match=f"{name}/c.0.0.1 .* copied at another time"):
        open_dataset(store)
    assert_datasets_equal(run(store, **INITIAL), expected)


def test_format_1_cell_without_any_estimate_is_detected(run, store):
    config = {"replicates": 20, "estimators": {"plain": {}, "other": {"shift": 1}}}
    run(store, **config, skip=["other"])
    outdated_files = {"estimate/c.0.0.0": (store / "estimate/c.0.0.0").read_bytes()}
    expected = run(store, **config)
    contents = convert_to_format_1(read_files(store) | outdated_files)
    (store / MANIFEST).unlink()
    with pytest.raises(StoreError, match="copied at another time"):
        open_dataset(write_files(store, contents))
    assert_datasets_equal(run(store, **config), expected)


def test_format_1_store_is_migrated_without_losing_replicates(run, store, versions):
    _, new_files, expected = versions
    write_files(store, convert_to_format_1(new_files))
    assert_datasets_equal(open_dataset(store).load(), expected)
    assert recovery.recover_store(StudyStore(open_backend(store)), verify=False) == []
    assert not (store / MANIFEST).exists()
    assert run(store, **INITIAL).simstudy_format == 2
    assert (store / MANIFEST).exists()
    assert_datasets_equal(open_dataset(store).load(), expected)


@pytest.mark.parametrize("content", [None, b"", b"00000000\n[1, {}]"])
def test_missing_or_corrupt_manifest_is_rebuilt(run, store, versions, content):
    _, new_files, expected = versions
    write_files(store, new_files | {MANIFEST: content or b""})
    if content is None:
        (store / MANIFEST).unlink()
    assert_datasets_equal(run(store, **INITIAL), expected)


def test_reader_follows_extension_after_opening(run, store):
    expected = run(store, **INITIAL)
    dataset = open_dataset(store)
    run(store, **INITIAL | {"replicates": 1090})
    np.testing.assert_array_equal(dataset.estimate, expected.estimate)


def test_redaction_of_format_1_store_keeps_manifest_current(tmp_path):
    store = shutil.copytree(
        Path(__file__).parents[1] / "usercode/unredacted/study.zarr", tmp_path / "copy.zarr"
    )
    study_store = StudyStore(open_backend(store))
    assert recovery.recover_store(study_store, verify=False) == []
    provenance.redact_store(study_store)
    study_store.manifest.save()
    assert StudyStore(open_backend(store)).corrupt_tables == []


def test_copy_of_leased_store_is_not_in_use(run, store, tmp_path):
    run(store, replicates=10)
    with lease.acquire_lease(open_backend(store)):
        copy = shutil.copytree(store, tmp_path / "copy.zarr")
        (tmp_path / "link.zarr").symlink_to(store)
        assert read_status(tmp_path / "link.zarr", {}).state == "running"
        assert read_status(copy, {}).state == "complete"
        assert run(copy, replicates=20).attempted == 20
