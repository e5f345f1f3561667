"""Sound keeps the file's times after a gap, and wrong times make no gap."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from beam_dataflow.media.decoding import AudioReader
from beam_dataflow.media.gaps import Gaps
from tests.beam_dataflow.media.test_decoding import SPEECH, read, tone
from tests.media_samples import coded, write_with_gaps

#: Eight frames of AAC, or 512 ms.
LEVEL = np.full(8192, 0.5, np.float32)


def test_each_gap_is_silence_of_its_length_from_whatever_sample_it_is_read(tmp_path):
    path = write_with_gaps(tmp_path / "a.mkv", {0: LEVEL, 16_000: -LEVEL, 48_000: LEVEL})
    wanted = np.zeros(56_192, np.float32)
    wanted[:8192], wanted[16_000:24_192], wanted[48_000:] = LEVEL, -LEVEL, LEVEL
    for start in (0, 12_000, 20_000):
        samples, warning = read(Path(path).read_bytes(), start)
        np.testing.assert_array_equal(samples, wanted[start:], strict=True)
        assert "silence stands for 1.98 s" in warning


@pytest.mark.parametrize("rate", [None, 44_100])
@pytest.mark.parametrize(
    ("format", "codec"), [("mp4", "aac"), ("matroska", "aac"), ("webm", "libopus")]
)
def test_compressed_sound_comes_at_its_time_after_a_gap(format, codec, rate, tmp_path):
    parts = {0: np.zeros(10_240, np.float32), 48_000: np.r_[0 * LEVEL, tone(16_000)]}
    data = Path(write_with_gaps(tmp_path / "a", parts, codec, format)).read_bytes()
    samples, _ = read(data, sample_rate=rate)
    rate = rate or (48_000 if format == "webm" else 16_000)
    assert np.argmax(samples > 0.2) / rate == pytest.approx(3.512, abs=0.005)


@pytest.mark.parametrize(("format", "codec"), [("adts", "aac"), ("flac", "flac"), ("ac3", "ac3")])
def test_a_joined_file_of_a_higher_rate_gains_no_silence(format, codec):
    data = b"".join(coded(tone(rate), format, codec, rate) for rate in (32_000, 48_000))
    samples, warning = read(data)
    assert len(samples) == pytest.approx(4 * 32_000, abs=4096)
    assert "silence" not in (warning or "")


def test_large_packets_of_aac_in_an_avi_are_no_gaps():
    samples, warning = read(coded(SPEECH, "avi", "aac", 8000))
    assert (len(samples), warning) == (pytest.approx(len(SPEECH), abs=2048), None)


def test_a_gap_of_an_hour_is_never_in_memory(tmp_path):
    path = write_with_gaps(tmp_path / "a.mkv", {0: LEVEL, 3600 * 16_000: LEVEL})
    with AudioReader(Path(path).open("rb"), path) as reader:
        tracemalloc.start()
        while not reader.at_end:
            reader.read(2**16)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert reader.position == 3600 * 16_000 + len(LEVEL)
    assert peak < 2 * 2**20


def missing_before(starts, length=100, is_flac=False):
    """For frames of one second."""
    gaps, found = Gaps(length, is_flac=is_flac), []
    for start, after in zip(starts, [*starts[1:], None], strict=True):
        gaps.add(start, 1, after)
        found.append(gaps.missing)
    return found, "".join(gaps.warnings())


@pytest.mark.parametrize(
    ("starts", "missing"),
    [
        pytest.param([5, 6, 9, 10], [0, 0, 2, 2], id="a gap"),
        pytest.param([0, 2, 4, 6, 7], [0, 1, 2, 3, 3], id="a gap before each"),
        pytest.param([0, 1.0625, 2.125, 3.125], [0, 0, 0.125, 0.125], id="small gaps add up"),
        pytest.param([0, 1.05, 1.95, 3], [0, 0, 0, 0], id="wobble"),
        pytest.param([0, 50, 2, 3], [0, 0, 0, 0], id="one time too high"),
        pytest.param([0, 1, 2, 50], [0, 0, 0, 0], id="the last time too high"),
        pytest.param([7, 0, 9, 10], [0, 0, 0, 0], id="one time too low"),
        pytest.param([0, None, 2, None], [0, 0, 0, 0], id="no times"),
        pytest.param([0, 1, 0, 1, 5, 6], [0, 0, 0, 0, 3, 3], id="a gap in a joined file"),
    ],
)
def test_only_times_that_stay_ahead_are_a_gap(starts, missing):
    found, warning = missing_before(starts)
    assert (found, bool(warning)) == (missing, any(missing))


def test_a_jump_that_is_longer_than_the_file_is_no_gap_and_is_reported():
    found, warning = missing_before([0, 1001, 1002, 3, 4])
    assert found == [0] * 5
    assert "jump by 1,000.00 s" in warning


def test_a_flac_whose_frames_are_numbered_wrongly_gains_no_silence():
    assert missing_before([0, 40, 80, 120], is_flac=True)[0] == [0] * 4
