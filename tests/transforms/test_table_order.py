"""Rows that must not be batched by their times alone: restarts, and several series.

The engine is FnApiRunner. The rule for restarts is also tested by itself, on no engine.
"""

import itertools
import random
from pathlib import Path
from typing import Any

import apache_beam as beam
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import beam_dataflow as df
from beam_dataflow.tables import formats
from beam_dataflow.tables.restarts import first_restart
from tests.engines import FN_API
from tests.tables import outputs, read


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def restart_in(times, size=10**9):
    """The index of the row at which the clock starts again, or None."""
    columns = np.array([times, range(len(times))])
    runs = (("a", *columns[:, at : at + size]) for at in range(0, len(times), size))
    restart = first_restart(runs, lacks_dates=False)
    return restart and restart.line


@pytest.mark.parametrize("size", [1, 2, 7, 10**9])
@pytest.mark.parametrize(
    ("times", "at"),
    [
        ([0, 100, 200, 7, 107, 207], 3),
        ([0, 1, 2] * 5, 3),
        ([*range(1000), 1, 2, 3], 1000),
        ([*range(500, 600), *range(1000)], 100),
        ([*range(50), 10**9, *range(50, 100), *range(100)], 101),
        ([-(10**9), *range(100), *range(100)], 101),
        ([0, 1, 0, 1, 2], None),
        ([0, 1, 2, 3, 0, 1], None),
        (list(range(100, 0, -1)), None),
        ([*range(100), *range(88, 200)], None),
        ([*range(100, 200), *range(100)], None),
        ([0, 1, 2, 100, *range(3, 200)], None),
        ([*range(100), 5, *range(100, 200)], None),
        ([*range(100), -3, -2, -1, *range(100, 200)], None),
        ([*range(100), *range(10**9, 10**9 + 20), *range(100, 200)], None),
        ([6 * n + each for n in range(50) for each in (0, 2, 4, 1, 3, 5)], None),
    ],
)
def test_what_is_a_restart(times, at, size):
    assert restart_in(times, size) == at


@pytest.mark.parametrize("count", [20, 100, 5000])
def test_shuffled_rows_have_no_restart(count):
    orders = (random.Random(seed).sample(range(count), count) for seed in range(100))
    assert set(map(restart_in, orders)) == {None}


@given(
    runs=st.lists(st.tuples(st.integers(0, 60), st.integers(1, 80)), min_size=1, max_size=5),
    size=st.integers(1, 9),
)
def test_a_restart_does_not_depend_on_where_pieces_end(runs, size):
    times = [time for first, count in runs for time in range(first, first + count)]
    assert restart_in(times, size) == restart_in(times)


@pytest.mark.parametrize("name", ["t.csv", "t.jsonl", "t.parquet"])
@pytest.mark.parametrize("cells", [40, 2**20])
def test_no_row_after_a_reboot_is_read_unless_an_argument_says_so(name, cells, monkeypatch):
    monkeypatch.setattr(formats, "PIECE_CELLS", cells)
    monkeypatch.setattr(formats, "PART_ROWS", 20)
    monkeypatch.setattr(formats, "_HEAD_LINES", 3)
    table = pd.DataFrame({"time": [*range(40)] * 2, "n": range(80), "x": 1.5})
    table.to_csv("t.csv", index=False)
    table.to_json("t.jsonl", orient="records", lines=True)
    table.to_parquet("t.parquet", row_group_size=20)
    frames, [(element, message)] = read(name, time_unit="s")
    assert ([frame.data[0] for _, frame in frames], element) == (list(range(40)), (name, None))
    place = {"t.csv": "line 42", "t.jsonl": "line 41", "t.parquet": "row 41"}[name]
    assert f"{place}: The time steps back by 39,000 ms" in message
    for remedy in {"unordered": True}, {"seq": "n"}:
        frames, letters = read(name, time_unit="s", **remedy)
        assert ([frame.seq for _, frame in frames], letters) == (list(range(80)), [])


def test_long_parquet_files_are_still_read_in_parts(monkeypatch):
    monkeypatch.setattr(formats, "PART_ROWS", 10)
    for name in "ab":
        table = pd.DataFrame({"time": random.Random(0).sample(range(30), 30), "id": name, "x": 1})
        table.to_parquet(f"{name}.parquet", row_group_size=10)
    blocks, letters = outputs(df.ReadTable(".", "time", key="id", time_unit="s"))
    assert (sorted(key for key, _ in blocks), letters) == (list("aaabbb"), [])


