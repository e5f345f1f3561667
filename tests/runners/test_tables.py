"""Tables give the same windows on every engine, whether they are shuffled or cut as read."""

import random

import apache_beam as beam
import pytest

import beam_dataflow as df
from beam_dataflow.testing import equal_to_batches

#: Each file has a stream of its own, and a half of one that they share. A window spans both.
FILES = {
    name: [(key, first + 7 * n) for n in range(14) for key in (name, "shared")]
    for name, first in {"a": 0, "b": 98}.items()
}


@pytest.mark.parametrize("in_order", [False, True])
def test_the_files_of_a_table_give_the_twins_batches(in_order, engine, sink, tmp_path):
    frames, paths = [], [tmp_path / f"{name}.csv" for name in FILES]
    for path, rows in zip(paths, FILES.values(), strict=True):
        rows = rows if in_order else random.Random(0).sample(rows, len(rows))
        path.write_text("id;t;x\n;ms;mg\n" + "".join(f"{key};{t};{t},5\n" for key, t in rows))
        frames += [(key, df.Frame([t + 0.5], t, seq=n)) for n, (key, t) in enumerate(rows)]
    paths.append(tmp_path / "other columns.csv")
    paths[-1].write_text("id,t,temp\nc,5,37\n")
    frames.append(("c", df.Frame([37.0], 5)))
    table, windows = df.ReadTable(paths, "t", key="id", time_unit="ms"), df.TimeBatch(50)
    with engine.pipeline() as p:
        batches = p | table.batched(windows) if in_order else p | table | windows
        # A grouping would drop batches that are behind the watermark.
        groups = batches | beam.GroupByKey()
        groups | beam.FlatMapTuple(lambda key, own: [(key, each) for each in own]) | sink.write()
    equal_to_batches(df.time_batch(frames, 50))(sink.elements())
