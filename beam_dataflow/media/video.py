"""Reads the pictures of one file as frames: upright RGB, in the order in which they are shown."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

import numpy as np

from beam_dataflow.frames import FlowFlag, Frame
from beam_dataflow.media.containers import Container
from beam_dataflow.media.demuxing import LOST
from beam_dataflow.media.storage import NoTrack, Storage, Undecodable
from beam_dataflow.times import MS, to_millis

#: A picture as PyAV gives it, with its start and its end in seconds.
_Shown = tuple[Any, float, float]
_END: _Shown = None, 0, 0
_USUAL_RATE = 25
_MOST_B_FRAMES = 8
#: In seconds.
_WOBBLE, _SHORTEST = 0.25, 0.0001


class VideoReader:
    """Look at ``storage`` once ``frames`` has ended: a loss may have ended the reading.

    Args:
        file: A seekable binary file. ``close`` closes it.
        fps, size, allow_partial: As for ``ReadVideo``.

    Raises:
        Undecodable: The file has no pictures that FFmpeg knows. The storage raises its own.
        Incomplete: A loss shows before the first picture.
    """

    def __init__(
        self,
        file: BinaryIO,
        fps: float | None,
        size: tuple[int, int] | None,
        *,
        allow_partial: bool = False,
    ) -> None:
        self._fps = fps
        with contextlib.ExitStack() as closing:
            closing.callback(file.close)
            self.storage = Storage(file, allow_partial=allow_partial)
            with self.storage.checked():
                self._origin = _start_of_sound(file)
                container = closing.enter_context(contextlib.closing(Container(self.storage)))
                if (track := container.track("video")) is None:
                    raise NoTrack("it has no pictures")
                track.codec_context.thread_type = "AUTO"
                self._period = 1 / float(track.guessed_rate or _USUAL_RATE)
                self._tick = float(track.time_base)
                pictures = _intact(container.frames(track), track, self.storage)
                first = next(pictures, None)
                if first is LOST and self._origin is None:
                    self._origin = container.origin(track)
                while first is LOST:
                    first = next(pictures, None)
                if first is None:
                    raise Undecodable("none of its pictures could be decoded")
            self._pictures = itertools.chain([first], self.storage.guarded(pictures))
            self._turn_upright = _turning(first, size)
            self.close = closing.pop_all().close

    def frames(self) -> Iterator[Frame]:
        """The last frame has EOS. One before a gap, or before a failure, has SEG instead."""
        return self.storage.guarded(self._frames())

    def _frames(self) -> Iterator[Frame]:
        shown = self._at_rate(self._fps) if self._fps else self._shown()
        converted, pairs = None, itertools.pairwise(itertools.chain(shown, [_END]))
        for (picture, start, end), after in pairs:
            if picture is not converted:
                converted, data = picture, self._turn_upright(picture)
            else:
                data = data.copy()
            times = (to_millis(round(time * 1000 * MS)) for time in (start, end))
            if after is _END:
                flags = FlowFlag.SEG if self.storage.failure else FlowFlag.EOS
            else:
                flags = FlowFlag.SEG if after[1] > end else FlowFlag(0)
            yield Frame(data, *times, flags=flags)

    def _shown(self) -> Iterator[_Shown]:
        last, after_loss = next(self._pictures), False
        first = (last.pts or 0) * self._tick
        shift = -first if self._origin is None else -self._origin
        start = first + shift
        for picture in self._pictures:
            if picture is LOST:
                after_loss = True
                continue
            time = -math.inf if picture.pts is None else picture.pts * self._tick
            # Times wobble or repeat, those of joined files begin again, and raw streams have none.
            if time + shift > start - _WOBBLE:
                end = max(time + shift, start + _SHORTEST)
            elif after_loss:
                break
            else:
                end = start + self._lasts(last)
                shift = shift if picture.pts is None else end - time
            yield last, start, min(end, start + self._lasts(last)) if after_loss else end
            last, start, after_loss = picture, end, False
        yield last, start, start + self._lasts(last)

    def _lasts(self, picture: Any) -> float:
        return picture.duration * self._tick if picture.duration > 0 else self._period

    def _at_rate(self, fps: float) -> Iterator[_Shown]:
        """Each picture's start moves to the nearest tick, and a tick shows the latest picture."""
        is_empty = True
        for picture, start, end in self._shown():
            first, stop = (math.floor(time * fps + 0.500_001) for time in (start, end))
            for tick in range(first, stop):
                is_empty = False
                yield picture, tick / fps, (tick + 1) / fps
        if is_empty:
            yield picture, first / fps, (first + 1) / fps


def _turning(first: Any, size: tuple[int, int] | None) -> Callable[[Any], np.ndarray]:
    """Gives a function that makes an upright array of each picture, by default as large as this."""
    from av.video.reformatter import VideoReformatter

    # The matrix takes (x, y) to (ax + cy, bx + dy). Phones store it instead of turning pictures.
    matrix = first.side_data.get("DISPLAYMATRIX")
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5] if matrix else (1, 0, 0, 0, 1)
    axes, across, down = ((1, 0, 2), c, b) if abs(b) > abs(a) else ((0, 1, 2), a, d)
    height, width = (size[axes[0]], size[axes[1]]) if size else (first.height, first.width)
    converter = VideoReformatter()

    def upright(picture: Any) -> np.ndarray:
        rgb = converter.reformat(picture, width, height, "rgb24", interpolation="BICUBIC")
        data = rgb.to_ndarray().transpose(axes)
        return np.ascontiguousarray(data[:: -1 if down < 0 else 1, :: -1 if across < 0 else 1])

    return upright


def _intact(pictures: Iterator[Any], track: Any, storage: Storage) -> Iterator[Any]:
    """Gives ``LOST`` in place of a damaged picture and of those that are computed from it.

    The decoder makes up what it lacks, and that stays in all pictures up to the next key frame.
    A B-frame is also computed from the picture that follows it, so it waits for that one.
    """
    from av.video.frame import PictureType

    waiting: list[Any] = []
    is_spoiled = False
    for picture in pictures:
        if picture is not LOST and picture.is_corrupt and not is_spoiled:
            storage.lose(f"its picture at {picture.time or 0:,.2f} s is damaged")
        if picture is LOST or picture.is_corrupt:
            is_spoiled = True
            waiting.clear()
            yield LOST
        elif picture.key_frame or not is_spoiled:
            is_spoiled = False
            waiting.append(picture)
            is_ahead = picture.pict_type == PictureType.B and track.codec_context.has_b_frames
            while len(waiting) > is_ahead * _MOST_B_FRAMES:
                yield waiting.pop(0)
    yield from waiting


def _start_of_sound(file: BinaryIO) -> float | None:
    """Only decoding tells, since the decoder drops the samples that it starts up with."""
    storage = Storage(file, allow_partial=True)  # What the sound lacks, the pictures do not.
    with (
        storage.checked(),
        contextlib.closing(Container(storage)) as container,
        contextlib.suppress(Undecodable),
    ):
        if (track := container.track("audio")) is not None:
            for frame in container.frames(track):
                return container.origin(track) if frame is LOST else frame.time or 0
    return None
