"""YAML that parses, but may not mean what it parses as."""

import pytest

import simstudy
from simstudy.engine.config import read_document


@pytest.mark.parametrize("text", ["[1,500]", "[12,500]", "[500,2,500]", "[-1,250.5]"])
def test_possible_thousands_separator_raises(tmp_path, text):
    (tmp_path / "study.yaml").write_text(f"n: {text}")
    with pytest.raises(simstudy.ConfigError, match="reads as two values"):
        read_document(tmp_path / "study.yaml")


@pytest.mark.parametrize("text", ["[1, 500]", "[50,100,200]", "[1,10,100,1000]", "[0,100]", "[20,100]"])
def test_ordinary_list_of_numbers_is_accepted(tmp_path, text):
    (tmp_path / "study.yaml").write_text(f"n: {text}")
    assert read_document(tmp_path / "study.yaml").data["n"] == list(map(int, text[1:-1].split(",")))


def test_option_without_value_raises(tmp_path):
    path = tmp_path / "study.yaml"
    path.write_text("scenarios:\n  base:\nestimators:\n  knn:\n    a: null\n")
    assert read_document(path).data == {"scenarios": {"base": None}, "estimators": {"knn": {"a": None}}}
    path.write_text(path.read_text().replace("null", ""))
    with pytest.raises(simstudy.ConfigError, match=":5: `a` has no value"):
        read_document(path)
