"""``SelectIntervals`` against a plain loop over items, and as users call it on FnApiRunner."""

import datetime
import random
from collections import Counter

import apache_beam as beam
import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

import beam_dataflow as df
from beam_dataflow.labels.intervals import Intervals
from beam_dataflow.labels.selecting import Selector
from beam_dataflow.testing import ShuffledTestStream
from tests.engines import BUNDLE_BASED, FN_API, ROOT, Sink, counters
from tests.streams import EOS, SEG, frame, in_blocks, marker, transform_of


def selected(elements, intervals, batch_dim):
    selector = Selector(Intervals(intervals), batch_dim, 0)
    parts = [part for each in elements for part in selector.select("s", each, 0)]
    for part in parts:
        part.value.flags |= SEG if part.last else 0
    return parts, selector.counts


@given(st.integers(0, 2**32))
def test_each_item_goes_to_the_intervals_in_which_it_or_its_frame_starts(seed):
    rng = random.Random(seed)
    batch_dim, length, time, frames = rng.choice([-1, 0]), rng.choice([0, 8, 8]), -20, []
    for seq in range(rng.randint(1, 30)):
        time += rng.choice([0, 0, 0, 5])
        items = time + np.arange(4) * length / 4  # Each is its own time.
        frames.append(df.Frame(items, time, time + length, seq=seq, meta="m"))
        time += length
    frames[-1].flags = EOS
    starts = [rng.randrange(-30, time + 10) for _ in range(rng.randint(1, 6))]
    intervals = [("s", t, t + rng.choice([0, 1, 8, 30, 500]), n) for n, t in enumerate(starts)]

    expected, outside = Counter(), 0
    for each in frames:
        times, before = each.data if batch_dim == 0 else [each.start_time] * 4, expected.total()
        for key in intervals:
            if inside := [n for n in range(4) if key[1] <= times[n] < key[2]]:
                start, end = each.data[inside[0]], each.data[inside[-1]] + length / 4
                flags = each.flags * (3 in inside) | SEG * (start < end >= key[2])
                expected[key, start, end, tuple(each.data[inside]), each.seq, flags] += 1
        outside += expected.total() == before

    for elements in (frames, in_blocks(rng, frames)):
        parts, counts = selected(elements, intervals + intervals[:1], batch_dim)
        found = [
            (part.key, f.start_time, f.end_time, tuple(f.data), f.seq, f.flags)
            for part in parts
            for f in ([part.value] if isinstance(part.value, df.Frame) else part.value)
        ]
        assert Counter(found) == expected
        assert counts["frames_outside_intervals"] == outside
        assert {part.value.meta for part in parts} <= {"m"}
    assert [each.flags for each in frames[:-1]] == [0] * (len(frames) - 1)


@pytest.fixture
def run(tmp_path):
    def run(elements, intervals, *later, **options):
        good, bad = Sink(tmp_path / "good"), Sink(tmp_path / "bad")
        with FN_API.pipeline() as p:
            table = p | "Intervals" >> intervals if hasattr(intervals, "expand") else intervals
            source = elements if hasattr(elements, "expand") else beam.Create(elements)
            select = df.SelectIntervals(table, **options).with_exception_handling()
            outputs, letters = p | source | select
            for transform in later:
                outputs |= transform
            outputs | "Good" >> good.write()
            letters | "Bad" >> bad.write()
        run.counts, run.letters, run.records = counters(p.result), bad.elements(), good.records()
        return good.elements()

    return run


def test_clips_of_a_recording_are_exact_to_the_sample(run, tmp_path):
    path = str(ROOT / "examples" / "speech.wav")
    rows = [(0.2103125, 1.5, "and mister john"), (1.4, 3.0000625, "dashwood"), (6.5, 9, "them")]
    lines = [f"{path},{start},{end},{text}\n" for start, end, text in rows]
    (table := tmp_path / "words.csv").write_text("file,from,to,text\n" + "".join(lines))
    read = df.ReadTable(
        table, "from", end_time="to", key="file", values={"label": "text"}, time_unit="s"
    )
    clips = run(df.ReadAudio(path), read, df.TimeBatch(-1, 0), batch_dim=0)
    samples = soundfile.read(path, dtype="float32")[0]
    clips = {key[3]: clip for key, clip in clips}
    assert len(clips) == 3
    for start, end, text in rows:
        expected = samples[round(start * 16_000) : round(end * 16_000)]
        np.testing.assert_array_equal(clips[text].data, expected)
    assert [clips[text].flags for _, _, text in rows] == [SEG, SEG, EOS]


def test_blocks_stay_blocks_and_their_timestamps_move_with_their_starts(run):
    block = df.FrameBlock(np.arange(100), np.arange(100) * 10)
    source = beam.Create([block]) | beam.Map(lambda b: beam.window.TimestampedValue(("s", b), 5))
    parts = dict(run(source, [("s", 200, 500, "a"), ("s", 400, 2000, "b")]))
    assert parts == {
        ("s", 200, 500, "a"): df.FrameBlock(np.arange(20, 50), np.arange(20, 50) * 10),
        ("s", 400, 2000, "b"): df.FrameBlock(np.arange(40, 100), np.arange(40, 100) * 10),
    }
    assert sorted(stamp for _, stamp, _, _ in run.records) == [5200, 5400]
    assert run.counts == {"frames_outside_intervals": 20}


