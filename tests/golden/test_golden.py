"""Stored names, digests, random streams and values equal those of the first release. See generate.py."""

import pytest

from tests.golden.cases import CASES, compute_snapshot
from tests.golden.snapshots import assert_matches_expected


@pytest.mark.parametrize("name", CASES)
def test_snapshot_matches_first_release(name, tmp_path):
    assert_matches_expected(name, compute_snapshot(name, tmp_path))
