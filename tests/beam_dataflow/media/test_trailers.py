"""A file whose header is stale is read whole, and what follows its sound is not taken for sound."""

import struct

import numpy as np
import pytest

from tests.audio_samples import encoded, with_wav_sizes
from tests.beam_dataflow.media.test_decoding import BARE_MP3, PCM, SPEECH, WAV, read
from tests.media_samples import coded

#: With bytes that look like the start of a packet of MP3 or AAC, as a cover's picture has them.
COVER = b"APIC" + (b"\xff\xfb\x90\x00\xff\xf1" + bytes(range(250))) * 64
ID3 = b"ID3\4\0\0" + bytes([0, 1, 0, 4]) + COVER
APE = b"APETAGEX" + struct.pack("<4I8x", 2000, len(COVER) + 32, 1, 0xA000_0000)
TAGS = {"ID3v1": b"TAG" + b"\xe9" * 125, "ID3v2": ID3, "APE": APE + COVER + APE}
TRAILERS = TAGS | {
    "nothing": b"",
    "LIST": b"LIST" + struct.pack("<I", 16) + b"INFOINAM" + struct.pack("<I", 4) + b"take",
    "id3 chunk": b"id3 " + struct.pack("<I", len(ID3)) + ID3,
}


def assert_whole(data, wanted):
    samples, loss = read(data)
    np.testing.assert_array_equal(samples, wanted, strict=True)
    assert loss is None


@pytest.mark.parametrize("trailer", TRAILERS)
@pytest.mark.parametrize("size", [0, 32_000, 2 * len(PCM) - 200, 2 * len(PCM), 0xFFFF_FFFF])
def test_a_wav_gives_all_its_samples_and_no_others_whatever_its_header_says(size, trailer):
    data = with_wav_sizes(WAV, size) + TRAILERS[trailer]
    assert_whole(data, SPEECH)
    np.testing.assert_array_equal(read(data, 50_000)[0], SPEECH[50_000:])


@pytest.mark.parametrize(
    ("format", "subtype", "endian"),
    [
        *[("WAV", subtype, "FILE") for subtype in ("PCM_U8", "PCM_24", "FLOAT", "ULAW")],
        *[(format, "PCM_16", "FILE") for format in ("WAVEX", "RF64", "W64", "AIFF", "AU", "CAF")],
        ("WAV", "PCM_16", "BIG"),
        ("AIFF", "PCM_16", "LITTLE"),
        ("WAV", "MS_ADPCM", "FILE"),
    ],
)
def test_a_header_that_was_last_written_after_a_second_loses_nothing(format, subtype, endian):
    stereo = np.column_stack([SPEECH, -SPEECH])
    early, whole = (
        encoded(samples, format=format, subtype=subtype, endian=endian)
        for samples in (stereo[:16_000], stereo)
    )
    samples, loss = read(early[:4200] + whole[4200:])
    np.testing.assert_array_equal(samples[: len(stereo)], read(whole)[0])
    assert (len(samples), loss) == (pytest.approx(len(stereo), abs=1024 * ("MS" in subtype)), None)


def test_a_stale_wav_that_ends_within_a_block_gives_its_whole_blocks():
    data = encoded(SPEECH, format="WAV", subtype="GSM610")
    samples, loss = read(with_wav_sizes(data, 650)[:-30])
    np.testing.assert_array_equal(samples, read(data)[0][: len(SPEECH) - 320])
    assert loss is None


def test_samples_that_look_like_a_chunk_are_samples():
    data = bytearray(with_wav_sizes(WAV, 32_000))
    data[32_044:32_052] = b"abcd" + struct.pack("<I", 1000)
    assert_whole(bytes(data), np.frombuffer(data, "<i2", offset=44) / np.float32(2**15))


@pytest.mark.parametrize(
    "trailer", [bytes(5000), b"Made with a recorder\r\n", b"abcd\2\0\0\0\xff\xff"]
)
def test_padding_text_and_an_unknown_chunk_are_no_sound(trailer):
    assert_whole(WAV + trailer, SPEECH)


def test_a_size_that_counts_the_header_too_is_no_truncation():
    assert_whole(with_wav_sizes(WAV, len(WAV)), SPEECH)


@pytest.mark.parametrize("tag", TAGS)
@pytest.mark.parametrize("format", ["MP3", "bare MP3", "AAC"])
def test_a_tag_after_or_between_compressed_files_is_no_damage(format, tag):
    made = {"MP3": encoded(SPEECH, format="MP3"), "AAC": coded(SPEECH, "adts", "aac")}
    data = made.get(format, BARE_MP3)
    alone, _ = read(data)
    for copies, after in enumerate([b"", data], 1):
        samples, loss = read(data + TAGS[tag] + after)
        np.testing.assert_array_equal(samples[: len(alone)], alone)
        # FFmpeg keeps an encoder's padding if much follows the length that a header states.
        assert (len(samples), loss) == (pytest.approx(copies * len(alone), abs=576), None)


@pytest.mark.parametrize("format", ["FLAC", "OGG"])
def test_a_tag_that_does_not_belong_in_the_format_is_no_damage(format):
    data = encoded(SPEECH, format=format)
    assert_whole(data + TAGS["ID3v1"], read(data)[0])


def test_an_ogg_whose_last_page_is_whole_but_not_marked_is_no_damage():
    data = encoded(SPEECH, format="OGG")
    samples, loss = read(data[: data.rindex(b"OggS")])
    np.testing.assert_array_equal(samples, read(data)[0][: len(samples)])
    assert loss is None
