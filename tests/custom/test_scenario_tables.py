"""Scenarios from a CSV file, a list of rows or a data frame, and their arguments as coordinates."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import simstudy
from simstudy.custom.scenarios import read_scenario_table
from simstudy.engine.errors import ConfigError

EXPECTED = {"a": {"n": 20, "sd": 0.5, "skewed": True}, "b": {"n": 1000, "sd": 1.25, "skewed": False}}
SOURCE = """
def draw_scaled(rng, n, sd=1.0, df=3, shape="normal"):
    return rng.normal(0, sd, n)

def fit(data):
    return {"estimate": data.mean(), "sd": data.std()}
"""


def read_text(directory, text):
    (directory / "design.csv").write_bytes(text.encode())
    return read_scenario_table("design.csv", directory)


@pytest.mark.parametrize(
    "text",
    [
        "scenario,n,sd,skewed\na,20,0.5,true\nb,1000,1.25,false\n",
        "\ufeffscenario,n,sd,skewed\r\na,20,0.5,TRUE\r\n,,,\r\n\r\nb,1e3,1.25,FALSE",
        "Design;;;\n\nscenario;n;sd;skewed\na;20;0,5;true\nb;1000;1,250;false\n",
        "Table 1, the design\nscenario\tn\tsd\tskewed\t\na\t20\t.5\ttrue\t\nb\t1000\t1.25\tfalse\t\n",
        '"","scenario","n","sd","skewed"\n"1","a",20,0.5,TRUE\n"2","b",1000,1.25,FALSE\n',
        'scenario, n, sd, skewed\na, 20, "0,5", true\nb, 1000, "1,25", false\n',
    ],
)
def test_saved_forms_give_clean_values(tmp_path, text):
    assert read_text(tmp_path, text) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("n;sd\n1.000;2\n", "line 2, column n: '1.000' may have a decimal mark or a thousands separator"),
        ('n,sd\n"1,000",0.5\n', "line 2, column n: '1,000' may have"),
        ("n,sd\n10,5%\n", "line 2, column sd: '5%' is not a plain number"),
        ("n,sd\n10,0,5\n", "line 2: the value '5' is in a column without a name"),
        ("n,sd\n10\n", "line 2: has 1 cells"),
        ("n,n\n1,2\n", "the column n twice"),
        ("sample size,kind\nsmall,big\n10,a\n", "line 1: .*'sample size'"),
        ("n,sd\n1,2\n1,2.0\n", "rows 1 and 2 are both"),
        ("n,sd\n", "no rows"),
        ("scenario,n\na,10\nb,20\nTotal,30\n", "line 4: is the sum"),
        ("n,sd\n(count),(cm)\n10,2\n", "line 2: looks like a row of units"),
        ("n,sd\n10,NaN\n20,1\n", "line 2, column sd: 'NaN' is not a number"),
    ],
)
def test_ambiguous_file_raises(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read_text(tmp_path, text)


def test_random_numbers_depend_on_arguments_alone(make_harness, working_directory):
    (working_directory / "design.csv").write_text("sd,n\n2,5\n,7\n")
    rows = [{"n": 7}, {"n": 5, "sd": 2}]
    keys = []
    for scenarios in ("design.csv", rows, pd.DataFrame(rows)):
        cells = make_harness(SOURCE, generate="m.py:draw_scaled", factors={}, scenarios=scenarios).cells
        keys.append({cell.labels[0]: cell.data_key for cell in cells})
    assert keys[0] == keys[1] == keys[2]
    [cell] = make_harness(SOURCE, generate="m.py:draw_scaled", factors={"n": 5, "sd": 2}).cells
    assert keys[0]["n=5 sd=2"] == cell.data_key


def test_missing_column_is_config_error(make_harness):
    with pytest.raises(ConfigError, match="draw_scaled needs n"):
        make_harness(SOURCE, generate="m.py:draw_scaled", factors={}, scenarios=[{"sd": 1}, {"sd": 2}])


def test_arguments_work_like_factors(make_config):
    rows = [{"n": n, "sd": sd, "df": 4} for n in (10, 40, 160) for sd in (0.5, 2)]
    config = make_config(SOURCE, ["fit"], generate="m.py:draw_scaled", factors={}, replicates=200)
    config["exclude"] = {"n": 160, "sd": 2}
    simstudy.run(config | {"scenarios": rows}, store="s.zarr", workers=1, quiet=True)
    extended = config | {"scenarios": [{"n": 5, "shape": "t"}, *rows[2:]]}
    results = simstudy.run(extended, store="s.zarr", workers=1, quiet=True)

    dataset = xr.open_zarr("s.zarr")
    assert dataset.coords["n"].values.tolist() == [10, 10, 40, 40, 160, 160, 5]
    assert dataset.coords["sd_"].values.tolist() == [0.5, 2] * 3 + [1]
    assert "replicate" in dataset["sd"].dims
    frame = results.frame({"sd": "0.5", "df": 4})
    assert frame["n"].tolist() == [10, 40, 160]
    assert str(results.summary({"df": 4}, format="markdown")).count("| 160 ") == 1
    assert results.summary(format="csv").startswith("scenario,df,n,sd,shape,estimator,")
    assert simstudy.status("s.zarr", {"n": 10}).attempted == 400
    [replayed] = simstudy.replay(extended, where={"shape": "t"}, replicate=3, store="s.zarr")
    assert replayed.note == "agrees with the store"
    rates = results.rates(along="n").frame
    assert len(rates) == 2
    assert (np.abs(rates["slope"] + 1) < 5 * rates["slope_mcse"]).all()
    assert results.plot("risk", along="n").axes
