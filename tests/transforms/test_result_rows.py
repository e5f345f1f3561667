"""Results as flat rows, and the types of columns. The engine is FnApiRunner."""

import datetime

import apache_beam as beam
import numpy as np
import polars as pl
import pytest

import beam_dataflow as df
from beam_dataflow.frames import with_data
from tests.engines import FN_API
from tests.streams import EOS, frame, marker

NOON = datetime.datetime(2024, 3, 25, 12, tzinfo=datetime.UTC)
START = int(NOON.timestamp() * 1000)
READINGS = [
    ("pump", frame(START + t, START + t + 500, [t / 1000], meta={"site": "north"} if t else None))
    for t in range(0, 4000, 500)
]


def judge(windows):
    scores = np.float32([window.mean() for window in windows])
    return {"label": np.where(scores > 1, "worn", "ok"), "score": scores, "logits": windows}


def write_predictions(readings, prefix, **options):
    rows = df.ToRows(outputs={"label": str, "score": np.float32}, meta={"site": str})
    results = readings | df.TimeBatch(2000, pad_to=4) | df.RunModel(judge)
    results | rows | beam.io.WriteToParquet(str(prefix), rows.schema, **options)


def check_predictions(folder):
    table = pl.concat(pl.read_parquet(path.read_bytes()) for path in folder.glob("rows*"))
    time, two = pl.Datetime("us", "UTC"), datetime.timedelta(seconds=2)
    assert dict(table.schema) == {
        **{"stream": pl.String, "start_time": time, "end_time": time},
        **{"label": pl.String, "score": pl.Float32, "site": pl.String},
    }
    assert table.sort("start_time").rows() == [
        ("pump", NOON, NOON + two, "ok", 0.75, None),
        ("pump", NOON + two, NOON + 2 * two, "worn", 2.75, "north"),
    ]


def test_predictions_are_a_table_for_polars(tmp_path):
    with FN_API.pipeline() as p:
        elements = [*READINGS[::-1], ("pump", marker(START + 9000, EOS))]
        write_predictions(p | beam.Create(elements), tmp_path / "rows")
    check_predictions(tmp_path)


def rows_and_errors(datas, sink, **options):
    results = [with_data(frame(0), data) for data in datas]
    with FN_API.pipeline() as p:
        good, bad = p | beam.Create(results) | df.ToRows(**options).with_exception_handling()
        (good, bad | beam.Map(lambda letter: letter[1][1])) | beam.Flatten() | sink.write()
    return sink.elements()


def test_a_result_that_is_no_dict_is_the_one_output(sink):
    rows = rows_and_errors(["dog", np.str_("cat"), ["cow"], None], sink, outputs={"label": str})
    assert sorted((row["label"] for row in rows), key=str) == [None, "cat", "cow", "dog"]


@pytest.mark.parametrize(
    ("data", "outputs", "message"),
    [
        ([1, 2], {"n": int}, "has 2 values for 'n'"),
        ([[1], [1, 2]], {"n": int}, "numpy cannot make an array of"),
        ([[1], [1, 2]], None, "numpy cannot make an array of"),
        ({"a": 1}, {"n": int}, "has no output 'n'"),
        (1, {"n": int, "m": int}, "has no output 'n'"),
        (1.5, {"n": int}, "has float64, which is no int"),
        (70_000, {"n": np.int16}, "too large for int16"),
        (1e300, {"n": np.float32}, "too large for float32"),
    ],
)
def test_a_result_that_does_not_fit_is_set_aside(data, outputs, message, sink):
    [error] = rows_and_errors([data], sink, outputs=outputs)
    assert message in error


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outputs": {"a": str}, "meta": {"a": str}}, "Two columns would have the name 'a'"),
        ({"outputs": ["a"]}, "must give each name its type"),
        ({"outputs": {"a": str}, "dtype": int}, "Leave tensors and dtype out"),
    ],
)
def test_bad_arguments_are_refused_at_once(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        df.ToRows(**options)


@pytest.mark.parametrize(
    ("asked", "written"),
    [
        *[(np.float32, pl.Float32), (np.float16, pl.Float32), (float, pl.Float64)],
        *[(np.uint8, pl.Int16), (np.int16, pl.Int16), (np.int32, pl.Int32), (int, pl.Int64)],
    ],
)
def test_batches_are_written_in_the_type_that_was_asked_for(asked, written, tmp_path):
    with FN_API.pipeline() as p:
        rows = p | beam.Create([frame(0, 1, np.array([1, 200], asked))]) | df.ToRows(dtype=asked)
        rows | beam.Reshuffle() | beam.io.WriteToParquet(f"{tmp_path}/r", shard_name_template="")
    column = pl.read_parquet(tmp_path / "r")["data"]
    assert (column.dtype, column.to_list()) == (pl.List(written), [[1, 200]])