def test_a_key_tells_series_apart_that_follow_each_other():
    rows = [f"{n + delay},{key},1\n" for key, delay in [("a", 0), ("b", 0.5)] for n in range(5)]
    Path("t.csv").write_text("".join(["time,id,x\n", *rows]))
    _, [(_, message)] = read(time_unit="s")
    assert "give key" in message
    frames, letters = read(time_unit="s", key="id")
    assert ([key for key, _ in frames], letters) == (list("aaaaabbbbb"), [])


def seconds_of(result):
    frames, letters = result
    assert letters == []
    return [frame.start_time.astype(int) // 10**6 for _, frame in frames]


def test_times_of_day_must_not_step_back_within_a_stream():
    rows = "1970-01-01,23:59:59,a,1\n1970-01-01,23:59:58,b,1\n"
    Path("t.csv").write_text(f"date,time,id,x\n{rows}")
    assert seconds_of(read(key="id")) == [86_399, 86_398]
    Path("t.csv").write_text(f"date,time,id,x\n{rows}1970-01-02,00:00:00,a,1\n")
    _, [(_, message)] = read(key="id")
    assert "line 4" in message
    assert 'time=["Date", "Time"]' in message
    assert seconds_of(read(time=["date", "time"], key="id")) == [86_399, 86_400, 86_398]
    assert seconds_of(read(key="id", unordered=True)) == [86_399, 0, 86_398]


def test_a_streams_files_without_dates_must_not_have_the_same_hours():
    for name, hours in {"a": (1, 3), "b": (4, 5), "c": (2, 3)}.items():
        Path(f"{name}.csv").write_text("time,id,x\n" + "".join(f"0{h}:00:00,k,1\n" for h in hours))
    frames, [(element, message)] = read(".", key="id", values=["x"])
    assert sorted(seconds_of((frames, []))) == [3600 * hour for hour in (1, 3, 4, 5)]
    assert (element, "the same times in ./a.csv" in message) == (("./c.csv", None), True)


def test_files_without_stamps_must_not_share_a_stream():
    Path("a.csv").write_text("id,x\nk,1\nk,2\n")
    Path("b.csv").write_text("id,x\nother,3\nk,4\n")
    options = {"time": None, "sample_rate": 1, "key": "id"}
    frames, [(element, message)] = read(".", **options)
    assert (len(frames), element, "each file by itself" in message) == (2, ("./b.csv", None), True)
    assert seconds_of(read("b.csv", **options)) == [0, 0]
    assert sorted(seconds_of(read(".", unordered=True, **options))) == [0, 0, 0, 1]


def test_a_date_without_marks_is_a_date():
    Path("t.csv").write_text("time,x\n19700102:0010,1\n19700101:0010,1\n")
    assert seconds_of(read()) == [87_000, 600]


METER = pd.DataFrame(itertools.product(range(12), ["in", "out"]), columns=["time", "of"])
METER = METER.assign(n=METER.index, x=1.0).drop(5).sample(frac=1, random_state=0)


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_several_series_need_a_key(name):
    METER.to_csv("t.csv", index=False)
    METER.to_parquet("t.parquet")
    with pytest.raises(df.TableError, match=r"\['in', 'out'\] in the column 'of'.* Give key='of'"):
        read(name, time_unit="s")
    frames, _ = read(name, time_unit="s", key="of")
    assert [key for key, _ in frames] == ["in"] * 12 + ["out"] * 11
    for remedy in {"unordered": True}, {"seq": "n"}, {"values": {"of": "of", "x": "x"}}:
        assert sorted(seconds_of(read(name, time_unit="s", **remedy))) == sorted(METER.time)


def test_several_series_in_a_dataframe_need_a_key():
    with pytest.raises(Exception, match="Give key='of'"), FN_API.pipeline() as p:
        p | beam.Create([METER]).with_output_types(Any) | df.ToFrames("time", time_unit="s")


def test_a_coarse_clock_and_a_label_that_changes_are_one_series():
    rows = [f"{n // 4},{'sit' if n < 10 else 'walk'},ok,{n}\n" for n in range(24)]
    Path("t.csv").write_text("".join(["time,activity,state,x\n", *rows]))
    assert seconds_of(read(time_unit="s")) == [n // 4 for n in range(24)]
