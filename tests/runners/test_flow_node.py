"""A node pairs the same batches on every engine, bounded and streaming."""

import random
from collections import defaultdict
from typing import Any

import apache_beam as beam
import numpy as np

import beam_dataflow as df
from beam_dataflow.testing import ShuffledTestStream
from beam_dataflow.testing.matching import differences
from tests import engines
from tests.nodes import node
from tests.streams import live_twin_of, twin_of

SPLIT = {"batch_dim": 0, "straddle": "split"}
#: The parameters of input 0, which has audio, and of input 1, which has video.
MODES = [
    ({"time_window": 40, **SPLIT}, {"time_window": 40, "max_delay": 10}),
    ({"time_window": 40, "hop": 20, **SPLIT}, {"time_window": 40, "hop": 20, "pad_to": 5}),
    ({"time_window": 40, "align": "stream", **SPLIT}, {"time_window": 40, "align": "stream"}),
    ({"time_window": -1, "batch_dim": 0}, {"time_window": -1}),
    ({"time_window": 8, **SPLIT}, None),
]


def summary(audio, video):
    return np.array([audio.sum(), video.sum()]), np.array([audio.size, video.size])


def random_input(seed):
    """``((mode, stream), frame)`` elements. A frame's meta is the number of its input."""
    rng, elements = random.Random(seed), []
    for key in [(mode, stream) for mode in range(len(MODES)) for stream in range(8)]:
        begin, length = rng.choice([0, -80, 1_700_000_000_000]), rng.choice([120, 200, 360])
        flagged = {begin + 8 * rng.randrange(1, length // 8) for _ in range(3)}
        # The video may stop early, and may end a segment late.
        for input, period, end in (0, 4, length), (1, 8, length - rng.choice([0, 0, 48])):
            late = input * rng.choice([0, 0, 8])
            for start in range(begin, begin + end, period):
                flags = df.FlowFlag.SEG if start + period - late in flagged else 0
                data = np.array([rng.randrange(1000), 1])
                elements.append(
                    (key, df.Frame(data, start, start + period, flags=flags, meta=input))
                )
            for flags in (df.FlowFlag.SEG, df.FlowFlag.EOS):
                elements.append((key, df.Frame(None, begin + 500, flags=flags, meta=input)))
    rng.shuffle(elements)
    return elements


def part_of(element, _):
    (mode, _), frame = element
    return 2 * mode + frame.meta


def without_meta(element):
    key, f = element
    return key, df.Frame(f.data, f.start_time, f.end_time, flags=f.flags)


def expectation(elements, twin):
    """Each output, and the batches without a partner, worked out from the twin's batches."""
    outputs, alone = ([], []), []
    for mode, inputs in enumerate(MODES):
        slots, markers = defaultdict(lambda: ([], [])), []
        for input, settings in enumerate(inputs):
            mine = [without_meta(e) for e in elements if part_of(e, 0) == 2 * mode + input]
            for key, batch in twin(mine, **settings) if settings else mine:
                step = settings.get("hop", 40) if mode < 2 else 1
                if not batch.is_marker:
                    slots[key, batch.start_time // step][input].append(batch)
                elif (key, batch) not in markers:
                    markers.append((key, batch))
        for (key, _), (audio, video) in slots.items():
            for a, v in zip(audio, video, strict=False):
                for output, data in zip(outputs, summary(a.data, v.data), strict=True):
                    flags = a.flags | v.flags
                    output.append((key, df.Frame(data, a.start_time, a.end_time, flags=flags)))
            alone += [(key, batch) for batch in audio[len(video) :] + video[len(audio) :]]
        for output in outputs:
            output += markers
    return outputs, alone


def ungroup(element):
    return [(element[0], result) for result in element[1]]


def run_and_check(engine, source, elements, folder, streaming, num_shards=None):
    sums, sizes, rejected = (engines.Sink(folder / name) for name in "abr")
    pipeline = engine.pipeline(streaming=streaming)
    parts = pipeline | source | beam.Partition(part_of, 2 * len(MODES))
    for mode, inputs in enumerate(MODES):
        plain = beam.Map(without_meta).with_output_types(tuple[Any, df.Frame])
        both = tuple(parts[n] | f"Plain{n}" >> plain for n in (2 * mode, 2 * mode + 1))
        transform = node(
            summary, inputs[0] | {"num_shards": num_shards}, inputs[1], outputs=2
        ).with_exception_handling()
        (first, second), bad = both | f"Node{mode}" >> transform
        if engine is not engines.BUNDLE_BASED and mode < 2:
            second |= f"Group{mode}" >> beam.GroupByKey()
            second |= f"Ungroup{mode}" >> beam.FlatMap(ungroup)
        for name, (pcoll, sink) in enumerate([(first, sums), (second, sizes), (bad, rejected)]):
            pcoll | f"Write{mode}.{name}" >> sink.write()
    result = pipeline.run()
    result.wait_until_finish()

    outputs, alone = expectation(elements, live_twin_of if streaming else twin_of)
    assert len(outputs[0]) > 300
    assert len(alone) > 20
    assert not differences(outputs[0], sums.elements())
    assert not differences(outputs[1], sizes.elements())
    assert not differences(alone, [element for element, _ in rejected.elements()])
    assert {failure[0] for _, failure in rejected.elements()} == {df.UnpairedError}
    for ((mode, _), _), _, window, _ in sums.records():
        assert (window[1] - window[0] == 40) if mode < 2 else window is None
    if engine is not engines.BUNDLE_BASED:
        calls = sum(not frame.is_marker for _, frame in outputs[0])
        engines.assert_counts(engine, result, function_calls=calls, batches_unpaired=len(alone))


def test_bounded_input(engine, tmp_path):
    elements = random_input(seed=1)
    run_and_check(engine, beam.Create(elements), elements, tmp_path, streaming=False)


def test_unbounded_input(live_engine, num_shards, tmp_path):
    elements = random_input(seed=2)
    source = ShuffledTestStream(elements, seed=3, disorder=30, bundle_size=300)
    run_and_check(live_engine, source, elements, tmp_path, streaming=True, num_shards=num_shards)
