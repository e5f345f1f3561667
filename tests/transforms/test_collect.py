"""``Collect`` against a plain loop, on FnApiRunner and on the test worker."""

import random
import sys
from unittest import mock

import apache_beam as beam
import pytest
from hypothesis import given
from hypothesis import strategies as st

import beam_dataflow as df
from beam_dataflow.testing.shuffling import deliveries
from beam_dataflow.transforms.state import shard_cache
from tests.engines import FN_API
from tests.models import by_key
from tests.stages import LiveChain
from tests.streams import EOS, SEG, frame, marker

HOUR = 3_600_000


def random_stream(rng):
    frames = []
    for time in range(0, 10 * rng.randint(1, 25), 10):
        flags = rng.choice([0, 0, 0, 0, SEG, EOS, SEG | EOS])
        data = rng.choice(["text", {"words": [1, None]}, [time], *[None] * bool(flags)])
        frames.append(df.Frame(data, time, time + rng.choice([0, 10]) * bool(data), flags=flags))
    return frames


def lists_by_hand(frames, until):
    lists, own = [], []
    for each in frames:
        own += [each] if each.data is not None else []
        if each.flags & until:
            lists, own = [*lists, own], []
    return [*lists, own] if own else lists


@given(st.randoms(use_true_random=True))
def test_the_test_worker_gives_each_streams_lists_in_order(rng):
    def trouble():
        if rng.random() < 0.2:
            shard_cache.CACHE = shard_cache.ShardCache()
        return rng.choice([None] * 6 + ["fail", "uncommitted", "twice"])

    until, streams = rng.randrange(4), {key: random_stream(rng) for key in "ab"}
    elements = [(key, each) for key in streams for each in streams[key]]
    chain = LiveChain(df.Collect(until), trouble=trouble)
    for stamped, watermark in deliveries(elements + elements[::4], rng.random(), 50, 4):
        chain.send(*[each for each, _ in stamped])
        if watermark is not None:
            chain.advance(watermark // 1000)
    found = by_key(chain.finish())
    for key, frames in streams.items():
        assert found.get(key, []) == lists_by_hand(frames, until)


@pytest.mark.parametrize("streaming", [False, True])
def test_results_come_together_in_the_global_window_on_fn_api(streaming, sink):
    frames = [("a", frame(time, time + 5, flags=EOS * (time == 25))) for time in range(0, 50, 5)]
    elements = [*frames, *frames[:3], ("nobody spoke", marker(9, EOS))]
    with FN_API.pipeline(streaming=streaming) as p:
        batches = (
            p | beam.Create(random.Random(0).sample(elements, len(elements))) | df.TimeBatch(10)
        )
        texts = batches | df.RunModel(lambda clips: [f"from {clip[0, 0]}" for clip in clips])
        texts | df.Collect() | sink.write()
    found = sorted((key, [each.data for each in own]) for key, own in sink.elements())
    first, second = ["from 0", "from 10", "from 20"], ["from 30", "from 40"]
    assert found == [("a", first), ("a", second), ("nobody spoke", [])]
    assert {window for _, _, window, _ in sink.records()} == {None}


def test_bare_frames_give_a_bare_list_on_fn_api(sink):
    with FN_API.pipeline() as p:
        p | beam.Create([frame(5), frame(0)]) | df.Collect() | sink.write()
    assert sink.elements() == [[frame(0), frame(5)]]


@pytest.mark.parametrize(("idle_time", "lengths"), [(None, [2]), (HOUR, [1, 1])])
def test_on_the_test_worker_only_an_idle_time_that_was_given_ends_a_list(idle_time, lengths):
    chain = LiveChain(df.Collect(idle_time=idle_time))
    chain.send(("a", frame(0)))
    chain.advance(24 * HOUR)
    chain.send(("a", frame(24 * HOUR, flags=EOS)))
    chain.advance(24 * HOUR + 1)
    assert [len(own) for _, own in chain.outputs] == lengths
    [worker] = chain.workers
    chain.advance(24 * HOUR + (idle_time or 600_000) + 1)
    assert (worker.stored_bytes, worker.timers) == (0, {})


def test_on_the_test_worker_the_bytes_written_grow_as_the_list_does():
    def bytes_for_each(count):
        chain = LiveChain(df.Collect())
        for time in range(count):
            chain.send(("a", df.Frame(f"word {time}", time, time + 1)))
            chain.advance(time + 1)
        return (
            sum(bag.bytes_added for bags in chain.workers[0].state.values() for bag in bags) / count
        )

    assert bytes_for_each(1000) < 1.5 * bytes_for_each(100)


def test_wrong_arguments_are_refused():
    with pytest.raises(ValueError, match=r"until must be FlowFlag\.SEG"):
        df.Collect(4)
    for arguments, message in [
        ({"sample_rate": 44_100}, "8000 or 16000"),
        ({"threshold": 2}, "threshold must be at most 1"),
        ({"min_pause": 5}, "at least 32"),
        ({"pre_roll": -1}, "0 or more"),
        ({"num_shards": 0}, "num_shards must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            df.DetectVoice(**arguments)


def test_without_its_extra_detect_voice_says_what_to_install():
    with mock.patch.dict(sys.modules, onnxruntime=None), pytest.raises(ImportError, match="speech"):
        FN_API.pipeline() | beam.Create([frame(0)]) | df.DetectVoice()
