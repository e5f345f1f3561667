"""Compressed sound and videos for tests, made with FFmpeg's encoders."""

import io
from fractions import Fraction

import av
import numpy as np

from tests.engines import ROOT

FLOOR = ROOT / "examples" / "floor.mp4"


class Pipe(io.BytesIO):
    def seekable(self):
        return False


def coded(samples, format, codec, rate=16_000, layout=None, into=io.BytesIO):
    """The bytes of a file with this float32 sound."""
    with av.open(buffer := into(), "w", format) as file:
        _add_sound(file, samples, codec, rate, layout)()
    return buffer.getvalue()


def write_with_gaps(path, parts, codec="pcm_s16le", format=None, flash_at=None):
    """``parts`` has samples at 16 kHz by their first index. ``flash_at`` has a white picture."""
    with av.open(str(path), "w", format) as file:
        sound = file.add_stream(codec, 16_000, layout="mono")
        sound.codec_context.bit_rate = 32_000  # At its default, av 19's AAC encoder never returns.
        if flash_at:
            video = file.add_stream("ffv1", 25, width=16, height=16)
            for millis, shade in (0, 0), (flash_at, 255):
                frame = av.VideoFrame.from_ndarray(np.full((16, 16, 3), shade, np.uint8), "rgb24")
                frame.pts, frame.time_base = millis, Fraction(1, 1000)
                file.mux(video.encode(frame))
        size = 1024
        for first, samples in parts.items():
            for at in range(0, len(samples), size):
                frame = av.AudioFrame.from_ndarray(samples[None, at : at + size], "flt", "mono")
                frame.sample_rate, frame.pts = 16_000, first + at
                frame.time_base = Fraction(1, 16_000)
                file.mux(sound.encode(frame))
        file.mux(sound.encode(None))
    return str(path)


def write_video(
    path,
    pictures,
    times=None,
    sound_at=None,
    codec="libx264rgb",
    matrix=None,
    format=None,
    **options,
):
    """``times`` and ``sound_at``, where a second of noise starts, are milliseconds."""
    with av.open(str(path), "w", format) as file:
        track = file.add_stream(codec, 25, options={"crf": "0"} | options)
        encoder = track.codec_context
        encoder.height, encoder.width = pictures[0].shape[:2]
        encoder.pix_fmt = "rgb24" if "rgb" in codec else "yuv420p"
        track.time_base = encoder.time_base = Fraction(1, 1000)
        if matrix:
            track.set_display_rotation(*matrix[:1], hflip=matrix[1])
        if sound_at is not None:
            noise = np.random.default_rng(0).uniform(-0.5, 0.5, 16_000)
            write_sound = _add_sound(file, noise, "pcm_s16le", 16_000, None, sound_at * 16)
        for picture, time in zip(pictures, times or range(0, 40 * len(pictures), 40), strict=True):
            frame = av.VideoFrame.from_ndarray(picture, "rgb24")
            frame.pts, frame.time_base = time, Fraction(1, 1000)
            file.mux(track.encode(frame))
        file.mux(track.encode(None))
        if sound_at is not None:
            write_sound()
    return str(path)


def overwritten(data, start, stop, filler=bytes):
    """With other bytes from one share of its length to another. ``filler`` takes their count."""
    first, last = int(len(data) * start), int(len(data) * stop)
    return data[:first] + filler(last - first) + data[last:]


def pictures(count, height=16, width=32):
    return list(np.random.default_rng(0).integers(0, 256, (count, height, width, 3), np.uint8))


def _add_sound(file, samples, codec, rate, layout, start=0):
    samples = np.asarray(samples, np.float32).reshape(len(samples), -1)
    layout = layout or ("mono", "stereo")[samples.shape[1] - 1]
    track = file.add_stream(codec, rate, layout=layout, options={"strict": "experimental"})
    track.codec_context.bit_rate = 48_000 * samples.shape[1]

    def write():
        frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1), "flt", layout)
        frame.sample_rate, frame.pts, frame.time_base = rate, start, Fraction(1, rate)
        file.mux(track.encode(frame) + track.encode(None))

    return write
