import io
import socket
import struct

import numpy as np
import pytest
import soundfile

from beam_dataflow.media.decoding import AudioReader
from beam_dataflow.media.storage import Undecodable
from tests.audio_samples import encoded, speech, with_wav_sizes
from tests.media_samples import Pipe, coded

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
    ("CAF", "ALAC_16"),
    ("AU", "G721_32"),
    ("NIST", "PCM_16"),
    ("FLAC", "PCM_S8"),
    ("FLAC", "PCM_24"),
]
LOSSY = [("OGG", "VORBIS"), ("OGG", "OPUS"), ("MP3", "MPEG_LAYER_III"), ("WAV", "MS_ADPCM")]


def read(data, start=0, block=1000, name="take.x", **options):
    """Gives each sample at its index from ``start``, with NaN in gaps, and what was lost."""
    with AudioReader(io.BytesIO(data), name, start, allow_partial=True, **options) as reader:
        blocks, position = [reader.read(0)], start
        while not reader.at_end:
            gap = np.full((reader.position - position, *blocks[0].shape[1:]), np.nan, np.float32)
            blocks += [gap, reader.read(block)]
            position += len(gap) + len(blocks[-1])
    return np.concatenate(blocks), "; ".join(reader.storage.losses) or None


def tone(rate, hertz=440, seconds=2):
    return np.sin(2 * np.pi * hertz * np.arange(seconds * rate) / rate).astype(np.float32) / 2


@pytest.mark.parametrize(("format", "subtype"), CODINGS + LOSSY)
def test_blocks_from_any_sample_are_what_libsndfile_reads(format, subtype):
    data = encoded(SPEECH, format=format, subtype=subtype)
    with soundfile.SoundFile(io.BytesIO(data)) as file:
        wanted = file.read(file.frames, "float32")
    whole, loss = read(data)
    assert (whole.dtype, loss) == (np.float32, None)
    # libsndfile writes the length of IMA ADPCM with its padding, and AU has none.
    assert len(whole) == len(wanted if subtype in ("IMA_ADPCM", "G721_32") else SPEECH)
    np.testing.assert_allclose(whole, wanted[: len(whole)], 0, 0.02 * ((format, subtype) in LOSSY))
    np.testing.assert_array_equal(read(data, 40_001)[0], whole[40_001:], strict=True)


@pytest.mark.parametrize(
    ("format", "codec"),
    [
        ("ipod", "alac"),
        ("mov", "pcm_s16be"),
        ("matroska", "flac"),
        ("ogg", "flac"),
    ],
)
def test_a_lossless_file_gives_its_samples(format, codec):
    samples, loss = read(coded(SPEECH, format, codec), name="misnamed.mp3")
    np.testing.assert_array_equal(samples, SPEECH, strict=True)
    assert loss is None


@pytest.mark.parametrize(
    ("format", "codec", "rate"),
    [
        *[(format, "aac", 16_000) for format in ("ipod", "mp4", "mov", "3gp")],
        ("webm", "libopus", 48_000),
        ("ogg", "libopus", 16_000),
        ("mp3", None, 16_000),
    ],
)
def test_a_lossy_file_gives_its_sound_in_time_and_gains_no_sample(format, codec, rate):
    wanted = tone(rate)[:-48]
    # av 19 writes a wrong delay into an MP3's header, so libsndfile writes that one.
    data = coded(wanted, format, codec, rate) if codec else encoded(wanted, rate, format=format)
    samples, loss = read(data)
    assert (samples.shape, loss) == (wanted.shape, None)
    assert np.abs(samples - wanted)[2000:-2000].mean() < 0.03


@pytest.mark.parametrize(("format", "codec"), [("adts", "aac"), ("asf", "wmav2")])
def test_a_file_that_states_no_exact_length_is_read_too(format, codec):
    samples, loss = read(coded(tone(16_000), format, codec))
    assert (len(samples), loss) == (pytest.approx(32_000, abs=2048), None)
    assert np.abs(np.fft.rfft(samples[:16_000])).argmax() == 440


