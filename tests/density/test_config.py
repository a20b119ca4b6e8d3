from pathlib import Path

import jsonschema
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

import simstudy
from simstudy.density.study import DensityStudy
from simstudy.engine.config import read_document
from simstudy.engine.errors import ConfigError
from tests.density.support import create_study

CLEAN = """\
seed: 7
replicates: 1000
dimensions: [2]
sample_sizes: [100000]
densities:
  mix: {family: normal_mixture, weights: [0.5, 0.5], means: [0, 1], covariances: [1, [[1, 0.5], [0.5, 1]]]}
points: {z: 0.5}
estimators:
  kde: {kind: kernel, kernel: biweight, a: 0.5}
metrics: [bias]
"""


@pytest.fixture
def load_study(tmp_path):
    def load_study(content):
        path = tmp_path / "study.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return DensityStudy(read_document(path))

    return load_study


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        *(
            CLEAN.replace("[100000]", size)
            for size in ("[1e+05]", "[100_000]", '["100000"]', "1E5", "[100000.0]")
        ),
        CLEAN.replace("a: 0.5", "a: '.5'").replace("[bias]", "Bias").replace("[2]", "2"),
        CLEAN.replace("kind: kernel", "kind: Kernel")
        .replace("biweight", "BIWEIGHT")
        .replace("normal_m", "Normal_M"),
        CLEAN.replace("[0, 1]", "[0,1]"),
    ],
)
def test_config_formatting_variants_are_equivalent(load_study, content):
    variant, clean = load_study(content), load_study(CLEAN)
    assert variant.build_design(None) == clean.build_design(None)
    assert variant.config.model_dump() == clean.config.model_dump()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[100000]", "[20,000]", ":4: `20,000` reads as two values"),
        ("[100000]", "[1,500, 2,500]", ":4: `1,500` reads as two values"),
        (
            "replicates: 1000",
            "replicates: 1,000",
            ":2: replicates: should be a number, not '1,000': write it without commas",
        ),
        ("a: 0.5", "a: 0,5", ":9: `0,5` reads as two values"),
        ("a: 0.5", "a:0.5", ":9: `a:0.5` needs a space"),
        ("metrics: [bias]", "seed: 8", ":10: duplicate key `seed`, already given on line 1"),
        ("  kde", "\tkde", ":9: a tab"),
        ("replicates: 1000", "replicates:\xa01000", ":2: a no-break space"),
        ("{z: 0.5}", "{z: [no, 1]}", ":7: `no` is ambiguous: write false"),
        ("a: 0.5", "a: true", ":9: estimators.kde.a: should be a number, not true"),
        ("[100000]", "[100.5]", r":4: sample_sizes\[0\]: should be a whole number"),
        ("[100000]", "[1e3, 1000]", ":4: sample_sizes: lists 1000 twice"),
        ("[100000]", "[1e16]", "exceeds the limit of 1,000,000,000,000,000"),
        ("[2]", "[65]", ":3: .*exceeds the limit of 64"),
        ("[0.5, 0.5]", "[0.5, 0.6]", ":6: densities.mix.weights: sum to 1.1, not to 1"),
        (
            "[[1, 0.5], [0.5, 1]]",
            "[[1, 2], [2, 1]]",
            r":6: densities.mix.covariances\[1\]: is not positive definite",
        ),
        ("[0.5, 1]]", "[0.4, 1]]", "is not symmetric"),
        ("[0, 1]", "[0]", "means: has 1 entries for 2 weights"),
        (
            "{z: 0.5}",
            "{z: [1, 2, 3]}",
            r":7: points.z: applies at none of the dimensions \[2\]: it is for p = 3",
        ),
        ("[2]", "[1]", ":6: densities.mix: applies at none"),
        ("biweight", "biwieght", ":9: estimators.kde.kernel: .*did you mean biweight"),
        (
            "kind: kernel",
            "kind: kernal",
            ":9: estimators.kde: kind 'kernal' is not known; did you mean kernel",
        ),
        ("a: 0.5", "k: 5", ":9: estimators.kde.k: unknown key; choices: .*bandwidth"),
        ("a: 0.5", "a: 0.5, bandwidth: 1", "give only one of a, bandwidth"),
        ("a: 0.5", "a: []", "needs at least 1"),
        ("[bias]", "[bais]", ":10: .*did you mean bias"),
        (
            "metrics: [bias]",
            "exclude: [{estimator: kdee}]",
            r":10: exclude\[0\].estimator: .*did you mean kde",
        ),
        ("{z: 0.5}", "{z: {grid: {x: [0, 1], y: [0, 1], count: 1e5}}}", "cells .* exceed the limit"),
        ("seed: 7\n", "", ":1: seed: this key is required"),
    ],
)
def test_config_error_names_key_and_line(load_study, old, new, message):
    with pytest.raises(ConfigError, match=message):
        load_study(CLEAN.replace(old, new))


