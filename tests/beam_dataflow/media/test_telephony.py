"""A file without a header is read by its extension. FFmpeg writes them, libsndfile reads most."""

import numpy as np
import pytest

from beam_dataflow.media.storage import Undecodable
from tests.audio_samples import encoded
from tests.beam_dataflow.media.test_decoding import read, tone
from tests.media_samples import coded

RATES = {"": 8000, "12": 12_000, "16": 16_000, "24": 24_000, "32": 32_000, "44": 44_100}
RATES |= {"48": 48_000, "96": 96_000, "192": 192_000}


@pytest.mark.parametrize(
    ("extension", "format", "rate"),
    [
        *[(extension, "mulaw", 8000) for extension in ("ulaw", "ULW", "ul", "mu")],
        *[(extension, "alaw", 8000) for extension in ("alaw", "alw", "al")],
        *[(f"sln{name}", "s16le", rate) for name, rate in RATES.items()],
    ],
)
def test_the_extension_tells_the_coding_and_the_rate(extension, format, rate):
    data = coded(tone(rate), format, f"pcm_{format}", rate)
    samples, loss = read(data, name=f"call.{extension}", sample_rate=8000)
    assert (len(samples), loss) == (16_000, None)
    np.testing.assert_allclose(samples[400:-400], tone(8000)[400:-400], atol=0.02)


def test_g722_is_read():
    samples, loss = read(coded(tone(16_000), "g722", "g722"), name="call.g722")
    assert (len(samples), loss) == (32_000, None)
    assert np.abs(np.fft.rfft(samples[:16_000])).argmax() == 440


def test_gsm_is_read():
    data = encoded(tone(8000), 8000, format="RAW", subtype="GSM610")
    samples, loss = read(data, name="call.gsm")
    assert (len(samples), loss) == (16_000, None)
    assert np.abs(np.fft.rfft(samples[:8000])).argmax() == 440


def test_a_header_counts_for_more_than_the_extension():
    samples, _ = read(encoded(tone(8000), 8000, format="WAV", subtype="FLOAT"), name="call.ulaw")
    np.testing.assert_array_equal(samples, tone(8000))


@pytest.mark.parametrize("name", ["call.raw", "call.pcm"])
def test_an_extension_that_names_no_one_format_is_not_guessed_at(name):
    with pytest.raises(Undecodable):
        read(coded(tone(8000), "s16le", "pcm_s16le", 8000), name=name)
