"""A damaged file is refused. If a part will do, what is read of it has its true times."""

import contextlib
import functools
import io
from pathlib import Path

import av
import numpy as np
import pytest

import beam_dataflow as df
from beam_dataflow.media.decoding import AudioReader
from beam_dataflow.media.storage import Incomplete
from beam_dataflow.media.video import VideoReader
from tests.audio_samples import encoded
from tests.beam_dataflow.media.test_decoding import read, tone
from tests.beam_dataflow.media.test_video import read as read_video
from tests.media_samples import coded, overwritten, pictures, write_video

RATE = 48_000
FILLERS = {
    "zeros": bytes,
    "noise": lambda count: np.random.default_rng(0).bytes(count),
    "nothing": lambda _: b"",
}
TIMED = [("flac", "flac"), ("ogg", "libopus"), ("ogg", None), ("webm", "libopus")]
TIMED += [("matroska", "aac"), ("ipod", "aac"), ("ipod", "alac")]
UNTIMED = [("mp3", None), ("mp3", "libmp3lame"), ("adts", "aac"), ("ac3", "ac3")]


@functools.cache
def beeping(format, codec):
    """Ten seconds of faint noise, with beeps at 1 s and at 8 s."""
    samples = np.random.default_rng(0).uniform(-0.02, 0.02, 10 * RATE)
    for second in (1, 8):
        samples[second * RATE :][: RATE // 10] += tone(RATE, 1000)[: RATE // 10]
    return coded(samples, format, codec, RATE) if codec else encoded(samples, RATE, format=format)


def beeps(samples):
    loud = np.flatnonzero(np.abs(samples) > 0.3) / RATE
    return loud[np.diff(loud, prepend=-1) > 0.05].tolist()


def refusal(data):
    try:
        with AudioReader(io.BytesIO(data), "take") as reader:
            while not reader.at_end:
                reader.read(2**16)
    except Incomplete as error:
        return error
    return reader.storage.failure


@pytest.mark.parametrize(
    ("format", "codec", "filler"),
    # With bytes taken out, an MP4's index is not where it should be.
    [(*each, f) for each in TIMED for f in FILLERS if (each[0], f) != ("ipod", "nothing")],
)
def test_a_beep_after_damage_comes_at_its_time_and_nothing_fills_the_gap(format, codec, filler):
    clean = beeping(format, codec)
    damaged = overwritten(clean, 0.3, 0.45, FILLERS[filler])
    assert refusal(clean) is None
    assert isinstance(refusal(damaged), Incomplete)
    samples, loss = read(damaged)
    assert beeps(samples) == pytest.approx(beeps(read(clean)[0]), abs=0.002)
    assert beeps(samples) == pytest.approx([1, 8], abs=0.03)
    assert np.isnan(samples[round(3.5 * RATE) : 4 * RATE]).all()
    assert loss


@pytest.mark.parametrize("filler", FILLERS)
@pytest.mark.parametrize(("format", "codec"), UNTIMED)
def test_a_stream_without_times_ends_at_its_damage(format, codec, filler):
    clean = beeping(format, codec)
    damaged = overwritten(clean, 0.3, 0.4501, FILLERS[filler])
    assert refusal(clean) is None
    assert "has no times" in str(refusal(damaged))
    samples, _ = read(damaged)
    assert len(samples) == pytest.approx(3 * RATE, abs=0.2 * RATE)
    np.testing.assert_array_equal(samples, read(clean)[0][: len(samples)])


@pytest.mark.parametrize(
    ("format", "codec"), [("flac", "flac"), ("ogg", "libopus"), ("ipod", "aac")]
)
def test_damage_to_the_first_sound_does_not_move_the_rest(format, codec):
    clean = beeping(format, codec)
    damaged = (
        overwritten(clean, 0.015, 0.2)
        if format != "ipod"
        else overwritten(clean, 50 / len(clean), 0.2)
    )
    assert isinstance(refusal(damaged), Incomplete)
    assert beeps(read(damaged)[0]) == pytest.approx([8], abs=0.01)


@pytest.mark.parametrize(("format", "codec"), TIMED[:5] + UNTIMED[:3])
def test_a_download_whose_end_is_still_zeros_is_refused(format, codec):
    assert isinstance(refusal(overwritten(beeping(format, codec), 0.9, 1)), Incomplete)


def test_a_second_track_of_sound_is_not_left_out_unless_a_part_will_do():
    with av.open(buffer := io.BytesIO(), "w", "matroska") as file:
        tracks = [file.add_stream("pcm_s16le", 8000, layout="mono") for _ in range(2)]
        for track, level in zip(tracks, (2**14, 2**13), strict=True):
            frame = av.AudioFrame.from_ndarray(np.full((1, 800), level, np.int16), "s16", "mono")
            frame.sample_rate, frame.pts = 8000, 0
            file.mux(track.encode(frame))
    assert "2 audio tracks" in str(refusal(buffer.getvalue()))
    assert read(buffer.getvalue())[0].tolist() == [0.5] * 800


@pytest.mark.parametrize("fps", [None, 25])
@pytest.mark.parametrize("filler", ["zeros", "noise"])
@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_pictures_after_damage_are_true_and_none_lasts_over_the_gap(name, filler, fps, tmp_path):
    scene = pictures(1, 48, 64)[0]
    moving = [np.roll(scene, step, axis=1) for step in range(100)]
    path = Path(write_video(tmp_path / name, moving, codec="libx264", crf="20", g="20"))
    clean = {frame.start_time: frame for frame in read_video(path, fps)[0]}
    path.write_bytes(overwritten(path.read_bytes(), 0.3, 0.45, FILLERS[filler]))

    frames, _ = read_video(path, fps)
    for frame in frames:
        np.testing.assert_array_equal(frame.data, clean[frame.start_time].data)
        assert frame.end_time == pytest.approx(frame.start_time + 40)
    assert (frames[0].start_time, frames[-1].start_time) == (0, 3960)
    assert [frame.flags for frame in frames if frame.flags] == [df.FlowFlag.SEG, df.FlowFlag.EOS]

    with contextlib.closing(VideoReader(path.open("rb"), fps, None)) as reader:
        assert not any(frame.flags & df.FlowFlag.EOS for frame in reader.frames())
    assert isinstance(reader.storage.failure, Incomplete)