def test_a_tag_that_is_not_utf_8_does_no_harm():
    data = coded(SPEECH, "matroska", "flac")
    assert b"Lavf" in data
    np.testing.assert_array_equal(read(data.replace(b"Lavf", b"caf\xe9"))[0], SPEECH)


def test_amr_is_read():
    frame = b"\x3c" + bytes(31)  # 20 ms at 12.2 kbit/s.
    assert read(b"#!AMR\n" + frame * 200)[0].shape == (200 * 160,)


@pytest.mark.parametrize(
    ("format", "codec", "layout", "hertz"),
    [
        ("ogg", "libopus", "5.1", [300, 400, 500, 60, 700, 800]),
        ("ipod", "aac", "5.1", [300, 400, 500, 60, 700, 800]),
        ("caf", "alac", "5.1", [300, 400, 500, 60, 700, 800]),
        ("mov", "pcm_s16le", "FC+FL+FR", [500, 300, 400]),
        ("matroska", "flac", "7.1", [300, 400, 500, 60, 700, 800, 900, 1000]),
    ],
)
def test_channels_come_in_the_order_of_a_wav(format, codec, layout, hertz):
    tones = np.column_stack([tone(48_000, each) for each in hertz])
    samples, _ = read(coded(tones, format, codec, 48_000, layout))
    heard = np.abs(np.fft.rfft(samples[:48_000], axis=0)).argmax(axis=0).tolist()
    assert heard == (sorted(hertz) if "+" in layout else hertz)


def test_a_big_endian_wav_is_read():
    np.testing.assert_array_equal(read(encoded(PCM, format="WAV", endian="BIG"))[0], SPEECH)


@pytest.mark.parametrize("rate", [4000, 11_025, 16_000, 44_100, 44_101, 192_000])
def test_resampling_keeps_a_tones_pitch_level_timing_and_length(rate):
    data = encoded(
        np.column_stack([tone(rate), 0 * tone(rate)]), rate, format="WAV", subtype="FLOAT"
    )
    both, _ = read(data, sample_rate=16_000)
    mono, _ = read(data, block=77, sample_rate=16_000, mono=True)
    assert (both.shape, mono.shape, mono.dtype) == ((32_000, 2), (32_000,), np.float32)
    np.testing.assert_allclose(both[800:-800, 0], tone(16_000)[800:-800], atol=1e-4)
    np.testing.assert_allclose(mono, both[:, 0] / 2, atol=1e-6)
    np.testing.assert_array_equal(read(data, 9001, sample_rate=16_000)[0], both[9001:])


@pytest.mark.parametrize(
    ("rate", "overlapping"), [(16_000, [16_666]), (96_000, [100_000, 100_001])]
)
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_resampling_neither_hides_nor_spreads_a_sample_that_is_no_number(bad, rate, overlapping):
    written = np.column_stack([tone(48_000)] * 2)
    written[50_000, 1] = bad
    data = encoded(written, 48_000, format="WAV", subtype="FLOAT")
    samples, loss = read(data, sample_rate=rate)
    assert np.argwhere(~np.isfinite(samples)).tolist() == [[at, 1] for at in overlapping]
    assert (len(samples), loss) == (2 * rate, None)
    np.testing.assert_array_equal(read(data)[0], written)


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
def test_a_piped_wav_is_read_whole(size):
    samples, loss = read(with_wav_sizes(WAV, size))
    np.testing.assert_array_equal(samples, SPEECH)
    assert loss is None


@pytest.mark.parametrize("format", ["wav", "w64", "aiff", "au", "caf", "matroska"])
def test_what_ffmpeg_writes_to_a_pipe_is_read_whole(format):
    codec = "pcm_s16le" if format[0] == "w" else "pcm_s16be"
    samples, loss = read(coded(SPEECH, format, codec, into=Pipe))
    np.testing.assert_array_equal(samples, SPEECH)
    assert loss is None


