"""The bytes that a running job or a savepoint holds. Golden files are never rewritten."""

import datetime
import json
import pickle
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pytest
from apache_beam import coders
from apache_beam.utils.timestamp import Timestamp
from hypothesis import given
from hypothesis import strategies as st

import beam_dataflow as df
from beam_dataflow.cutting.checker import Checker
from beam_dataflow.cutting.frame_columns import CheckedFrames
from beam_dataflow.elements import BARE, plain_key
from beam_dataflow.settings import Settings
from beam_dataflow.testing.matching import differences
from beam_dataflow.times import LAST_ALARM
from beam_dataflow.transforms.coders import BlockCoder, FrameCoder
from beam_dataflow.transforms.encoding import frame_bytes
from beam_dataflow.transforms.encoding.frame_bytes import decode_frames, encode_frames
from beam_dataflow.transforms.encoding.keys import Keys, shard_key
from beam_dataflow.transforms.encoding.parcels import Parcel
from beam_dataflow.transforms.node.calls import Wiring
from beam_dataflow.transforms.node.pair_stream import PairStream
from beam_dataflow.transforms.state import bags, shard_cache, shard_log
from beam_dataflow.transforms.state.node_state import NODE_BAGS
from beam_dataflow.transforms.steps.keeper import Nudger
from beam_dataflow.transforms.steps.mismatch import check_key_type
from beam_dataflow.values import same_value
from tests.simulation import Bag, Simulation
from tests.streams import (
    EOS,
    SEG,
    frame,
    live_twin_of,
    marker,
    random_frames,
    random_settings,
    twin_of,
)
from tests.worker import Worker

GOLDEN = Path(__file__).parent / "golden"
#: Each file has what one release wrote. The last is today's.
RELEASES = ["format-1", "format-2", "format-3", "format-4", "format-5"]
each_release = pytest.mark.parametrize("release", RELEASES)
SPLIT = Settings(10, 0, straddle="split")
FRAMES = [
    df.Frame(np.int16([1, 2, 3, 4]), 6, 14, flags=SEG, seq=1, meta={"speaker": "a"}),
    df.Frame({"x": np.float32([1]), "y": np.uint8([[2, 3]])}, 14.5, 16),
    marker(20, EOS),
]
BATCH = df.time_batch([frame(0, 2, meta="a")], 4, pad_to=2)[0]
KEYS = [BARE, "call-17", 7, ("a", 1)]
TIME_KEYS = [("a", datetime.date(2024, 3, 25)), datetime.timedelta(1)]
BLOCK = df.FrameBlock(
    {"x": np.int16([1, 2])}, np.array([0, 5], "M8[ms]"), seqs=np.int8([1, 2]), flags=SEG
)
HOP = {"time_window": 10, "batch_dim": 0, "hop": 5}
STREAM = [frame(time, time + 1) for time in range(0, 400, 2)]
FILLED = {"time_window": 10, "resample_to": 2, "fill_gaps": 40}
BEFORE_SILENCE = [frame(3, data=[1.0, 2.0]), frame(6, data=[3.0, np.nan])]
NODE = Wiring(np.add, [Settings(10), Settings(10)], [0, 1], [0])


def golden(release, name):
    return [
        bytes.fromhex(each) for each in json.loads((GOLDEN / f"{release}.json").read_text())[name]
    ]


def checked(frames, settings=SPLIT):
    parts = [Checker(settings).check("s", each, 5, each.meta)[0] for each in frames]
    return CheckedFrames.of([each for part in parts for each in part])


def fields(frames):
    """Leaves out which frames share a payload."""
    return [
        (*each[:5], each.to_frame(), payload.origin, payload.mask, payload.rejected)
        for each, payload in zip(frames, frames.payloads, strict=True)
    ]


def stream_with_a_backlog():
    """Its head and every other bag are in use."""
    stream = Simulation(**HOP)
    stream.send(*STREAM[:150])
    with mock.patch("beam_dataflow.transforms.state.stream_state.HEAD_BYTES", 0):
        stream.advance(12)
    stream.send(STREAM[150])
    return stream


def silent_stream():
    """It holds no frame but those before its next window."""
    stream = Simulation(**FILLED)
    stream.send(*BEFORE_SILENCE)
    stream.advance(25)
    return stream


