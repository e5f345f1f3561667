"""What only Dataflow's way of running shows. The engine is Prism with one key in each bundle."""

import statistics

import apache_beam as beam
import numpy as np
import pytest

import beam_dataflow as df
from beam_dataflow.testing import ShuffledTestStream, equal_to_batches
from beam_dataflow.transforms.io import portions
from beam_dataflow.transforms.steps import sizes
from tests.audio_samples import write_noise
from tests.engines import FN_API, Sink, assert_counts, counters
from tests.streams import frame

pytestmark = pytest.mark.filterwarnings("ignore:TimeBatch on unbounded")


def count_and_size(datas, counts):
    return [(count, len(datas)) for count in counts], [count + 1 for count in counts]


def median_call(engine, folder):
    """Of 50 streams in real time."""
    write_noise(folder / "a.wav", 8, 100)
    sink = Sink(folder / "sink")
    with engine.pipeline(streaming=True) as p:
        (
            p
            | df.PlayAudio(folder / "a.wav", frame_duration=500)
            | beam.FlatMapTuple(lambda _, each: [(stream, each) for stream in range(50)])
            | df.TimeBatch(1000, 0)
            | df.RunModel(count_and_size, state=int, batch_size=8, num_shards=1)
            | sink.write()
        )
    results = [(key, result.start_time, *result.data) for key, result in sink.elements()]
    counted = [(key, 1000 * n, n) for key in range(50) for n in range(8)]
    assert sorted(each[:3] for each in results) == counted
    sizes = [size for *_, size in results]
    return statistics.median(n for n in set(sizes) for _ in range(sizes.count(n) // n))


@pytest.mark.runners
def test_calls_of_a_model_with_state_are_full_by_default(one_key, tmp_path):
    assert median_call(one_key, tmp_path) >= 6


class _KeysOfBundles(beam.DoFn):
    def start_bundle(self):
        self._keys = set()

    def process(self, element):
        self._keys.add(element[0])
        yield len(self._keys)


@pytest.mark.runners
def test_a_bundle_has_the_batches_of_one_stream_also_after_another_prism(prism, one_key, sink):
    with prism.pipeline() as p:
        p | beam.Create([1])
    frames = [(stream, frame(time)) for time in range(0, 30, 5) for stream in range(20)]
    with one_key.pipeline(streaming=True) as p:
        batches = p | ShuffledTestStream(frames, bundle_size=40) | df.TimeBatch(10)
        batches | beam.ParDo(_KeysOfBundles()) | sink.write()
    assert sink.elements() == [1] * 60


def test_a_call_that_does_not_fill_leaves_while_its_stream_goes_on(portable_engine, tmp_path, sink):
    write_noise(tmp_path / "a.wav", 6, 100)
    with portable_engine.pipeline(streaming=True) as p:
        batches = p | df.PlayAudio(tmp_path / "a.wav", frame_duration=100) | df.TimeBatch(1000, 0)
        results = batches | df.RunModel(count_and_size, state=int, max_wait=500)
        results | beam.WindowInto(beam.window.FixedWindows(1)) | beam.GroupByKey() | sink.write()
    records = sorted(sink.records(), key=lambda record: record[1])
    assert [result.data for (_, [result]), *_ in records] == [(n, 1) for n in range(6)]
    assert records[-1][3] - records[0][3] > 1


LONG = [("a", frame(time, time + 10, np.zeros(1000))) for time in range(0, 100, 10)]


@pytest.fixture
def small_shuffles(monkeypatch):
    monkeypatch.setattr(sizes, "MOST_BYTES", 50_000)


@pytest.mark.runners
@pytest.mark.parametrize("as_dict", [False, True])
def test_a_batch_too_large_to_shuffle_names_max_batch_bytes(
    one_key, as_dict, small_shuffles, fails_with
):
    with fails_with("Give max_batch_bytes"), one_key.pipeline(streaming=True) as p:
        frames = p | ShuffledTestStream(LONG)
        ({"x": frames, "y": frames} if as_dict else frames) | df.TimeBatch(100)


@pytest.mark.runners
@pytest.mark.parametrize(("most", "good", "bad"), [(2**28, 0, 1), (40_000, 2, 0)])
def test_a_handler_gets_it_and_the_remedy_works(one_key, most, good, bad, small_shuffles, tmp_path):
    sinks = Sink(tmp_path / "good"), Sink(tmp_path / "bad")
    with one_key.pipeline(streaming=True) as p:
        cut = df.TimeBatch(-1, max_batch_bytes=most).with_exception_handling()
        for number, outputs in enumerate(p | ShuffledTestStream(LONG) | cut):
            outputs | f"Write{number}" >> sinks[number].write()
    assert [len(each.elements()) for each in sinks] == [good, bad]
    assert [element for element, _ in sinks[1].elements()] == df.time_batch(LONG, -1)[:bad]


class _Bundles(beam.DoFn):
    def start_bundle(self):
        self._size = 0

    def process(self, element):
        self._size += sizes.size_of(element)

    def finish_bundle(self):
        yield beam.window.GlobalWindows.windowed_value(self._size)


def sound(folder):
    write_noise(folder / "a.wav", 20, 8000)
    return df.ReadAudio(folder / "a.wav", frame_duration=500)


def table(folder):
    rows = "".join(f"{n},{n % 7},{n / 3}\n" for n in range(30_000))
    (folder / "a.csv").write_text("t,device,x\n" + rows)
    return df.ReadTable(folder / "a.csv", "t", time_unit="ms", key="device")


@pytest.mark.runners
@pytest.mark.parametrize("stays_open", [32, 0], ids=["one process", "another each time"])
@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("reader", [sound, table])
def test_a_file_is_read_in_several_commits(
    one_key, reader, batched, stays_open, monkeypatch, tmp_path
):
    monkeypatch.setattr(portions, "PORTION_BYTES", 50_000)
    monkeypatch.setattr(portions, "_MOST_OPEN", stays_open)
    read, results = [], []
    for number, engine in enumerate((FN_API, one_key)):
        elements, commits = (Sink(tmp_path / f"{name}{number}") for name in "ab")
        source = reader(tmp_path).batched(df.TimeBatch(1000)) if batched else reader(tmp_path)
        with engine.pipeline(streaming=bool(number)) as p:
            outputs = p | source
            outputs | "Elements" >> elements.write()
            outputs |= beam.WindowInto(beam.window.GlobalWindows())
            outputs | beam.ParDo(_Bundles()) | "Commits" >> commits.write()
        read.append(elements.elements())
        results.append(p.result)
    assert len(read[0]) == len(read[1])
    assert_counts(one_key, results[1], **counters(results[0]))
    if batched:
        equal_to_batches(read[0])(read[1])
    else:
        assert all(each in read[1] for each in read[0])
    assert max(commits.elements()) < 100_000 < sum(commits.elements()) / 2
