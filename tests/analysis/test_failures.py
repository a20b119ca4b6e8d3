import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

from simstudy.analysis import Results
from simstudy.analysis.failures import format_replay_command
from tests.analysis.datasets import build_dataset


def encode_incidents(*groups):
    keys = ("kind", "message", "count", "replicate", "traceback")
    return json.dumps({"groups": [dict(zip(keys, group, strict=True)) for group in groups]})


def test_failures_groups_by_message_and_kind_across_cells():
    estimate = np.ones((2, 2, 50))
    estimate[0, 1, :3] = estimate[1, 1, :5] = np.nan
    first = encode_incidents(
        ("error", "ValueError: 3 ties", 3, 17, "File m.py\n  line 4"), ("warning", "slow", 9, 0, "")
    )
    second = encode_incidents(("error", "ValueError: 12 ties", 4, 2, "other"), ("lost", "killed", 1, 40, ""))
    dataset = build_dataset(
        {"n": [10, 1000], "estimator": ["a", "b[cut=0.1]"]},
        estimate,
        incidents=[["", first], ["", second]],
        lost=[[0, 0], [0, 1]],
    )
    text = Results(dataset).failures()
    assert text.startswith("7 of 200 replicates failed, and 1 more was lost.")
    assert (
        "7 × ValueError: 3 ties\n  in 2 cells (estimator = b[cut=0.1])\n    File m.py\n      line 4\n" in text
    )
    assert "simstudy replay study.yaml --where n=10 --where 'estimator=b[cut=0.1]' --replicate 17" in text
    assert text.index("Errors") < text.index("Lost with") < text.index("1 × killed") < text.index("9 × slow")
    assert "4 × ValueError: 12 ties" in Results(dataset).failures({"n": 1000})


def test_failures_truncates_many_messages():
    texts = [encode_incidents(("warning", "w" * length, 1, 0, "")) for length in range(1, 16)]
    results = Results(
        build_dataset({"estimator": list("abcdefghijklmno")}, np.ones((15, 3)), incidents=texts)
    )
    assert "And 5 more messages" in results.failures()
    assert results.failures(limit=0).count("simstudy replay") == 15


@pytest.mark.parametrize("label", ["it's $(echo x) `y`; *", 'a "b" \\ !c', "line\nbreak\x1b[2J'é", "密度"])
def test_format_replay_command_round_trips_through_shell(label):
    command = format_replay_command(Path("my study.yaml"), "", {"shape": label, "paired": True}, 3)
    assert command.isprintable()
    echoed = subprocess.check_output(
        ["bash", "-c", f"simstudy() {{ printf '%s\\0' \"$@\"; }}; {command}"], text=True
    )
    expected = [
        "replay",
        "my study.yaml",
        "--where",
        f"shape={label}",
        "--where",
        "paired=true",
        "--replicate",
        "3",
    ]
    assert echoed.split("\0")[:-1] == expected
