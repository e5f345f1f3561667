"""Signs of damage that FFmpeg passes over without a word, in the containers that show them."""

import math
import re
import zlib
from typing import Any, NamedTuple

from beam_dataflow.media.storage import Storage

#: In seconds: a track whose next packet is later than this has paused, or has lost some.
_PAUSE = 0.01
#: Between two packets of a clean Matroska or FLV file, there are seldom more bytes than this.
_HEADER_BYTES = 256
#: Compressed sound in an AVI is cut anew, so its packets' positions are off by up to this.
_AVI_BYTES = 2048
_AVI_CHUNK = re.compile(rb"JUNK|LIST|RIFF|idx1|ix\d\d|\d\d(ix|d[bc]|wb|tx)")
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class _Latest(NamedTuple):
    """A track's latest packet."""

    packet: Any
    #: How much later it was than the one before.
    step: int
    #: How many packets ago FFmpeg marked one as corrupt.
    since_corrupt: float


class Inspector:
    """Follows the packets of all tracks, in the file's order.

    Attributes:
        end, reached: The byte and the second up to which there were packets.
    """

    def __init__(self, storage: Storage, format: str) -> None:
        self._storage, self._format = storage, format
        self.end, self.reached = 0, 0.0
        self._before: Any = None
        self._tracks: dict[int, _Latest] = {}
        #: An Ogg file's pages before this byte have been checked.
        self._checked = 0

    def follows_damage(self, packet: Any, tick: float) -> bool:
        """Takes the next packet, whose times are in units of ``tick`` seconds."""
        latest, usual, since_corrupt = self._tracks.get(packet.stream_index, (packet, 0, math.inf))
        step = 0 if packet.dts is None or latest.dts is None else packet.dts - latest.dts
        has_paused = (step - (latest.duration or usual or step)) * tick > _PAUSE
        since_corrupt = 0 if packet.is_corrupt else since_corrupt + 1
        self._tracks[packet.stream_index] = _Latest(packet, max(0, step), since_corrupt)
        if self._format == "ogg":
            is_due = has_paused or self._before is None
            is_damaged = is_due and not self._has_whole_pages(packet.pos or 0)
        elif self._format == "mpegts":
            # The mark alone also comes where segments were joined. It may be a packet early.
            is_damaged = has_paused and (since_corrupt <= 2 or self._has_lost_sync(latest, packet))
        else:
            is_damaged = self._before is not None and self._skips_bytes(packet, tick)
        # Of packets that share a block, the later ones have its position or none.
        if packet.pos is None or (self._before is not None and packet.pos == self._before.pos):
            self.end += packet.size
        else:
            self.end = max(self.end, packet.pos + packet.size)
        if (start := packet.pts) is not None:
            lasts = packet.duration or start - (start if latest.pts is None else latest.pts)
            self.reached = max(self.reached, (start + lasts) * tick)
        self._before = packet
        return is_damaged

    def lacks_its_end(self) -> bool:
        """For the formats whose length FFmpeg works out from what is left of them."""
        storage = self._storage
        if self._format == "avi":
            return storage.size < int.from_bytes(storage.at(4, 4), "little") < 2**31 - 1
        if self._format != "ogg":
            return False
        start = max(0, storage.size - 2**17)
        start += storage.at(start, 2**17).rfind(b"OggS\0")
        page = _ogg_page(storage, start)
        # Many recorders do not mark their last page as such.
        return not page or not (page[5] & 4 or start + len(page) == storage.size)

    def _skips_bytes(self, packet: Any, tick: float) -> bool:
        skipped = (packet.pos or 0) - self.end
        if self._format == "avi":
            near = 16 if self._before.stream.type == "video" else _AVI_BYTES
            return skipped > near and not _AVI_CHUNK.search(self._storage.at(self.end, near // 2))
        # The bytes may be an index or a layer of transparency, and a pause alone may be by design.
        return (
            self._format in ("flv", "matroska")
            and skipped > _HEADER_BYTES
            and (packet.pts or 0) * tick > self.reached + _PAUSE
            and not self._before.has_sidedata("matroska_block_additional")
        )

    def _has_lost_sync(self, latest: Any, packet: Any) -> bool:
        """A transport stream has a "G" at even steps, of one of three sizes."""
        if latest.pos is None or packet.pos is None or packet.pos <= latest.pos:
            return False
        data = self._storage.at(latest.pos, min(packet.pos - latest.pos, 2**20))
        return all(data[at::step].strip(b"G") for at, step in ((0, 188), (4, 192), (0, 204)))

    def _has_whole_pages(self, end: int) -> bool:
        at = self._checked or max(0, self._storage.at(0, 2**16).find(b"OggS"))
        while at < end and (page := _ogg_page(self._storage, at)):
            at += len(page)
        self._checked = max(self._checked, end)
        return at >= end


def _ogg_page(storage: Storage, at: int) -> bytes | None:
    """The page that starts here, if its checksum is right."""
    head = storage.at(at, 27 + 255)
    sizes = head[27 : 27 + sum(head[26:27])]
    page = storage.at(at, 27 + len(sizes) + sum(sizes))
    # Ogg's checksum is zlib's with the bits in the other order, and no inversion.
    summed = (page[:22] + bytes(4) + page[26:]).translate(_REVERSED_BITS)
    checksum = (zlib.crc32(summed, 2**32 - 1) ^ 2**32 - 1).to_bytes(4).translate(_REVERSED_BITS)
    return page if page.startswith(b"OggS") and checksum == page[22:26] else None
