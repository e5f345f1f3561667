"""Every path gives what the manual says, as the model in ``tests.reference`` works it out."""

import contextlib
import random
from collections import Counter
from unittest import mock

import apache_beam as beam
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import beam_dataflow as df
from beam_dataflow.cutting import bulk, rows
from beam_dataflow.streaming import tails
from beam_dataflow.testing.shuffling import deliveries
from tests import edge_streams
from tests.engines import FN_API, Sink
from tests.nodes import node
from tests.reference import LiveStream, outcome_of
from tests.reference.joining import Output, plain
from tests.reference.terms import micros
from tests.streams import in_blocks, random_frames, random_settings, transform_of, twin_of
from tests.worker import Worker

randoms = st.randoms(use_true_random=True)
with_and_without_shards = pytest.mark.parametrize(
    "shards", [{}, {"num_shards": 2}], ids=["no shards", "shards"]
)


@contextlib.contextmanager
def without_fast_paths():
    with contextlib.ExitStack() as stack:
        for module in (bulk, rows, tails):
            stack.enter_context(mock.patch.object(module, "IS_ON", False))
        yield


@pytest.fixture(autouse=True, scope="module", params=["fast paths", "no fast paths"])
def both_ways(request):
    with without_fast_paths() if request.param == "no fast paths" else contextlib.nullcontext():
        yield


def examples(share):
    """A share of the profile's number of examples."""
    return settings(max_examples=round(settings().max_examples * share))


def any_parameters(rng):
    return edge_streams.edge_settings(rng, random_settings(rng))


def short_stream(rng, parameters):
    if rng.random() < 0.25:
        frames = random_frames(rng, parameters, faults=rng.choice([False, "any"]))
    else:
        frames = edge_streams.edge_frames(rng, parameters)
    if rng.random() < 0.1:
        frames = edge_streams.with_second_tensor(rng, frames, parameters)
    if rng.random() < 0.5:
        frames = edge_streams.with_oddities(rng, frames)
    return frames


def shuffled(rng, elements):
    return rng.sample(elements, len(elements))


def frames_or_blocks(rng, frames):
    return shuffled(rng, rng.choice([frames, in_blocks(rng, frames)]))


def as_output(batch, parameters):
    """One of the product's batches or markers, in the model's terms."""
    times = micros(batch.start_time), micros(batch.end_time)
    output = Output(*times, int(batch.flags), batch.seq, repr(batch.meta))
    if batch.is_marker:
        return output
    if isinstance(batch.lengths, dict):
        lengths = {name: each.tolist() for name, each in batch.lengths.items()}
    else:
        lengths = batch.lengths.tolist()
    spans = [[micros(start), micros(end)] for start, end in batch.spans.tolist()]
    output = output._replace(spans=spans, lengths=lengths, metas=repr(batch.metas))
    if "resample_to" in parameters:
        return output
    mask = None if batch.mask is None else batch.mask.tolist()
    return output._replace(data=plain(batch.data), mask=mask)


def as_rejection(frame, error_class):
    times = [round(float(time), 3) + 0.0 for time in (frame.start_time, frame.end_time)]
    data = frame.data if isinstance(frame.data, dict) else np.asarray(frame.data)
    return repr([error_class.__name__, times, int(frame.flags), frame.seq, frame.meta, plain(data)])


def assert_as_modelled(frames, parameters, batches, rejected, in_order=True, is_live=False):
    expected = outcome_of(frames, parameters, is_live)
    outputs = [as_output(batch, parameters) for batch in batches]
    if in_order:
        assert outputs == expected.outputs
    else:
        assert sorted(outputs, key=repr) == sorted(expected.outputs, key=repr)
    rejections = Counter(as_rejection(*each) for each in rejected)
    assert rejections == Counter(as_rejection(*each) for each in expected.rejected)


