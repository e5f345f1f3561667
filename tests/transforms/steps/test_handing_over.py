"""A bounded stream gives the same batches wherever its sections end. The engine is FnApiRunner."""

import random

import apache_beam as beam
import numpy as np
import pytest

import beam_dataflow as df
from beam_dataflow.cutting import grid
from beam_dataflow.transforms.steps import bounded
from tests.beam_dataflow.test_against_reference import (
    any_parameters,
    as_output,
    frames_or_blocks,
    short_stream,
)
from tests.beam_dataflow.test_fill_gaps import filling
from tests.engines import FN_API, Sink

#: With one worker, such a stream would not be grouped in sections.
TWO_WORKERS = "--direct_num_workers=2"


def remembering(rng):
    """Parameters under which a window depends on earlier ones, and sections are used."""
    while True:
        parameters = filling(rng, any_parameters)
        if "resample_to" in parameters and rng.random() < 0.3:
            del parameters["fill_gaps"]
        settings = df.TimeBatch(**parameters).settings()
        if settings.remembers and not (settings.hop or settings.overhangs):
            return parameters


def with_empty_cells(rng):
    times = sorted(rng.sample(range(200), rng.randint(1, 25)))
    flags = [0] * 12 + [df.FlowFlag.SEG]
    return [
        df.Frame(
            np.array([rng.choice([t, np.nan]) for _ in "xy"], float), t, flags=rng.choice(flags)
        )
        for t in times
    ]


def described(elements):
    return sorted((key, repr(as_output(batch, {}))) for key, batch in elements)


def assert_as_whole_streams(rng, streams, parameters, folder):
    elements = [(key, each) for key, own in streams.items() for each in frames_or_blocks(rng, own)]
    good, bad, errors = Sink(folder / "good"), Sink(folder / "bad"), []
    with FN_API.pipeline(TWO_WORKERS) as p:
        cut = df.TimeBatch(**parameters).with_exception_handling()
        batches, rejected = p | beam.Create(elements) | cut
        batches | "Good" >> good.write()
        rejected | "Bad" >> bad.write()
    expected = df.time_batch(elements, **parameters, on_error=lambda *e: errors.append(e))
    assert described(good.elements()) == described(expected)
    assert len(bad.elements()) == len(errors)


@pytest.mark.parametrize("seed", range(12))
def test_streams_with_flags_silences_and_bad_frames(seed, monkeypatch, tmp_path):
    rng = random.Random(seed)
    monkeypatch.setattr(grid, "SECTION_TIME", rng.choice([1, 25_000]))
    parameters = remembering(rng)
    streams = {key: short_stream(rng, parameters) for key in range(40)}
    assert_as_whole_streams(rng, streams, parameters, tmp_path)


@pytest.mark.parametrize("fill_gaps", [None, 45])
@pytest.mark.parametrize("interpolation", ["linear", "previous"])
def test_a_columns_last_value_may_lie_many_sections_back(
    fill_gaps, interpolation, monkeypatch, tmp_path
):
    rng = random.Random(1)
    monkeypatch.setattr(grid, "SECTION_TIME", 1)
    parameters = {"time_window": 10, "resample_to": 5, "offset": 3}
    parameters |= {"fill_gaps": fill_gaps, "interpolation": interpolation}
    streams = {key: with_empty_cells(rng) for key in range(40)}
    assert_as_whole_streams(rng, streams, parameters, tmp_path)


def test_a_long_stream_is_cut_in_many_groups(monkeypatch, sink):
    groups, cut_group = set(), bounded.cut_group
    monkeypatch.setattr(bounded, "cut_group", lambda a, *r: groups.add(a) or cut_group(a, *r))
    with FN_API.pipeline(TWO_WORKERS) as p:
        frames = p | beam.Create([df.Frame(1.0, 39_999), df.Frame(2.0, 0)])
        frames | df.TimeBatch(1000, fill_gaps=60_000) | sink.write()
    assert (len(sink.elements()), len(groups)) == (40, 10)
