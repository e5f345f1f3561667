import io
import struct

import numpy as np
import pytest
import soundfile

from beam_dataflow.errors import AudioError
from beam_dataflow.media.decoding import AudioReader
from tests.audio_samples import encoded, speech, with_wav_sizes

SPEECH = speech()
PCM = (SPEECH * 2**15).astype(np.int16)
WAV = encoded(PCM, format="WAV")
CODINGS = [
    ("WAV", "PCM_U8"),
    ("WAV", "PCM_16"),
    ("WAV", "PCM_24"),
    ("WAV", "FLOAT"),
    ("WAV", "ULAW"),
    ("WAV", "ALAW"),
    ("WAV", "IMA_ADPCM"),
    ("WAV", "GSM610"),
    ("WAVEX", "PCM_24"),
    ("RF64", "PCM_16"),
    ("W64", "PCM_16"),
    ("AIFF", "PCM_16"),
    ("AU", "ULAW"),
    ("CAF", "PCM_16"),
    ("FLAC", "PCM_24"),
    ("OGG", "VORBIS"),
    ("OGG", "OPUS"),
    ("MP3", "MPEG_LAYER_III"),
]


def read(data, start=0, block=1000):
    with AudioReader(io.BytesIO(data), "take.x", start) as reader:
        blocks = [reader.read(block)]
        while not reader.at_end:
            blocks.append(reader.read(block))
    return np.concatenate(blocks), reader.warning


@pytest.mark.parametrize(("format", "subtype"), CODINGS)
def test_blocks_from_any_sample_equal_one_whole_read(format, subtype):
    data = encoded(SPEECH, format=format, subtype=subtype)
    with soundfile.SoundFile(io.BytesIO(data)) as file:
        whole = file.read(file.frames, "float32")
    for start in (0, 40_001):
        samples, warning = read(data, start)
        np.testing.assert_array_equal(samples, whole[start:], strict=True)
        assert warning is None


def test_several_channels_are_columns():
    channels = np.stack([PCM, -PCM, PCM // 2], axis=1)
    samples, _ = read(encoded(channels, 44_100, format="FLAC"))
    np.testing.assert_array_equal(samples, channels.astype(np.float32) / 2**15, strict=True)


def test_a_block_does_not_need_the_whole_file():
    class Counting(io.BytesIO):
        count = 0

        def read(self, size):
            Counting.count += len(data := super().read(size))
            return data

    data = encoded(np.tile(PCM, 10), format="WAV")
    with AudioReader(Counting(data), "long.wav", start=500_000) as reader:
        reader.read(320)
    assert Counting.count < len(data) / 10


@pytest.mark.parametrize("size", [0, 0x7FFF_F000, 0x7FFF_FFFF, 0x8000_0000, 0xFFFF_FFFF])
def test_a_piped_wav_is_read_whole_with_no_warning(size):
    samples, warning = read(with_wav_sizes(WAV, size))
    np.testing.assert_array_equal(samples, SPEECH)
    assert warning is None


def test_a_piped_rf64_is_read_whole():
    data = bytearray(encoded(PCM, format="RF64"))
    at = data.index(b"ds64") + 8
    data[at : at + 24] = bytes(24)
    np.testing.assert_array_equal(read(bytes(data))[0], SPEECH)


def test_a_piped_flac_is_read_whole():
    data = bytearray(encoded(PCM, format="FLAC"))
    data[22:42] = bytes(20)  # The count of samples, and the checksum.
    samples, warning = read(bytes(data))
    np.testing.assert_array_equal(samples, SPEECH)
    assert warning is None


@pytest.mark.parametrize("id3", [b"", b"ID3\4\0\0\0\0\1\0" + bytes(128)])
def test_an_mp3_that_starts_loud_and_does_not_state_its_length_is_read_whole(id3):
    loud = np.random.default_rng(0).uniform(-0.9, 0.9, 8000)
    data = encoded(np.r_[loud, np.zeros(160_000)], format="MP3", bitrate_mode="VARIABLE")
    data = id3 + data[data.index(data[:2], data.index(b"Xing") + 150) :]
    assert soundfile.info(io.BytesIO(data)).frames < 100_000
    samples, warning = read(data)
    assert 168_000 <= len(samples) < 171_000
    assert warning is None


def test_a_chunk_after_the_samples_is_not_sound():
    chunk = b"LIST" + struct.pack("<I", 4000) + b"INFO" + bytes(3996)
    assert read(WAV + chunk)[0].shape == SPEECH.shape
    assert read(WAV + chunk)[1] is None
    samples, warning = read(encoded(PCM[:0], format="WAV") + chunk)
    assert (len(samples), warning) == (0, "it holds no samples")


@pytest.mark.parametrize("format", ["WAV", "RF64", "W64", "AIFF", "AU", "FLAC", "OGG", "MP3"])
def test_a_truncated_file_is_read_as_far_as_it_goes_with_a_warning(format):
    data = encoded(SPEECH, format=format)
    cut = data[: len(data) * 2 // 3]
    samples, warning = read(cut)
    assert 0.5 < len(samples) / len(SPEECH) < 0.75
    np.testing.assert_array_equal(samples, read(data)[0][: len(samples)])
    assert "truncated" in warning
    for start in (30_000, len(samples) - 5):
        rest, warning = read(cut, start)
        np.testing.assert_array_equal(rest, samples[start:])
        assert "truncated" in warning


def test_a_damaged_flac_ends_at_the_damage_from_whatever_sample_it_is_read():
    data = bytearray(encoded(PCM, format="FLAC"))
    data[50_000:50_100] = bytes(100)
    samples, warning = read(bytes(data))
    np.testing.assert_array_equal(samples[:36_000], SPEECH[:36_000])
    assert "damaged" in warning
    for start in (30_001, len(samples) - 5):
        np.testing.assert_array_equal(read(bytes(data), start)[0], samples[start:])


def test_samples_beyond_a_stale_wav_header_are_not_lost_unseen():
    samples, warning = read(with_wav_sizes(WAV, 32_000))
    assert len(samples) == 16_000
    assert "last 195,200 bytes" in warning


@pytest.mark.parametrize("format", ["OGG", "MP3"])
def test_the_second_of_two_joined_files_is_not_lost_unseen(format):
    _, warning = read(encoded(SPEECH, format=format) + encoded(SPEECH[::-1], format=format))
    assert "joined from several files" in warning


@pytest.mark.parametrize("data", [b"", b"not audio", WAV[:20], b"\xff\xfb" + bytes(200)])
def test_what_is_not_audio_is_refused_by_name(data):
    file = io.BytesIO(data)
    with pytest.raises(AudioError, match=r"cannot read take\.x: .*Convert it"):
        AudioReader(file, "take.x")
    assert file.closed


def test_storage_that_fails_is_not_taken_for_the_end_of_the_file():
    class Failing(io.BytesIO):
        def read(self, size):
            if 100_000 < self.tell() < 200_000:
                raise OSError("connection reset")
            return super().read(size)

    with AudioReader(Failing(WAV), "far.wav") as reader:
        samples = reader.read(len(SPEECH))
    np.testing.assert_array_equal(samples, SPEECH[: len(samples)])
    assert "cannot read far.wav: connection reset" in str(reader.error)
