"""No byte of a store or a report holds a secret that lies beside the study's functions."""

import json
import shutil
import textwrap
from pathlib import Path

import pytest
from numcodecs import Zstd

import simstudy
from simstudy.custom.study import CustomStudy
from simstudy.engine.config import read_document
from simstudy.engine.redaction.credentials import mask_credentials
from simstudy.engine.redaction.messages import MessageMask, redact_traceback

# Written by the first release from these files, in two runs, the second of which added a level of `n`.
FIXTURE = Path(__file__).parent / "unredacted"
# Every planted secret contains this.
MARKER = b"hunter"


def find_leaks(*paths):
    files = [file for path in paths for file in (path, *path.rglob("*")) if file.is_file()]
    assert files
    leaks = []
    for file in files:
        content = file.read_bytes()
        if content.startswith(b"\x28\xb5\x2f\xfd"):
            content = bytes(Zstd().decode(content[:-4]))
        if MARKER in content:
            leaks.append(file)
    return leaks


def run_study(config="study.yaml", **options):
    return simstudy.run(config, workers=1, quiet=True, **options)


def get_excerpts(config):
    return {path: source.excerpt for path, source in CustomStudy(read_document(config)).sources.items()}


@pytest.fixture
def study_directory(working_directory):
    shutil.copytree(FIXTURE, working_directory, dirs_exist_ok=True)
    return working_directory


@pytest.fixture
def without_plots(monkeypatch):
    monkeypatch.setattr("simstudy.analysis.report.page._render_plots", lambda dataset: [])


def test_new_store_and_report_hold_no_secret(study_directory, without_plots):
    command = "simstudy run study.yaml --scheduler tls://me:hunter20@localhost"
    results = run_study(store="new.zarr", command=command)
    report = results.report("report.html")
    assert find_leaks(study_directory / "new.zarr", report) == []
    assert "def scale_data(data):" in report.read_text()
    failures = results.failures(limit=0)
    assert "cannot reach <DATABASE>?ssl=1" in failures
    assert "slow: https://***@host" in failures
    assert "rejected <API_KEY>" in failures
    first, second = results.dataset["source"].values
    assert results.select(source="mysql://me:hunter10@db").dataset["source"].item() == first
    assert results.select(source=second).dataset["source"].item() == second


def test_unredacted_store_is_redacted_on_reading(study_directory, without_plots):
    leaks = find_leaks(study_directory / "study.zarr")
    assert {file.parent.name for file in leaks} >= {"study.zarr", "incidents", "note", "source", "estimator"}
    results = simstudy.open("study.zarr")
    report = results.report("report.html")
    assert find_leaks(report) == []
    assert "def scale_data(data):" in report.read_text()
    assert MARKER.decode() not in results.failures(limit=0) + results.summary(format="json")


@pytest.mark.parametrize("levels", ["[5, 6]", "[5, 6, 7]"], ids=["unchanged", "extended"])
def test_run_redacts_unredacted_store(study_directory, levels):
    store, config = study_directory / "study.zarr", study_directory / "study.yaml"
    shutil.copy(store / "zarr.json", store / "interrupted.partial")
    config.write_text(config.read_text().replace("[5, 6]", levels))
    before = simstudy.open(store).dataset.load()
    after = run_study().dataset
    assert find_leaks(store) == []
    for name in ("estimate", "incidents"):
        assert after[name].sel(n=[5, 6]).equals(before[name])


def test_changed_credentials_are_a_changed_definition(study_directory):
    config = study_directory / "study.yaml"
    config.write_text(config.read_text().replace("hunter13", "hunter99"))
    with pytest.raises(simstudy.Refusal, match="another definition") as raised:
        run_study()
    assert MARKER.decode() not in str(raised.value)


def test_sources_keep_omitted_estimator_and_drop_deleted_text(make_config):
    source = "def trim(data): return data[1:]\ndef other(data): return trim(data).max()\n"
    login = "def login(data): return len('hunter1')\ndef mean(data): return login(data)"
    run_study(make_config(source + login, ["mean", "other"]), store="s.zarr")
    results = run_study(make_config(source), store="s.zarr", redo=True)
    text = json.loads(results.dataset.attrs["sources"])["m.py"]
    assert "def other(data)" in text
    assert "def trim(data)" in text
    assert find_leaks(Path("s.zarr")) == []