class Node:
    """Calls a node's stateful step as a runner would."""

    def __init__(self):
        self.bags = [Bag() for _ in NODE_BAGS]
        self.step = PairStream(NODE, Keys(Any), False)

    def send(self, input, *frames):
        self.step.start_bundle()
        element = b"\1\0", (input, encode_frames(checked(frames, Settings(10))))
        return list(self.step.process(element, mock.Mock(), *self.bags))

    def wake(self, micros):
        self.step.start_bundle()
        return list(self.step.wake(b"\1\0", Timestamp(micros=micros), "", mock.Mock(), *self.bags))


def node_with_a_waiting_batch():
    node = Node()
    node.send(0, frame(0, 10, [1]), frame(10, 12, [2]))
    assert not node.wake(0)
    return node


SHARD_KEY = b"\1\0030"
SHARDED = {**HOP, "num_shards": 1}
SHARDED_NODE = {"time_window": 10, "num_shards": 1}, None


def shard_with_a_log():
    """Its log has a snapshot, then parcels and a timer."""
    worker = Worker(**SHARDED)
    with mock.patch.multiple(shard_log, GROWTH=0, SLACK_BYTES=0):
        worker.send(*[(key, each) for key in "ab" for each in STREAM[:8]])
    worker.advance(12)
    worker.send(("a", STREAM[8]), ("b", STREAM[8]))
    return worker


def node_shard_with_a_waiting_frame():
    worker = Worker(*SHARDED_NODE)
    with mock.patch.multiple(shard_log, GROWTH=0, SLACK_BYTES=0):
        worker.send(("a", frame(0, 10, [1])), input=1)
    worker.send(("a", frame(0, 5, [2])))
    return worker


def node_with_a_parked_batch():
    node = Node()
    with mock.patch("beam_dataflow.transforms.state.parked.NEAREST", 1):
        node.send(0, frame(0, 10, [1]), frame(10, 20, [2]))
        assert not node.wake(0)
    return node


def value_in_pieces():
    with mock.patch.object(bags, "PIECE_BYTES", 3), mock.patch("os.urandom", bytes):
        bags.CachedBag(bag := Bag()).add(b"\1value")
    return bag.values


def shard_bags():
    with mock.patch("os.urandom", bytes):
        workers = {"shard": shard_with_a_log(), "node shard": node_shard_with_a_waiting_frame()}
    return {
        f"{name} {bag_name}": bag.values
        for name, worker in workers.items()
        for bag_name, bag in zip(worker.bag_names, worker.state[SHARD_KEY], strict=True)
        if bag.values
    }


def keeper_and_nudge():
    worker = Worker(**SHARDED, max_delay=5)
    worker.send(("a", frame(7000)))
    worker.advance(9000)
    [(head, *_)] = worker.keeper_state.values()
    return [*head.values, b"".join(worker.nudges[0])]


def key_type_and_nudge():
    check_key_type(bag := Bag(), ["acc", "gyro"], 1, ("call", 7))
    return [*bag.values, next(Nudger().before_parcel(7000, b"key")).value[1]]


def written():
    with mock.patch("beam_dataflow.streaming.pending.SMALLEST_PORTION", 1):
        stream = stream_with_a_backlog()
    return {
        "frames": [FrameCoder().encode(each) for each in [*FRAMES, BATCH]],
        "keys": [Keys(Any).encode(key) for key in KEYS],
        **shard_bags(),
        **{f"parking {n}": node_with_a_parked_batch().bags[n].values for n in (0, 1, 8)},
        "pieces": value_in_pieces(),
        "keeper and nudge": keeper_and_nudge(),
        "key type and nudge": key_type_and_nudge(),
        **{f"silent {n}": bag.values for n, bag in enumerate(silent_stream().bags[:2])},
        "shard keys": [shard_key(Keys(Any).encode(key), 1000) for key in KEYS],
        "block": [BlockCoder().encode(BLOCK)],
        "keys with times": [Keys(Any).encode(key) for key in TIME_KEYS],
        "run with a mask": [encode_frames(checked([BATCH]))],
        "runs": [encode_frames(checked(each)) for each in (FRAMES, STREAM[:2])],
        **{f"stream cell {n}": bag.values for n, bag in enumerate(stream.bags)},
        **{
            f"node cell {n}": bag.values
            for n, bag in enumerate(node_with_a_waiting_batch().bags[:2])
        },
    }