def test_a_piped_rf64_is_read_whole():
    data = bytearray(encoded(PCM, format="RF64"))
    at = data.index(b"ds64") + 8
    data[at : at + 24] = bytes(24)
    np.testing.assert_array_equal(read(bytes(data))[0], SPEECH)


def test_a_piped_flac_is_read_whole():
    data = bytearray(encoded(PCM, format="FLAC"))
    data[22:42] = bytes(20)  # The count of samples, and the checksum.
    samples, loss = read(bytes(data))
    np.testing.assert_array_equal(samples, SPEECH)
    assert loss is None


@pytest.mark.parametrize("id3", [b"", b"ID3\4\0\0\0\0\1\0" + bytes(128)])
def test_an_mp3_that_starts_loud_and_does_not_state_its_length_is_read_whole(id3):
    loud = np.random.default_rng(0).uniform(-0.9, 0.9, 8000)
    data = encoded(np.r_[loud, np.zeros(160_000)], format="MP3", bitrate_mode="VARIABLE")
    data = id3 + data[data.index(data[:2], data.index(b"Xing") + 150) :]
    assert soundfile.info(io.BytesIO(data)).frames < 100_000
    samples, loss = read(data)
    assert 168_000 <= len(samples) < 171_000
    assert loss is None


def test_a_chunk_after_the_samples_is_not_sound():
    chunk = b"LIST" + struct.pack("<I", 4000) + b"INFO" + bytes(3996)
    assert read(WAV + chunk)[0].shape == SPEECH.shape
    assert read(WAV + chunk)[1] is None
    samples, loss = read(encoded(PCM[:0], format="WAV") + chunk)
    assert (len(samples), loss) == (0, None)