def assert_streams_as_modelled(streams, parameters, outputs, dead_letters, is_live=True):
    assert {key for key, _ in outputs} <= set(streams)
    for key, frames in streams.items():
        batches = [batch for owner, batch in outputs if owner == key]
        rejected = [(frame, error[0]) for (owner, frame), error in dead_letters if owner == key]
        assert_as_modelled(frames, parameters, batches, rejected, False, is_live)


def assert_function_as_modelled(frames, elements, parameters):
    rejected = []
    batches = twin_of(
        elements, **parameters, on_error=lambda frame, e: rejected.append((frame, type(e)))
    )
    assert_as_modelled(frames, parameters, batches, rejected)


@examples(5)
@given(randoms)
def test_the_plain_functions_follow_the_model_on_frames_and_on_blocks(rng):
    parameters = any_parameters(rng)
    frames = short_stream(rng, parameters)
    assert_function_as_modelled(frames, shuffled(rng, frames), parameters)
    assert_function_as_modelled(frames, shuffled(rng, in_blocks(rng, frames)), parameters)


@examples(0.4)
@given(randoms)
def test_the_plain_functions_follow_the_model_on_long_blocks_with_one_oddity(rng):
    parameters = any_parameters(rng)
    frames = edge_streams.long_frames(rng, parameters)
    blocks = edge_streams.in_long_blocks(rng, frames)
    assert_function_as_modelled(frames, shuffled(rng, blocks), parameters)


def send_ahead_of_the_watermark(rng, worker, elements):
    """All elements come before the watermark moves, so that not even a copy is late."""
    while elements:
        size = rng.choice([1, 5, 50])
        bundle, elements = elements[:size], elements[size:]
        worker.send_stamped([(each, edge_streams.stamp_of(each[1])) for each in bundle])
    for watermark in sorted(rng.sample(range(-50, 150), 4)):
        worker.advance(watermark)
    worker.finish()


@with_and_without_shards
@given(rng=randoms)
def test_the_test_worker_follows_the_model_on_streams_with_faults(rng, shards):
    parameters = any_parameters(rng)
    streams = {key: short_stream(rng, parameters) for key in "ab"}
    elements = [(key, each) for key in streams for each in frames_or_blocks(rng, streams[key])]
    worker = Worker(**parameters, **shards)
    send_ahead_of_the_watermark(rng, worker, shuffled(rng, elements))
    assert_streams_as_modelled(streams, parameters, worker.outputs, worker.rejected)


@with_and_without_shards
@examples(0.12)
@given(rng=randoms)
def test_the_test_worker_follows_the_model_on_long_blocks_with_one_oddity(rng, shards):
    parameters = any_parameters(rng)
    frames = edge_streams.long_frames(rng, parameters)
    elements = [("a", block) for block in edge_streams.in_long_blocks(rng, frames)]
    worker = Worker(**parameters, **shards)
    send_ahead_of_the_watermark(rng, worker, shuffled(rng, elements))
    assert_streams_as_modelled({"a": frames}, parameters, worker.outputs, worker.rejected)


def good_stream(rng, parameters):
    """No frame starts before an earlier one allows it, so none is late under a true watermark."""
    frames, earliest = [], -np.inf
    for frame in edge_streams.edge_frames(rng, parameters):
        if frame.start_time >= earliest:
            frames.append(frame)
            earliest = frame.end_time
    return frames


def disordered(rng, elements):
    return deliveries(elements, rng.random(), rng.choice([0, 5, 50]), rng.choice([1, 4, 50]))


@with_and_without_shards
@given(rng=randoms)
def test_the_test_worker_follows_the_model_under_a_moving_watermark(rng, shards):
    parameters = any_parameters(rng)
    frames = rng.choice([good_stream, random_frames])(rng, parameters)
    elements = [("a", each) for each in frames_or_blocks(rng, frames)]
    worker = Worker(**parameters, **shards)
    worker.play(disordered(rng, elements))
    assert_streams_as_modelled({"a": frames}, parameters, worker.finish(), worker.rejected)


