"""``ReadTable.batched`` on FnApiRunner, and the splitting and cutting under it, on no engine."""

import csv
import io
import itertools
from pathlib import Path
from unittest import mock

import apache_beam as beam
import pytest
from apache_beam.testing.util import assert_that
from hypothesis import given
from hypothesis import strategies as st

import beam_dataflow as df
from beam_dataflow.tables import formats
from beam_dataflow.tables.choice import Choice
from beam_dataflow.testing import equal_to_batches
from tests.engines import FN_API
from tests.tables import outputs, warnings_in


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@given(
    rows=st.lists(st.lists(st.text('a1"é\n;', max_size=4), max_size=4), max_size=30),
    ending=st.sampled_from(["\n", "\r\n"]),
    size=st.integers(1, 60),
)
def test_cells_and_lines_are_those_that_pythons_csv_gives(rows, ending, size):
    text = io.StringIO(newline="")
    csv.writer(text, lineterminator=ending).writerows([["time", "x", "y"], *rows])
    reader, expected, line = csv.reader(io.StringIO(text.getvalue(), newline="")), [], 1
    for cells in reader:
        if line > 1 and "".join(cells).strip():
            expected.append((line, [*cells, None, None][:3]))
        line = reader.line_num + 1
    with mock.patch.multiple(formats, PIECE_CELLS=size, _HEAD_LINES=3):
        pieces = list(formats.pieces_of(io.BytesIO(text.getvalue().encode()), Choice(time="time")))
    assert expected == [
        (line, list(row.values()))
        for piece in pieces
        for line, row in zip(piece.lines, piece.table.to_pylist(), strict=True)
    ]


def write(times, name="t.csv", keys="a"):
    rows = [f"{time},{key},{n}\n" for n, time in enumerate(times) for key in keys]
    Path(name).write_text("".join(["t,id,x\n", *rows]))
    return df.ReadTable(".", "t", key="id", time_unit="ms")


@pytest.mark.parametrize("size", [16, 2**20])
@pytest.mark.parametrize(
    "transform",
    [
        lambda: df.TimeBatch(50),
        lambda: df.TimeBatch(50, hop=20, resample_to=4, fill_gaps=200),
        lambda: df.TimeBatch(-1, max_gap=30),
        lambda: df.CountBatch(7, slide_stride=3),
    ],
)
def test_rows_in_order_give_what_the_transform_gives(transform, size, monkeypatch):
    monkeypatch.setattr(formats, "PIECE_CELLS", size)
    table = write(itertools.accumulate([0, 7, 3, 11, 9] * 20 + [160] + [8] * 50), keys="ab")
    batches, letters = outputs(table.batched(transform()))
    assert letters == []
    blocks, _ = outputs(table)
    frames = [(key, frame) for key, block in blocks for frame in block]
    with FN_API.pipeline() as p:
        assert_that(p | beam.Create(frames) | transform(), equal_to_batches(batches))


@pytest.mark.parametrize("size", [4, 2**20])
@pytest.mark.parametrize("hop", [None, 5])
def test_a_row_is_late_just_if_the_rows_before_it_have_closed_its_window(hop, size, monkeypatch):
    monkeypatch.setattr(formats, "PIECE_CELLS", size)
    times = [20 + n + (n * n * 7919) % 13 for n in range(400)]
    step = hop or 10
    is_late = [t < max(times[: n + 1]) // step * step for n, t in enumerate(times)]
    batches, letters = outputs(write(times).batched(df.TimeBatch(10, hop=hop, fill_gaps=0)))
    frames = [("a", df.Frame([float(n)], t, seq=n)) for n, t in enumerate(times)]
    assert sorted(frame.seq for (_, frame), _ in letters) == [n for n in range(400) if is_late[n]]
    assert {kind for _, (kind, _, _) in letters} == {df.LateFrameError}
    on_time = [each for each, late in zip(frames, is_late, strict=True) if not late]
    equal_to_batches(df.time_batch(on_time, 10, hop=hop, fill_gaps=0))(batches)


def test_a_late_row_fails_the_pipeline_unless_it_is_kept():
    with pytest.raises(Exception, match="at 5 ms is behind a batch"), FN_API.pipeline() as p:
        p | write([0, 10, 5]).batched(df.TimeBatch(10))


def test_a_key_in_several_files_is_cut_in_each_alone(caplog):
    write([0, 1], "u.csv", keys="ab")
    batches, _ = outputs(write([2, "soon"]).batched(df.TimeBatch(10)))
    assert sorted((key, len(batch.data)) for key, batch in batches) == [
        ("a", 1),
        ("a", 2),
        ("b", 2),
    ]
    [warning] = warnings_in(caplog)
    assert warning.startswith("The key 'a' is in ./t.csv and in ./u.csv.")


@pytest.mark.parametrize(
    "reader", [df.ReadTable("t.csv", "t"), df.ReadAudio("a.wav"), df.ReadVideo("v.mp4")]
)
def test_every_reader_shows_a_runner_what_it_is_batched_by(reader):
    batched = reader.batched(df.TimeBatch(10))
    assert batched.label == f"{type(reader).__name__}.batched(TimeBatch)"
    assert batched.display_data()["time_window"] == 10
    with pytest.raises(TypeError, match="takes a TimeBatch or a CountBatch, not int"):
        reader.batched(10)
