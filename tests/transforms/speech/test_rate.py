import numpy as np
import pytest

from beam_dataflow.transforms.speech.rate import Resampler

pytestmark = pytest.mark.speech

RATES = [4000, 8000, 11_025, 16_000, 22_050, 44_100, 44_101, 48_000, 192_000]


def blocks(samples, seed=0):
    return np.split(samples, np.sort(np.random.default_rng(seed).integers(0, len(samples), 40)))


@pytest.mark.parametrize("rate", RATES)
def test_a_stereo_tone_keeps_its_pitch_level_timing_and_length(rate):
    def tone(rate):
        return np.sin(2 * np.pi * 440 * np.arange(2 * rate) / rate).astype(np.float32)

    resampler = Resampler(rate)
    stereo = np.column_stack([tone(rate), np.zeros(2 * rate, np.float32)])
    pieces = [resampler.push(block) for block in blocks(stereo)]
    output = np.concatenate([*pieces, resampler.push(stereo[:0], last=True)])
    assert (output.dtype, output.shape) == (np.float32, (32_000,))
    np.testing.assert_allclose(output[800:-800], tone(16_000)[800:-800] / 2, atol=1e-4)


@pytest.mark.parametrize("rate", RATES)
def test_resuming_after_every_block_gives_the_unbroken_output(rate):
    noise = np.random.default_rng(1).uniform(-1, 1, 3 * rate).astype(np.float32)
    resampler, pieces = Resampler(rate), []
    for block in blocks(noise):
        pieces.append(resampler.push(block))
        state, resampler = resampler.save(), Resampler(rate)
        pieces.append(resampler.restore(state))
    pieces.append(resampler.push(noise[:0], last=True))
    unbroken = Resampler(rate).push(noise, last=True)
    np.testing.assert_allclose(np.concatenate(pieces), unbroken, atol=1e-5)


def test_the_saved_state_does_not_grow():
    resampler = Resampler(44_100)
    for _ in range(600):
        resampler.push(np.zeros(4410, np.float32))
        assert len(resampler.save()["recent_input"]) < 44_100 // 5


def test_samples_that_are_not_float32_are_refused():
    with pytest.raises(TypeError, match="float32 from -1 to 1, not int16"):
        Resampler(16_000).push(np.ones(100, np.int16))


def test_samples_that_are_not_numbers_become_silence():
    samples = np.array([0.5, np.nan, np.inf, -np.inf], np.float32)
    assert Resampler(16_000).push(samples).tolist() == [0.5, 0, 0, 0]
