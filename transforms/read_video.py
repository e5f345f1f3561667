"""``ReadVideo``: the pictures of files as bounded streams of frames."""

import functools
from collections.abc import Sequence
from typing import Any

from beam_dataflow.transforms.io.files import VIDEO, Patterns
from beam_dataflow.transforms.io.media_source import (
    Tracks,
    checked_bool,
    checked_int,
    checked_number,
)
from beam_dataflow.transforms.io.tracks import VideoTrack
from beam_dataflow.transforms.media_reader import MediaReader

HIGHEST_FPS = 1000
LONGEST_SIDE = 8192


class ReadVideo(MediaReader):
    """Reads videos as a bounded PCollection of ``(path, Frame)``, a frame for each picture.

    The data is uint8 RGB, ``(height, width, 3)``, and upright. A frame lasts until the next, and
    the last has EOS. The first sample of the file's sound is at 0 ms, as for ``ReadAudio``, and the
    pictures keep their offset from it. Without sound, the first picture is at 0.

    Bad files are handled as by ``ReadAudio``, with ``VideoError``.

    Args:
        inputs: A file, folder or glob on one of Beam's file systems, or several.
        fps: Pick or repeat pictures, so that there are so many in a second.
        size: Scale them to ``(height, width)``. By default all get the size of the file's first.
        allow_partial: As for ``ReadAudio``. After damage, the pictures go on from a key frame.
    """

    def __init__(
        self,
        inputs: Patterns,
        *,
        fps: float | None = None,
        size: tuple[int, int] | None = None,
        allow_partial: bool = False,
    ) -> None:
        super().__init__(inputs, video_tracks(fps, size, allow_partial=allow_partial))


def video_tracks(fps: float | None, size: tuple[int, int] | None, *, allow_partial: bool) -> Tracks:
    """Checks the arguments of ``ReadVideo``."""
    if fps is not None:
        fps = checked_number("fps", fps, most=HIGHEST_FPS)
    if size is not None:
        if not isinstance(size, Sequence) or len(size) != 2:
            raise TypeError(f"size must be (height, width), not {size!r}.")
        height, width = (checked_int("size", side, most=LONGEST_SIDE) for side in size)
        size = height, width
    given: dict[str, Any] = {
        "fps": fps,
        "allow_partial": checked_bool("allow_partial", allow_partial),
    }
    shown = given | {"size": size and "{}x{}".format(*size)}
    return Tracks(VIDEO, functools.partial(VideoTrack, size=size, **given), shown)
