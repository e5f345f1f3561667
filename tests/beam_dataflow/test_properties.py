"""What holds for every stream, under every combination of parameters."""

import random
from collections import Counter
from unittest import mock

import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

import beam_dataflow as df
from beam_dataflow.cutting import outcomes
from beam_dataflow.cutting.checker import Checker
from beam_dataflow.cutting.closing import rule_for
from beam_dataflow.cutting.cutter import Cutter
from beam_dataflow.cutting.frame_columns import NO_FRAMES
from beam_dataflow.cutting.joining import join
from beam_dataflow.settings import Settings
from beam_dataflow.streaming import pending
from beam_dataflow.streaming.next_batch import NextBatch
from beam_dataflow.testing.matching import differences
from beam_dataflow.testing.shuffling import deliveries
from beam_dataflow.transforms.state import stream_state
from tests.simulation import Simulation
from tests.streams import in_blocks, live_twin_of, random_frames, random_settings, twin_of

randoms = st.randoms(use_true_random=True)


def twin(frames, settings, function=twin_of):
    errors = []
    batches = function(frames, **settings, on_error=lambda _, e: errors.append(str(e)))
    return batches, Counter(error.split(": ", 1)[1] for error in errors)


def assert_same(actual, expected):
    assert not differences(expected, actual)
    assert actual == expected


def live(rng, frames, settings):
    """A script for a simulation, and the simulation. State is small, so all bags get used."""
    disorder = rng.choice([0, 5, 50, 1000])
    script = list(deliveries(frames, rng.random(), disorder, rng.choice([1, 4, 50])))
    if rng.random() < 0.5:
        lag = rng.choice([20, 300]) * 1000
        script = [(sent, None if after is None else after - lag) for sent, after in script]
    return script, Simulation(**settings)


def small_state(rng):
    entries, size = rng.choice([(1, 0), (3, 2000), (32, 50_000)])
    return (
        mock.patch.multiple(stream_state, HEAD_ENTRIES=entries, HEAD_BYTES=size),
        mock.patch.object(pending, "SMALLEST_PORTION", 1),
    )


def values(frames):
    """The values in frames' data, leaving out padding."""
    arrays = [
        np.asarray(f.data["x"] if isinstance(f.data, dict) else f.data)
        for f in frames
        if not f.is_marker
    ]
    return sorted(int(value) for array in arrays for value in array.flat if value)


@given(randoms)
def test_any_order_and_repetition_gives_the_same_batches(rng):
    settings = random_settings(rng)
    frames = random_frames(rng, settings, faults=rng.choice([False, "any"]))
    again = frames + rng.choices(frames, k=5)
    rng.shuffle(again)
    assert_same(twin(again, settings)[0], twin(frames, settings)[0])


@given(randoms)
def test_cutting_block_after_block_agrees_with_the_twin(rng):
    settings = random_settings(rng)
    frames = random_frames(rng, settings)
    frames.sort(key=lambda f: (f.start_time, f.end_time, f.seq))
    rules, cuts = Settings(**settings), []
    cutter = Cutter(rule_for(rules))
    for each in in_blocks(rng, frames):
        checked, _ = Checker(rules, copies=False).check("s", each, 0, each.meta)
        cuts += [cut for outcome in cutter.cut(checked, is_all=False) for cut in outcome.cuts]
    cuts += [cut for outcome in cutter.cut(NO_FRAMES) for cut in outcome.cuts]
    lazily = [join(cut, rules) for cut in cuts]
    assert_same(lazily, twin(frames, settings)[0])


@given(randoms)
@example(random.Random(12441847509))  # Markers come in the pause after a batch that has left.
def test_streaming_gives_what_bounded_input_gives(rng):
    settings = random_settings(rng)
    frames = random_frames(rng, settings, most=80, faults=rng.random() < 0.3)
    script, simulation = live(rng, frames, settings)
    first, second = small_state(rng)
    with first, second:
        simulation.play(script)
    batches, errors = twin(frames, settings, live_twin_of)
    assert_same(simulation.batches, batches)
    assert Counter(str(error).split(": ", 1)[1] for _, error in simulation.errors) == errors
    assert simulation.is_forgotten