def test_config_error_lists_all_problems(load_study):
    with pytest.raises(ConfigError) as error:
        load_study(
            CLEAN.replace("seed", "sead").replace("biweight", "cosine").replace("{z: 0.5}", "{z: [1]}")
        )
    assert [line.split(":")[1] for line in str(error.value).splitlines()] == ["1", "1", "7", "9"]


BOMB = "a0: &a0 [1, 1]\n" + "".join(f"a{i + 1}: &a{i + 1} [{', '.join([f'*a{i}'] * 9)}]\n" for i in range(20))


@pytest.mark.parametrize(
    "content",
    [BOMB, "a: &a [*a]", "a: " + "[" * 5000 + "]" * 5000, "#" * 2_000_000],
    ids=["bomb", "cycle", "deep", "long"],
)
def test_config_exceeding_limits_raises(load_study, content):
    with pytest.raises(ConfigError, match="limit"):
        load_study(content)


def test_design_expands_sweeps_and_lines_and_applies_exclude():
    study = create_study(
        dimensions=[1, 2],
        sample_sizes=100,
        points={"cut": {"line": {"from": {"leading": [-0.3]}, "to": {"leading": [0.3]}, "count": 3}}},
        estimators={"d": {"kind": "double", "norm": "optimal", "a": [0.5, 1], "weights": [{"beta": [2, 3]}]}},
        exclude=[{"p": 1, "a": 0.5}, {"point": "cut", "x": 0.3, "estimator": "d"}],
    )
    design = study.build_design(None)
    assert design.axes["estimator"].labels == ["d[a=0.5,weights=beta(2 3)]", "d[a=1,weights=beta(2 3)]"]
    assert design.coordinates["x"].values == {"cut[x=-0.3]": -0.3, "cut[x=0]": 0, "cut[x=0.3]": 0.3}
    assert sum(not cell.skip_reason for cell in study.list_cells(design)) == 6


def test_schema_accepts_examples_and_rejects_unknown_key():
    schema, root = simstudy.schema(), Path(__file__).parents[2]
    configs = [
        YAML(typ="safe").load(path)
        for path in [*root.glob("configs/**/*.yaml"), *root.glob("simstudy/templates/*/*.yaml")]
    ]
    for config in (candidate for candidate in configs if "seed" in candidate):
        jsonschema.validate(config, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(YAML(typ="safe").load(CLEAN.replace("a: 0.5", "k: 5")), schema)


RICH = YAML(typ="safe").load(CLEAN) | {
    "replicates": {"min": 10, "max": 20, "until": {"bias": {"absolute": 1}}},
    "densities": {
        "mix": {
            "family": "normal_mixture",
            "weights": [0.5, 0.5],
            "means": [0, {"leading": [1]}],
            "covariances": [[1, 2], 1],
        },
        "t": {"family": "student_t", "df": 3, "scale": [[1, 0], [0, 1]]},
        "w": {"family": "wand_jones", "name": 2},
        "u": {"family": "uniform", "box": [[0, 1], [0, 2]]},
    },
    "points": {
        "z": [0.5, 0.5],
        "l": {"line": {"from": 0, "to": 1, "count": 2}},
        "g": {"grid": {"x": [0, 1], "y": [0, 1], "count": [2, 2]}},
    },
    "regions": {"r": {"box": [0, 1], "nodes": 9}},
    "estimators": {
        "d": {"kind": "double", "k": [5], "b": 2, "weights": {"uniform": [0, 1]}, "norm": {"matrix": [1, 2]}}
    },
    "exclude": [{"p": 3}],
}
WORDS = st.sampled_from(
    ["mode", "optimal", "use", "kind", "family", "leading", "line", "knn", "scipy", "nan", "x:y", "root", ""]
)
ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=4,
)


def mutate_value(value, data):
    """Replaces one value, at any depth."""
    if not isinstance(value, dict | list) or data.draw(st.integers(0, 4)) == 0:
        return data.draw(ANYTHING)
    copy = value.copy()
    key = data.draw(st.sampled_from(list(copy) if isinstance(copy, dict) else range(len(copy))))
    copy[key] = mutate_value(copy[key], data)
    return copy


@settings(derandomize=True, deadline=None, max_examples=600, suppress_health_check=list(HealthCheck))
@given(st.sampled_from(sorted(RICH)), st.data())
def test_mutated_config_validates_or_raises_config_error(key, data):
    try:
        study = DensityStudy(read_document(RICH | {key: mutate_value(RICH[key], data)}))
    except ConfigError as error:
        assert str(error)
    else:
        assert study.list_cells(study.build_design(None))
