"""``collate`` on bounded input takes batches of like length. The engine is FnApiRunner."""

import apache_beam as beam
import numpy as np
import pytest
from apache_beam.utils.windowed_value import create

import beam_dataflow as df
from beam_dataflow.transforms.model import sorting
from beam_dataflow.transforms.steps.windowing import GLOBAL
from tests.engines import FN_API
from tests.streams import EOS, frame, marker

LENGTHS = np.random.default_rng(0).lognormal(5, 0.9, 200).astype(int) + 1
UTTERANCES = [(n, frame(0, 10, np.ones(length))) for n, length in enumerate(LENGTHS)]


def own_and_padded(data, mask):
    return [(int(row.sum()), data.shape[1], len(data)) for row in data]


def test_three_quarters_of_the_samples_in_calls_of_eight_are_real(sink):
    with FN_API.pipeline() as p:
        model = df.RunModel(own_and_padded, batch_size=8, collate=True)
        p | beam.Create(UTTERANCES) | model | sink.write()
    results = {key: result.data for key, result in sink.elements()}
    assert [results[n][0] for n in range(200)] == LENGTHS.tolist()
    assert {size for _, _, size in results.values()} == {8}
    assert LENGTHS.sum() / sum(padded for _, padded, _ in results.values()) > 0.75


def test_each_result_keeps_its_own_window(sink):
    frames = [frame(10 * n + t, data=[n]) for n in range(20) for t in range(1 + n * 7 % 10)]
    with FN_API.pipeline() as p:
        windows = p | beam.Create(frames[::-1]) | df.TimeBatch(10, 0)
        windows | df.RunModel(own_and_padded, batch_size=4, collate=True) | sink.write()
    found = sorted((span, result.start_time) for result, _, span, _ in sink.records())
    assert found == [((10 * n, 10 * n + 10), 10 * n) for n in range(20)]


@pytest.mark.parametrize(("most_bytes", "held"), [(10**9, 64), (20_000, 4)])
def test_the_buffer_is_bounded_and_no_marker_overtakes_its_batches(most_bytes, held, monkeypatch):
    monkeypatch.setattr(sorting, "MOST_BYTES", most_bytes)
    step, end = sorting.SortByLength(2), ("a", marker(9, EOS))
    elements = [("a", frame(0, 1, np.zeros(800)))] * 99
    elements.insert(1, end)
    step.start_bundle()
    first = next(filter(None, (list(step.process(e, create(e, 0, GLOBAL))) for e in elements)))
    assert [each.value for each in first] == [elements[0]] * held + [end]
