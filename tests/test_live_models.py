"""Each recipe for a live model gives what its library gives in a plain loop.

The engine is BundleBasedDirectRunner, and the frames come shuffled.
"""

import struct

import av
import numpy as np
import pytest
import soundfile
import soxr

import beam_dataflow as df
from beam_dataflow.testing import ShuffledTestStream
from tests import recordings
from tests.engines import BUNDLE_BASED, ROOT
from tests.models import by_key
from tests.test_docs import BLOCK

pytestmark = pytest.mark.filterwarnings("ignore:TimeBatch on unbounded")
SPEECH = soundfile.read(ROOT / "examples" / "speech.wav", dtype="float32")[0]
#: Their lengths fit no batch.
CALLS = {"a": SPEECH[:30_123], "b": SPEECH[20_000:41_001]}


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    """Runs the page up to the recipe that makes a name, without its own pipelines."""

    def names_of(name):
        names = {"__name__": "example"}
        monkeypatch.chdir(ROOT)
        for mark, code in BLOCK.findall((ROOT / "docs/recipes/live-models.md").read_text()):
            if not mark or f"\n{name} = " in code:
                exec(code, names)
                names["show"] = lambda *_: None
        return names

    return names_of


@pytest.fixture
def results_of(sink):
    def run(frames, transform):
        with BUNDLE_BASED.pipeline(streaming=True) as p:
            p | ShuffledTestStream(frames, disorder=200, bundle_size=40) | transform | sink.write()
        return by_key(sorted(sink.elements(), key=lambda e: (e[1].start_time, e[1].end_time)))

    return run


def frames_of(calls, rate=16_000):
    return [(key, f) for key, sound in calls.items() for f in df.frames_from_array(sound, rate)]


def joined(results):
    return np.concatenate([each.data for each in results])


@pytest.mark.speech
def test_captions(recipe, results_of):
    import pocketsphinx

    sentences = dict(enumerate(recordings.sentences()[1:4]))
    calls = {key: sentence.samples for key, sentence in sentences.items()}
    results = results_of(frames_of(calls), recipe("captions")["captions"])
    for key, sound in calls.items():
        decoder, texts = pocketsphinx.Decoder(samprate=16_000), []
        decoder.start_utt()
        for at in range(0, len(sound), 8000):
            decoder.process_raw((sound[at : at + 8000] * 32767).astype(np.int16).tobytes())
            texts.append(getattr(decoder.hyp(), "hypstr", ""))
        decoder.end_utt()
        assert [each.data for each in results[key]] == [*texts, decoder.hyp().hypstr]
        assert results[key][-1].flags == df.FlowFlag.EOS
    heard = " ".join(results[key][-1].data for key in sentences)
    assert recordings.word_error(" ".join(each.text for each in sentences.values()), heard) < 0.5


@pytest.mark.speech
def test_voice_detection(recipe, results_of):
    import silero_vad
    import torch

    calls = {key: SPEECH[3000 * key : 4000 * key + 20_000] for key in range(12)}
    results = results_of(frames_of(calls), recipe("voice")["voice"])
    model = silero_vad.load_silero_vad(onnx=True)
    for key, sound in calls.items():
        model.reset_states()
        chunks = np.pad(sound, (0, -len(sound) % 2560)).reshape(-1, 512)
        expected = [model(torch.from_numpy(chunk), 16_000).item() for chunk in chunks]
        np.testing.assert_allclose(joined(results[key]), expected, atol=1e-4)
        assert max(expected) > 0.9


def test_resampling_has_no_clicks_and_loses_no_tail(recipe, results_of):
    calls = {key: soxr.resample(sound, 16_000, 48_000) for key, sound in CALLS.items()}
    results = results_of(frames_of(calls, 48_000), recipe("to_16_khz")["to_16_khz"])
    for key, sound in calls.items():
        stream = soxr.ResampleStream(48_000, 16_000, 1)
        parts = [stream.resample_chunk(sound[at : at + 960]) for at in range(0, len(sound), 960)]
        expected = np.concatenate([*parts, stream.resample_chunk(sound[:0], last=True)])
        np.testing.assert_array_equal(joined(results[key]), expected)
        np.testing.assert_allclose(expected, soxr.resample(sound, 48_000, 16_000), atol=1e-6)
        assert {len(each.data) for each in results[key][:-1]} == {8000}
        assert results[key][-1].flags == df.FlowFlag.EOS


def test_opus_across_a_wrap_of_the_clock(recipe, results_of):
    names = recipe("sound")
    packets, to_frame = names["packets"], names["to_frame"]
    assert np.diff([struct.unpack_from(">I", each, 4)[0] for each in packets]).min() < 0
    # A second call has a contributing source and an extension, and its origin is after the wrap.
    more = bytes(4) + b"\xbe\xde\0\1" + bytes(4)
    others = [b"\x91" + each[1:11] + b"\x08" + more + each[12:] for each in packets]
    frames = [to_frame(each, names["origin"]) for each in packets]
    results = results_of(frames + [to_frame(each, 48_000) for each in others], names["sound"])
    decoder = av.CodecContext.create("libopus", "r")
    decoder.sample_rate, decoder.layout = 48_000, "mono"
    parts = [part for each in packets for part in decoder.decode(av.Packet(each[12:]))]
    expected = np.concatenate([part.to_ndarray()[0] for part in parts])
    for source, starts in {7: [0, 1000, 2000], 8: [-2000, -1000, 0]}.items():
        np.testing.assert_array_equal(joined(results[source]), expected)
        assert [each.start_time for each in results[source]] == starts
    # The encoder looks 312 samples ahead.
    assert np.corrcoef(expected[312:], names["pcm"][: len(expected) - 312])[0, 1] > 0.9


def test_overlap_add(recipe, results_of):
    results = results_of(frames_of(CALLS), recipe("enhanced")["enhanced"])
    for key, sound in CALLS.items():
        padded, hann = np.pad(sound, (0, -len(sound) % 512)), np.hanning(1025)[:-1] + 1e-12
        total, weight = np.zeros((2, len(padded)))
        for at in range(0, len(padded) - 512, 512):
            window = padded[at : at + 1024]
            total[at : at + 1024] += (window - window.mean()) * hann
            weight[at : at + 1024] += hann
        np.testing.assert_allclose(joined(results[key]), total / weight, atol=1e-6)
        assert [each.start_time for each in results[key]] == list(range(0, len(padded) // 16, 32))
