"""``ReadTable.batched`` on FnApiRunner, and the splitting and cutting under it, on no engine."""

import csv
import io
import itertools
from pathlib import Path
from unittest import mock

import apache_beam as beam
import pytest
from apache_beam.testing.util import assert_that
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import beam_dataflow as df
from beam_dataflow.cutting.ahead import LOOKAHEAD
from beam_dataflow.tables import formats
from beam_dataflow.tables.choice import Choice
from beam_dataflow.testing import equal_to_batches
from beam_dataflow.transforms.io.table_files import Tables
from beam_dataflow.transforms.steps.emitting import Emit
from tests.engines import FN_API
from tests.tables import outputs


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
    # The last rows are in order, since a row that is later than the last one is kept back.
    times = [20 + n + (n * n * 7919) % 13 for n in range(399)] + [500]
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
        p | write([0, 10, 5, 11]).batched(df.TimeBatch(10))


def write_files(files):
    """Takes each file's keys and times. Returns the table, and its frames."""
    frames = []
    for name, rows in enumerate(files):
        Path(f"{name}.csv").write_text("t,id,x\n" + "".join(f"{t},{k},{name}\n" for k, t in rows))
        frames += [(k, df.Frame([float(name)], t, seq=n)) for n, (k, t) in enumerate(rows)]
    paths = [f"{name}.csv" for name in range(len(files))]
    return df.ReadTable(paths, "t", key="id", time_unit="ms"), frames


@settings(max_examples=20, suppress_health_check=list(HealthCheck))
@given(
    runs=st.lists(
        st.dictionaries(
            st.sampled_from("abc"), st.tuples(st.integers(0, 300), st.integers(1, 150))
        ),
        min_size=2,
        max_size=4,
    ),
    size=st.sampled_from([16, 2**20]),
)
def test_files_that_share_keys_give_the_batches_of_all_their_rows(runs, size):
    # A file's times end in its number, so that no two rows collide.
    files = [
        [
            (key, 10 * t + name)
            for key, (first, count) in own.items()
            for t in range(first, first + count)
        ]
        for name, own in enumerate(runs)
    ]
    table, frames = write_files(files)
    with mock.patch.object(formats, "PIECE_CELLS", size):
        batches, letters = outputs(table.batched(df.CountBatch(7)))
    assert letters == []
    equal_to_batches(df.count_batch(frames, 7))(batches)


def test_a_file_with_other_columns_is_set_aside():
    Path("u.csv").write_text("t,id,temp\n1,a,37\n")
    [(_, batch)], [(element, _)] = outputs(write([0]).batched(df.TimeBatch(10)))
    assert (batch.data.tolist(), element) == ([[0]], ("./u.csv", None))


FUTURE = 10**11
LONG = {
    "clean": [range(3000)],
    "a row from the future": [[FUTURE if n == 105 else n for n in range(3000)]],
    "the first row from the future": [[FUTURE, *range(3000)]],
    "some in a row": [[n + FUTURE * (105 <= n < 125) for n in range(3000)]],
    "now and then": [[n + FUTURE * (n % 150 == 7) for n in range(3000)]],
    "files in the wrong order": [range(2005, 3000), range(995), range(995, 2005)],
    "files that overlap": [
        [*range(1500), *range(1500, 1540, 2)],
        [*range(1501, 1540, 2), *range(1540, 3000)],
    ],
}


@pytest.mark.parametrize("case", LONG)
def test_few_rows_are_held_and_none_is_lost(case, monkeypatch):
    monkeypatch.setattr(formats, "PIECE_CELLS", 256)
    table, frames = write_files([[("a", time) for time in times] for times in LONG[case]])
    held, read, emit = [0], Tables.read, Emit._emit

    def counting_in(*args, **kwargs):
        for item in read(*args, **kwargs):
            held.append(held[-1] + (len(item[1]) if isinstance(item, tuple) else 0))
            yield item

    def counting_out(self, key, outcome, *args):
        held.append(held[-1] - sum(len(cut.frames) for cut in outcome.cuts))
        return emit(self, key, outcome, *args)

    monkeypatch.setattr(Tables, "read", counting_in)
    monkeypatch.setattr(Emit, "_emit", counting_out)
    batches, letters = outputs(table.batched(df.TimeBatch(10)))
    assert letters == []
    equal_to_batches(df.time_batch(frames, 10))(batches)
    assert LOOKAHEAD < max(held) < 300


@pytest.mark.parametrize(
    "reader", [df.ReadTable("t.csv", "t"), df.ReadAudio("a.wav"), df.ReadVideo("v.mp4")]
)
def test_every_reader_shows_a_runner_what_it_is_batched_by(reader):
    batched = reader.batched(df.TimeBatch(10))
    assert batched.label == f"{type(reader).__name__}.batched(TimeBatch)"
    assert batched.display_data()["time_window"] == 10
    with pytest.raises(TypeError, match="takes a TimeBatch or a CountBatch, not int"):
        reader.batched(10)
