"""Several calls of one function in a replicate, through the package's public interface."""

import pytest

from simstudy.engine.config import read_document
from simstudy.engine.errors import UserCodeError
from simstudy.usercode import FAILED, CallContext, CodeReference, build_code_bundle

REFERENCE = CodeReference("main.py", "invert")
SOURCE = """
import warnings

def invert(value):
    warnings.warn("inverting")
    return 1 / value
"""


@pytest.fixture
def code(working_directory):
    (working_directory / "main.py").write_text(SOURCE)
    return build_code_bundle(read_document({}), {("use",): REFERENCE})


def test_unchecked_caller_records_incidents_for_its_cells(code):
    with CallContext(code) as context:
        function = context.bind_function(REFERENCE, "1", cells=[0, 1])
        assert function.make_unchecked_caller([1])(7, 0) is FAILED
    incidents = [(incident.cell, incident.replicate, incident.kind) for incident in context.incidents]
    assert incidents == [(1, 7, "warning"), (1, 7, "error")]


def test_unchecked_caller_is_ignored_by_determinism_check(code):
    with CallContext(code) as context:
        function = context.bind_function(REFERENCE, "1")
        call_unchecked = function.make_unchecked_caller([])
        replicates = context.iterate_replicates(range(1))
        results = [call_unchecked(replicate, count) for count, replicate in enumerate(replicates, 1)]
    assert results == [1, 0.5]


def test_check_result_raises_when_repeated_replicate_differs(code):
    with CallContext(code) as context, pytest.raises(UserCodeError, match="two different results"):
        function = context.bind_function(REFERENCE, "1")
        for count, _ in enumerate(context.iterate_replicates(range(1))):
            function.check_result(count)
