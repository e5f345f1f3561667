"""Each parameter is declared once, and all that users see of it comes from there. No engine."""

import inspect
import pickle
import subprocess
import sys

import pytest

import beam_dataflow as df
from beam_dataflow.messages import named, spelled
from beam_dataflow.pipelines import command
from beam_dataflow.pipelines.cli.flags import as_flag

#: What each takes by position, as the docs show it.
POSITIONAL = {
    "TimeBatch": ["time_window", "batch_dim", "drop_remainder"],
    "CountBatch": ["batch_size", "slide_stride", "timeout", "padding"],
    "Collect": ["until"],
    "DetectVoice": ["sample_rate"],
    "PlayAudio": ["inputs"],
    "ReadAudio": ["inputs"],
    "ReadTable": ["inputs", "time"],
    "ReadVideo": ["inputs"],
    "RunModel": ["model_handler"],
    "ToFrames": ["time"],
}


@pytest.mark.parametrize("name", POSITIONAL)
def test_help_shows_every_parameter_in_the_signature_and_describes_it(name):
    kind = getattr(df, name)
    parameters = inspect.signature(kind).parameters
    by_position = [n for n, each in parameters.items() if each.kind is each.POSITIONAL_OR_KEYWORD]
    assert by_position == POSITIONAL[name]
    entries = [
        line.split(": ")[0].strip(" *") for line in kind.__doc__.splitlines() if ": " in line
    ]
    assert [each for each in parameters if entries.count(each) != 1] == []


def test_mypy_checks_the_arguments_of_a_users_call(tmp_path):
    calls = [
        "df.TimeBatch(1000, 0, hop=500)",
        "df.TimeBatch(1000, hopp=500)",
        "df.CountBatch(8, max_gap='long')",
        "df.ReadTable('a.csv', 'at', skip_rows=1)",
        "df.ReadAudio('a.wav', sample_rate='high')",
        "df.ToFrames()",
    ]
    (tmp_path / "mypy.ini").write_text("[mypy]\nfollow_imports = silent\n")
    (tmp_path / "job.py").write_text("\n".join(["import beam_dataflow as df", *calls]))
    stub = tmp_path / "apache_beam"
    stub.mkdir()  # Checking all of Beam would take a minute.
    (stub / "__init__.pyi").write_text(
        "from typing import Any\nclass PTransform: ...\ndef __getattr__(name: str) -> Any: ..."
    )
    (tmp_path / "beam_dataflow").symlink_to(df.__path__[0])
    result = subprocess.run(
        [sys.executable, "-m", "mypy", "job.py"], cwd=tmp_path, capture_output=True, text=True
    )
    lines = [line.split(":")[1] for line in result.stdout.splitlines() if ": error:" in line]
    assert lines == ["3", "4", "6", "7"], result.stdout


def test_only_the_parameters_of_a_time_batch_or_a_count_batch_can_be_changed():
    reader = df.ReadAudio("a.wav", sample_rate=8000)
    with pytest.raises(AttributeError, match="Build another ReadAudio"):
        reader.sample_rate = 16_000
    assert reader.sample_rate == 8000


def test_a_flag_has_its_parameters_description_and_default(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "500")
    with pytest.raises(SystemExit):
        command.main(["batch", "--help"])
    shown = capsys.readouterr().out
    assert "so that windows overlap. At most --time-window." in shown
    assert "It is never detected. Default: utf-8." in shown


@pytest.mark.parametrize(
    ("parameter", "in_python", "as_a_flag"),
    [
        (("skip_rows",), "skip_rows", "--skip-rows"),
        (("header", "False"), "header=False", "--no-header"),
        (("unordered", "True"), "unordered=True", "--unordered"),
        (("delimiter", '"|"'), 'delimiter="|"', "--delimiter '|'"),
        (("dtype", "float"), "dtype=float", "--dtype float"),
        (("key", "'a=b c'"), "key='a=b c'", "--key-column 'a=b c'"),
        (("time", '["Date", "Time"]'), 'time=["Date", "Time"]', "--time-column Date,Time"),
    ],
)
def test_an_error_carries_its_parameters_also_when_it_is_pickled(parameter, in_python, as_a_flag):
    error = pickle.loads(pickle.dumps(df.TableError(f"Give {named(*parameter)}.")))
    assert str(error) == f"Give {in_python}."
    assert spelled(error.marked, as_flag) == f"Give {as_a_flag}."


def test_a_users_text_that_looks_like_a_parameter_stays_as_it_is(tmp_path, capsys):
    (table := tmp_path / "the skip_rows.csv").write_text("time_unit,x\n1,2\n")
    words = f"--time-column time_unit --time-window 5 --output {tmp_path / 'out'}"
    assert command.main(["batch", str(table), *words.split()]) == 2
    message = capsys.readouterr().err
    assert (
        "the skip_rows.csv: The column 'time_unit' has numbers, so it needs --time-unit" in message
    )
