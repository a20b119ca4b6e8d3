"""Table notes on convergence, intervals and tests."""

import pandas as pd
import pytest

import simstudy
from simstudy.engine.errors import InvalidArgumentError


@pytest.mark.parametrize(
    "flags", [["yes", " No", None], ["TRUE", "FALSE", ""], [True, False, None], [1, 0, 1]]
)
def test_summarise_counts_unconverged_fits(flags):
    frame = pd.DataFrame({"estimate": [0.0, 1.0, 2.0], "converged": flags})
    assert "Not converged: 1 fit" in simstudy.summarise(frame, truth=0).summary()


def test_summarise_raises_for_unrecognised_convergence_text():
    frame = pd.DataFrame({"estimate": [0.0, 1.0], "converged": ["yes", "maxit"]})
    with pytest.raises(InvalidArgumentError, match="'maxit'"):
        simstudy.summarise(frame, truth=0)


@pytest.mark.parametrize("mixed_output", ["p_value", "df"])
def test_summary_has_one_note_for_each_procedure_with_mixed_methods(mixed_output):
    frame = pd.DataFrame({"estimator": list("aabb"), "estimate": [0.0, 1.0, 2.0, 3.0], "se": 1.0})
    frame[mixed_output] = [1, 1, None, None]
    lines = str(simstudy.summarise(frame, truth=0, null_value=0).summary()).splitlines()
    assert [line.partition(":")[0] for line in lines if line.startswith(("Interval", "Test"))] == [
        "Interval",
        "Test",
    ]