@with_and_without_shards
@examples(0.4)
@given(rng=randoms)
def test_a_node_on_the_test_worker_pairs_the_models_batches(rng, shards):
    parameters = any_parameters(rng)
    parameters.pop("resample_to", None)
    frames = good_stream(rng, parameters)
    worker = Worker({**parameters, **shards}, parameters)
    for side in (0, 1):
        elements = [("a", each) for each in frames_or_blocks(rng, frames)]
        worker.send_stamped([(each, edge_streams.stamp_of(each[1])) for each in elements], side)
    results = [as_node_output(result) for _, result in worker.finish()]

    def appended_to_itself(data):
        dtype, values = data
        return dtype, np.append(values, values).tolist()

    expected = node_outputs(outcome_of(frames, parameters, True).outputs, appended_to_itself)
    assert sorted(results, key=repr) == sorted(expected, key=repr)


def as_node_output(result):
    times = micros(result.start_time), micros(result.end_time)
    data = None if result.is_marker else plain(result.data)
    return Output(*times, int(result.flags), result.seq, repr(result.meta), data)


def node_outputs(outputs, function):
    """A result has its batch's times, flags, ``seq`` and ``meta``. Equal markers leave once."""
    results = []
    for output in outputs:
        if output.data:
            results.append(Output(*output[:5], function(output.data)))
        elif output not in results:
            results.append(output)
    return results


def bounded_input(rng, pipeline, name, streams):
    elements = [(key, each) for key in streams for each in frames_or_blocks(rng, streams[key])]
    return pipeline | name >> beam.Create(shuffled(rng, elements), reshuffle=False)


@pytest.mark.parametrize("seed", range(3))
def test_bounded_pipelines_on_fn_api_runner_follow_the_model(seed, tmp_path):
    rng, branches = random.Random(seed), []
    with FN_API.pipeline() as pipeline:
        for name in "ABCD":
            parameters = any_parameters(rng)
            streams = {key: short_stream(rng, parameters) for key in range(25)}
            streams["long"] = edge_streams.long_frames(rng, parameters)
            source = bounded_input(rng, pipeline, name, streams)
            batching = transform_of(**parameters).with_exception_handling()
            batches, rejected = source | f"Batch{name}" >> batching
            good, bad = Sink(tmp_path / name / "good"), Sink(tmp_path / name / "bad")
            batches | f"Good{name}" >> good.write()
            rejected | f"Bad{name}" >> bad.write()
            branches.append((streams, parameters, good, bad))
    for streams, parameters, good, bad in branches:
        assert_streams_as_modelled(streams, parameters, good.elements(), bad.elements(), False)


@pytest.mark.parametrize("seed", range(4, 6))
def test_a_node_with_one_input_on_fn_api_runner_follows_the_model(seed, tmp_path):
    rng, branches = random.Random(seed), []
    with FN_API.pipeline() as pipeline:
        for name in "ABCD":
            parameters = any_parameters(rng)
            parameters.pop("resample_to", None)
            streams = {key: short_stream(rng, parameters) for key in range(25)}
            source = bounded_input(rng, pipeline, name, streams)
            identity = node(lambda data: data, parameters).with_exception_handling()
            results, rejected = source | f"Node{name}" >> identity
            good, bad = Sink(tmp_path / name / "good"), Sink(tmp_path / name / "bad")
            results | f"Good{name}" >> good.write()
            rejected | f"Bad{name}" >> bad.write()
            branches.append((streams, parameters, good.elements, bad.elements))
    for streams, parameters, good, bad in branches:
        results, rejections = [], []
        for key, frames in streams.items():
            outcome = outcome_of(frames, parameters)
            results += [(key, each) for each in node_outputs(outcome.outputs, lambda data: data)]
            rejections += [(key, as_rejection(*each)) for each in outcome.rejected]
        actual = [(key, as_node_output(result)) for key, result in good()]
        assert sorted(actual, key=repr) == sorted(results, key=repr)
        actual = [(key, as_rejection(frame, error[0])) for (key, frame), error in bad()]
        assert Counter(actual) == Counter(rejections)


