"""``RunModel(context=True)``, on FnApiRunner."""

import random

import apache_beam as beam
import pytest
from apache_beam.ml.inference.base import ModelHandler

import beam_dataflow as df
from tests.engines import FN_API
from tests.streams import EOS, frame, marker

FRAMES = [(key, frame(t, t + 5, [t], meta={"of": key})) for key in "abc" for t in range(0, 20, 5)]


def describe(*arguments):
    """It checks the order of its arguments, and then spoils what it was given."""
    has_state = isinstance(arguments[-1][0], dict)
    datas, *masks, elements = arguments[: len(arguments) - has_state]
    assert all(mask.all() for mask in masks)
    results = []
    for data, (key, batch) in zip(datas, elements, strict=True):
        assert data.tolist() == batch.data.tolist()
        results.append(f"{key} {batch.meta.pop('of')} {batch.start_time} {len(masks)}")
        batch.data[...], batch.start_time = -1, -1
    return (results, arguments[-1]) if has_state else results


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("collate", [False, True])
@pytest.mark.parametrize("options", [{}, {"batch_size": 4}, {"state": dict}], ids=str)
def test_the_function_gets_each_batch_with_its_key(options, collate, streaming, sink):
    elements = random.Random(0).sample([*FRAMES, ("a", marker(99, EOS))], len(FRAMES) + 1)
    with FN_API.pipeline(streaming=streaming) as p:
        model = df.RunModel(describe, context=True, collate=collate, **options)
        p | beam.Create(elements) | df.TimeBatch(10, 0) | model | sink.write()
    found = [(r.data, key, r.start_time, r.meta) for key, r in sink.elements() if not r.is_marker]
    assert sorted(found) == [
        (f"{key} {key} {t} {int(collate)}", key, t, {"of": key}) for key in "abc" for t in (0, 10)
    ]


@pytest.mark.parametrize("options", [{}, {"state": dict}], ids=str)
def test_bare_batches_come_bare_and_a_failed_one_is_set_aside_alone(options, sink):
    def starts(_, batches, *states):
        results = [10 // batch.start_time for batch in batches]
        return (results, *states) if states else results

    with FN_API.pipeline() as p:
        model = df.RunModel(starts, context=True, **options).with_exception_handling()
        results, letters = p | beam.Create([frame(5), frame(0), frame(2)]) | model
        both = (
            results | beam.Map(lambda r: r.data),
            letters | beam.MapTuple(lambda f, _: -f.data[0]),
        )
        both | beam.Flatten() | sink.write()
    assert sorted(sink.elements()) == [0, 2, 5]


def test_a_handler_is_refused():
    with pytest.raises(TypeError, match="context needs a callable"):
        df.RunModel(ModelHandler(), context=True)