def test_dates_give_keys_in_milliseconds_and_a_row_of_several_values_a_tuple(run, tmp_path):
    (table := tmp_path / "labels.csv").write_text(
        "who,from,to,what,pace\ns,1970-01-01 00:00:01,1970-01-01 00:00:02,walk,3\n"
    )
    values = {"what": "what", "pace": "pace"}
    read = df.ReadTable(table, "from", end_time="to", key="who", values=values)
    [(key, _)] = run([("s", frame(1500)), ("s", marker(2000, EOS))], read)
    assert (key, type(key[3][0])) == (("s", 1000, 2000, ("walk", 3.0)), str)


def test_a_stream_without_intervals_is_counted_and_warned_of_with_both_keys(run, caplog):
    start = datetime.datetime(1970, 1, 1)
    assert run([("2", frame(0)), ("2", frame(5))], [("1", start, 10, "a")]) == []
    assert run.counts == {"frames_outside_intervals": 2}
    assert caplog.text.count("stream '2' (str) has no interval") == 1
    assert "keys such as ['1']" in caplog.text


def test_a_key_of_another_type_than_the_intervals_is_refused(run):
    assert run([("7", frame(0))], [(7, 0, 10, "a")]) == []
    [(_, (kind, message, _))] = run.letters
    assert kind is df.InvalidFrameError
    assert message.endswith("keys such as [7]. Convert the keys to one type.")
    assert run([("7", frame(0))], [("7", 0, 10, "a")]) == [(("7", 0, 10, "a"), frame(0))]


def test_bounded_input_is_refused_if_no_stream_has_an_interval(sink):
    def select(*keys):
        with FN_API.pipeline() as p:
            frames = p | beam.Create([(key, frame(0)) for key in keys])
            frames | df.SelectIntervals([("a.wav", 0, 10, "a")]) | sink.write()

    with pytest.raises(Exception, match=r"No stream has an interval: stream './a.wav' .*'a.wav'"):
        select("./a.wav", "b.wav")
    select("a.wav", "b.wav")
    assert sink.elements() == [(("a.wav", 0, 10, "a"), frame(0))]


MELS = [df.Frame(np.array(n), 10 * n, 10 * n + 25) for n in range(30)]
WORDS = [("s", 0, 100, "one"), ("s", 95, 205, "two")]
CLIPS = {
    WORDS[0]: df.Frame(np.arange(10), 0, 115, flags=SEG),
    WORDS[1]: df.Frame(np.arange(10, 21), 100, 225, flags=SEG),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("later", [{"time_window": -1, "max_overlap": 15}, {"batch_size": 50}])
def test_of_frames_that_overlap_only_the_last_ends_its_interval(run, later, seed):
    rng = random.Random(seed)
    elements = [("s", each) for each in [*(in_blocks(rng, MELS) if seed else MELS), *MELS[8:10]]]
    clips = run(rng.sample(elements, len(elements)), WORDS, transform_of(**later))
    assert (len(clips), dict(clips)) == (2, CLIPS)


@pytest.mark.filterwarnings("ignore:TimeBatch on unbounded")
def test_live_frames_that_overlap_need_max_overlap_on_the_bundle_based_runner(sink):
    def cut(**options):
        with BUNDLE_BASED.pipeline(streaming=True) as p:
            mels = p | ShuffledTestStream([("s", each) for each in MELS])
            words = mels | df.SelectIntervals(WORDS, **options) | beam.Map(lambda each: each)
            words | df.TimeBatch(-1, max_overlap=15) | sink.write()

    with pytest.raises(ValueError, match="SelectIntervals max_overlap=15"):
        cut()
    cut(max_overlap=15)
    assert (len(sink.elements()), dict(sink.elements())) == (2, CLIPS)


def test_bad_frames_are_set_aside_alone(run):
    block = df.FrameBlock(np.arange(3), np.array([1, np.nan, 3]))
    parts = run([("s", block), frame(0), ("s", "text"), ("s", frame(5, 2))], [("s", 0, 9, "a")])
    assert [each.data.tolist() for _, each in parts] == [[0, 2]]
    assert [failure[0] for _, failure in run.letters] == [df.InvalidFrameError] * 4


@pytest.mark.parametrize(
    ("interval", "message"),
    [
        (("s", 5, 2, "a"), r"\('s', 5, 2, 'a'\) starts after it ends"),
        (("s", 5, None, "a"), r"\('s', 5, None, 'a'\) has a time that is not"),
        (("s", 5, 9), r"is \(key, start, end, label\), not \('s', 5, 9\)"),
        (("s", df.FrameBlock([1], [0])), "'s' have no end. Read their table with end_time"),
    ],
)
def test_a_bad_interval_is_named(interval, message, run):
    with pytest.raises((TypeError, ValueError), match=message):
        df.SelectIntervals([interval])
    with pytest.raises(Exception, match=message):
        run([("s", frame(0))], beam.Create([interval]))


@pytest.mark.parametrize("kind", [np.array, list])
@pytest.mark.parametrize("first", [0, -(10**12)], ids=["right", "one row years early"])
def test_a_blocks_parts_are_stamped_by_their_starts_whatever_its_data_is(kind, first):
    block = df.FrameBlock(kind([1.0] * 5), [first, 0, 100, 200, 300], seqs=range(5))
    selector = Selector(Intervals([("s", 100, 200, "a"), ("s", 300, 400, "b")]), -1, 0)
    assert [part.delay for part in selector.select("s", block, 10**15)] == [100_000, 300_000]
