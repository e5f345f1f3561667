"""``load_batches`` as a sequence. The engine that writes is FnApiRunner."""

import multiprocessing
import pickle
import random
import tracemalloc
from collections.abc import Sequence

import apache_beam as beam
import numpy as np
import pyarrow.parquet as pq
import pytest

import beam_dataflow as df
from beam_dataflow.pipelines import command
from beam_dataflow.pipelines.output import batch_files
from beam_dataflow.transforms.io import row_groups
from tests.audio_samples import write_noise
from tests.engines import FN_API
from tests.streams import EOS, frame, marker


def written_by_a_pipeline(folder, elements, **options):
    with FN_API.pipeline() as p:
        rows = p | beam.Create(elements) | df.ToRows(**options)
        rows | beam.io.WriteToParquet(f"{folder}/rows", num_shards=2)
    for path in folder.glob("rows*"):
        pq.write_table(pq.read_table(path), path, row_group_size=30)
    return f"{folder}/rows"


def written(kind, folder):
    """Gives the path, and the 150 arrays of 10 samples that it has."""
    samples = write_noise(folder / "a.wav", 15, 100).reshape(150, 10)
    if kind == "pipeline":
        frames = [("a", frame(100 * n, 100 * n + 100, each)) for n, each in enumerate(samples)]
        return written_by_a_pipeline(
            folder, [*frames, ("a", marker(15_000, EOS))], dtype="f4"
        ), samples
    flags = f"--time-window 100 --format {kind} --runner FnApiRunner --output {folder}/out"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(batch_files, "GROUP_BYTES", 10_000)
        patch.setattr(batch_files, "FILE_BYTES", 50_000)
        assert not command.main(["batch", f"{folder}/a.wav", *flags.split()])
    return folder / "out", samples


@pytest.fixture(scope="module", params=["npy", "parquet", "pipeline"])
def stored(request, tmp_path_factory):
    return written(request.param, tmp_path_factory.mktemp("stored"))


def test_any_index_gives_what_iterating_gives(stored, monkeypatch):
    monkeypatch.setattr(row_groups, "_PART_BYTES", 400)
    path, samples = stored
    batches = df.load_batches(path)
    in_order = list(batches)
    assert isinstance(batches, Sequence) and len(batches) == 150
    by_time = sorted(in_order, key=lambda each: each[1].start_time)
    assert [batch.data.tolist() for _, batch in by_time] == samples.tolist()
    for index in random.Random(0).sample(range(-150, 150), 300):
        assert batches[np.int64(index)] == in_order[index]
    assert batches[3:90:40] == in_order[3:90:40]
    assert batches[0][1].data.dtype == np.float32 and batches[0][1].data.flags.writeable
    with pytest.raises(IndexError, match="150 batches"):
        batches[150]
    assert pickle.loads(pickle.dumps(batches))[77] == in_order[77]
    assert len(pickle.dumps(batches)) < 3000


def send_every_other(batches, first, pipe):
    pipe.send([batches[index] for index in range(first, len(batches), 2)])


@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_forked_workers_share_no_temporary_file(stored):
    batches, context = df.load_batches(stored[0]), multiprocessing.get_context("fork")
    assert batches[0]
    pipes = [context.Pipe() for _ in range(2)]
    workers = [
        context.Process(target=send_every_other, args=(batches, n, pipes[n][1]), daemon=True)
        for n in range(2)
    ]
    for worker in workers:
        worker.start()
    for n, worker in enumerate(workers):
        assert pipes[n][0].poll(60) and pipes[n][0].recv() == list(batches)[n::2]
        worker.join()


def test_no_batch_stays_in_memory(tmp_path):
    frames = [("a", frame(n, n + 1, np.full(2000, n, float))) for n in range(300)]
    batches = df.load_batches(written_by_a_pipeline(tmp_path, frames))
    before = row_groups.pa.total_allocated_bytes()
    tracemalloc.start()
    try:
        assert sum(batches[n][1].data[0] for n in range(300)) == sum(range(300))
        kept = tracemalloc.get_traced_memory()[0] + row_groups.pa.total_allocated_bytes() - before
    finally:
        tracemalloc.stop()
    assert kept < 300 * 16_000 / 10


def test_a_pipelines_rows_keep_their_tensors_shapes_masks_and_keys(tmp_path):
    data = {"x_y": np.int16([[1, 2], [3, 4]]), "label": np.array("walk")}
    batch = df.Batch(data, 0.5, 10, flags=EOS, mask=np.array([True, False]))
    types = {"x_y": np.int16, "label": str}
    prefix = written_by_a_pipeline(tmp_path, [(7, batch)], tensors=types, key_type=int)
    (tmp_path / "beam-temp-rows-1").mkdir()
    for name in ("_SUCCESS", ".crc", "beam-temp-rows-1/part"):
        (tmp_path / name).write_text("other")
    for path in (prefix, tmp_path, f"{prefix}*"):
        [(key, found)] = df.load_batches(path)
        assert (key, found, found.mask.tolist()) == (7, batch, [True, False])


def test_other_files_and_an_unfinished_folder_are_refused_by_name(tmp_path):
    (tmp_path / "notes.txt").write_text("notes")
    with pytest.raises(FileNotFoundError, match="no rows of ToRows"):
        df.load_batches(tmp_path)
    written_by_a_pipeline(tmp_path, [frame(0)])
    with pytest.raises(ValueError, match=r"notes\.txt is no Parquet file with batches"):
        df.load_batches(tmp_path)
    (tmp_path / "format.json").write_text("{}")
    with pytest.raises(FileNotFoundError, match="no finished result"):
        df.load_batches(tmp_path)


def test_a_result_of_none_is_no_marker_on_fn_api_runner(tmp_path):
    frames = [df.Frame([time], time, time + 5) for time in (0, 5, 10)]
    frames.append(df.Frame(None, 20, flags=df.FlowFlag.EOS))
    model = df.RunModel(lambda batches: [None if each.item() == 5 else 1.5 for each in batches])
    with FN_API.pipeline() as p:
        rows = p | beam.Create(frames[::-1]) | df.TimeBatch(5) | model | df.ToRows()
        rows | beam.io.WriteToParquet(f"{tmp_path}/results")
    results = {batch.start_time: batch for _, batch in df.load_batches(tmp_path)}
    assert {start: each.data for start, each in results.items()} == {0: 1.5, 5: None, 10: 1.5}
    assert not results[5].is_marker
