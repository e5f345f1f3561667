"""Sound keeps the file's times after a gap, and wrong times make no gap."""

from pathlib import Path

import numpy as np
import pytest

from beam_dataflow.media.gaps import Gaps
from tests.beam_dataflow.media.test_decoding import SPEECH, read, tone
from tests.media_samples import coded, write_with_gaps

#: Eight frames of AAC, or 512 ms.
LEVEL = np.full(8192, 0.5, np.float32)


def test_each_gap_keeps_its_length_from_whatever_sample_it_is_read(tmp_path):
    path = write_with_gaps(tmp_path / "a.mkv", {0: LEVEL, 16_000: -LEVEL, 48_000: LEVEL})
    wanted = np.full(56_192, np.nan, np.float32)
    wanted[:8192], wanted[16_000:24_192], wanted[48_000:] = LEVEL, -LEVEL, LEVEL
    for start in (0, 12_000, 20_000):
        samples, loss = read(Path(path).read_bytes(), start)
        np.testing.assert_array_equal(samples, wanted[start:], strict=True)
        assert loss.startswith("0.49 s of its sound are missing after 0.51 s; 1.49 s")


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
def test_a_joined_file_of_a_higher_rate_has_no_gap(format, codec):
    data = b"".join(coded(tone(rate), format, codec, rate) for rate in (32_000, 48_000))
    samples, loss = read(data)
    assert len(samples) == pytest.approx(4 * 32_000, abs=4096)
    assert loss is None


def test_large_packets_of_aac_in_an_avi_are_no_gaps():
    samples, loss = read(coded(SPEECH, "avi", "aac", 8000))
    assert (len(samples), loss) == (pytest.approx(len(SPEECH), abs=2048), None)


def missing_before(starts, length=100, is_flac=False):
    """For frames of one second, up to one whose place is not known."""
    found, losses = [], []
    gaps = Gaps(length, losses.append, is_flac=is_flac)
    for start, after in zip(starts, [*starts[1:], None], strict=True):
        if not gaps.add(start, 1, after, after_loss=False):
            break
        found.append(gaps.missing)
    return found, "".join(losses)


@pytest.mark.parametrize(
    ("starts", "missing"),
    [
        pytest.param([5, 6, 9, 10], [0, 0, 2, 2], id="a gap"),
        pytest.param([0, 2, 4, 6, 7], [0, 1, 2, 3, 3], id="a gap before each"),
        pytest.param([0, 1.05, 1.95, 3], [0, 0, 0, 0], id="wobble"),
        pytest.param([0, 50, 2, 3], [0, 0, 0, 0], id="one time too high"),
        pytest.param([0, 1, 2, 50], [0, 0, 0, 0], id="the last time too high"),
        pytest.param([7, 0, 9, 10], [0, 0, 0, 0], id="one time too low"),
        pytest.param([0, None, 2, None], [0, 0, 0, 0], id="no times"),
        pytest.param([0, 1, 0, 1, 5, 6], [0, 0, 0, 0, 3, 3], id="a gap in a joined file"),
    ],
)
def test_only_times_that_stay_ahead_are_a_gap(starts, missing):
    found, loss = missing_before(starts)
    assert (found, bool(loss)) == (missing, any(missing))


def test_a_clock_that_drifts_keeps_its_times_and_is_no_loss():
    assert missing_before([0, 1.0625, 2.125, 3.125]) == ([0, 0, 0.125, 0.125], "")


def test_a_jump_that_is_longer_than_the_file_ends_the_reading():
    found, loss = missing_before([0, 1001, 1002, 3, 4])
    assert (found, loss) == ([0], "its times jump by more than its length after 1.00 s")


def test_a_flac_has_a_gap_before_its_last_frame_if_its_length_agrees():
    found, loss = missing_before([0, 1, 5], length=6, is_flac=True)
    assert (found, loss) == ([0, 0, 3], "3.00 s of its sound are missing after 2.00 s")


def test_a_flac_whose_frames_are_numbered_wrongly_has_no_gap():
    assert missing_before([0, 40, 80, 120], is_flac=True)[0] == [0] * 4
