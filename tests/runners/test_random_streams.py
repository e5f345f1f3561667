"""Random streams in every mode give the twin's batches on every engine.

Engines start slowly, so each pipeline has many modes, and each mode many streams.
"""

import random
from collections import Counter, defaultdict
from typing import Any

import apache_beam as beam
import pytest

import beam_dataflow as df
from beam_dataflow.cutting import outcomes
from beam_dataflow.testing import ShuffledTestStream
from beam_dataflow.testing.matching import differences
from tests import engines
from tests.streams import in_blocks, live_twin_of, random_frames, transform_of, twin_of

SPLIT = {"batch_dim": 0, "straddle": "split"}
MODES = [
    {"time_window": 10, "batch_dim": -1, "resample_to": 4},
    {"time_window": 10, "drop_remainder": True, "max_delay": 15, "offset": -3, **SPLIT},
    {"time_window": 10, "hop": 4, "offset": 3, "pad_to": 8, **SPLIT},
    {"time_window": 25, "batch_dim": 1, "max_overlap": 1, "max_batch_bytes": 200},
    {"time_window": 10, "batch_dim": -1, "align": "stream", "drop_remainder": True},
    {"time_window": 10, "align": "stream", "hop": 3, "max_delay": 3, **SPLIT},
    {"time_window": -1, "batch_dim": 0},
    {"time_window": -1, "batch_dim": 1, "max_gap": 5, "max_duration": 30},
    {"batch_size": 5, "batch_dim": 0, "slide_stride": 3, "timeout": 20, "padding": True},
]
STREAMS = 20
pytestmark = pytest.mark.filterwarnings("ignore:TimeBatch on unbounded")


def random_input(seed, faults):
    """``((mode, stream), frame)`` elements, shuffled."""
    rng = random.Random(seed)
    elements = [
        ((mode, stream), frame)
        for mode, settings in enumerate(MODES)
        for stream in range(STREAMS)
        for frame in random_frames(rng, settings, faults=stream % 4 == 0 and faults)
    ]
    rng.shuffle(elements)
    return elements


def with_blocks(elements):
    """Puts the frames of some streams into blocks."""
    streams = defaultdict(list)
    for key, frame in elements:
        streams[key].append(frame)
    rng = random.Random(0)
    return [
        (k, each)
        for k, frames in streams.items()
        for each in (in_blocks(rng, frames) if k[1] % 4 == 1 else frames)
    ]


def mode_of(element, _):
    return element[0][0]


def by_clock(settings):
    return settings.get("time_window", 0) > 0 and settings.get("align") != "stream"


def ungroup(element):
    return [(element[0], batch) for batch in element[1]]


def run_and_check(engine, source, elements, folder, streaming, num_shards=None):
    direct, grouped, rejected = (engines.Sink(folder / name) for name in "dgr")
    # This engine drops what a timer released in a later grouping, and loses counts.
    complete = engine is not engines.BUNDLE_BASED
    pipeline = engine.pipeline(streaming=streaming)
    parts = pipeline | source | beam.Partition(mode_of, len(MODES))
    for mode, settings in enumerate(MODES):
        parts[mode].element_type = beam.typehints.Tuple[Any, df.Frame]
        batches, bad = (
            parts[mode]
            | f"Mode{mode}"
            >> transform_of(**settings, num_shards=num_shards).with_exception_handling()
        )
        batches | f"Direct{mode}" >> direct.write()
        bad | f"Rejected{mode}" >> rejected.write()
        if complete:
            if not by_clock(settings):
                batches |= f"Rewindow{mode}" >> beam.WindowInto(beam.window.FixedWindows(0.01))
            groups = batches | f"Group{mode}" >> beam.GroupByKey()
            groups | f"Ungroup{mode}" >> beam.FlatMap(ungroup) | f"Write{mode}" >> grouped.write()
    result = pipeline.run()
    result.wait_until_finish()

    expected, errors = [], []
    for mode, settings in enumerate(MODES):
        mine = [element for element in elements if element[0][0] == mode]
        twin = live_twin_of if streaming else twin_of
        expected += twin(mine, **settings, on_error=lambda *error: errors.append(error))
    assert len(expected) > 500
    assert len(errors) > 20
    assert not differences(expected, direct.elements())
    check_windows_and_stamps(direct.records(), streaming)
    letters = rejected.elements()
    assert Counter(record[:2] for _, record in letters) == Counter(
        (type(error), str(error)) for _, error in errors
    )
    assert not differences([element for element, _ in errors], [element for element, _ in letters])
    if complete:
        assert not differences(expected, grouped.elements())
        markers = sum(batch.is_marker for _, batch in expected)
        engines.assert_counts(
            engine,
            result,
            frames_in=len(elements),
            frames_rejected=len(errors),
            batches_out=len(expected) - markers,
            markers_out=markers,
        )
        if engine.name != "Prism":
            counts = Counter(engines.counters(result))
            fates = sum(counts[name] for name in outcomes.FATES)
            assert fates == len(elements) + counts[outcomes.EXTRA_PIECES]


def check_windows_and_stamps(records, streaming):
    for ((mode, _), batch), stamp, window, _ in records:
        settings = MODES[mode]
        if by_clock(settings):
            start, end = window
            assert end - start == settings["time_window"]
            step = settings.get("hop", settings["time_window"])
            assert (start - settings.get("offset", 0)) % step == 0
            assert end - 1 <= stamp < end
            assert batch.is_marker or start <= batch.start_time < end
        else:
            assert window is None
            assert stamp >= batch.end_time - 1
            assert streaming or stamp <= batch.end_time


def test_bounded_input(engine, tmp_path):
    elements = random_input(seed=1, faults="any")
    elements += elements[:50]
    run_and_check(engine, beam.Create(with_blocks(elements)), elements, tmp_path, streaming=False)


def test_unbounded_input(live_engine, num_shards, tmp_path):
    elements = random_input(seed=2, faults=True)
    source = ShuffledTestStream(elements, seed=3, disorder=20, bundle_size=200)
    run_and_check(live_engine, source, elements, tmp_path, streaming=True, num_shards=num_shards)


@pytest.mark.runners
def test_bounded_input_that_is_streamed(num_shards, tmp_path):
    elements = random_input(seed=4, faults=True)
    run_and_check(engines.FN_API, beam.Create(elements), elements, tmp_path, True, num_shards)
