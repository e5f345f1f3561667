"""``ToFrames``, ``ToRows`` and Beam YAML. The engine is FnApiRunner."""

import collections
import datetime
import json
import random
import re
import shutil
from typing import Any

import apache_beam as beam
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.portability.api import schema_pb2
from apache_beam.testing.test_stream import TestStream
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.typehints.schemas import schema_from_element_type

import beam_dataflow as df
from beam_dataflow.tables.records import Records
from beam_dataflow.testing import equal_to_batches
from beam_dataflow.transforms import to_frames
from beam_dataflow.transforms.yaml_provider import collect, time_batch
from tests.engines import BUNDLE_BASED, FN_API, ROOT, Sink
from tests.streams import EOS, frame, marker
from tests.terminals import block

RECORDS = [
    {"Time": datetime.datetime(1970, 1, 1, 1, 0, n), "id": n % 2, "x": n / 2, "y": n, "note": "a"}
    for n in range(40)
]
FRAMES = [(n % 2, df.Frame([n / 2, n], 1000 * n)) for n in range(40)]
Record = collections.namedtuple("Record", RECORDS[0])
FORMS = {
    "dicts": RECORDS,
    "text": [each | {"Time": each["Time"].strftime("%d.%m.%Y %H:%M:%S")} for each in RECORDS],
    "rows": [beam.Row(**each) for each in RECORDS],
    "named tuples": [Record(**each) for each in RECORDS],
    "a table": [pa.Table.from_pylist(RECORDS)],
    "record batches": pa.Table.from_pylist(RECORDS).to_batches(35),
    "a DataFrame": [pd.DataFrame(RECORDS).sample(frac=1, random_state=0)],
    "a polars DataFrame": [pl.DataFrame(RECORDS)],
    "fields in another order": [RECORDS[0], *(dict(reversed(r.items())) for r in RECORDS[1:])],
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("streaming", [False, True])
def test_rows_and_tables_give_their_frames(form, streaming, sink):
    first, *rest = FORMS[form]
    elements = [first, *random.Random(0).sample(rest, len(rest))]
    with FN_API.pipeline(streaming=streaming) as p:
        rows = p | beam.Impulse() | beam.FlatMap(lambda _: elements).with_output_types(Any)
        frames = rows | df.ToFrames(" time", key="ID", timezone="+01:00")
        frames | beam.Reshuffle() | df.TimeBatch(7000) | sink.write()
    equal_to_batches(df.time_batch(FRAMES, 7000))(sink.elements())


def test_what_cannot_be_read_is_set_aside(tmp_path):
    good, bad = Sink(tmp_path / "good"), Sink(tmp_path / "bad")
    wrong = [
        {"t": "03/04/2024", "x": 1},
        {"t": 5, "x": 1},
        {"x": 1},
        {"t": "2024-03-25", "x": "a"},
        7,
    ]
    table = pa.table({"t": ["1970-01-01", None], "x": [None, 2]})
    with FN_API.pipeline() as p:
        rows = p | beam.Create([*wrong, table]).with_output_types(Any)
        frames, rejected = rows | df.ToFrames("t", values=["x"]).with_exception_handling()
        frames | "Good" >> good.write()
        rejected | "Bad" >> bad.write()
    assert [list(each) for each in good.elements()] == [[df.Frame([np.nan], 0)]]
    equal_to([*wrong, {"t": None, "x": 2}])([element for element, _ in bad.elements()])
    assert {failure[0] for _, failure in bad.elements()} == {df.TableError}


def frames_of(elements, sink, time="t", **options):
    with FN_API.pipeline() as p:
        rows = p | beam.Impulse() | beam.FlatMap(lambda _: elements).with_output_types(Any)
        rows | df.ToFrames(time, **options) | df.TimeBatch(-1) | sink.write()
    return sink.elements()


def test_dtype_makes_records_alike(sink):
    records = [{"t": 0, "x": 1}, {"x": 1.5, "t": 1}]
    with pytest.raises(Exception, match="take dtype=float"):
        frames_of(records, sink, time_unit="s")
    [batch] = frames_of(records, sink, time_unit="s", dtype=float)
    assert batch.data.tolist() == [[1], [1.5]]


def as_tables(records):
    return [pa.Table.from_pylist([each]) for each in records]


each_form = pytest.mark.parametrize("form", [list, as_tables])
MIXED = [{"t": 0, "id": "a", "x": 1, "y": 2}, {"t": 1, "id": "a", "x": 1, "temp": 37}]


@each_form
def test_a_stream_of_records_with_other_fields_needs_values(form, sink):
    with pytest.raises(Exception, match=r"\['x', 'temp'\].* has \['x', 'y'\]. Give values"):
        frames_of(form(MIXED), sink, key="id", time_unit="s")
    [(_, batch)] = frames_of(form(MIXED), sink, key="id", time_unit="s", values=["x"])
    assert batch.data.tolist() == [[1], [1]]


@each_form
def test_streams_may_differ_in_their_fields(form, sink):
    batches = frames_of(form([MIXED[0], MIXED[1] | {"id": "b"}]), sink, key="id", time_unit="s")
    assert {key: batch.data.tolist() for key, batch in batches} == {"a": [[1, 2]], "b": [[1, 37]]}


@pytest.mark.parametrize("second", [MIXED[1], {"t": 1, "id": "b", "y": 2, "x": 1}])
def test_workers_that_chose_other_fields_fail_the_pipeline(second, sink, monkeypatch):
    process = to_frames._Convert.process

    def on_a_worker_of_its_own(self, element):
        self._records = Records(self._choice)
        return process(self, element)

    monkeypatch.setattr(to_frames._Convert, "process", on_a_worker_of_its_own)
    with pytest.raises(Exception, match=r"is misread.* Give values"):
        frames_of([MIXED[0], second], sink, key="id", time_unit="s")


def test_live_records_whose_fields_change_their_order_need_values():
    records = [{"t": 0, "x": 1, "y": 2}, {"t": 1, "y": 2, "x": 1}]

    def run(**options):
        with BUNDLE_BASED.pipeline(streaming=True) as p:
            source = TestStream().add_elements(records).advance_watermark_to_infinity()
            frames = p | source | df.ToFrames("t", time_unit="s", **options)
            assert_that(frames | beam.Map(lambda f: f.data.tolist()), equal_to([[1, 2]] * 2))

    with pytest.raises(Exception, match=r"\['y', 'x'\].* has \['x', 'y'\]. Give values"):
        run()
    run(values=["x", "y"])


@each_form
def test_a_field_that_begins_as_text_does_not_disappear(form, sink):
    records = form([{"t": 0, "x": "ERR", "y": 1.0}, {"t": 1, "x": 7.0, "y": 1.0}])
    with pytest.raises(Exception, match="'x' looks like text"):
        frames_of(records, sink, time_unit="s")
    [batch] = frames_of(records, sink, time_unit="s", values=["x", "y"], na_values="ERR")
    np.testing.assert_array_equal(batch.data, [[np.nan, 1], [7, 1]])


@each_form
def test_times_of_day_need_their_dates_or_unordered(form, sink):
    records = form([{"day": "1970-01-02", "t": "00:00:01", "x": 1}])
    with pytest.raises(Exception, match=r"no date.* unordered=True"):
        frames_of(records, sink)
    frames_of(records, sink, ["day", "t"])
    assert sorted(b.start_time for b in frames_of(records, sink, unordered=True)) == [
        1000,
        86_401_000,
    ]


@each_form
def test_dtype_may_be_given_by_tensor(form, sink):
    options = {"values": {"x": ["x"], "y": "y"}, "dtype": {"x": "float32"}, "time_unit": "s"}
    [batch] = frames_of(form(MIXED[:1]), sink, **options)
    assert batch == df.Frame({"x": np.float32([[1]]), "y": [2]}, 0)


LEGS = [
    {"t": t, "call": call, "leg": leg, "x": t / 2, "language": language, "gain": t // 5}
    for t in range(9)
    for call, leg, language in [("a", 1, "en"), ("a", 2, "fr"), ("b", 1, None), ("b", 3, "de")]
]


@pytest.mark.parametrize("form", [list, lambda records: [pa.Table.from_pylist(records)]])
def test_a_list_of_keys_gives_a_tuple_and_meta_a_dict_and_neither_is_a_value(form, sink):
    elements = form(random.Random(0).sample(LEGS, len(LEGS)))
    convert = df.ToFrames("t", time_unit="ms", key=["call", "leg"], meta=["language", "gain"])
    with FN_API.pipeline() as p:
        rows = p | beam.Impulse() | beam.FlatMap(lambda _: elements).with_output_types(Any)
        rows | convert | df.CountBatch(1) | sink.write()
    found = [(key, each.data.tolist(), each.meta) for key, each in sink.elements()]
    expected = [
        ((r["call"], r["leg"]), [[r["x"]]], {"language": r["language"], "gain": r["gain"]})
        for r in LEGS
    ]
    equal_to(expected)(found)


@each_form
def test_an_empty_part_of_a_key_and_a_missing_field_of_meta_are_named(form, sink):
    with pytest.raises(Exception, match="'leg' is empty"):
        frames_of(form([LEGS[0] | {"leg": None}]), sink, time_unit="s", key=["call", "leg"])
    with pytest.raises(Exception, match="'accent'"):
        frames_of(form(LEGS[:1]), sink, time_unit="s", meta=["accent"])


def test_yaml_collects_each_streams_rows_in_order(sink):
    def row(stream, start, end, flags=0, data=(0.5,)):
        return beam.Row(stream=stream, start_time=start, end_time=end, flags=flags, data=[*data])

    a, b = [row("a", t, t + 1.0) for t in (0.0, 1.0, 7.0)], [row("b", 3.0, 3.0, flags=1)]
    ends = [row("a", 5.0, 5.0, 1, ()), row("c", 0.0, 0.0, 1, ())]
    with FN_API.pipeline() as p:
        rows = p | beam.Create(random.Random(0).sample([*a, *a, *b, *ends], 9))
        lists = rows | collect() | beam.Reshuffle()
        lists | beam.Map(lambda r: (r.stream, list(map(tuple, r.rows)))) | sink.write()
    expected = [("a", a[:2]), ("a", a[2:]), ("b", b), ("c", [])]
    equal_to([(stream, list(map(tuple, rows))) for stream, rows in expected])(sink.elements())


def test_yaml_names_the_fields_that_collect_lacks():
    with pytest.raises(ValueError, match=r"\['end_time', 'flags'\].* append: true"):
        FN_API.pipeline() | beam.Create([beam.Row(stream="a", start_time=0.0)]) | collect()


def test_yaml_invents_no_labels(sink):
    rows = [beam.Row(t=t, x=label, label=label) for t, label in [(0, 1), (30, 5)]]
    config = {"time": "t", "time_unit": "ms", "values": {"x": ["x"], "label": "label"}}
    with FN_API.pipeline() as p:
        windows = p | beam.Create(rows) | time_batch(**config, time_window=40, resample_to=4)
        windows | beam.Map(lambda row: (row.x_data[1], row.label_data)) | sink.write()
    assert sink.elements() == [(pytest.approx(1 + 4 / 3), [1, 1, 5, 5])]


@pytest.mark.parametrize(("x", "dtype"), [(1e39, "float32"), (300, "uint8"), (0.5, int)])
def test_a_field_that_does_not_fit_dtype_is_refused(x, dtype, sink):
    with pytest.raises(Exception, match="in the column 'x' does not fit"):
        frames_of([{"t": 0, "x": x}], sink, time_unit="s", dtype=dtype)


MESSAGE = {"head": {"at": "01/02/1970", "id": "m"}, "acc": {"x": "1,5", "y": "off"}}


@pytest.mark.parametrize(
    "element",
    [MESSAGE, beam.Row(**{n: beam.Row(**v) for n, v in MESSAGE.items()}), pl.DataFrame([MESSAGE])],
    ids=["dict", "row", "structs"],
)
def test_nested_fields_are_named_with_dots(element, sink):
    options = {"time_format": "%m/%d/%Y", "decimal": ",", "na_values": "off"}
    result = frames_of(
        [element], sink, "head.at", key="head.id", values=["acc.X", "acc.y"], **options
    )
    assert result == [("m", df.Frame([[1.5, np.nan]], 86_400_000))]


def test_a_table_keeps_its_rows_of_one_time_and_counts_once_if_sent_twice(sink):
    table = pd.DataFrame({"t": [5, 0, 5, 5], "x": [1.0, 0.0, 2.0, 2.0]})
    [batch] = frames_of([table, table], sink, time_unit="ms")
    assert batch.data.tolist() == [[0], [1], [2], [2]]


@pytest.mark.parametrize("key", [pl.String, pl.Categorical, pl.Enum(["m"]), pl.Binary], ids=str)
def test_the_types_of_polars_are_read(key, sink):
    columns = {
        "t": pl.Series([5]).cast(pl.Duration("ms")),
        "id": pl.Series(["m"]).cast(key),
        "array": pl.Series([[1, 2]], dtype=pl.Array(pl.UInt8, 2)),
        "list": pl.Series([[0.5]]),
        "decimal": pl.Series([1.5]).cast(pl.Decimal(5, 1)),
        "label": pl.Series(["walk"], dtype=pl.Categorical),
        "on": pl.Series([True]),
        "nothing": pl.Series([None]),
    }
    values = {name: name for name in list(columns)[2:]}
    data = {"array": np.uint8([[1, 2]]), "list": [[0.5]], "decimal": [1.5], "label": ["walk"]}
    assert frames_of([pl.DataFrame(columns)], sink, key="id", values=values) == [
        (b"m" if key is pl.Binary else "m", df.Frame(data | {"on": [True], "nothing": [np.nan]}, 5))
    ]


def test_beams_sinks_take_the_rows(tmp_path):
    batches = [(7, b) for b in df.time_batch([frame(0, data=[1, 2]), marker(5, EOS)], 2, pad_to=2)]
    with FN_API.pipeline() as p:
        rows = p | beam.Create(batches) | df.ToRows(dtype=np.int16, key_type=int)
        rows | beam.io.WriteToParquet(str(tmp_path / "rows"), shard_name_template="")
        rows | beam.io.WriteToJson(str(tmp_path / "json"), num_shards=1, lines=True)
    expected = [
        [7, 0, 2, 0, [2, 2], [1, 2, 0, 0], [True, False]],
        [7, 5, 5, 1, [], [], []],
    ]
    names = ["stream", "start_time", "end_time", "flags", "shape", "data", "mask"]
    records = [dict(zip(names, each, strict=True)) for each in expected]
    equal_to(records)(pq.read_table(tmp_path / "rows").to_pylist())
    [path] = tmp_path.glob("json*")
    equal_to(records)(list(map(json.loads, path.read_text().splitlines())))
    schema = schema_from_element_type(rows.element_type)
    assert schema.fields[5].type.array_type.element_type.atomic_type == schema_pb2.INT16


def test_each_tensor_gets_two_fields_and_a_misfit_is_set_aside():
    fitting, misfit = (
        frame(0, data={"x": [0.5], "label": "a"}),
        frame(1, data={"x": [1], "label": 2}),
    )
    with FN_API.pipeline() as p:
        to_rows = df.ToRows(tensors={"x": float, "label": str}).with_exception_handling()
        rows, rejected = p | beam.Create([fitting, misfit, frame(2)]) | to_rows
        fields = rows | beam.Map(
            lambda r: (r.stream, r.x_shape, r.x_data, r.label_shape, r.label_data)
        )
        assert_that(fields, equal_to([(None, [1], [0.5], [], ["a"])]), label="Rows")
        assert_that(rejected | beam.Keys(), equal_to([misfit, frame(2)]), label="Misfits")


@pytest.mark.parametrize("kind", ["TimeBatch", "CountBatch"])
def test_the_docs_yaml_goes_from_a_file_of_rows_to_a_file_of_windows(kind, tmp_path, monkeypatch):
    from apache_beam.yaml import yaml_transform

    text = block("recipes/yaml.md", "ReadFromCsv", "yaml")
    if kind == "CountBatch":
        text = re.sub(
            r" +(hop|resample_to): .*\n", "", text.replace("type: TimeBatch", "type: CountBatch")
        )
        text = re.sub("time_window: .*", "batch_size: 128", text)
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "beam_dataflow" / "providers.yaml", tmp_path)
    rows = [f"{20 * n},{device},{n},0,1\n" for device in "ab" for n in range(256)]
    random.Random(0).shuffle(rows)
    (tmp_path / "rows.csv").write_text("".join(["timestamp,device,x,y,z\n", ",a,1,1,1\n", *rows]))
    with FN_API.pipeline() as p:
        yaml_transform.expand_pipeline(p, text, pipeline_path=str(tmp_path / "pipeline.yaml"))
    windows, rejected = (
        [json.loads(line) for path in tmp_path.glob(name) for line in path.read_text().splitlines()]
        for name in ("windows*", "rejected*")
    )
    starts = [0, 1280, 2560] if kind == "TimeBatch" else [0, 2560]
    assert sorted((w["stream"], w["start_time"]) for w in windows) == [
        (d, t) for d in "ab" for t in starts
    ]
    for window in windows:
        assert window["shape"] == [128, 3]
        assert window["data"][::3] == [window["start_time"] / 20 + n for n in range(128)]
    assert ["'timestamp' is empty" in each["msg"] for each in rejected] == [True]
