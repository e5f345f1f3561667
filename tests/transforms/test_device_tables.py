"""Tables as devices write them: columns, times, and what is said about both. On FnApiRunner."""

import datetime
import re
import uuid
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import beam_dataflow as df
from beam_dataflow.tables import formats
from tests.engines import FN_API
from tests.tables import read, warnings_in

NAN = float("nan")


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["whole", "in pieces"])
def pieces(request, monkeypatch):
    if request.param == "in pieces":
        monkeypatch.setattr(formats, "PIECE_CELLS", 32)
        monkeypatch.setattr(formats, "_HEAD_LINES", 5)


def write(**texts):
    for name, text in texts.items():
        (path := Path(f"{name}.csv")).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def assert_rows(result, expected):
    """Each row is its time in ms, and its values."""
    frames, letters = result
    assert letters == []
    rows = [[f.start_time.astype(int) / 1000, *np.ravel(f.data)] for _, f in frames]
    np.testing.assert_array_equal(rows, expected)


def test_files_with_one_header_get_the_first_ones_columns():
    write(
        a="time,pulse,state,event\n0,--,ok,\n1,71,ok,\n",
        b="time,pulse,state,event\n2,70,on,\n3,70,on,4\n",
    )
    assert_rows(read(".", time_unit="ms"), [[0, NAN, NAN], [1, 71, NAN], [2, 70, NAN], [3, 70, 4]])


def test_text_in_a_default_column_that_began_empty_is_an_error():
    write(a="time,x,event\n0,1,\n", b="time,x,event\n1,2,on\n")
    _, [(element, message)] = read(".", time_unit="ms")
    assert (element, "give values=[...] without that column" in message) == (("./b.csv", 2), True)
    assert_rows(read(".", time_unit="ms", values=["x"]), [[0, 1], [1, 2]])


def test_a_first_file_without_rows_decides_nothing():
    write(a="time,x,note\n", b="time,x,note\n0,1,on\n")
    assert_rows(read(".", time_unit="ms"), [[0, 1]])


def test_a_column_that_has_no_type_in_the_first_file_is_read():
    for name, y in ("a", None), ("b", 2.0):
        pq.write_table(pa.table({"time": [0], "x": [1.0], "y": [y]}), f"{name}.parquet")
    assert_rows(read(".", time_unit="ms"), [[0, 1, NAN], [0, 1, 2]])


def test_a_file_is_refused_just_if_it_gives_a_stream_other_columns():
    write(
        a="time,id,x,y\n0,a,1,2\n",
        b="time,id,y,temp\n1,a,2,37\n",
        c="time,id,y,temp\n2,c,2,38\n",
        d="time,id,y\n3,c,2\n",
    )
    frames, [(b, message), (d, _)] = read(".", key="id", time_unit="ms")
    assert_rows((frames, []), [[0, 1, 2], [2, 2, 38]])
    assert (b, d) == (("./b.csv", None), ("./d.csv", None))
    assert "['y', 'temp'], but the stream 'a' in ./a.csv has ['x', 'y']. Give values" in message
    assert_rows(read(".", key="id", values=["y"], time_unit="ms"), [[n, 2] for n in range(4)])
    assert read(".", time_unit="ms")[1] == []


@pytest.mark.usefixtures("pieces")
@pytest.mark.parametrize("errors", [2, 200])
def test_a_default_column_that_is_mostly_text_does_not_disappear(errors):
    write(t="time,x,y\n" + "".join(f"{n},ERR,1\n" for n in range(errors)) + f"{errors},7,1\n")
    said = r"'x' looks like text, but has numbers such as '7'. Give values.* and na_values"
    with pytest.raises(Exception, match=said), FN_API.pipeline() as p:
        p | df.ReadTable("t.csv", "time", time_unit="ms")
    expected = [[n, NAN, 1] for n in range(errors)] + [[errors, 7, 1]]
    assert_rows(read(time_unit="ms", na_values="err"), expected)
    assert_rows(read(time_unit="ms", values=["y"]), [[time, y] for time, _, y in expected])


def test_a_number_may_mean_empty():
    write(t="time,x\n0,-999\n1,1\n")
    assert_rows(read(time_unit="ms", na_values=["-999.0"]), [[0, NAN], [1, 1]])


def test_numbers_without_a_name_are_refused_unless_they_are_an_index():
    write(t=",time,,x\n7,0,8,1\n", u=",time,,x\n7,0,,1\n")
    with pytest.raises(df.TableError, match=r"column 2 has no name.* Give values"):
        read(time_unit="ms")
    assert_rows(read("u.csv", time_unit="ms"), [[0, 1]])


