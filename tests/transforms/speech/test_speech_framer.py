import functools
import io
from pathlib import Path

import numpy as np
import pytest
import soundfile

import beam_dataflow as df
from beam_dataflow.transforms.io.tracks import Track
from beam_dataflow.transforms.speech.speech_framer import SpeechFramer
from tests.recordings import RATE, joined, sentences, write_stereo

pytestmark = pytest.mark.speech

UTTERANCES = functools.partial(SpeechFramer, detect_voice=True)
EVERYTHING = functools.partial(SpeechFramer, detect_voice=False)
#: Saved 1.2 s into the ``stereo`` recording, just before its first word.
GOLDEN_STATE = Path(__file__).parent / "golden_state_1.npz"


@pytest.fixture
def stereo(tmp_path):
    write_stereo(tmp_path / "stereo.wav", joined(sentences()[1:3]).samples)
    return str(tmp_path / "stereo.wav")


def frames_of(samples, tmp_path, make_framer=UTTERANCES):
    soundfile.write(tmp_path / "a.wav", samples, RATE, "FLOAT")
    return list(Track(str(tmp_path / "a.wav"), make_framer).frames())


def assert_same(frames, expected):
    def outline(frames):
        return [(f.start_time, f.end_time, f.flags, f.meta) for f in frames]

    assert outline(frames) == outline(expected)
    for frame, wanted in zip(frames[:-1], expected[:-1], strict=True):
        np.testing.assert_allclose(frame.data, wanted.data, atol=1e-5)


def test_each_sentence_is_one_segment_that_holds_its_own_samples(tmp_path):
    samples = joined(sentences()).samples
    *segments, marker = df.time_batch(frames_of(samples, tmp_path), -1, 0)
    assert [segment.flags for segment in segments] == [df.FlowFlag.SEG] * 10
    assert marker == df.Frame(None, len(samples) / 16, flags=df.FlowFlag.EOS)
    in_pauses = samples.copy()
    for segment in segments:
        span = slice(segment.start_time * 16, segment.end_time * 16)
        np.testing.assert_array_equal(segment.data, samples[span])
        in_pauses[span] = 0
    assert np.square(in_pauses).sum() < 0.001 * np.square(samples).sum()


@pytest.mark.parametrize("make_framer", [UTTERANCES, EVERYTHING])
@pytest.mark.parametrize("length", [40 * 512, 40 * 512 + 1, 40 * 512 + 511])
def test_a_file_that_ends_in_mid_word_loses_no_sample(tmp_path, make_framer, length):
    samples = sentences()[0].samples[:length]
    (batch,) = df.time_batch(frames_of(samples, tmp_path, make_framer), -1, 0)
    assert (batch.end_time, batch.flags) == (pytest.approx(length / 16, abs=0.001), df.FlowFlag.EOS)
    np.testing.assert_array_equal(batch.data, samples[batch.start_time * 16 :])


@pytest.mark.parametrize("level", [0, 0.001, 0.1])
def test_silence_and_noise_give_only_the_end_marker(tmp_path, level):
    noise = np.random.default_rng(0).normal(0, level, 5 * RATE)
    assert frames_of(noise, tmp_path) == [df.Frame(None, 5000, flags=df.FlowFlag.EOS)]


@pytest.mark.parametrize("make_framer", [UTTERANCES, EVERYTHING])
def test_resuming_from_plain_arrays_after_every_block_gives_the_same_frames(stereo, make_framer):
    frames, track = [], Track(stereo, make_framer)
    while True:
        promised = track.earliest
        fresh = list(track.frames(until=track.next_due))
        assert all(frame.start_time >= promised for frame in fresh)
        frames += fresh
        if track.ending:
            break
        np.savez(saved := io.BytesIO(), **track.save())
        track.close()
        state = dict(np.load(io.BytesIO(saved.getvalue()), allow_pickle=False))
        track = Track(stereo, make_framer, track.position, state)
    assert_same(frames, list(Track(stereo, make_framer).frames()))


def test_the_watermark_moves_on_through_silence(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros(5 * RATE), RATE)
    track = Track(str(tmp_path / "a.wav"), UTTERANCES)
    assert list(track.frames(until=4000)) == []
    assert track.earliest == 4000 - 7 * 32


def test_the_golden_state_still_resumes(stereo):
    track = Track(stereo, UTTERANCES)
    list(track.frames(until=1200))
    resumed = Track(stereo, UTTERANCES, track.position, dict(np.load(GOLDEN_STATE)))
    assert_same(list(resumed.frames()), list(track.frames()))


def test_a_state_of_a_later_release_or_of_the_other_mode_is_refused(stereo):
    state = dict(np.load(GOLDEN_STATE))
    with pytest.raises(ValueError, match=r"format 2, .* Upgrade"):
        UTTERANCES(stereo, 44_100, 1, state | {"format": np.array(2)})
    with pytest.raises(ValueError, match="Give --time-window as it was given"):
        EVERYTHING(stereo, 44_100, 1, state)
