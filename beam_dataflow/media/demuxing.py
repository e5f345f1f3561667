"""Takes a container apart into packets, and finds out whether any are missing."""

import contextlib
from collections.abc import Iterator
from typing import Any

from beam_dataflow.media import trailers
from beam_dataflow.media.damage import Inspector
from beam_dataflow.media.storage import Storage, Undecodable

#: In place of a packet or a frame: some are missing here.
LOST: Any = object()
DAMAGED = "it is damaged after {:,.2f} s"
NO_TIMES = DAMAGED + ", and has no times by which to place the rest"
TRUNCATED = "it is truncated or damaged after {:,.2f} s"

#: These state their length. For others FFmpeg guesses one from the bit rate.
_OF_KNOWN_LENGTH = ("aiff", "asf", "avi", "caf", "flv", "matroska", "mov", "wv")
#: FFmpeg reads on to the last byte of these, into any file that was joined to them.
_WITHOUT_AN_END = ("amr", "g722", "gsm", "mpeg", "mpegts", "ogg", "wv")
#: So many seconds may be missing, since a packet need not say how long it is.
_TOLERANCE = 0.25
_FLAC = b"fLaC\0\0\0\x22"


def open_input(storage: Storage, format: str | None = None, **options: str) -> Any:
    """PyAV's container. Raises ``Undecodable`` if FFmpeg does not know the file."""
    import av

    storage.seek(0)
    if storage.at(first := trailers.end_of_tags(storage, 0), 4) == _FLAC[:4]:
        storage.stop_at(_FLAC, first + 1)  # FFmpeg drops the last frames before a joined file.
    # With no protocol allowed, a playlist cannot make FFmpeg open another file or a URL.
    options["protocol_whitelist"] = "none"
    # av 18 fails on a tag that is not UTF-8 without this argument, which av 19 does not take.
    tags = {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}
    try:
        return av.open(storage, "r", format, container_options=options, **tags)
    except av.FFmpegError as error:
        raise Undecodable("its format is unknown, or its header or index is damaged") from error


def timed_packets(storage: Storage, opened: Any, track: Any) -> Iterator[Any]:
    """Those of one track, with ``LOST`` where bytes were passed over."""
    import av

    format = opened.format.name.partition(",")[0]
    is_piped = format == "caf" and b"data" + b"\xff" * 8 in storage.at(0, 8192)
    has_size = format in _OF_KNOWN_LENGTH and not is_piped
    inspector, ticks = Inspector(storage, format), [float(s.time_base or 0) for s in opened.streams]
    #: The latest packet waits for the next, since damage may begin within it.
    held, is_cut = None, False
    try:
        for packet in _demuxed(opened):
            reached = inspector.reached
            if inspector.follows_damage(packet, ticks[packet.stream_index]):
                storage.lose((NO_TIMES if format == "avi" else DAMAGED).format(reached))
                yield LOST
                if format == "avi":
                    return
            elif held:
                yield held
            is_cut = packet.is_corrupt and has_size
            held = packet if packet.stream_index == track.index and not is_cut else None
    except av.FFmpegError:
        is_cut = True
    if held:
        yield held
    stated = track.duration * ticks[track.index] if track.duration else (opened.duration or 0) / 1e6
    is_short = has_size and inspector.reached < stated - _TOLERANCE
    if format not in _WITHOUT_AN_END and trailers.second_file(storage, inspector.end):
        storage.lose(trailers.JOINED)
    elif is_cut or is_short or inspector.lacks_its_end():
        storage.lose(TRUNCATED.format(inspector.reached))
        yield LOST


def _demuxed(opened: Any) -> Iterator[Any]:
    # After the last packet, PyAV stumbles over a track that has turned up on the way.
    with contextlib.suppress(IndexError):
        yield from (packet for packet in opened.demux() if packet.size)