def live_parameters(rng):
    """Without a limit on bytes, so that no frame is too large."""
    parameters = random_settings(rng)
    parameters.pop("max_batch_bytes", None)
    return parameters


@with_and_without_shards
@examples(0.4)
@given(rng=randoms)
def test_a_batch_leaves_the_test_worker_in_the_millisecond_that_the_manual_gives(rng, shards):
    parameters, lag = live_parameters(rng), rng.choice([0, 3, 15])
    frames = edge_streams.live_frames(rng, parameters)
    worker = Worker(**parameters, **shards)
    last_deadline = frames[-1].end_time + parameters.get("max_delay", 0) + 26
    for now in range(frames[0].start_time, last_deadline + lag):
        if arriving := [frame for frame in frames if frame.start_time == now]:
            worker.send(*[("a", frame) for frame in arriving])
            model = LiveStream([frame for frame in frames if frame.start_time <= now], parameters)
        worker.advance(now - lag)
        assert len(worker.outputs) == model.count_left_at(now - lag)
    worker.finish()
    assert_as_modelled(
        frames, parameters, [batch for _, batch in worker.outputs], worker.rejected, is_live=True
    )


@with_and_without_shards
@examples(0.4)
@given(rng=randoms)
def test_on_the_test_worker_a_frame_is_on_time_until_the_watermark_has_passed(rng, shards):
    parameters = live_parameters(rng)
    frames = edge_streams.live_frames(rng, parameters)
    # Nothing shows that an instant is missing, so a gapless batch does not wait for one.
    lasting = [frame for frame in frames if frame.end_time > frame.start_time]
    slow = rng.choice(lasting or frames)
    worker = Worker(**parameters, **shards)
    worker.send(*[("a", frame) for frame in frames if frame is not slow])
    worker.advance(slow.start_time + parameters.get("max_delay", 0))
    worker.send(("a", slow))
    assert_streams_as_modelled({"a": frames}, parameters, worker.finish(), worker.rejected)


@with_and_without_shards
@examples(0.4)
@given(rng=randoms)
def test_on_the_test_worker_frames_of_a_batch_that_has_left_are_late(rng, shards):
    parameters = live_parameters(rng)
    frames = edge_streams.live_frames(rng, parameters)
    watermark = rng.choice(frames).start_time + parameters.get("max_delay", 0) + 1
    worker = Worker(**parameters, **shards)
    worker.send(*[("a", frame) for frame in frames])
    worker.advance(watermark)
    expected = outcome_of(frames, parameters, is_live=True).outputs
    left = expected[: LiveStream(frames, parameters).count_left_at(watermark)]
    spans = [span for output in left for span in output.spans or []]
    copies = [each for each in frames if [micros(each.start_time), micros(each.end_time)] in spans]
    others = [edge_streams.changed(copy, data=-copy.data, seq=-1) for copy in copies]
    worker.send(*[("a", frame) for frame in copies + others])
    worker.finish()
    assert [as_output(batch, parameters) for _, batch in worker.outputs] == expected
    rejections = Counter(as_rejection(frame, error[0]) for (_, frame), error in worker.rejected)
    assert rejections == Counter(as_rejection(each, df.LateFrameError) for each in copies + others)


@with_and_without_shards
@examples(0.2)
@given(rng=randoms)
def test_on_the_test_worker_being_behind_the_watermark_does_not_make_a_block_late(rng, shards):
    parameters = live_parameters(rng)
    frames = edge_streams.live_frames(rng, parameters)
    frames = [edge_streams.changed(frame, flags=0) for frame in frames]
    worker = Worker(**parameters, **shards)
    worker.advance(30_000)
    worker.send_stamped([(("a", edge_streams.block_of(frames)), edge_streams.stamp_of(frames[0]))])
    worker.advance(30_000)
    assert_streams_as_modelled({"a": frames}, parameters, worker.finish(), worker.rejected)
