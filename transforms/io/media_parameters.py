"""The parameters of the transforms that read sound and video, and the tracks that they open."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

from beam_dataflow.frames import Frame
from beam_dataflow.media.framers import FixedFramer
from beam_dataflow.media.silero import check_installed
from beam_dataflow.media.voice import RATE, VoiceFramer
from beam_dataflow.parameters import (
    CheckedBy,
    Number,
    OneOf,
    Parameters,
    SoundMillis,
    Switch,
    Whole,
    declared,
    wrong_type,
)
from beam_dataflow.transforms.io.files import AUDIO, VIDEO, FileKind
from beam_dataflow.transforms.io.tracks import AudioTrack, OpenTrack, VideoTrack


class Tracks(NamedTuple):
    """How each file becomes frames."""

    kind: FileKind
    open: OpenTrack
    #: The arguments that a runner shows.
    shown: dict[str, Any]
    key_type: Any = str

    @property
    def element_type(self) -> Any:
        return tuple[self.key_type, Frame]  # type: ignore[name-defined]


@dataclass(eq=False, repr=False, kw_only=True)
class _Damage(Parameters):
    allow_partial: Annotated[
        bool, Switch("Read what can be read of a damaged or truncated file, and do not reject it.")
    ] = False


@dataclass(eq=False, repr=False, kw_only=True)
class AudioParameters(_Damage):
    sample_rate: Annotated[
        int | None,
        Whole("Resample to so many hertz. Without it, each file keeps its own rate.", most=768_000),
    ] = None
    channels: Annotated[
        str,
        OneOf(
            'Whether to "keep" the channels, average them to "mono", or "split" them into a stream '
            "each, whose key is the path and the channel's number.",
            choices=("keep", "mono", "split"),
        ),
    ] = "keep"
    frame_duration: Annotated[
        float,
        SoundMillis(
            "The length of a frame in milliseconds, at most an hour. It is rounded to whole "
            "samples."
        ),
    ] = 20
    detect_voice: Annotated[
        bool,
        Switch(
            "Give only utterances, in frames of 32 ms, with SEG on the last frame of each. It "
            "needs the ``speech`` extra, ``sample_rate=16000``, and mono or split channels."
        ),
    ] = False

    def tracks(self, fill: float | None = None) -> Tracks:
        """``fill`` is as for ``FixedFramer``."""
        framer: Any = functools.partial(FixedFramer, frame_duration=self.frame_duration, fill=fill)
        if self.detect_voice:
            if self.sample_rate != RATE or self.channels == "keep":
                raise ValueError(
                    f'detect_voice needs sample_rate={RATE}, and channels="mono" or "split".'
                )
            check_installed("detect_voice")
            framer = VoiceFramer
        shape = self.arguments(["sample_rate", "channels", "allow_partial"])
        return Tracks(
            AUDIO,
            functools.partial(AudioTrack, make_framer=framer, **shape),
            shown=self.arguments(declared(AudioParameters)),
            key_type=tuple[str, int] if self.channels == "split" else str,
        )


def _checked_size(name: str, size: Any) -> tuple[int, int]:
    if not isinstance(size, Sequence) or len(size) != 2:
        raise wrong_type(name, "(height, width)", size)
    height, width = (Whole(most=8192).checked(name, side) for side in size)
    return height, width


@dataclass(eq=False, repr=False, kw_only=True)
class VideoParameters(_Damage):
    fps: Annotated[
        float | None,
        Number(
            "Pick or repeat pictures so that each second has this many, at most 1,000, as FFmpeg's "
            "filter of that name does. Without it, each picture comes once.",
            most=1000,
        ),
    ] = None
    size: Annotated[
        tuple[int, int] | None,
        CheckedBy(
            "Scale the pictures to this height and width, each at most 8,192, whatever that does "
            "to their proportions. Without it, all get the size of the file's first picture.",
            check=_checked_size,
        ),
    ] = None

    def tracks(self) -> Tracks:
        given = self.arguments(declared(VideoParameters))
        shown = given | {"size": self.size and "{}x{}".format(*self.size)}
        return Tracks(VIDEO, functools.partial(VideoTrack, **given), shown)


@dataclass(eq=False, repr=False, kw_only=True)
class PlayParameters(Parameters):
    speed: Annotated[
        float,
        Number("A multiple of real time. With inf, it plays as fast as the pipeline can go."),
    ] = 1
    watermark_lag: Annotated[
        float,
        SoundMillis(
            "Hold the watermark back by so many milliseconds, at most an hour, as a message queue "
            "would.",
            least=0,
        ),
    ] = 0
    players: Annotated[
        int,
        Whole(
            "How many workers may share the files. It must be 1 on Prism, whose watermark would "
            "run ahead with more, and on DirectRunner, which may pick Prism."
        ),
    ] = 1
