"""Tensors that numpy cannot take from PyTorch go through every later step, on FnApiRunner."""

import apache_beam as beam
import numpy as np
import pytest

import beam_dataflow as df
from beam_dataflow.testing import equal_to_batches
from tests.engines import FN_API

pytestmark = pytest.mark.speech

FRAMES = [("a", df.Frame([n / 2], n * 100, n * 100 + 100)) for n in (2, 0, 3, 1)]


def with_gradients(windows):
    import torch

    return torch.tensor(np.float32(windows)).sum(1, True) * torch.ones(1, requires_grad=True)


def in_bfloat16(windows):
    return with_gradients(windows).detach().bfloat16()


def in_lists(windows):
    return [list(row) for row in with_gradients(windows)]


@pytest.fixture(params=[with_gradients, in_bfloat16, in_lists])
def after_the_model(request, sink):
    """What a step makes of the sums of two windows, which are 0.5 and 2.5."""

    def run(step):
        with FN_API.pipeline() as pipeline:
            windows = pipeline | beam.Create(FRAMES) | "Windows" >> df.TimeBatch(200, 0)
            windows | "Sums" >> df.RunModel(request.param) | step | sink.write()
        return sink.elements()

    return run


def test_they_become_flat_rows(after_the_model):
    rows = after_the_model(df.ToRows(outputs={"sum": float}))
    assert sorted(row["sum"] for row in rows) == [0.5, 2.5]


def test_they_become_rows_of_arrays(after_the_model):
    assert sorted(after_the_model(df.ToRows() | beam.Map(lambda row: row.data))) == [[0.5], [2.5]]


def test_they_are_collected(after_the_model):
    [(_, results)] = after_the_model(df.Collect())
    assert [result.data[0].item() for result in results] == [0.5, 2.5]


def test_they_are_batched_again(after_the_model):
    [(_, batch)] = after_the_model(df.TimeBatch(1000, 0))
    assert (batch.data.dtype, batch.data.tolist()) == (np.float32, [0.5, 2.5])


def test_they_are_collated_for_another_model(after_the_model):
    results = after_the_model(df.RunModel(lambda data, mask: data[:, 0] * 2, collate=True))
    assert sorted(result.data for _, result in results) == [1, 5]


def test_the_matcher_names_the_value_that_differs():
    [got], [wanted] = in_bfloat16([[0.5]]), np.float32([[1.5]])
    with pytest.raises(Exception, match=r"first at \[0\]: 0.5, expected 1.5"):
        equal_to_batches([df.Frame(wanted, 0)])([df.Frame(got, 0)])


@pytest.mark.parametrize("make", [with_gradients, in_bfloat16])
@pytest.mark.parametrize("count", [2, 200])
def test_they_are_cut_as_a_block_or_a_signal_without_a_runner(make, count):
    rows = [[float(n)] for n in range(count)]
    block = df.FrameBlock(make(rows), np.arange(count), np.arange(count) + 1)
    for frames in ([block], df.frames_from_array(make(rows), 1000)):
        batches = df.time_batch(frames, 1000, 0)
        assert [batch.data.ravel().tolist() for batch in batches] == [list(range(count))]
    straddling = df.FrameBlock(make(rows), np.arange(count) * 3, np.arange(count) * 3 + 3)
    batches = df.time_batch([straddling], 10, 0, straddle="split")
    assert np.concatenate([batch.data for batch in batches]).tolist() == list(range(count))
