"""Tables as people save them give what the clean table gives, or a refusal. On FnApiRunner."""

import gzip
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import beam_dataflow as df
from beam_dataflow.tables import formats
from beam_dataflow.tables.choice import Choice
from tests.engines import FN_API, ROOT, Sink
from tests.tables import read

NOON = 1711368000000  # 2024-03-25 12:00 UTC
CLEAN = """\
time,device,x,y
2024-03-25 12:00:00.500,a,1.5,1234.25
2024-03-25 12:00:00.500,a,,-2
2024-03-25 13:00:01.000,007,0.125,3
"""
FRAMES = [
    ("007", df.Frame([0.125, 3], NOON + 3_601_000, seq=2)),
    ("a", df.Frame([1.5, 1234.25], NOON + 500)),
    ("a", df.Frame([np.nan, -2], NOON + 500, seq=1)),
]


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def changed(*pairs):
    text = CLEAN
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        text = text.replace(old, new)
    return text


RECORDS = pd.read_csv(io.StringIO(CLEAN), dtype={"device": str})
FORMS = {
    "clean": CLEAN,
    "semicolons and decimal commas": changed(",", ";", ".", ","),
    "thousands": changed(",", ";", ".", ",", "1234", "1.234"),
    "quoted decimal commas": changed("1.5", '"1,5"', "1234.25", '"1234,25"', "0.125", '"0,125"'),
    "tabs": changed(",", "\t"),
    "a byte-order mark and CRLF": "\ufeff" + changed("\n", "\r\n"),
    "CR": changed("\n", "\r"),
    "blank rows": changed("\n", "\n\n  \n,,,\n"),
    "a title": "Export\ntime,12:00\n\n" + CLEAN,
    "letter case and spaces": changed("time,device", " Time , DEVICE", ",", " , "),
    "a trailing delimiter": changed("\n", ",\n"),
    "an index": RECORDS.to_csv(),
    "a header that comes again": changed("-2\n", "-2\ntime,device,x,y\n"),
    "a column of text": changed(
        "y\n", "y,note\n", "25\n", '25,"a, b\nc"\n', ",-2", ",-2,", ",3", ",3,d"
    ),
    "NA": changed(",,", ",NA,"),
    "two dashes": changed(",,", ",--,"),
    "lines of units": changed("y\n", "y\nyyyy-mm-dd,,m/s2,°C\n,,Avg\n"),
    "a last column that the rows leave off": changed("y\n", "y,comment\n"),
    "comments": changed("-2\n", "-2\n# paused\n"),
    "quotes after spaces": changed(",a,", ', "a",', ",007,", ',  "007",'),
    "ISO with a zone": changed(" 12", "T13", " 13", "T14", "00,", "00+01:00,"),
    "dots": changed("2024-03-25", "25.03.2024"),
    "day first": changed("2024-03-25", "25/03/2024"),
    "month first": changed("2024-03-25", "3/25/2024", " 13", " 1", "00,", "00 PM,"),
    "a month's name": changed("2024-03-25", "25 Mar 2024"),
    "JSON Lines": RECORDS.to_json(orient="records", lines=True),
    "gzip": gzip.compress(CLEAN.encode()),
    "Parquet": RECORDS.assign(time=pd.to_datetime(RECORDS.time)).to_parquet(),
    "gzipped Parquet": gzip.compress(RECORDS.to_parquet()),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_file_as_people_save_it_gives_what_the_clean_one_gives(form):
    contents = FORMS[form]
    Path("t.csv").write_bytes(contents.encode() if isinstance(contents, str) else contents)
    assert read(key="device") == (FRAMES, [])


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (
            changed("2024-03-25", "03/04/2024"),
            {"key": "device"},
            r"time_format, such as '%d/%m/%Y %H:%M:%S.%f'",
        ),
        (
            "time,x\n1711368000,1\n",
            {},
            r'needs time_unit.*"s" gives 2024-03-25 12:00:00, "ms" gives 1970',
        ),
        (
            CLEAN,
            {"values": ["z"]},
            r"no column 'z'. Its columns are \['time', 'device', 'x', 'y'\]",
        ),
        ("Title\nwhen;x\n1;2\n", {}, r"no column 'time'. Its columns are \['when', 'x'\]"),
        (changed("y\n", "x\n"), {"values": ["x"]}, r"more than one column 'x'.*\[2, 3\]"),
        (CLEAN.encode("utf-16"), {}, "not UTF-8"),
        ("", {}, "empty"),
        ('[\n  {"time": 1, "x": 2}\n]', {}, "one JSON array"),
    ],
)
def test_a_table_that_is_not_clear_is_refused_at_once(text, options, cause):
    Path("t.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    with pytest.raises(df.TableError, match=cause):
        FN_API.pipeline() | df.ReadTable("t.csv", "time", **options)


def test_time_format_settles_a_date():
    Path("t.csv").write_text(changed("2024-03-25", "03/04/2024"))
    frames, _ = read(time_format="%m/%d/%Y %H:%M:%S.%f", values=["x", "y"])
    assert frames[0] == ("t.csv", df.Frame([1.5, 1234.25], NOON + 500 - 21 * 86_400_000))


def test_a_local_hour_that_comes_twice_needs_an_offset():
    Path("t.csv").write_text("time,x\n2024-10-27 01:30,1\n2024-10-27 02:30,2\n2024-03-31 02:30,3\n")
    [(_, frame)], [(first, twice), (_, never)] = read(timezone="Europe/Berlin")
    assert frame == df.Frame([1.0], np.datetime64("2024-10-26T23:30"))
    assert first == ("t.csv", 3)
    assert "comes twice in Europe/Berlin" in twice
    assert 'timezone="+02:00" or timezone="+01:00"' in twice
    assert "never comes" in never
    frames, letters = read(timezone="+01:00")
    assert (frames[1][1], letters) == (
        df.Frame([2.0], np.datetime64("2024-10-27T01:30"), seq=1),
        [],
    )


@pytest.mark.parametrize(
    ("unit", "cell"),
    [("s", "1711368000.000002"), ("ms", "1711368000000.002"), ("ns", "1711368000000001500")],
)
@pytest.mark.parametrize("other", ["", ",1\n"], ids=["whole", "cell by cell"])
def test_times_that_are_numbers_keep_their_microseconds(unit, cell, other):
    Path("t.csv").write_text(f"time,x\n{cell},1\n{other}")
    [(_, frame)], _ = read(time_unit=unit)
    assert frame.start_time == np.datetime64("2024-03-25T12:00:00.000002")


def test_a_row_that_cannot_be_read_is_set_aside_with_its_line():
    rows = [
        "1,a,1",
        "2,a,oops",
        "",
        "3,a",
        "soon,a,1",
        "5,,1",
        "6,a,1,2",
        '7,a,"1,2,3"',
        "1.71137E+12,a,1",
    ]
    Path("t.csv").write_text("Title\ntime,key,x\n" + "\n".join([*rows, "8,a,2", "9,a,3"]))
    frames, letters = read(key="key", time_unit="ms")
    assert [frame.start_time.astype(int) for _, frame in frames] == [1000, 8000, 9000]
    assert sorted(line for (_, line), _ in letters) == [4, 6, 7, 8, 9, 10, 11]
    assert all(message.startswith(f"t.csv, line {line}: ") for (_, line), message in letters)
    with pytest.raises(Exception, match="line 4: 'oops' in the column 'x'"), FN_API.pipeline() as p:
        p | df.ReadTable("t.csv", "time", key="key", time_unit="ms")


@pytest.mark.parametrize("text", ['time,x\n1,"1,234"\n2,5\n', "time;x\n1;1.234\n2;5\n"])
def test_a_mark_that_may_part_thousands_is_not_guessed(text):
    Path("t.csv").write_text(text)
    frames, [(_, message)] = read(time_unit="s")
    assert len(frames) == 1
    assert "a decimal mark or a thousands separator" in message


def test_an_open_quote_swallows_no_rows_in_silence():
    Path("t.csv").write_text('time,x,note\n1,1,a\n2,2,"b\n3,3,c\n4,4,d\n')
    frames, [(element, message)] = read(time_unit="s")
    assert (len(frames), element) == (1, ("t.csv", 3))
    assert "quote is open up to line 5" in message


def test_values_may_make_a_dict_of_tensors():
    Path("t.csv").write_text("time,until,n,x,y,label\n1,2,7,1,2,walk\n2,3,8,1.5,3,sit\n")
    options = {"end_time": "until", "seq": "n", "time_unit": "ms"}
    frames, _ = read(values={"xy": ["y", "X"], "label": "label"}, dtype="float32", **options)
    assert frames[0][1] == df.Frame({"xy": np.float32([2, 1]), "label": "walk"}, 1, 2, seq=7)
    frames, [(_, message)] = read(dtype=int, **options)
    assert frames == [("t.csv", df.Frame([1, 2], 1, 2, seq=7))]
    assert "does not fit int64" in message


def test_files_of_a_folder_keep_one_order_of_values_and_a_bad_one_is_set_aside():
    Path("in").mkdir()
    Path("in/a.csv").write_text("time,x,y\n1,1,2\n")
    Path("in/b.TSV").write_text("Y\ttime\tx\n2\t1\t1\n")
    Path("in/c.parquet").write_bytes(b"PAR1 and no more")
    Path("in/photo.jpg").touch()
    frames, [(element, _)] = read("in", time_unit="s")
    assert [(key, frame.data.tolist()) for key, frame in frames] == [
        ("in/a.csv", [1, 2]),
        ("in/b.TSV", [1, 2]),
    ]
    assert element == ("in/c.parquet", None)


@pytest.mark.parametrize("name", ["t.parquet", "t.csv", "t.jsonl"])
def test_a_file_is_read_in_pieces_that_change_nothing(name, monkeypatch):
    table = pa.table({"time": [5] * 100, "x": [*range(99), None]})
    pq.write_table(table, "t.parquet", row_group_size=10)
    table.to_pandas().to_csv("t.csv", index=False)
    Path("t.jsonl").write_text("\n".join(map(json.dumps, table.to_pylist())))
    monkeypatch.setattr(formats, "PIECE_CELLS", 64)
    monkeypatch.setattr(formats, "PART_ROWS", 25)
    monkeypatch.setattr(formats, "_HEAD_LINES", 3)
    with open(name, "rb") as file:
        assert len(formats.parts_of(file)) == (4 if name == "t.parquet" else 1)
        assert max(len(piece.table) for piece in formats.pieces_of(file, Choice(time="time"))) <= 32
    expected = [(name, df.Frame([float(n if n < 99 else "nan")], 5, seq=n)) for n in range(100)]
    assert read(name, time_unit="ms") == (expected, [])


def test_a_remote_table_is_read(store):
    store.put("in/a.csv.gz", FORMS["gzip"])
    store.put("other/a.parquet", FORMS["Parquet"])
    engine = type(FN_API)("FnApiRunner", *FN_API.flags(), *store.flags)
    for folder in ("in", "other"):
        assert read(f"{store.root}/{folder}", key="device", engine=engine) == (FRAMES, [])


def test_a_real_sensor_gives_one_batch_of_one_shape_for_each_window(sink):
    table = df.ReadTable(ROOT / "examples/wrist.csv", "sensor timestamp [ns]", time_unit="ns")
    with FN_API.pipeline() as p:
        p | table | df.TimeBatch(2000, resample_to=100) | sink.write()
    starts = sorted(batch.start_time for _, batch in sink.elements())
    assert np.diff(starts).tolist() == [2000] * 8
    assert {batch.data.shape for _, batch in sink.elements()} == {(100, 3)}
    assert sum(len(batch.spans) for _, batch in sink.elements()) == 800


def test_a_parquet_file_that_gives_fewer_rows_than_it_states_is_refused():
    pq.write_table(pa.table({"t": range(50)}), buffer := io.BytesIO())
    # The footer counts the rows of the file, of the column and of the row group.
    fifty, none = b"\x16\x64", b"\x16\x00"
    head, file, column, group = buffer.getvalue().rsplit(fifty, 3)
    damaged = io.BytesIO(head + fifty + file + none + column + fifty + group)
    with pytest.raises(df.TableError, match="not as many as it states"):
        list(formats.pieces_of(damaged, Choice(time="t")))


@pytest.mark.parametrize("batched", [False, True])
def test_a_list_of_keys_gives_a_tuple_whichever_file_has_its_rows(batched):
    Path("1.csv").write_text("time,site,device,x\n0,a,1,1\n0,a,2,2\n0,b,1,3\n")
    Path("2.csv").write_text("time,site,device,x\n1,b,1,4\n1,b,2,5\n")
    table, cut = (
        df.ReadTable("*.csv", "time", time_unit="ms", key=["site", "device"]),
        df.TimeBatch(9),
    )
    sink = Sink(Path("out").absolute())
    with FN_API.pipeline() as p:
        (p | table.batched(cut) if batched else p | table | cut) | sink.write()
    assert sorted((key, batch.data.ravel().tolist()) for key, batch in sink.elements()) == [
        (("a", "1"), [1]),
        (("a", "2"), [2]),
        (("b", "1"), [3, 4]),
        (("b", "2"), [5]),
    ]
