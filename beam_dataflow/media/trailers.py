"""Tells sound from what else may follow it in a file: tags, chunks, padding and another file."""

import re

from beam_dataflow.media.storage import Storage

JOINED = "it was joined from several files, and only the first can be read"

_SEARCH_BYTES = 2**20
#: Text that some programs put after the last chunk is shorter than this.
_TEXT_BYTES = 1024
_CHUNK = re.compile(rb"\0{0,7}([ -~]{4})(.{4})", re.DOTALL)
#: These are believed whatever size they state, since writers get it wrong and formats differ in it.
_USUAL_CHUNKS = re.compile(rb"(?i)list|id3 |junk|bext|ixml|cue |levl|info|free|chan|pakt|uuid")


def end_of_tags(storage: Storage, at: int) -> int:
    """Where the ID3, APE and Lyrics3 tags end that start here. Without any, that is ``at``."""
    while True:
        head = storage.at(at, 32)
        if re.match(rb"ID3[\2-\4]\0.[\0-\x7f]{4}", head, re.DOTALL):
            size = sum(byte << 7 * place for place, byte in enumerate(head[9:5:-1]))
            at += size + (20 if head[5] & 0x10 else 10)
        elif head.startswith(b"TAG"):
            at += 128
        elif head.startswith(b"APETAGEX"):
            at += 32 + int.from_bytes(head[12:16], "little")
        elif head.startswith(b"LYRICSBEGIN") and (
            last := re.search(rb"LYRICS(200|END)", storage.at(at, _SEARCH_BYTES))
        ):
            at += last.end()
        else:
            return at


def second_file(storage: Storage, offset: int) -> int | None:
    """Where the bytes that begin this file come again, from ``offset`` on."""
    head = storage.at(0, 12)
    if head[4:8] == b"ftyp":
        mark = re.escape(head[4:])
    elif head[8:] in (b"WAVE", b"AIFF", b"AIFC", b"AVI "):
        mark = re.escape(head[:4]) + b"...." + head[8:]
    else:
        mark = re.escape(head[:4])
    for start in range(offset, storage.size, _SEARCH_BYTES):
        if found := re.search(mark, storage.at(start, _SEARCH_BYTES + len(head)), re.DOTALL):
            return start + found.start()
    return None


def is_trailer(storage: Storage, at: int) -> bool:
    """Whether what follows the samples that a header states is chunks, tags, text or padding."""
    if _is_metadata(storage, at):
        return True
    if storage.size - at <= _TEXT_BYTES:
        return bool(re.fullmatch(rb"[\0\t-\r -~]*", storage.at(at, _TEXT_BYTES)))
    pieces = (storage.at(start, _SEARCH_BYTES) for start in range(at, storage.size, _SEARCH_BYTES))
    return not any(piece.strip(b"\0") for piece in pieces)


def start_of_trailer(storage: Storage, start: int) -> int:
    """Where samples end that no header has counted: at the chunks and tags that end the file."""
    start = max(start, storage.size - _SEARCH_BYTES)
    tail, end = storage.at(start, storage.size - start), storage.size
    # Each mark is long enough that samples do not form it by chance.
    for mark in (
        rb"LIST....(INFO|adtl)",
        rb"id3 ....ID3",
        rb"ID3 ....ID3",
        rb"cue ..\0\0..\0\0",
        rb"ID3[\2-\4]\0.[\0-\x7f]{4}[A-Z\0]{3}",
        rb"APETAGEX",
        rb"TAG.{125}\Z",
    ):
        if found := re.search(mark, tail, re.DOTALL):
            end = min(end, start + found.start())
    return end


def _is_metadata(storage: Storage, at: int) -> bool:
    """Samples can look like one chunk's header, but not like chunks that lead to the file's end."""
    while at < storage.size and end_of_tags(storage, at) == at:
        if not (chunk := _CHUNK.match(storage.at(at, 16))):
            return storage.size - at == 1  # A chunk is filled up to an even size.
        if _USUAL_CHUNKS.match(chunk[1]):
            return True
        at += chunk.end() + min(int.from_bytes(chunk[2], order) for order in ("little", "big"))
    return at <= storage.size
