"""``beam-dataflow batch`` on tables, by count, and into Parquet. The engine is FnApiRunner."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import beam_dataflow as df
from beam_dataflow.pipelines.command import main
from beam_dataflow.pipelines.output import batch_files
from tests.audio_samples import SPEECH, lines, speech, stored
from tests.command_cases import flags_for

GOLDEN = Path(__file__).parent / "golden"
TABLE = ["batch", "t.csv", "--time-column=t", "--time-unit=ms", "--key-column=id", "--output=out"]
FRAMES = [(key, df.Frame([float(t), -1.0], t)) for key in ("../a", "b") for t in range(-20, 30, 4)]

pytestmark = pytest.mark.usefixtures("in_tmp_path")
each_format = pytest.mark.parametrize("format", ["npy", "parquet"])


@pytest.fixture(autouse=True)
def table(in_tmp_path):
    rows = [f"{key},{each.start_time},{each.start_time},-1\n" for key, each in reversed(FRAMES)]
    Path("t.csv").write_text("".join(["id,t,x,y\n", *rows]))


def described(batches):
    return [(key, b.start_time, b.end_time, b.data.tolist(), str(b.mask)) for key, b in batches]


@each_format
@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (
            ["--time-window=20", "--hop=10", "--resample-to=4"],
            df.time_batch(FRAMES, 20, hop=10, resample_to=4),
        ),
        (
            ["--batch-size=5", "--slide-stride=3", "--padding"],
            df.count_batch(FRAMES, 5, 3, 0, True),
        ),
    ],
    ids=["by time", "by count"],
)
def test_a_table_gives_the_twins_batches(flags, expected, format, capsys):
    for again in ([], ["--overwrite", "--plot=cuts.svg"]):
        assert main([*TABLE, *flags, f"--format={format}", *again]) == 0
        assert described(df.load_batches("out")) == described(expected)
    assert capsys.readouterr().out.startswith(f"1 file, 26 rows, {len(expected)} batches, 0 rej")
    assert "../a" in Path("cuts.svg").read_text()


def test_bad_rows_and_files_are_listed_and_the_rest_is_done(capsys):
    with Path("t.csv").open("a") as file:
        file.write("b,soon,1,1\nb,1\n")
    Path("u.csv").write_text("other,columns\n")
    assert main([*TABLE, "u.csv", "--time-window=-1"]) == 1
    assert [(r["stream"], r.get("line")) for r in lines("out/rejected.jsonl")] == [
        ("t.csv", 28),
        ("t.csv", 29),
        ("u.csv", None),
    ]
    assert capsys.readouterr().err.count("error: ") == 2
    assert len(list(df.load_batches("out"))) == 2


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (
            ["t.csv"],
            "Add --time-column with the one of its columns that has the times: id, t, x, y.",
        ),
        (["."], "Add --time-column"),
        (["t.csv", "--time-column=t"], "needs --time-unit"),
        (["t.csv", "--time-column=when"], "no column 'when'"),
        (["t.csv", "--time-column=t", "--timezone=Mars"], "--timezone must be"),
        (["t.csv", "--time-column=t", "--live"], "for audio"),
        (["t.csv", "--time-column=t", "--header", "--no-header"], "either --header or --no-header"),
        (["t.csv", "--time-column=t", "--delimiter=ab"], "--delimiter must be"),
        (["t.csv", "--key-column=id"], "--key-column needs --time-column"),
        ([str(SPEECH), "--batch-size=3"], "either --time-window or --batch-size"),
        ([str(SPEECH), "--slide-stride=3"], "--slide-stride needs --batch-size"),
    ],
)
def test_a_wrong_command_line_is_one_line_and_nothing_is_done(words, said, capsys):
    assert main(["batch", *words, "--time-window=20", "--output=out"]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert said in line
    assert not Path("out").exists()


def test_audio_goes_by_count_into_a_few_files_that_pandas_opens(monkeypatch):
    monkeypatch.setattr(batch_files, "FILE_BYTES", 400_000)
    monkeypatch.setattr(batch_files, "GROUP_BYTES", 100_000)
    assert (
        main(["batch", str(SPEECH), "--batch-size=7001", "--format=parquet", "--output=out"]) == 0
    )
    rows, loaded = pd.read_parquet("out/batches"), list(df.load_batches("out"))
    assert len(list(Path("out/batches").iterdir())) == 2
    assert [shape.tolist() for shape in rows["shape"]] == [[7001]] * 16 + [[1584]]
    for arrays in (rows["data"].tolist(), [batch.data for _, batch in loaded]):
        np.testing.assert_array_equal(np.concatenate(arrays), speech(), strict=True)
    assert set(rows["sample_rate"]) == {loaded[0][1].meta["sample_rate"]} == {16_000}


def test_a_folder_of_format_1_is_loaded():
    batches = [batch for _, batch in df.load_batches(GOLDEN / "format-1")]
    assert [(b.start_time, b.data.shape, b.mask.sum()) for b in batches] == [
        (0, (40, 2), 40),
        (5, (40, 2), 24),
    ]
    with pytest.raises(FileNotFoundError, match="no finished result"):
        df.load_batches(GOLDEN)


def without_columns(folder, columns):
    """As ``stored``. Readers pass over the label's ``columns``, so they need no new format."""
    files = stored(folder)
    label = json.loads(files["format.json"])
    assert label.pop("columns") == columns
    return files | {"format.json": json.dumps(label).encode() + b"\n"}


@each_format
def test_a_folder_of_format_2_is_loaded_and_is_still_what_the_command_writes(format):
    golden = GOLDEN / f"format-2-{format}"
    assert main([*TABLE, "--time-window=40", "--pad-to=10", f"--format={format}"]) == 0
    assert described(df.load_batches(golden)) == described(df.time_batch(FRAMES, 40, pad_to=10))
    assert without_columns("out", ["x", "y"]) == stored(golden)


SPARSE = [("s", df.Frame([float(t)], t)) for t in (3, 4, 52)]


@each_format
@pytest.mark.parametrize("more", [{}, {"resample_to": 2}], ids=str)
def test_every_window_is_written_though_some_have_equal_frames(more, format):
    Path("t.csv").write_text("id,t,x\ns,52,52\ns,3,3\ns,4,4\n")
    parameters = {"time_window": 20, "hop": 10, "offset": 1, "fill_gaps": 100, **more}
    for again in ([], ["--overwrite", "--plot=cuts.svg"]):
        assert main([*TABLE, *flags_for(parameters), f"--format={format}", *again]) == 0
        assert described(df.load_batches("out")) == described(df.time_batch(SPARSE, **parameters))
    assert [line["window_start"] for line in lines("out/manifest.jsonl")] == list(range(-9, 52, 10))
    assert "empty window" in Path("cuts.svg").read_text()


@each_format
def test_a_folder_of_format_4_is_loaded_and_is_still_what_the_command_writes(format):
    Path("t.csv").write_text("id,t,x\ns,52,52\ns,3,3\ns,4,4\n")
    golden = GOLDEN / f"format-4-{format}"
    assert main([*TABLE, "--time-window=20", "--fill-gaps=100", f"--format={format}"]) == 0
    assert described(df.load_batches(golden)) == described(df.time_batch(SPARSE, 20, fill_gaps=100))
    assert without_columns("out", ["x"]) == stored(golden)