@given(randoms)
@example(random.Random(1308258550))  # A frame revives a window that had only carried frames.
@example(random.Random(171))  # The last gap is filled in a remainder that is dropped.
def test_the_summary_of_the_next_batch_never_delays_a_batch(rng):
    settings = random_settings(rng)
    frames = random_frames(rng, settings, most=60)
    script, simulation = live(rng, frames, settings)
    always_cuts = Simulation(**settings)
    first, second = small_state(rng)
    with first, second:
        for delivery in script:
            simulation.play([delivery])
            with mock.patch.object(NextBatch, "absorb", return_value=False):
                always_cuts.play([delivery])
            assert len(simulation.batches) == len(always_cuts.batches)


@given(randoms)
def test_every_frame_is_accounted_for_under_any_watermark(rng):
    settings = random_settings(rng)
    frames = random_frames(rng, settings, faults=rng.choice([False, "any"]))
    frames += rng.choices(frames, k=5)
    rng.shuffle(frames)
    simulation = Simulation(**settings)
    first, second = small_state(rng)
    with first, second:
        for frame in frames:
            simulation.send(frame)
            if rng.random() < 0.2:
                simulation.advance(frame.start_time)
        simulation.finish()
    counts = simulation.counts
    assert counts[outcomes.FRAMES_IN] == len(frames)
    assert len(frames) + counts[outcomes.EXTRA_PIECES] == sum(counts[n] for n in outcomes.FATES)
    assert counts[outcomes.REJECTED] == len(simulation.errors)
    assert counts[outcomes.BATCHES_OUT] + counts[outcomes.MARKERS_OUT] == len(simulation.batches)
    assert simulation.is_forgotten


@given(randoms)
def test_every_sample_is_kept_and_only_hop_repeats_one(rng):
    settings = random_settings(rng) | {"drop_remainder": False}
    settings.pop("resample_to", None)
    frames = random_frames(rng, settings)
    rejected = []
    batches = twin_of(frames, **settings, on_error=lambda frame, _: rejected.append(frame))
    kept = values(batches + rejected)
    assert (sorted(set(kept)) if settings.keys() & {"hop", "slide_stride"} else kept) == values(
        frames
    )


@given(randoms)
def test_batches_keep_to_their_limits(rng):
    given = random_settings(rng)
    settings, frames = Settings(**given), random_frames(rng, given)
    for batch in twin(frames, given)[0]:
        if batch.is_marker:
            continue
        arrays = list(batch.data.values()) if isinstance(batch.data, dict) else [batch.data]
        assert all(a.flags.writeable and a.flags.c_contiguous for a in arrays)
        assert sum(a.nbytes for a in arrays) <= settings.max_batch_bytes
        items = arrays[0].shape[max(settings.batch_dim, 0)]
        assert items == (
            settings.fixed_items or settings.padding * settings.batch_size or batch.lengths.sum()
        )
        assert len(batch.spans) == len(batch.lengths) == len(batch.metas)
        if settings.pad_to and not any(isinstance(each, df.Batch) for each in frames):
            assert batch.mask.sum() == batch.lengths.sum()
        if settings.batch_size:
            assert items <= settings.batch_size
        elif settings.by_segment:
            assert batch.end_time - batch.start_time <= (settings.max_duration or np.inf)
        else:
            assert (batch.spans[:, 0] - batch.start_time < settings.time_window).all()


@given(
    rate=st.sampled_from([8000, 11025, 16000, 22050, 44100, 48000, 192000]),
    window=st.sampled_from([7, 25, 200]),
    frame_duration=st.sampled_from([1, 13, 20, 1000]),
    start=st.sampled_from([0, -1400, 1_700_000_000_600]),
    hop=st.sampled_from([None, 3]),
)
def test_split_puts_each_sample_in_the_window_where_it_starts(
    rate, window, frame_duration, start, hop
):
    samples = np.arange(rate // 4)
    frames = df.frames_from_array(samples, rate, frame_duration, start_time=start)
    batches = df.time_batch(frames, window, 0, straddle="split", hop=hop)
    step = hop or window
    for number, batch in enumerate(batches):
        begin = (start // step + number) * step - start
        # In units of 1/rate ms, so that these are integers.
        times = samples * 1000
        inside = (times >= begin * rate) & (times < (begin + window) * rate)
        if rate in (11025, 192000):
            # Some samples start within the microsecond before an edge, and so count as on it.
            assert len(np.setxor1d(batch.data, samples[inside])) <= 2
        else:
            assert np.array_equal(batch.data, samples[inside])
    assert batches[-1].data[-1] == samples[-1]
