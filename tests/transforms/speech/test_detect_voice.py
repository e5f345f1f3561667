"""``DetectVoice`` on real speech: on FnApiRunner, on test workers, and against Silero by hand."""

import json
import pickle
import random
import shutil
import subprocess
import sys
from importlib.metadata import distribution
from pathlib import Path
from unittest import mock

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

import beam_dataflow as df
from beam_dataflow.media import listening
from beam_dataflow.media.utterances import UtteranceLimits
from beam_dataflow.testing.shuffling import deliveries
from beam_dataflow.transforms.state import shard_cache
from tests.calls import as_int16, packets_of
from tests.engines import FN_API, ROOT, Sink
from tests.recordings import RATE, joined, sentences
from tests.stages import LiveChain
from tests.streams import EOS, SEG, in_blocks
from tests.terminals import block

pytestmark = [pytest.mark.speech, pytest.mark.filterwarnings("ignore:.* on unbounded")]
GOLDEN = Path(__file__).parent / "golden_listener_1.pickle"
HOUR = 3_600_000


@pytest.fixture(scope="module")
def speech():
    """It is exact as int16, and ends in mid-word."""
    return as_int16(joined(sentences()[1:4]).samples[: -2 * RATE + 77])


@pytest.fixture(scope="module")
def of_the_file(speech, tmp_path_factory):
    folder = tmp_path_factory.mktemp("file")
    soundfile.write(path := folder / "a.wav", speech, RATE)
    with FN_API.pipeline() as p:
        read = df.ReadAudio(path, sample_rate=RATE, channels="mono", detect_voice=True)
        p | read | (sink := Sink(folder / "out")).write()
    frames = in_order(sink.elements())
    assert [each.flags for each in frames if each.flags] == [SEG, SEG, EOS]
    return frames


@pytest.fixture
def run(tmp_path_factory):
    def run(elements, transform, streaming=False):
        good, bad = (Sink(tmp_path_factory.mktemp(name)) for name in ("good", "bad"))
        elements = random.Random(0).sample(elements, len(elements))
        with FN_API.pipeline(streaming=streaming) as p:
            frames, letters = p | beam.Create(elements) | transform.with_exception_handling()
            frames | "Good" >> good.write()
            letters | "Bad" >> bad.write()
        run.errors = [failure[:2] for _, failure in bad.elements()]
        return good.elements()

    return run


def in_order(elements, key=None):
    frames = [frame for own, frame in elements if key in (None, own)]
    return sorted(frames, key=lambda frame: (frame.start_time, frame.is_marker))


def in_int16(frames):
    return [
        df.Frame(as_int16(f.data), f.start_time, f.end_time, flags=f.flags, meta=f.meta)
        if not f.is_marker
        else f
        for f in frames
    ]


def call(packets):
    return [("call", each) for each in packets]


WAYS = {
    "20 ms": {},
    "any length": {"lengths": [0.0625, 1, 20, 32, 33, 700, 5000]},
    "one frame": {"lengths": [HOUR]},
    "wobbling": {"lengths": [20, 30], "wobble": 9},
    "long and wobbling": {"lengths": [2050], "wobble": 200},
}