def test_columns_without_a_name_of_their_own_go_by_number():
    write(t="t,Volt,,Volt\n0,1,2,3\n", u="t,Volt,Volt\n0,1,3\n")
    assert_rows(read(time=0, values=[3, 2, 1], time_unit="ms"), [[0, 3, 2, 1]])
    assert_rows(read("u.csv", time=0, time_unit="ms"), [[0, 1, 3]])


@pytest.mark.parametrize("text", ["0,1\n7,8", "0;1\n7;8"])
def test_a_first_line_that_may_be_a_row_needs_header(text):
    write(t=text)
    with pytest.raises(df.TableError, match=r"header=False.* header=True"):
        read(time=0, time_unit="ms")
    assert_rows(read(time=0, time_unit="ms", header=True), [[7, 8]])
    assert_rows(read(time=0, time_unit="ms", header=False), [[0, 1], [7, 8]])


@pytest.mark.parametrize(("text", "time"), [(",0,1\n7,8,9", 0), ("t,0,1\n7,8,9", "t")])
def test_an_index_or_a_name_shows_that_numbers_are_a_header(text, time):
    write(t=text)
    assert_rows(read(time=time, values=[1], time_unit="ms"), [[7, 8]])


@pytest.mark.usefixtures("pieces")
@pytest.mark.parametrize(
    ("delimiter", "row"),
    [
        ("whitespace", '  {0}\t "a b"   {0}.5 \n'),
        (" ", '{0} "a b" {0}.5\n'),
        (":", "{0}:a b:{0}.5\n"),
    ],
)
def test_cells_may_be_parted_by_anything(delimiter, row):
    header = "# time:id:x\n" if delimiter == ":" else "time id x\n"
    write(
        t=("# " if delimiter == "whitespace" else "") + header + "".join(map(row.format, range(40)))
    )
    with pytest.raises(df.TableError, match="delimiter"):
        read(key="id", time_unit="ms")
    frames, letters = read(key="id", time_unit="ms", delimiter=delimiter)
    assert (frames, letters) == ([("a b", df.Frame([n + 0.5], n, seq=n)) for n in range(40)], [])


def test_a_tensor_of_whole_numbers_is_as_from_parquet():
    table = pd.DataFrame({"time": [0, 1], "label": [1, -(2**62) - 1], "x": [3, 4], "y": [0.5, 1]})
    table.to_csv("t.csv", index=False)
    table.to_json("t.jsonl", orient="records", lines=True)
    values = {"label": "label", "x": ["x"], "y": "y"}
    for name in "t.csv", "t.jsonl":
        _, frame = read(name, time_unit="ms", values=values)[0][1]
        assert frame == df.Frame({"label": -(2**62) - 1, "x": [4.0], "y": 1.0}, 1, seq=1)
    _, frame = read(time_unit="ms", values=values, dtype={"x": "int8", "y": "float32"})[0][0]
    assert [each.dtype for each in frame.data.values()] == ["int64", "int8", "float32"]


@pytest.mark.parametrize("cell", ["1200.0", "1.2e3", "+1200", '"1,200"', "1 200"])
def test_a_whole_number_may_be_spelled_in_any_way(cell):
    write(t=f"time,x,n\n0,0.5,{cell}\n")
    [(_, frame)], _ = read(time_unit="ms", values={"x": "x", "n": "n"})
    assert frame == df.Frame({"x": 0.5, "n": 1200}, 0)


@pytest.mark.parametrize(("empty", "dtype", "errors"), [(99, "float64", 0), (100, "int64", 1)])
def test_an_empty_cell_makes_floats_only_in_the_first_rows(empty, dtype, errors):
    write(t="time,n\n" + "".join(f"{n},{'' if n == empty else 1}\n" for n in range(101)))
    frames, letters = read(time_unit="ms", values={"n": "n"})
    assert (frames[0][1].data["n"].dtype, len(letters)) == (dtype, errors)


@pytest.mark.parametrize(("cell", "value"), [("2.5", 2.5), ("", NAN)])
def test_a_later_cell_that_is_no_whole_number_needs_dtype(cell, value):
    write(a="time,n\n0,1\n", b=f"time,n\n1,2.0\n2,{cell}\n")
    frames, [(element, message)] = read(".", time_unit="ms", values={"n": "n"})
    assert [frame.data["n"].dtype for _, frame in frames] == ["int64"] * 2
    assert (element, "Give dtype=float" in message) == (("./b.csv", 3), True)
    for dtype in float, {"n": float}:
        frames, _ = read(".", time_unit="ms", values={"n": "n"}, dtype=dtype)
        np.testing.assert_array_equal([frame.data["n"] for _, frame in frames], [1, 2, value])