def test_todays_formats_are_written_as_they_were_pinned():
    for name, values in written().items():
        assert values, name
        assert values == golden(RELEASES[-1], name), name


@each_release
def test_frames_keys_and_checked_frames_are_read(release):
    assert not differences([*FRAMES, BATCH], map(FrameCoder().decode, golden(release, "frames")))
    assert list(map(Keys(Any).decode, golden(release, "keys"))) == KEYS
    for encoded, frames in zip(golden(release, "runs"), (FRAMES, STREAM[:2]), strict=True):
        assert fields(decode_frames(encoded)) == fields(checked(frames))


@each_release
def test_a_stream_goes_on_from_its_state(release):
    stream = Simulation(**HOP)
    for number, bag in enumerate(stream.bags):
        bag.values = golden(release, f"stream cell {number}")
    stream.send(*STREAM[151:])
    assert stream.finish() == live_twin_of(STREAM, **HOP)[1:]


@pytest.mark.parametrize("release", RELEASES[3:])
def test_a_silent_stream_goes_on_from_its_state(release):
    stream = Simulation(**FILLED)
    for number, bag in enumerate(stream.bags[:2]):
        bag.values = golden(release, f"silent {number}")
    stream.timer = LAST_ALARM
    assert stream.finish()[:2] == [df.Frame([[3.0, 2.0]] * 2, t, t + 10) for t in (20, 30)]


@each_release
def test_a_node_goes_on_from_its_state(release):
    node = Node()
    for number, bag in enumerate(node.bags[:2]):
        bag.values = golden(release, f"node cell {number}")
    node.send(1, frame(0, 10, [10]), frame(10, 12, [20]))
    results = [output.value.value for output in node.wake(LAST_ALARM)]
    assert results == [frame(0, 10, [[11]]), frame(10, 12, [[22]])]
    assert not any(bag.values for bag in node.bags)


def test_a_node_goes_on_from_its_parked_batches():
    node = Node()
    for number in (0, 1, 8):
        node.bags[number].values = golden("format-5", f"parking {number}")
    node.send(1, frame(0, 10, [10]), frame(10, 20, [20]))
    results = [output.value.value for output in node.wake(LAST_ALARM)]
    assert results == [frame(0, 10, [[11]]), frame(10, 20, [[22]])]


def test_a_value_is_read_from_its_pieces():
    bag = Bag()
    bag.values = golden("format-5", "pieces")[::-1]
    assert bags.CachedBag(bag).read() == [b"\1value"]


@pytest.mark.parametrize("decode", [FrameCoder().decode, decode_frames])
def test_a_later_format_is_refused_by_name(decode):
    with pytest.raises(ValueError, match="format version 9"):
        decode(b"\x09" + bytes(20))


@given(st.randoms(use_true_random=True))
def test_frames_batches_and_parcels_come_back_equal(rng):
    settings = random_settings(rng)
    frames = random_frames(rng, settings, faults="any")
    batches = twin_of(frames, **settings, on_error=lambda *_: None)
    coder = FrameCoder()
    assert [coder.decode(coder.encode(each)) for each in frames] == frames
    assert not differences(batches, [coder.decode(coder.encode(each)) for each in batches])
    every = checked(frames, Settings(**settings))
    count = rng.randint(0, len(every))
    parts = {b"a": every.slice(0, count), b"b": every.slice(count)}
    expected = {key: fields(part) for key, part in parts.items()}
    counts = {key: len(part) for key, part in parts.items() if part}
    parcel = Parcel(every, list(counts), list(counts.values()))
    found = {b"a": [], b"b": []}
    with mock.patch.object(frame_bytes, "PART_BYTES", 500):
        for decoded in map(Parcel.decode, parcel.encode(every.size()) if every else []):
            assert len(set(decoded.keys)) == len(decoded.keys)
            for key, first, stop in decoded.streams():
                found[key] += fields(decoded.frames.slice(first, stop))
    assert same_value(found, expected)


def test_the_coder_is_registered_and_needs_no_pickle():
    for kind in (df.Frame, df.Batch):
        assert type(coders.registry.get_coder(kind)) is FrameCoder
    assert not any(b"\x80\x04" in each or b"\x80\x05" in each for each in written()["frames"])
    assert FrameCoder().decode(written()["frames"][0]).data.flags.writeable