@pytest.mark.parametrize(
    "format", ["WAV", "RF64", "W64", "AIFF", "AU", "CAF", "NIST", "FLAC", "OGG", "MP3"]
)
def test_a_truncated_file_is_read_as_far_as_it_goes_if_that_is_allowed(format):
    data = encoded(SPEECH, format=format)
    cut = data[: len(data) * 2 // 3]
    samples, loss = read(cut)
    assert 0.5 < len(samples) / len(SPEECH) < 0.75
    np.testing.assert_array_equal(samples, read(data)[0][: len(samples)])
    assert "truncated" in loss
    for start in (30_000, len(samples) - 5):
        rest, loss = read(cut, start)
        np.testing.assert_array_equal(rest, samples[start:])
        assert "truncated" in loss


def test_a_damaged_flac_goes_on_after_the_damage_from_whatever_sample_it_is_read():
    data = bytearray(encoded(PCM, format="FLAC"))
    data[50_000:50_100] = bytes(100)
    samples, loss = read(bytes(data))
    np.testing.assert_array_equal(samples[:36_000], SPEECH[:36_000])
    np.testing.assert_array_equal(samples[-60_000:], SPEECH[-60_000:])
    assert "missing" in loss
    assert len(samples) == len(SPEECH)
    for start in (30_001, len(samples) - 5):
        np.testing.assert_array_equal(read(bytes(data), start)[0], samples[start:])


@pytest.mark.parametrize("subtype", ["IMA_ADPCM", "GSM610", "G721_32"])
def test_a_cut_block_gives_no_sample_that_was_not_there(subtype):
    data = encoded(SPEECH, format="WAV", subtype=subtype)
    samples, loss = read(data[:10_001])
    np.testing.assert_array_equal(samples, read(data)[0][: len(samples)])
    assert "truncated" in loss


BARE_MP3 = encoded(SPEECH, format="MP3")
BARE_MP3 = BARE_MP3[BARE_MP3.index(BARE_MP3[:2], BARE_MP3.index(b"Xing") + 150) :]


@pytest.mark.parametrize("before", [bytes(200), BARE_MP3[-333:], b"\1\2\3" * 700_000], ids=len)
def test_an_mp3_is_found_behind_other_bytes(before):
    samples, _ = read(before + BARE_MP3, name="take.MP3")
    np.testing.assert_allclose(samples[-100_000:], read(BARE_MP3)[0][-100_000:], atol=1e-6)


@pytest.mark.parametrize(
    ("data", "frame"), [(BARE_MP3, 576), (coded(SPEECH, "adts", "aac"), 1024)], ids=["mp3", "aac"]
)
def test_a_recording_of_a_stream_loses_only_the_frame_that_is_cut(data, frame):
    samples, loss = read(data[:-3])
    np.testing.assert_array_equal(samples, read(data)[0][:-frame])
    assert loss is None


def test_a_tag_at_the_end_of_an_mp3_is_no_damage():
    assert read(BARE_MP3 + b"LYRICSBEGIN" + b"la " * 99 + b"TAG" + bytes(125))[1] is None


@pytest.mark.parametrize(("format", "subtype"), [*LOSSY[:3], ("FLAC", "PCM_24")])
def test_joined_streams_are_read_whole(format, subtype):
    second = encoded(SPEECH[::-1], format=format, subtype=None if format == "FLAC" else subtype)
    samples, loss = read(encoded(SPEECH, format=format, subtype=subtype) + second)
    assert len(samples) == pytest.approx(2 * len(SPEECH), abs=0 if format == "FLAC" else 4096)
    assert loss is None


def test_a_joined_file_of_another_rate_and_channels_is_converted_to_the_first():
    stereo = np.column_stack([tone(44_100)] * 2)
    samples, _ = read(coded(tone(16_000), "adts", "aac") + coded(stereo, "adts", "aac", 44_100))
    assert samples.shape == pytest.approx((64_000,), abs=4096)
    assert np.abs(np.fft.rfft(samples[-20_000:-4000])).argmax() == 440


@pytest.mark.parametrize(
    ("format", "codec"),
    [
        *[(format, "pcm_s16be") for format in ("aiff", "au", "caf")],
        *[(format, "pcm_s16le") for format in ("wav", "w64")],
        *[("ipod", "aac"), ("webm", "libopus"), ("asf", "wmav2"), ("wav", "adpcm_ms")],
    ],
)
def test_no_second_file_is_lost_in_silence(format, codec):
    data = coded(tone(16_000), format, codec)
    samples, loss = read(data + data)
    assert len(samples) > 1.9 * len(read(data)[0]) or "joined from several" in loss


@pytest.mark.parametrize("name", ["take.wav", "take.mp3", "take.txt"])
@pytest.mark.parametrize("data", [b"", b"not audio", WAV[:20], b"\xff\xfb" + bytes(200)])
def test_what_is_not_audio_is_refused(data, name):
    file = io.BytesIO(data)
    with pytest.raises(Undecodable):
        AudioReader(file, name)
    assert file.closed


@pytest.mark.parametrize("is_url", [False, True])
@pytest.mark.parametrize(
    "playlist",
    [
        "#EXTM3U\n#EXT-X-TARGETDURATION:9\n#EXTINF:2,\n{}\n#EXT-X-ENDLIST\n",
        "ffconcat version 1.0\nfile {}\n",
    ],
    ids=["hls", "concat"],
)
def test_a_playlist_opens_no_other_file_and_no_url(playlist, is_url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.mp3").write_bytes(BARE_MP3)
    with socket.create_server(("127.0.0.1", 0)) as server:
        target = f"http://127.0.0.1:{server.getsockname()[1]}/" * is_url + "other.mp3"
        with pytest.raises(Undecodable):
            read(playlist.format(target).encode(), name="list.m3u8")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize("format", ["WAV", "FLAC"])
def test_storage_that_fails_is_not_taken_for_the_end_of_the_file(format):
    class Failing(io.BytesIO):
        def read(self, size):
            if 400_000 < self.tell() < 600_000:
                raise OSError("connection reset")
            return super().read(size)

    whole = np.tile(SPEECH, 8)
    with AudioReader(Failing(encoded(np.tile(PCM, 8), format=format)), "far") as reader:
        samples = reader.read(len(whole))
    np.testing.assert_array_equal(samples, whole[: len(samples)])
    assert str(reader.storage.failure) == "connection reset"
