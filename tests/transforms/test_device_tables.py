"""Tables as devices write them: columns, times, and what is said about both. On FnApiRunner."""

import datetime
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


def test_files_with_one_header_get_the_first_ones_columns(caplog):
    write(
        a="time,pulse,state,event\n0,--,ok,\n1,71,ok,\n",
        b="time,pulse,state,event\n2,70,5,on\n3,70,6,4\n",
    )
    assert_rows(read(".", time_unit="ms"), [[0, NAN, NAN], [1, 71, NAN], [2, 70, NAN], [3, 70, 4]])
    [warning] = warnings_in(caplog)
    assert "'state' is left out" in warning
    assert "text in it such as 'on' counts as empty" in warning


def test_a_first_file_without_rows_decides_nothing():
    write(a="time,x,note\n", b="time,x,note\n0,1,on\n")
    assert_rows(read(".", time_unit="ms"), [[0, 1]])


def test_a_column_that_has_no_type_in_the_first_file_is_named(caplog):
    for name, y in ("a", None), ("b", 2.0):
        pq.write_table(pa.table({"time": [0], "x": [1.0], "y": [y]}), f"{name}.parquet")
    assert_rows(read(".", time_unit="ms"), [[0, 1]] * 2)
    [warning] = warnings_in(caplog)
    assert warning.startswith("./b.parquet: The column 'y' is left out")


def test_files_with_other_columns_keep_their_own_with_a_warning(caplog):
    write(a="time,id,x,y\n0,a,1,2\n", b="time,id,y,temp\n1,a,2,37\n")
    assert_rows(read(".", key="id", time_unit="ms"), [[0, 1, 2], [1, 2, 37]])
    [warning] = warnings_in(caplog)
    assert "['y', 'temp'], but the first file has ['x', 'y']. Give values" in warning
    assert_rows(read(".", key="id", values=["y"], time_unit="ms"), [[0, 2], [1, 2]])


def test_a_column_that_is_left_out_for_its_text_is_named_once(caplog):
    write(**dict.fromkeys("ab", "time,x,y\n0,off,1\n1,off,1\n2,7,1\n"))
    assert_rows(read(".", time_unit="ms"), [[0, 1], [1, 1], [2, 1]] * 2)
    [warning] = warnings_in(caplog)
    assert "'x' is left out" in warning
    assert_rows(
        read("a.csv", time_unit="ms", na_values=["OFF", "7.0"]), [[n, NAN, 1] for n in range(3)]
    )


def test_numbers_without_a_name_are_left_out_with_a_warning_unless_they_are_an_index(caplog):
    write(t=",time,,x\n7,0,8,1\n")
    assert_rows(read(time_unit="ms"), [[0, 1]])
    [warning] = warnings_in(caplog)
    assert "The column 2 is left out" in warning


@pytest.mark.parametrize(("values", "row"), [(None, [0, 1, 3]), ([3, 2, 1], [0, 3, 2, 1])])
def test_columns_without_a_name_of_their_own_go_by_number(values, row):
    write(t="t,Volt,,Volt\n0,1,2,3\n")
    assert_rows(read(time=0, values=values, time_unit="ms"), [row])


@pytest.mark.parametrize(
    ("text", "time", "warnings"),
    [("0,1\n7,8", 0, 1), ("1;0\n7;8", 0, 1), (",0,1\n7,8,9", 0, 0), ("t,0,1\n7,8,9", "t", 0)],
)
def test_a_header_that_may_be_a_row_is_warned_of(text, time, warnings, caplog):
    write(t=text)
    assert_rows(read(time=time, values=[1], time_unit="ms"), [[7, 8]])
    assert ["give header=False" in each for each in warnings_in(caplog)] == [True] * warnings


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
def test_the_hour_that_comes_twice_is_settled_by_each_streams_order(step, caplog):
    times = pd.date_range("2024-10-26 22:00", "2024-10-27 04:00", freq=step, tz="UTC")
    local = times.tz_convert("Europe/Berlin").tz_localize(None)
    write(t="time,id,x\n" + "".join(f"{time},{key},1\n" for time in local for key in "ab"))
    expected = [[time.value // 10**6, 1] for time in times] * 2
    assert_rows(read(key="id", timezone="Europe/Berlin"), expected)
    assert warnings_in(caplog) == []


def test_a_repeated_hour_in_no_order_is_set_aside():
    write(t="time,x\n" + "".join(f"2024-10-27 02:{m},1\n" for m in (30, 10, 40, 20)))
    frames, letters = read(timezone="Europe/Berlin")
    assert (frames, ["comes twice" in message for _, message in letters]) == ([], [True] * 4)


@pytest.mark.usefixtures("pieces")
def test_a_time_that_steps_back_is_reported_once(caplog):
    write(t="time,x\n" + "".join(f"{n % 50},1\n" for n in range(150)))
    assert len(read(time_unit="s")[0]) == 150
    [warning] = warnings_in(caplog)
    assert warning.startswith("t.csv: Its time steps back from 1970-01-01 00:00:49 to 1970-01-01")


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
    ],
)
def test_wrong_arguments_are_refused(options, said):
    with pytest.raises((TypeError, ValueError), match=said):
        df.ReadTable("t.csv", **options)