def test_excerpt_masks_strings_outside_functions(make_config):
    source = """
        def authorize(token): return lambda function: function
        def read_key(): return "hunter1"
        KEY = read_key()  # hunter2
        TABLE = {"password": f"hunter{3}", "shift": lambda x: x + 1}; UNUSED = 4
        class Model:
            '''hunter5'''
            token = b"hunter6"  # hunter7
            @staticmethod
            @authorize("hunter8")
            def fit(data):
                return TABLE["shift"](data.mean()) + len(KEY)  # shifted
    """
    expected = """\
        KEY = read_key()
        TABLE = {'***': '***', '***': lambda x: x + 1}

        lambda x: x + 1

        class Model:
            token = '***'

            @staticmethod
            @authorize('***')
            def fit(data):
                return TABLE["shift"](data.mean()) + len(KEY)  # shifted
    """
    excerpt = get_excerpts(make_config(source, {"fit": "m.py:Model.fit"}))["m.py"]
    assert excerpt.endswith(textwrap.dedent(expected))
    assert MARKER.decode() not in excerpt


def test_excerpt_of_nested_function_omits_enclosing_function(make_config):
    password = "hunter1"

    def estimate_median(data):
        return sorted(data)[2]

    excerpts = get_excerpts(make_config(estimators={"median": estimate_median}))
    assert "def estimate_median(data):\n    return sorted(data)[2]\n" in excerpts.values()
    assert password not in str(excerpts)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("no postgres://me:pw@db/x here", "no postgres://***@db/x here"),
        ("redis://:p@s/s#'w@db:6379", "redis://***@db:6379"),
        ("'https://token@host/a','s3://k:v@b'", "'https://***@host/a','s3://***@b'"),
        (
            "https://host/a?n=1&api_key=k&X-Amz-Signature=s",
            "https://host/a?n=1&api_key=***&X-Amz-Signature=***",
        ),
        ("jdbc:sqlserver://db;user=me;password=pw", "jdbc:sqlserver://db;user=me;password=***"),
        ("https://host:8080/@me?monkey=1 me@host", "https://host:8080/@me?monkey=1 me@host"),
    ],
)
def test_mask_credentials(text, expected):
    assert mask_credentials(text) == expected
    with_digest = mask_credentials(text, with_digest=True)
    assert mask_credentials(with_digest, with_digest=True) == with_digest


def test_message_mask_replaces_long_or_secret_strings():
    strings = [("API", "https://host/v1"), ("COLUMN", "age"), ("PW", "a\\bc"), ("METHOD", "bootstrap")]
    mask = MessageMask(strings, {"m.py": "def bootstrap(data): ..."})
    message = "bootstrap of age: https://host/v1?token=abc rejected 'a\\\\bc'"
    assert mask.redact_text(message) == "bootstrap of age: <API>?token=*** rejected '<PW>'"


def test_redact_traceback_drops_only_module_level_source():
    function = '  File "m.py", line 2, in fit\n    import_module("db")\n'
    module = '  File "db.py", line 1, in <module>\n'
    source = '    connect("hunter1")\n    ~~~~~~~^^^^^^^^^^^\n'
    assert redact_traceback(f"{function}{module}{source}OSError\n") == f"{function}{module}OSError\n"
    warning = "db.py:1: UserWarning: old\n"
    assert redact_traceback(f'{warning}  connect("hunter1")\n') == warning
    assert redact_traceback(f"{warning}  np.log(x)\n") == f"{warning}  np.log(x)\n"


def test_secret_literals_inside_functions_are_masked(working_directory, without_plots):
    source = """
        import os
        draw = lambda rng, token="hunter1": rng.normal()
        def fit(data, label="é", password="hunter2", *, api_key=b"hunter3"):
            secret = ("hunter4"
                      "hunter5")
            options = {"passwd": f"hunter6{label}", "mode": "visible"}
            os.getenv("DB_TOKEN", "hunter7")
            if data > 0:
                raise ValueError(password, dict(auth="hunter8"))
            return data
    """
    (working_directory / "m.py").write_text(textwrap.dedent(source))
    config = {"seed": 1, "replicates": 20, "generate": "m.py:draw", "estimators": {"fit": "m.py:fit"}}
    results = run_study(config, store="s.zarr")
    assert results.dataset["failed"].item() > 0
    assert find_leaks(working_directory / "s.zarr", results.report("report.html")) == []
    excerpt = get_excerpts(config)["m.py"]
    assert """def fit(data, label="é", password='***', *, api_key='***'):""" in excerpt
    assert """{"passwd": '***', "mode": "visible"}""" in excerpt