def streams(speech):
    rng, elements = random.Random(1), []
    for name, options in WAYS.items():
        packets = packets_of(speech / np.float32(2**15), RATE, rng=rng, **options)
        if "wobble" in options:  # The last may be shorter than its wobble.
            packets[-1].start_time = packets[-1].end_time = packets[-2].end_time
        elements += [(name, each) for each in packets + rng.sample(packets, len(packets) // 9)]
    elements += [("int16", each) for each in packets_of(speech, RATE)]
    return elements + [("blocks", each) for each in in_blocks(rng, packets_of(speech, RATE))]


def assert_as_in_the_file(outputs, expected):
    for name in WAYS:
        assert in_order(outputs, name) == expected, name
    assert in_order(outputs, "int16") == in_order(outputs, "blocks") == in_int16(expected)


@pytest.mark.parametrize("streaming", [False, True])
def test_any_packets_give_the_frames_of_the_file(run, speech, of_the_file, streaming):
    assert_as_in_the_file(run(streams(speech), df.DetectVoice(), streaming), of_the_file)
    assert not run.errors


@pytest.mark.parametrize("seed", range(2))
def test_on_test_workers_disorder_and_lost_memory_change_no_frame(speech, of_the_file, seed):
    rng = random.Random(seed)

    def trouble():
        if rng.random() < 0.02:
            shard_cache.CACHE = shard_cache.ShardCache()
        return rng.choice([None] * 20 + ["fail", "uncommitted", "twice"])

    chain = LiveChain(df.DetectVoice(max_delay=100 * seed), trouble=trouble)
    for stamped, watermark in deliveries(streams(speech), seed, 300, 60):
        chain.send_stamped(stamped)
        if watermark is not None:
            chain.advance(watermark // 1000)
    assert_as_in_the_file(chain.finish(), of_the_file)


def silero_by_hand(samples, rate):
    import onnxruntime

    path = distribution("silero-vad").locate_file("silero_vad/data/silero_vad.onnx")
    session, size = onnxruntime.InferenceSession(str(path)), 32 * rate // 1000
    padded, state = np.pad(samples, (size // 8, size)), np.zeros((2, 1, 128), np.float32)
    for at in range(0, len(samples), size):
        inputs = {"input": padded[None, at : at + size + size // 8], "state": state}
        [[probability]], state = session.run(None, inputs | {"sr": np.array(rate)})
        yield probability


def utterances_by_hand(probabilities, threshold, pause, before):
    """The numbers of each one's first frame, and of the frame after its last."""
    found, start, run = [], None, 0
    for number, probability in enumerate(probabilities):
        goes_on = probability >= threshold if start is None else probability < threshold - 0.15
        run = run + 1 if goes_on else 0
        if start is None and run == 3:
            start, run = max(number - 2 - before, found[-1][1] if found else 0), 0
        elif start is not None and run == pause:
            found.append((start, number + 1))
            start, run = None, 0
    return found


@pytest.mark.parametrize(("threshold", "pause", "before"), [(0.5, 16, 7), (0.8, 4, 0)])
def test_at_8_khz_the_utterances_are_those_of_silero_in_a_loop(run, threshold, pause, before):
    import soxr

    samples = soxr.resample(joined(sentences()[3:7]).samples, RATE, 8000)
    limits = {"threshold": threshold, "min_pause": 32 * pause, "pre_roll": 32 * before}
    frames = run(call(packets_of(samples, 8000, start=5000)), df.DetectVoice(8000, **limits))
    *segments, marker = df.time_batch(in_order(frames), -1, 0)
    expected = utterances_by_hand(silero_by_hand(samples, 8000), threshold, pause, before)
    assert len(expected) >= 4
    assert [(s.start_time, s.end_time) for s in segments] == [
        (5000 + 32 * first, 5000 + 32 * stop) for first, stop in expected
    ]
    for segment, (first, stop) in zip(segments, expected, strict=True):
        np.testing.assert_array_equal(segment.data, samples[256 * first : 256 * stop])
    assert marker == df.Frame(None, 5000 + len(samples) / 8, flags=EOS)


def test_lost_packets_are_silence(run, speech):
    packets, silenced = packets_of(speech, RATE), speech.copy()
    for number in (80, 100, 101, 102, *range(250, 275)):
        packets[number], silenced[320 * number : 320 * (number + 1)] = None, 0
    lossy = run(call(filter(None, packets)), df.DetectVoice())
    assert in_order(lossy) == in_order(run(call(packets_of(silenced, RATE)), df.DetectVoice()))


@pytest.mark.parametrize("gap", [512, 24 * HOUR])
def test_a_gap_of_min_pause_ends_the_utterance_and_is_not_rated(run, speech, gap):
    first = packets_of(speech[: 2 * RATE], RATE, flags=0)
    second = packets_of(speech[2 * RATE : 3 * RATE], RATE, start=2000 + gap)
    with mock.patch.object(listening, "rate_next", wraps=listening.rate_next) as rate_next:
        before, after = df.time_batch(in_order(run(call(first + second), df.DetectVoice())), -1, 0)
    assert (before.end_time, before.flags, set(before.lengths)) == (2016, SEG, {512})
    assert (after.start_time, after.end_time) == (2000 + gap, 3000 + gap)
    assert rate_next.call_count == 63 + 32


def test_many_streams_are_rated_in_one_call(run, speech):
    packets = [(n, each) for n in range(20) for each in packets_of(speech[:RATE], RATE, [32])[:31]]
    with mock.patch.object(listening, "rate_next", wraps=listening.rate_next) as rate_next:
        run(packets, df.DetectVoice(num_shards=1))
    assert [len(each.args[0]) for each in rate_next.call_args_list] == [20] * 31


def test_a_frame_has_the_meta_of_the_packet_in_which_it_starts(run, speech):
    packets = packets_of(speech[: 3 * RATE], RATE)
    for number, packet in enumerate(packets):
        packet.meta, packet.flags = {"packet": number}, packet.flags | SEG * (number % 7 == 0)
    *frames, _ = in_order(run(call(packets), df.DetectVoice()))
    assert len(frames) > 40
    for frame in frames:
        assert frame.meta.keys() == {"packet", "sample_rate", "is_speech"}
        assert (frame.meta["packet"], frame.flags) == (frame.start_time // 20, 0)


def transcribing(**options):
    return LiveChain(df.DetectVoice(**options), df.TimeBatch(-1, 0), df.Collect())


def test_on_test_workers_a_call_that_drops_in_mid_word_gets_its_utterance_and_its_list(run, speech):
    packets, chain = call(packets_of(speech[: 2 * RATE], RATE, flags=0)), transcribing()
    chain.send(*packets)
    cutter = chain.workers[2]
    chain.advance(2500)
    assert not cutter.outputs
    chain.advance(2520)
    [(_, utterance)] = cutter.outputs
    assert (utterance.end_time, utterance.flags) == (2016, SEG)
    chain.advance(600_000)
    assert not chain.outputs
    chain.advance(605_000)
    assert chain.outputs == [("call", [utterance])]
    assert df.time_batch(in_order(run(packets, df.DetectVoice())), -1, 0)[0] == utterance
    chain.advance(HOUR)
    assert [(each.stored_bytes, each.timers) for each in chain.workers] == [(0, {})] * 4


def test_on_test_workers_a_call_on_hold_for_an_hour_gets_one_list(speech):
    """Its silence comes every 5 minutes, as a gateway sends comfort noise, or all the time."""
    words, chain = speech[: 5 * RATE], transcribing(sample_rate=RATE)
    silence = np.zeros(RATE, np.int16)
    steady = transcribing(idle_time=3000)
    for each, step, end in ((chain, 300_000, HOUR), (steady, 1000, 30_000)):
        each.send(*call(packets_of(words, RATE, flags=0)))
        for time in range(5000, end, step):
            each.advance(time)
            each.send(*call(packets_of(silence, RATE, [100], start=time, flags=0)))
        each.send(*call(packets_of(words, RATE, start=end)))
        each.advance(end + 6000)
        [(_, utterances)] = each.outputs
        assert [utterance.start_time // end for utterance in utterances] == [0, 1]


def test_on_test_workers_a_call_that_goes_on_after_idle_time_gets_two_lists(speech):
    chain = transcribing(idle_time=3000)
    for start in (0, 12_000):
        chain.advance(start)
        chain.send(*call(packets_of(speech[: 5 * RATE], RATE, start=start, flags=0)))
    assert [[each.start_time // 12_000 for each in own] for _, own in chain.finish()] == [[0], [1]]


def test_every_stream_gets_one_end_marker(run):
    silence = np.zeros(800, np.float32)
    elements = [
        ("only a marker", df.Frame(None, 70, flags=EOS)),
        ("no flag", df.Frame(silence[:512], 0)),
        ("a late marker", df.Frame(silence, 0)),
        ("a late marker", df.Frame(None, 9000, flags=EOS | SEG)),
        ("a bad last packet", df.Frame("text", 30, flags=EOS)),
    ]
    ends = {"only a marker": 70, "no flag": 32, "a late marker": 9000, "a bad last packet": 30}
    markers = [(key, df.Frame(None, time, flags=EOS)) for key, time in sorted(ends.items())]
    assert sorted(run(elements, df.DetectVoice())) == markers


@pytest.mark.parametrize(
    ("frame", "remedy"),
    [
        (df.Frame(np.zeros((320, 2)), 0, 20), "data.mean(axis=1)"),
        (df.Frame(np.zeros(160), 0, 20), "sound at 8000 Hz, but sample_rate is 16000"),
        (df.Frame(np.zeros(882), 0, 20), "44100 Hz"),
        (df.Frame(np.zeros(160), 0, meta={"sample_rate": 8000}), "8000 Hz"),
        (df.Frame(b"\xff" * 320, 0, 20), "Decode a payload"),
        (df.Frame({"x": np.zeros(320)}, 0, 20), "no sound"),
        (df.Frame([[0.0], [0.0, 0.0]], 0, 20), "no sound"),
        (df.Frame(np.full(320, 9000.0), 0, 20), "Scale them"),
        (df.Frame(np.zeros(320), 20, 0), "starts after it ends"),
        ("text", "expected a Frame"),
    ],
)
def test_what_is_no_mono_sound_at_its_rate_is_invalid(run, frame, remedy):
    assert run([("call", frame)], df.DetectVoice()) == []
    [(kind, message)] = run.errors
    assert kind is df.InvalidFrameError
    assert remedy in message


def test_two_sources_under_one_key_are_an_overlap(run, speech):
    both = [*packets_of(speech[: 2 * RATE], RATE), *packets_of(speech[: 2 * RATE], RATE, start=7)]
    run(call(both), df.DetectVoice())
    assert {kind for kind, _ in run.errors} == {df.OverlapError}
    assert "its own key" in run.errors[0][1]


def listener_in_mid_word(speech):
    model = listening.Listening(RATE, UtteranceLimits())
    packets = packets_of(speech[: 2 * RATE], RATE, flags=0)
    for packet in packets:
        packet.meta = {"language": "en"}
    [frames], [state] = model.step(["call"], df.time_batch(packets, -1, 0), [model.start()])
    return model, frames, state


def test_a_stored_state_goes_on(speech, of_the_file):
    model, frames, _ = listener_in_mid_word(speech)
    rest = df.time_batch(packets_of(speech[2 * RATE :], RATE, start=2000), -1, 0)
    [more], [state] = model.step(["call"], rest, [pickle.loads(GOLDEN.read_bytes())])
    frames += more + model.finish(state)
    for frame in frames[:-1]:
        frame.meta.pop("language", None)
    assert frames == in_int16(of_the_file)
    with pytest.raises(ValueError, match="state has format 2"):
        state.__setstate__((2,))


def test_the_docs_yaml_gives_each_calls_utterances(speech, of_the_file, tmp_path, monkeypatch):
    from apache_beam.yaml import yaml_transform

    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "beam_dataflow" / "providers.yaml", tmp_path)
    rows = [
        {"call": key, "at": each.start_time, "samples": each.data.tolist()}
        for key, samples in [("talks", speech), ("is silent", 0 * speech[:RATE])]
        for each in packets_of(samples, RATE)
    ]
    random.Random(0).shuffle(rows)
    pq.write_table(pa.Table.from_pylist(rows), "packets.parquet")
    with FN_API.pipeline() as p:
        text = block("recipes/yaml.md", "DetectVoice", "yaml")
        yaml_transform.expand_pipeline(p, text, pipeline_path=str(tmp_path / "pipeline.yaml"))
    written = "".join(path.read_text() for path in tmp_path.glob("calls*")).splitlines()
    utterances = [each for each in df.time_batch(of_the_file, -1, 0) if not each.is_marker]
    assert {row["call"]: row["lengths"] for row in map(json.loads, written)} == {
        # Rows have no EOS, so silence fills up the last frame.
        "talks": [len(each.data) + -len(each.data) % 512 for each in utterances],
        "is silent": [],
    }


WITHOUT_TORCH = """
import sys
sys.modules["torch"] = None  # Importing it now fails.
import apache_beam as beam, soundfile, beam_dataflow as df
frames = df.frames_from_array(*soundfile.read("examples/speech.wav", dtype="int16"))
with beam.Pipeline("FnApiRunner") as p:
    utterances = p | beam.Create(frames[::-1]) | df.DetectVoice() | df.TimeBatch(-1, 0)
    utterances | beam.Map(lambda each: print(each.end_time))
"""


def test_it_runs_without_torch_on_fn_api():
    assert subprocess.check_output([sys.executable, "-c", WITHOUT_TORCH], cwd=ROOT) == b"7100\n"
