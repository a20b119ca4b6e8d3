"""The names and signatures that the package exports."""

import inspect
import re

import pytest

import simstudy
from simstudy import api

FUNCTION_NAMES = [name for name in simstudy.__all__ if name in vars(api) and name.islower()]


@pytest.mark.parametrize("name", FUNCTION_NAMES)
def test_public_function_documents_each_parameter(name):
    function = getattr(simstudy, name)
    documented = ", ".join(re.findall(r"^\*{0,2}([\w, ]+) : ", inspect.getdoc(function), re.MULTILINE))
    assert documented.split(", ") == list(inspect.signature(function).parameters)


@pytest.mark.parametrize("name", ["summary", "compare", "failures", "report"])
def test_query_function_has_parameters_of_results_method(name):
    def list_defaults(function):
        return [(key, value.default) for key, value in inspect.signature(function).parameters.items()][1:]

    assert list_defaults(getattr(simstudy, name)) == list_defaults(getattr(simstudy.Results, name))


def test_every_exported_name_resolves():
    for name in simstudy.__all__:
        assert getattr(simstudy, name) is not None
