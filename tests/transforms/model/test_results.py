"""What a result is to later steps, and how it shows an inexact state. The engine is FnApiRunner."""

import pickle

import apache_beam as beam
import pytest

import beam_dataflow as df
from beam_dataflow.transforms.coders import FrameCoder
from tests.engines import FN_API, Sink
from tests.models import Native
from tests.nodes import node
from tests.streams import EOS, SEG, frame, marker


def count(datas, counts):
    counts = [each + 1 for each in counts]
    return counts, counts


def run(frames, sink, *transforms):
    with FN_API.pipeline() as p:
        elements = p | beam.Create(frames[::-1])
        for number, transform in enumerate(transforms):
            elements |= f"Step{number}" >> transform
        elements | sink.write()
    return sink.elements()


@pytest.mark.parametrize("nothing", [[], None, {"words": []}], ids=str)
@pytest.mark.parametrize("has_state", [False, True])
def test_a_result_with_nothing_in_it_is_no_marker(nothing, has_state, tmp_path):
    def first():
        if has_state:
            return df.RunModel(lambda clips, states: ([nothing] * len(clips), states), state=int)
        return df.RunModel(lambda clips: [nothing] * len(clips))

    frames = [frame(0, 5), frame(5, 10, flags=SEG), marker(20, EOS)]
    results = run(frames, Sink(tmp_path / "a"), first(), df.RunModel(count, state=int))
    assert [(each.data, each.is_marker) for each in results] == [
        (1, False),
        (2, False),
        (None, True),
    ]
    called = run(frames, Sink(tmp_path / "b"), first(), node(lambda _: [], None))
    for each in called:
        copies = (
            each,
            pickle.loads(pickle.dumps(each)),
            FrameCoder().decode(FrameCoder().encode(each)),
        )
        assert {copy.is_marker for copy in copies} == {each.start_time == 20}
    assert len(called) == 3


@pytest.mark.parametrize("nothing", [[], None], ids=str)
def test_it_becomes_a_row_without_values(nothing, sink):
    model = df.RunModel(lambda clips: [nothing] * len(clips))
    [row] = run([frame(0, 5)], sink, model, df.ToRows(dtype=str))
    assert (row.end_time, row.data) == (5, [])


@pytest.mark.parametrize("windows", [beam.window.GlobalWindows(), beam.window.FixedWindows(60)])
def test_windows_with_the_same_frames_keep_their_order_through_any_steps(windows, sink):
    def pair(datas, states):
        results, states = count(datas, states)
        return list(zip(datas, results, strict=True)), states

    cut = df.TimeBatch(20, hop=5, fill_gaps=0)
    models = df.RunModel(count, state=int), df.RunModel(list.copy), df.RunModel(pair, state=int)
    results = run([frame(1), frame(31)], sink, cut, beam.WindowInto(windows), *models)
    assert [each.data for each in results] == [(n, n) for n in range(1, 9)]
    assert [each.window_end for each in results] == [5, 10, 15, 20, 35, 40, 45, 50]


def test_the_result_of_finish_keeps_its_place_in_a_padded_window(sink):
    frames = [frame(0, 10, flags=SEG), frame(10, 20, flags=SEG)]
    first = df.RunModel(count, state=int, finish=lambda _: "tail")
    second = df.RunModel(lambda datas, states: (list(datas), states), state=int)
    results = run(frames, sink, df.TimeBatch(100, pad_to=10), first, second)
    assert [each.data for each in results] == [1, "tail", 1, "tail"]


def test_on_bounded_input_every_rebuild_is_exact(sink):
    def step(datas, states):
        for data, state in zip(datas, states, strict=True):
            state.value += 1
            assert data[0] >= 0
        return [state.value for state in states], states

    frames = [
        (key, frame(n, n + 1, [-1 if (key, n) == (0, 7) else 1]))
        for key in (0, 1)
        for n in range(9)
    ]
    model = df.RunModel(step, state=Native, max_replay_bytes=0, num_shards=1)
    with FN_API.pipeline() as p:
        (p | beam.Create(frames[::-1]) | model.with_exception_handling()).good | sink.write()
    for key, length in (0, 8), (1, 9):
        own = [result for owner, result in sink.elements() if owner == key]
        assert [each.data for each in own] == list(range(1, length + 1))
        assert all(each.is_exact for each in own)