def test_a_period_gives_its_start_and_its_end():
    write(t="time,x\n1970-01-01T00:00:01Z/1970-01-01T00:01Z,1\n")
    assert read(end_time="time") == ([("t.csv", df.Frame([1.0], 1000, 60_000))], [])


@pytest.mark.parametrize(
    ("cell", "options"),
    [
        ("1970-01-01T24:00:00", {}),
        ("01.01.1970 24:00", {}),
        ("19700101 2400", {"time_format": "%Y%m%d %H%M"}),
        ("25570", {"time_unit": "spreadsheet"}),
        ("25570.0416666667", {"time_unit": "spreadsheet", "timezone": "Europe/Berlin"}),
    ],
)
def test_spellings_of_one_midnight(cell, options):
    write(t=f"time,x\n{cell},1\n")
    assert_rows(read(**options), [[86_400_000, 1]])


def test_a_time_past_24_00_is_not_guessed():
    write(t="time,x\n1970-01-01 24:30,1\n")
    frames, [(element, _)] = read()
    assert (frames, element) == ([], ("t.csv", 2))


@pytest.mark.parametrize(
    ("cell", "dates"),
    [
        ("25.03.24", ["2024-03-25", "2025-03-24"]),
        ("25-Mar-24 1:00 PM", ["2024-03-25 13:00", "2025-03-24 13:00"]),
        ("01/02/03T01:00+01:00", ["2003-02-01", "2003-01-02", "2001-02-03"]),
    ],
)
def test_each_format_that_is_offered_for_an_unclear_date_reads_it(cell, dates):
    write(t=f"time,x\n{cell},1\n")
    with pytest.raises(df.TableError, match="Give time_format") as refusal:
        read()
    forms = re.findall("'(%.*?)'", str(refusal.value))
    for form, date in zip(forms, dates, strict=True):
        assert_rows(read(time_format=form), [[pd.Timestamp(date).value // 10**6, 1]])


@pytest.mark.usefixtures("pieces")
def test_one_cell_shows_the_decimal_mark_and_none_is_taken_a_thousand_times():
    rows = [f"{n};{n % 7}\n" for n in range(3000)]
    rows[1501:1503] = "1501;0,5\n", "1502;1,234\n"
    write(t="time;x\n" + "".join(rows))
    frames, letters = read(time_unit="ms")
    assert (letters, frames[1501][1].data, frames[1502][1].data) == ([], [0.5], [1.234])


def test_dots_in_dates_say_nothing_about_numbers():
    write(t="time;x\n01.01.1970 00:00:01;18.771\n")
    assert_rows(read(), [[1000, 18.771]])


@pytest.mark.usefixtures("pieces")
def test_sample_rate_counts_each_streams_rows_and_those_that_are_set_aside():
    cells = [{3: "oops", 7: "1,2", 9: ""}.get(n, n) for n in range(60)]
    write(t="id,x\n,mg\n" + "".join(f"a,{cell}\nb,{n}\n" for n, cell in enumerate(cells)))
    start = datetime.datetime(1970, 1, 1, 1, 0, 5)
    frames, letters = read(time=None, key="id", sample_rate=3, start_time=start, timezone="+01:00")
    assert sorted(line for (_, line), _ in letters) == [9, 17]
    kept = [("a", n) for n in range(60) if n not in (3, 7)] + [("b", n) for n in range(60)]
    assert [(key, f.start_time.astype(int)) for key, f in frames] == [
        (key, 5_000_000 + round(n * 10**6 / 3)) for key, n in kept
    ]


def test_without_stamps_a_row_of_empty_cells_takes_up_its_time():
    write(t="x,y\n,\n1,2\n\n,\n3,4\n")
    expected = [[0, NAN, NAN], [10, 1, 2], [20, NAN, NAN], [30, 3, 4]]
    assert_rows(read(time=None, sample_rate=100), expected)


def test_without_stamps_a_row_with_only_a_label_is_no_line_of_units():
    write(t="label,x\nwalk,\nrun,1\n")
    frames, _ = read(time=None, sample_rate=1, values={"label": "label", "x": "x"})
    assert [str(frame.data["label"]) for _, frame in frames] == ["walk", "run"]


@pytest.mark.usefixtures("pieces")
@pytest.mark.parametrize("step", ["10min", "1h"])
def test_the_hour_that_comes_twice_is_settled_by_each_streams_order(step):
    times = pd.date_range("2024-10-26 22:00", "2024-10-27 04:00", freq=step, tz="UTC")
    local = times.tz_convert("Europe/Berlin").tz_localize(None)
    write(t="time,id,x\n" + "".join(f"{time},{key},1\n" for time in local for key in "ab"))
    expected = [[time.value // 10**6, 1] for time in times] * 2
    assert_rows(read(key="id", timezone="Europe/Berlin"), expected)


def test_a_repeated_hour_in_no_order_is_set_aside():
    write(t="time,x\n" + "".join(f"2024-10-27 02:{m},1\n" for m in (30, 10, 40, 20)))
    frames, letters = read(timezone="Europe/Berlin")
    assert (frames, ["comes twice" in message for _, message in letters]) == ([], [True] * 4)


DAY, SECOND = datetime.date(1970, 1, 2), datetime.timedelta(seconds=1)


@pytest.mark.parametrize(
    "columns",
    [
        {"date": [DAY], "time": [datetime.time(0, 0, 1)]},
        {"date": [pd.Timestamp(DAY)], "time": ["00:00:01"]},
        {"time": [86_401 * SECOND]},
        {"time": pa.array([86_401 * 10**9], pa.duration("ns"))},
        {"time": ["1 days 00:00:01.000"]},
        {"time": ["24:00:01"]},
        {"time": pa.array(["1970-01-02T00:00:01Z"]).dictionary_encode()},
    ],
)
def test_a_time_may_be_a_date_with_a_time_or_a_duration(columns):
    pq.write_table(pa.table(columns | {"x": [Decimal("1.5")]}), "t.parquet")
    assert_rows(read("t.parquet", list(columns)), [[86_401_000, 1.5]])


def test_uuids_are_keys_as_text():
    key = uuid.UUID(int=7)
    ids = pa.array([key.bytes], pa.uuid())
    pq.write_table(pa.table({"time": [0], "id": ids, "x": [1]}), "t.parquet")
    assert read("t.parquet", key="id", time_unit="s") == ([(str(key), df.Frame([1], 0))], [])


def test_a_folders_name_is_a_column_and_hidden_names_are_passed_over(caplog):
    plain = "time,x\n0,1\n"
    write(
        **{"_in/day=5/device=a%20b/0": plain, "_in/day=5/device=b/0": "time,x,device\n0,1,own\n"},
        **{"_in/_temporary/device=c/0": plain, "_in/day=5/device=d/.0": plain},
    )
    Path("_in/_SUCCESS").touch()
    Path("_in/notes.pdf").touch()
    expected = [("a b", df.Frame([1.0], 0)), ("own", df.Frame([1.0], 0))]
    assert read("_in", key="device", time_unit="s") == (expected, [])
    assert warnings_in(caplog) == ["Skipped by their names: 2 hidden, 1 .pdf."]
    assert_rows(read("_in", values=["day", "x"], time_unit="s"), [[0, 5, 1]] * 2)


def test_json_lines_may_have_nested_fields():
    write(t='{"at": {"ms": 5}, "acc": {"x": 1.5}}\n{"at": {"ms": 6}, "acc": null}\n')
    assert_rows(read(time="at.ms", values=["acc.x"], time_unit="ms"), [[5, 1.5], [6, NAN]])


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({}, "either time or sample_rate"),
        ({"time": "t", "sample_rate": 5}, "either time or sample_rate"),
        ({"time": "t", "start_time": 5}, "start_time needs sample_rate"),
        ({"sample_rate": 0}, "sample_rate must be more than 0"),
        ({"sample_rate": 1, "start_time": "noon"}, "start_time must be"),
        ({"time": -1}, "time must be a column"),
        ({"time": "t", "encoding": "rot13"}, "encoding must be a codec"),
        ({"time": "t", "decimal": ";"}, "decimal must be"),
        ({"time": "t", "header": 0}, "header must be True or False"),
        ({"time": "t", "skip_rows": -1}, "skip_rows must be 0 or more"),
        ({"time": "t", "na_values": [-999]}, "na_values must be a list of str"),
        ({"time": "t", "delimiter": ";;"}, "delimiter must be"),
        ({"time": "t", "delimiter": '"'}, "delimiter must be"),
        ({"time": "t", "unordered": 1}, "unordered must be True or False"),
        ({"time": "t", "values": ["x"], "dtype": {"x": int}}, "values does not have"),
        ({"time": "t", "values": {"x": "x"}, "dtype": {"x": str}}, "dtype must be a type of"),
        ({"time": "t", "time_format": "%Y/%Y"}, "time_format has a field twice"),
    ],
)
def test_wrong_arguments_are_refused(options, said):
    with pytest.raises((TypeError, ValueError), match=said):
        df.ReadTable("t.csv", **options)
