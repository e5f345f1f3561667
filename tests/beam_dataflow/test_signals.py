"""``frames_from_array`` tells an array with channels first from one with wide samples."""

import numpy as np
import pytest

import beam_dataflow as df


@pytest.mark.parametrize("channels", [1, 2, 64])
def test_channels_first_are_refused_and_both_remedies_work(channels):
    array = np.zeros((channels, 16_000), np.float32)
    with pytest.raises(ValueError, match=r"channels first\. Give array\.T"):
        df.frames_from_array(array, 16_000)
    assert df.frames_from_array(array.T, 16_000)[-1].end_time == 1000
    assert df.frames_from_array(array[:, None], 1000)[-1].end_time == channels


@pytest.mark.parametrize(
    ("shape", "rate", "end"),
    [((2, 4096), 50, 40), ((3, 384), 30_000, 0.1), ((65, 2048), 1000, 65), ((0, 2048), 8000, 0)],
)
def test_embeddings_and_a_few_samples_of_many_sensors_are_taken(shape, rate, end):
    assert df.frames_from_array(np.zeros(shape), rate)[-1].end_time == end
