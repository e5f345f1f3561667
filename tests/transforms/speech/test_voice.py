import functools
import io
from pathlib import Path

import numpy as np
import pytest
import soundfile

import beam_dataflow as df
from beam_dataflow.media.framers import FixedFramer
from beam_dataflow.media.voice import VoiceFramer
from beam_dataflow.transforms.io.tracks import AudioTrack
from tests.media_samples import write_with_gaps
from tests.recordings import RATE, joined, sentences, write_stereo

pytestmark = pytest.mark.speech

UTTERANCES = functools.partial(
    AudioTrack, make_framer=VoiceFramer, sample_rate=RATE, channels="mono"
)
EVERYTHING = functools.partial(
    UTTERANCES, make_framer=functools.partial(FixedFramer, frame_duration=32)
)
#: Its states were saved 1.2 s into the ``stereo`` recording, just before its first word.
GOLDEN = Path(__file__).parent


@pytest.fixture
def stereo(tmp_path):
    write_stereo(tmp_path / "stereo.wav", joined(sentences()[1:3]).samples)
    return str(tmp_path / "stereo.wav")


def played(track, **options):
    return [frame for _, frame in track.frames(**options)]


def frames_of(samples, tmp_path, open_track=UTTERANCES):
    soundfile.write(tmp_path / "a.wav", samples, RATE, "FLOAT")
    return played(open_track(str(tmp_path / "a.wav")))


def assert_same(frames, expected):
    def outline(frames):
        return [(f.start_time, f.end_time, f.flags, f.meta) for f in frames]

    assert outline(frames) == outline(expected)
    for frame, wanted in zip(frames[:-1], expected[:-1], strict=True):
        np.testing.assert_allclose(frame.data, wanted.data, atol=1e-5)


def test_no_utterance_goes_on_over_a_gap(tmp_path):
    samples = sentences()[0].samples
    path = write_with_gaps(tmp_path / "a.mkv", {0: samples[:40_000], 64_000: samples[64_000:]})
    batches = df.time_batch(played(UTTERANCES(path, allow_partial=True)), -1, 0)
    before, after = (batch for batch in batches if not batch.is_marker)
    assert before.end_time == 2500 < 4000 <= after.start_time
    np.testing.assert_array_equal(after.data, samples[after.start_time * 16 : after.end_time * 16])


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


@pytest.mark.parametrize("open_track", [UTTERANCES, EVERYTHING])
@pytest.mark.parametrize("length", [40 * 512, 40 * 512 + 1, 40 * 512 + 511])
def test_a_file_that_ends_in_mid_word_loses_no_sample(tmp_path, open_track, length):
    samples = sentences()[0].samples[:length]
    (batch,) = df.time_batch(frames_of(samples, tmp_path, open_track), -1, 0)
    assert (batch.end_time, batch.flags) == (pytest.approx(length / 16, abs=0.001), df.FlowFlag.EOS)
    np.testing.assert_array_equal(batch.data, samples[batch.start_time * 16 :])


@pytest.mark.parametrize("level", [0, 0.001, 0.1])
def test_silence_and_noise_give_only_the_end_marker(tmp_path, level):
    noise = np.random.default_rng(0).normal(0, level, 5 * RATE)
    assert frames_of(noise, tmp_path) == [df.Frame(None, 5000, flags=df.FlowFlag.EOS)]


@pytest.mark.parametrize("open_track", [UTTERANCES, EVERYTHING])
def test_resuming_from_plain_arrays_again_and_again_gives_the_same_frames(stereo, open_track):
    frames, track = [], open_track(stereo)
    while True:
        promised = track.earliest
        fresh = played(track, until=track.next_due + 300)
        assert all(frame.start_time >= promised for frame in fresh)
        frames += fresh
        if track.ending:
            break
        np.savez(saved := io.BytesIO(), **track.save())
        track.close()
        state = dict(np.load(io.BytesIO(saved.getvalue()), allow_pickle=False))
        track = open_track(stereo, track.position, state)
    assert_same(frames, played(open_track(stereo)))


def test_the_watermark_moves_on_through_silence(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros(5 * RATE), RATE)
    track = UTTERANCES(str(tmp_path / "a.wav"))
    assert list(track.frames(until=4000)) == []
    assert track.earliest == 4000 - 7 * 32


@pytest.mark.parametrize(("format", "position"), [(1, 52_920), (2, 18_944)])
def test_the_golden_states_still_resume(stereo, format, position):
    state = dict(np.load(GOLDEN / f"golden_state_{format}.npz"))
    assert_same(played(UTTERANCES(stereo, position, state)), played(UTTERANCES(stereo)))


def test_fixed_windows_of_format_1_go_on_from_their_last_frame(stereo):
    state = dict(np.load(GOLDEN / "golden_state_1.npz")) | {"positions": np.array([18_432, 0])}
    del state["voice_memory"]
    assert_same(played(EVERYTHING(stereo, 52_920, state)), played(EVERYTHING(stereo))[36:])


def test_a_state_of_a_later_release_or_of_the_other_mode_is_refused(stereo):
    state = dict(np.load(GOLDEN / "golden_state_2.npz"))
    with pytest.raises(ValueError, match=r"format 3, .* Upgrade"):
        UTTERANCES(stereo, 512, state | {"format": np.array(3)})
    for open_track, wrong in (EVERYTHING, state), (UTTERANCES, {}):
        with pytest.raises(ValueError, match="cannot turn voice detection on or off"):
            open_track(stereo, 512, wrong)


def test_a_sample_that_is_no_number_does_not_mute_the_rest(tmp_path):
    samples = joined(sentences()[1:3]).samples.copy()
    samples[100] = np.nan
    assert len(df.time_batch(frames_of(samples, tmp_path), -1, 0)) == 3
