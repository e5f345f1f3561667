"""Decodes one track of a file with FFmpeg's libraries, and finds out whether any of it is lost."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

from beam_dataflow.media.bare import SYNC, bare_packets
from beam_dataflow.media.demuxing import DAMAGED, LOST, NO_TIMES, open_input, timed_packets
from beam_dataflow.media.storage import Storage, Undecodable

#: In these, a packet's time is only the sum of the lengths of those before it.
UNTIMED = (*SYNC, "aiff", "amr", "au", "avi", "caf", "g722", "gsm", "w64", "wav")
_CHECKSUMMED = ("ac3", "ape", "eac3", "flac", "tta", "wavpack")


class Container:
    """An open file. What it cannot read, it reports to the storage as lost.

    Args:
        format: FFmpeg's name for it. Without one, the contents tell.

    Raises:
        Undecodable: FFmpeg finds neither sound nor pictures in it.
    """

    def __init__(self, storage: Storage, format: str | None = None, **options: str) -> None:
        self.storage = storage
        self._input = open_input(storage, format, **options)
        self.format: str = self._input.format.name.partition(",")[0]
        self.seconds: float | None = self._input.duration and self._input.duration / 1e6
        if not (self._input.streams.audio or self._input.streams.video):
            self.close()
            raise Undecodable("it has neither sound nor pictures")

    def track(self, kind: str) -> Any:
        """The "audio" or "video" track that a player would choose, or None if there is none."""
        from av.stream import Disposition

        tracks = getattr(self._input.streams, kind)
        tracks = [each for each in tracks if Disposition.attached_pic not in each.disposition]
        known = [each for each in tracks if each.codec_context]
        if tracks and not known:
            raise Undecodable(f"FFmpeg has no decoder for its {kind}")
        known.sort(key=lambda each: Disposition.default not in each.disposition)
        if len(known) > 1:
            self.storage.lose(
                f"it has {len(known)} {kind} tracks, and only the default one is read"
            )
        return known[0] if known else None

    def origin(self, track: Any) -> float:
        """The time at which a track began, in seconds, even if its first frames are lost."""
        if self.format in ("flac", "ogg"):
            return 0  # FFmpeg gives that of the first packet that is left.
        if self.format == "mov":
            return float((track.start_time or 0) * track.time_base)
        return (self._input.start_time or 0) / 1e6

    def frames(self, track: Any) -> Iterator[Any]:
        """Gives PyAV's frames, and ``LOST`` where it passes over damage."""
        import av

        is_flac = self.format == "flac"
        read = bare_packets if is_flac or self.format in SYNC else timed_packets
        stream, decoder = track, _decoder_of(track)
        last, after_loss = None, False
        for packet in itertools.chain(read(self.storage, self._input, track), [None]):
            if packet is LOST:
                yield from _drained(decoder) if track.type == "video" else ()
                after_loss = True
                yield LOST
                continue
            if after_loss and packet and packet.pos is None and track.type == "audio":
                continue  # Its time is only counted on from the packet before it.
            if is_flac and packet and packet.stream is not stream:
                stream = packet.stream  # A joined file may have another depth.
                decoder = _decoder_of(stream)
            try:
                frames = decoder.decode(packet)
            except av.FFmpegError:
                if last is None and self.format in (*SYNC, "mpeg", "mpegts"):
                    continue  # A stream may have been cut from another at any byte.
                seconds = (last and last.time) or 0
                if self.format in UNTIMED and track.type == "audio":
                    self.storage.lose(NO_TIMES.format(seconds))
                    return
                self.storage.lose(DAMAGED.format(seconds))
                after_loss = True
                yield LOST
            else:
                last, after_loss = frames[-1] if frames else last, False
                yield from frames

    def close(self) -> None:
        self._input.close()


def _decoder_of(track: Any) -> Any:
    if track.codec_context.name in _CHECKSUMMED:
        track.codec_context.options = {"err_detect": "crccheck+explode"}
    return track.codec_context


def _drained(decoder: Any) -> list[Any]:
    """The pictures that the decoder holds, without the last few, between which some are lost."""
    import av

    pictures = []
    with contextlib.suppress(av.FFmpegError):
        pictures = decoder.decode(None)
    decoder.flush_buffers()
    return pictures[: max(0, len(pictures) - decoder.reorder_depth)]