def test_blocks_keys_with_times_and_masks_are_read():
    assert type(coders.registry.get_coder(df.FrameBlock)) is BlockCoder
    assert list(map(BlockCoder().decode, golden("format-2", "block"))) == [BLOCK]
    assert list(map(Keys(Any).decode, golden("format-2", "keys with times"))) == TIME_KEYS
    for release in RELEASES[1:]:
        [[masked]] = map(decode_frames, golden(release, "run with a mask"))
        assert masked.to_frame().mask.tolist() == [True, False]


@pytest.mark.parametrize("length, columns", [(0, 1), (1, 2)])
def test_columns_that_repeat_themselves_are_not_stored(length, columns):
    frames = checked([frame(time, time + length, np.int8([1])) for time in range(1000)])
    encoded = encode_frames(frames)
    assert len(encoded) < 1000 * (8 * columns + 2)
    assert fields(decode_frames(encoded)) == fields(frames)


def test_the_pieces_of_a_frame_share_its_meta():
    meta = "a long transcript" * 1000
    pieces = checked([frame(0, 1000, np.zeros(1000, np.int8), meta=meta)])
    encoded = encode_frames(pieces)
    assert len(pieces) == 100
    assert len(encoded) < 2 * len(meta)
    assert fields(decode_frames(encoded)) == fields(pieces)


@pytest.mark.parametrize("tail", [b"", b"\0", pickle.dumps("other"), pickle.dumps(TIME_KEYS[1], 4)])
def test_bytes_in_a_key_are_never_unpickled(tail):
    key, coder = (b"\0time\0" + tail, TIME_KEYS[1]), Keys(Any)
    with mock.patch("pickle.loads", side_effect=pickle.loads) as loads:
        assert coder.decode(coder.encode(key)) == key
    assert coder.encode(key) != coder.encode((TIME_KEYS[1], TIME_KEYS[1]))
    assert loads.call_count == 2  # For the real time, and for the copy of the whole key.


def test_stored_keys_with_times_are_still_found():
    assert list(map(Keys(Any).encode, TIME_KEYS)) == golden("format-2", "keys with times")


LEAVES = st.one_of(
    st.sampled_from([0, 1, 1.0, -0.0, True, None, "", b"", np.nan, -np.nan, np.float32("nan")]),
    st.sampled_from([np.int8(1), np.str_(""), np.timedelta64(1, "s"), datetime.timedelta(0, 1)]),
    st.sampled_from([np.datetime64("2024-01-01", unit) for unit in ("D", "s", "ms", "ns")]),
    st.sampled_from([datetime.date(2024, 1, 1), datetime.datetime(2024, 1, 1)]),
)


@given(
    st.lists(st.recursive(LEAVES, lambda inner: st.lists(inner) | st.tuples(inner), max_leaves=3))
)
def test_keys_are_told_apart_in_a_pipeline_as_in_the_twin(keys):
    coder = Keys(Any)
    encoded = dict.fromkeys(coder.encode(plain_key(key)) for key in keys)
    batches = df.time_batch([(key, frame(number)) for number, key in enumerate(keys)], -1)
    assert [repr(coder.decode(each)) for each in encoded] == [repr(key) for key, _ in batches]


def restored(worker, release, name):
    shard_cache.CACHE = shard_cache.ShardCache()
    for bag_name, bag in zip(worker.bag_names, worker.state[SHARD_KEY], strict=True):
        if bag_name in ("head", "shelf0"):
            bag.values = golden(release, f"{name} {bag_name}")
    worker.timers[SHARD_KEY, "restored"] = LAST_ALARM
    return worker


@pytest.mark.parametrize("release", RELEASES[1:])
def test_a_shard_goes_on_from_its_log(release):
    worker = restored(Worker(**SHARDED), release, "shard")
    worker.send(*[(key, each) for key in "ab" for each in STREAM[9:]])
    expected = [(key, batch) for key in "ab" for batch in live_twin_of(STREAM, **HOP)[1:]]
    assert not differences(expected, worker.finish())

    worker = restored(Worker(*SHARDED_NODE), release, "node shard")
    worker.send(("a", frame(5, 10, [3])))
    assert worker.finish() == [("a", frame(0, 10, [2, 3, 1]))]


def test_a_shards_state_needs_no_pickle():
    with mock.patch("pickle.dumps", side_effect=AssertionError):
        cells = shard_bags()
    assert not any(b"numpy" in value for values in cells.values() for value in values)
