"""Decodes one track of a file with FFmpeg's libraries, and finds out whether any of it is lost."""

from collections.abc import Iterator
from typing import Any

from beam_dataflow.media.storage import Storage, Undecodable

#: These state their length. For others FFmpeg guesses one from the bit rate.
_OF_KNOWN_LENGTH = ("aiff", "asf", "avi", "caf", "flac", "matroska", "mov", "wv")
#: FFmpeg reads on to the last byte of these, into any file that was joined to them.
_WITHOUT_AN_END = ("aac", "ac3", "amr", "eac3", "flac", "mp3", "mpeg", "mpegts", "ogg")
#: So many seconds may be missing, since a packet need not say how long it is.
_TOLERANCE = 0.25
#: A last packet of up to this size that does not decode is a tag, or part of a frame.
_TRAILER_BYTES = 4096


class Container:
    """An open file. ``warnings`` is complete once ``frames`` has ended.

    Args:
        format: FFmpeg's name for it. Without one, the contents tell.

    Raises:
        Undecodable: FFmpeg finds neither sound nor pictures in it.
    """

    def __init__(self, storage: Storage, format: str | None = None, **options: str) -> None:
        import av

        self._storage = storage
        self.warnings: list[str] = []
        storage.seek(0)
        # With no protocol allowed, a playlist cannot make FFmpeg open another file or a URL.
        options["protocol_whitelist"] = "none"
        # av 18 fails on a tag that is not UTF-8 without this argument, which av 19 does not take.
        tags = {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}
        try:
            self._input: Any = av.open(storage, "r", format, container_options=options, **tags)
        except av.FFmpegError as error:
            raise Undecodable("its format is unknown, or its header or index is damaged") from error
        self.format: str = self._input.format.name.partition(",")[0]
        is_piped = self.format == "caf" and b"data" + b"\xff" * 8 in storage.at(0, 8192)
        self._has_size = self.format in _OF_KNOWN_LENGTH and not is_piped
        self.seconds: float | None = self._input.duration and self._input.duration / av.time_base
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
            self.warnings.append(
                f"only one of its {len(known)} {kind} tracks was read. Save the others with ffmpeg"
            )
        return known[0] if known else None

    def frames(self, track: Any) -> Iterator[Any]:
        """Gives PyAV's frames, and passes over damage."""
        import av

        decoder, damaged, is_trailer = track.codec_context, 0, False
        for packet in self._packets(track):
            try:
                try:
                    yield from decoder.decode(packet)
                except av.FFmpegError:
                    if self.format != "flac":
                        raise
                    # Only a new decoder goes on where the depth changes, as in joined files.
                    yield from (new := av.CodecContext.create("flac", "r")).decode(packet)
                    decoder = new
                is_trailer &= packet is None
            except av.FFmpegError:
                damaged += 1
                is_trailer = packet is not None and packet.size <= _TRAILER_BYTES
        if damaged := damaged - is_trailer:
            self.warnings.append(f"it is damaged: {damaged:,} packet(s) could not be decoded")

    def close(self) -> None:
        self._input.close()

    def _packets(self, track: Any) -> Iterator[Any]:
        import av

        last_byte, is_cut = 0, False
        #: For each track, the start and the end of its latest packet.
        latest: dict[Any, tuple[int, int]] = {}
        try:
            for packet in self._input.demux():
                if not packet.size:
                    continue
                last_byte = max(last_byte, (packet.pos or 0) + packet.size)
                is_cut = packet.is_corrupt and self._has_size
                if (start := packet.pts) is not None:
                    before, end = latest.get(packet.stream, (start, start))
                    end = max(end, start + (packet.duration or start - before))
                    latest[packet.stream] = start, end
                if packet.stream is track:
                    yield packet
        except av.FFmpegError:
            is_cut = True
        yield None  # The decoder gives what it still holds.
        reached = max((float(end * each.time_base) for each, (_, end) in latest.items()), default=0)
        if self.format not in _WITHOUT_AN_END and (more := self._storage.second_file(last_byte)):
            self.warnings.append(more)
        elif is_cut or self._lacks_its_end(track, reached):
            self.warnings.append(f"it is truncated or damaged after {reached:,.2f} s")

    def _lacks_its_end(self, track: Any, reached: float) -> bool:
        if self.format == "ogg":
            # A page has at most 64 KiB, and the last one says that it is.
            page = self._storage.at(self._storage.size - 2**16, 2**16).rpartition(b"OggS\0")[2]
            sizes = page[22 : 22 + sum(page[21:22])]
            return len(page) < 22 + len(sizes) + sum(sizes) or not page[0] & 4
        # An MP3 has a start time only if it has a header, which also has its length.
        is_known = self._has_size or (self.format == "mp3" and track.start_time)
        seconds = track.duration * track.time_base if track.duration else self.seconds
        return bool(is_known and seconds and reached < seconds - _TOLERANCE)
