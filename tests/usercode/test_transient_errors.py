"""A function whose outcome differs between two calls for one replicate stops the run."""

import pytest

from simstudy.engine.errors import UserCodeError

SOURCE = """
import itertools
calls = itertools.count()

def flaky(data):
    if next(calls) == {call_index}:
        {statement}
    return {{"estimate": data.mean(), "se": 1.0}}
"""


# A batch of 40 replicates repeats its first one as call 40.
@pytest.mark.parametrize("call_index", [0, 17, 40])
def test_simulate_raises_for_transient_error(make_harness, call_index):
    source = SOURCE.format(call_index=call_index, statement="raise ValueError('transient')")
    with pytest.raises(UserCodeError, match=r"failed in one call for replicate \d+ and completed in another"):
        make_harness(source, ["flaky"]).simulate_batch()


@pytest.mark.parametrize("value", ["data.mean()", "{'estimate': data.mean()}"])
def test_simulate_raises_for_transiently_missing_output(make_harness, value):
    with pytest.raises(UserCodeError, match="two different results"):
        make_harness(SOURCE.format(call_index=0, statement=f"return {value}"), ["flaky"]).simulate_batch()


def test_simulate_counts_reproducible_failure_once(make_harness):
    harness = make_harness("def strict(data): return data[0] if data[0] < 0 else 1 / 0", ["strict"])
    batch = harness.simulate_batch()
    failed = [index for index, value in enumerate(batch.outputs["estimate"][0]) if not value < 0]
    assert failed
    assert [incident.replicate for incident in batch.incidents] == failed
