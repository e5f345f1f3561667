"""Building a node, and what it does with results, markers and failures."""

import apache_beam as beam
import numpy as np
import pytest
from apache_beam.testing.util import assert_that, equal_to

import beam_dataflow as df
from beam_dataflow.testing import equal_to_batches
from beam_dataflow.transforms.steps import packing
from tests.engines import FN_API, counters
from tests.nodes import node
from tests.streams import EOS, SEG, frame, marker
from tests.worker import Worker

WINDOWS = {"time_window": 5, "batch_dim": 0}
bounded_and_streaming = pytest.mark.parametrize("streaming", [False, True])


def sources(p, *inputs):
    keyed = [[("s", each) for each in reversed(frames)] for frames in inputs]
    return tuple(p | f"Input{n}" >> beam.Create(each) for n, each in enumerate(keyed))


def results(*frames):
    return equal_to_batches([("s", each) for each in frames])


class Model:
    def setup(self):
        self.loads = getattr(self, "loads", 0) + 1

    def __call__(self, data):
        return data * 0 + self.loads


@bounded_and_streaming
def test_canns_own_sample(streaming):
    time_batch = df.TimeBatch()
    time_batch.time_window = 5
    point = df.FuncProcessPoint(py_func=np.add)
    added = df.FlowNode(input_num=2, output_num=1)
    added.add_process_point(point)
    added.map_input(0, point, 0, [time_batch])
    added.map_input(1, point, 1, [time_batch])
    added.map_output(0, point, 0)
    frames = [frame(0, 2, [4, 7, 5]), frame(2, 5, [4, 7, 5])]
    with FN_API.pipeline(streaming=streaming) as p:
        assert_that(sources(p, frames, frames) | added, results(frame(0, 5, [[8, 14, 10]] * 2)))


def test_inputs_pair_beyond_the_first_shard_when_only_one_names_its_hop():
    frames = [frame(time, time + 5, [1]) for time in (0, 60_000)]
    with FN_API.pipeline() as p:
        sums = sources(p, frames, frames) | node(np.add, WINDOWS, WINDOWS | {"hop": 5})
        assert_that(sums, results(frame(0, 5, [2]), frame(60_000, 60_005, [2])))


def test_the_mappings_order_arguments_and_results():
    point = df.FuncProcessPoint(py_func=np.divmod)
    crossed = df.FlowNode(2, 2)
    crossed.add_process_point(point)
    for index in (0, 1):
        crossed.map_input(index, point, 1 - index)
        crossed.map_output(index, point, 1 - index)
    with FN_API.pipeline() as p:
        inputs = sources(p, [frame(0, 1, [4], SEG, meta="a")], [frame(0, 2, [11], EOS)])
        remainders, quotients = inputs | crossed
        assert_that(remainders, results(frame(0, 1, [3], SEG | EOS, meta="a")), label="First")
        assert_that(quotients, results(frame(0, 1, [2], SEG | EOS, meta="a")), label="Second")


@bounded_and_streaming
def test_inputs_map_in_order_and_a_node_may_have_no_output(streaming, tmp_path):
    def log(left, right):
        (tmp_path / "log").write_text(str(left - right))

    last = df.FlowNode(input_num=2, output_num=0)
    last.add_process_point(df.FuncProcessPoint(py_func=log))
    with FN_API.pipeline(streaming=streaming) as p:
        assert sources(p, [frame(0, 1, [5])], [frame(0, 1, [3])]) | last == ()
    assert (tmp_path / "log").read_text() == "[2]"


@bounded_and_streaming
def test_a_node_takes_blocks_and_a_count_batch(streaming):
    block = df.FrameBlock(np.arange(20), np.arange(20))
    with FN_API.pipeline(streaming=streaming) as p:
        inputs = sources(p, [block], list(block))
        sums = inputs | node(np.dot, {"batch_size": 10}, {"time_window": 10, "align": "stream"})
        assert_that(sums, results(frame(0, 9, 285), frame(10, 19, 2185)))


@bounded_and_streaming
@pytest.mark.parametrize("held", [0, 10**6], ids=["apart", "in one run"])
def test_a_copy_on_an_unbatched_input_counts_once(streaming, held, monkeypatch):
    monkeypatch.setattr(packing, "HELD_BYTES", held)
    frames = [frame(0, 1, [1]), frame(1, 2, [2])]
    p = FN_API.pipeline(streaming=streaming)
    sums = sources(p, frames * 2, frames * 3) | node(np.add, None, None)
    assert_that(sums, results(frame(0, 1, [2]), frame(1, 2, [4])))
    assert counters(p.run())["frames_duplicate"] == 6


def test_exception_handling_on_an_inputs_time_batch_needs_it_on_the_node():
    def build():
        point, single = df.FuncProcessPoint(py_func=np.abs), df.FlowNode(1, 1)
        single.add_process_point(point)
        single.map_input(0, point, 0, [df.TimeBatch(5).with_exception_handling()])
        return single

    with pytest.raises(ValueError, match=r"with_exception_handling\(\) on the node"):
        apply(build(), 1)
    assert len(apply(build().with_exception_handling(), 1)) == 2


def test_one_input_needs_no_mapping_and_the_model_loads_once():
    single = df.FlowNode(1, 1)
    single.add_process_point(df.FuncProcessPoint(py_func=Model()))
    with FN_API.pipeline() as p:
        outputs = p | beam.Create([frame(0), frame(1), marker(2, EOS)]) | single
        assert_that(outputs, equal_to([frame(0, data=[1]), frame(1, data=[1]), marker(2, EOS)]))


@bounded_and_streaming
def test_instants_of_one_time_pair_by_seq(streaming):
    frames = [frame(0, data=[seq], seq=seq) for seq in range(3)]
    with FN_API.pipeline(streaming=streaming) as p:
        differences = sources(p, frames, frames[::-1]) | node(np.subtract, None, None)
        assert_that(differences, results(*[frame(0, data=[0], seq=seq) for seq in range(3)]))


@pytest.mark.parametrize(
    ("function", "kind", "cause"),
    [
        (np.linalg.inv, np.linalg.LinAlgError, "1-dimensional"),
        (np.frexp, ValueError, "returned 2 value(s)"),
        (np.ndarray.sort, TypeError, "returned None"),
    ],
)
def test_a_failed_call_is_set_aside_or_fails_the_pipeline(function, kind, cause, sink):
    with FN_API.pipeline() as p:
        _, rejected = sources(p, [frame(0, 5)]) | node(function, WINDOWS).with_exception_handling()
        rejected | sink.write()
    [(element, failure)] = sink.elements()
    assert (element, failure[0]) == (("s", frame(0, 5)), kind)
    assert cause in failure[1]
    with pytest.raises(Exception) as raised, FN_API.pipeline() as p:
        sources(p, [frame(0, 5)]) | node(function, WINDOWS)
    assert cause in str(raised.value)


@bounded_and_streaming
@pytest.mark.parametrize(
    "inputs", [[None], [WINDOWS, None], [WINDOWS, WINDOWS | {"num_shards": 2}]], ids=str
)
def test_a_dead_letter_has_the_data_that_the_function_changed_as_it_came(inputs, streaming, sink):
    def spoil(*arrays):
        for array in arrays:
            array += 1
        raise ValueError("a bad batch")

    with FN_API.pipeline(streaming=streaming) as p:
        frames = sources(p, *[[frame(0, 5, [7])]] * len(inputs))
        _, rejected = frames | node(spoil, *inputs).with_exception_handling()
        rejected | sink.write()
    [((_, batches), failure)] = sink.elements()
    assert batches == ((frame(0, 5, [7]),) * 2 if inputs[1:] else frame(0, 5, [7]))
    assert failure[1] == "a bad batch"


def test_two_nodes_that_work_in_place_get_the_same_frame():
    with FN_API.pipeline() as p:
        [frames] = sources(p, [frame(0, 5, [7])])
        for name in "ab":
            negated = frames | name >> node(lambda data: np.negative(data, out=data), None)
            assert_that(negated, results(frame(0, 5, [-7])), label=f"Check {name}")


def test_results_outlast_the_buffer_that_the_function_fills_again():
    buffer = np.zeros(1, int)
    with FN_API.pipeline() as p:
        frames = sources(p, [frame(1), frame(2)])
        negated = frames | node(lambda data: np.negative(data, out=buffer), None)
        held = negated | beam.BatchElements(9, 9) | beam.FlatMap()
        assert_that(held, results(frame(1, data=[-1]), frame(2, data=[-2])))


def instants(*times):
    return [frame(time, time, [1.0], meta=time) for time in times]


def padded(*mask):
    return [df.Batch(np.ones(np.shape(mask)), 0, 4, mask=np.array(mask, bool))]


def only_result(sink, function, inputs, streaming):
    """Each input is its parameters and its frames."""
    settings, frames = zip(*inputs, strict=True)
    with FN_API.pipeline(streaming=streaming) as p:
        sources(p, *frames) | node(function, *settings) | beam.Reshuffle() | sink.write()
    [(_, result)] = sink.elements()
    return result


FOUR = {"time_window": 4}
PAD = FOUR | {"pad_to": 4}
#: The inputs, and the mask of their result.
MASKS = {
    "no padding": ([(FOUR, instants(0, 1)), (None, instants(0))], None),
    "one input": ([(None, padded(1, 0))], [1, 0]),
    "both padded": ([(PAD, instants(0, 1, 3)), (PAD, instants(0, 2, 3))], [1, 0, 0, 1]),
    "shards": ([(PAD | {"num_shards": 2}, instants(1, 3)), (PAD, instants(0, 1))], [0, 1, 0, 0]),
    "only the second padded": ([(FOUR, instants(0, 1, 2, 3)), (PAD, instants(1))], [0, 1, 0, 0]),
    "counted": ([({"batch_size": 3, "padding": True}, instants(0, 1))], [1, 1, 0]),
    "a plain frame": ([(None, [frame(0, 4, [5, 6])]), (None, padded(0, 1))], [0, 1]),
    "a longer frame": ([(None, [frame(0, 4, [5, 6, 7])]), (None, padded(0, 1))], None),
    "other lengths": ([(PAD, instants(0, 3)), (FOUR | {"pad_to": 1}, instants(0))], [1, 0, 0, 1]),
    "a shorter first": ([(FOUR, [frame(0, 4, [5, 6, 7, 8])]), (PAD, instants(0))], None),
    "a shorter third": (
        [(PAD, instants(0, 1)), (PAD, instants(0)), (FOUR, instants(0))],
        [1, 1, 0, 0],
    ),
    "a stack": ([(None, padded(1, 0)), (None, padded([1, 0], [1, 1]))], [[1, 0], [0, 0]]),
    "other stacks": ([(None, padded([1, 0])), (None, padded([0, 1, 1]))], [[1, 0]]),
}


@bounded_and_streaming
@pytest.mark.parametrize("case", MASKS)
def test_a_results_mask_is_true_where_all_inputs_are_real_or_is_the_first_ones(
    case, streaming, sink
):
    inputs, mask = MASKS[case]
    result = only_result(sink, lambda *arrays: arrays[0], inputs, streaming)
    assert type(result) is df.Batch
    assert (None if result.mask is None else result.mask.tolist()) == mask


@bounded_and_streaming
def test_a_function_knows_padding_by_its_value_and_its_result_keeps_input_0s_frames(
    streaming, sink
):
    settings = PAD | {"pad_value": np.nan}
    inputs = [(settings, instants(0, 1, 3)), (settings, instants(0, 3))]
    result = only_result(sink, lambda a, b: np.nanmean(a + b), inputs, streaming)
    assert (result.data, result.mask.tolist()) == (2, [True, False, False, True])
    assert result.spans.tolist() == [[0, 0], [1, 1], [3, 3]]
    assert (result.lengths.tolist(), result.metas) == ([1, 1, 1], [0, 1, 3])


@bounded_and_streaming
def test_a_batch_with_no_partner_fails_the_pipeline(streaming):
    p = FN_API.pipeline(streaming=streaming)
    sources(p, [frame(0, 5), frame(5, 10)], [frame(0, 5)]) | node(np.add, WINDOWS, WINDOWS)
    with pytest.raises(
        Exception, match=r"stream 's': batch \[5, 10\) ms of input 0 has no partner"
    ):
        p.run()


@pytest.mark.parametrize(
    ("mistake", "error", "cause"),
    [
        (lambda n, pp: df.FlowNode(0, 1), ValueError, "input_num must be from 1"),
        (lambda n, pp: df.FlowNode(1, True), TypeError, "output_num must be an int"),
        (lambda n, pp: df.FuncProcessPoint(py_func=3), TypeError, "must be callable"),
        (lambda n, pp: df.FuncProcessPoint(py_func=Model), TypeError, r"instance: Model\(\)"),
        (lambda n, pp: n.add_process_point(np.add), TypeError, "FuncProcessPoint"),
        (lambda n, pp: n.add_process_point(pp), ValueError, "already"),
        (lambda n, pp: n.map_input(2, pp, 1), ValueError, "node_input_index must be from 0 to 1"),
        (lambda n, pp: n.map_input(1, pp, -1), ValueError, "pp_input_index must be from 0"),
        (lambda n, pp: n.map_input(0, pp, 1), ValueError, "node_input_index 0 is mapped"),
        (lambda n, pp: n.map_input(1, pp, 0), ValueError, "pp_input_index 0 is mapped"),
        (lambda n, pp: n.map_input(1, pp, 1, df.TimeBatch()), TypeError, "must be a list"),
        (lambda n, pp: n.map_input(1, pp, 1, [df.TimeBatch()] * 2), ValueError, "one TimeBatch"),
        (lambda n, pp: n.map_output(1, pp, 0), ValueError, "node_output_index"),
        (lambda n, pp: n.map_output(0, df.FuncProcessPoint(py_func=id), 0), ValueError, "not this"),
        (lambda n, pp: apply(n, 2), ValueError, "input 1 is not mapped"),
        (lambda n, pp: apply(n, 1), ValueError, "is applied to 1"),
        (lambda n, pp: apply(df.FlowNode(1, 1), 1), ValueError, "no function"),
        (lambda n, pp: apply(node(id, {"time_window": 0}), 1), ValueError, "not set"),
        (lambda n, pp: apply(node(id, WINDOWS, {"time_window": 6}), 2), ValueError, "differ"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_graph_is_refused(mistake, error, cause):
    point, half_built = df.FuncProcessPoint(py_func=np.add), df.FlowNode(2, 1)
    half_built.add_process_point(point)
    half_built.map_input(0, point, 0)
    with pytest.raises(error, match=cause):
        mistake(half_built, point)


def apply(transform, inputs):
    return sources(FN_API.pipeline(), *[[frame(0)]] * inputs) | transform


@pytest.mark.parametrize("drop_remainder", [False, True])
def test_on_the_test_worker_a_count_that_is_still_short_is_waited_for(drop_remainder):
    worker = Worker(*[{"batch_size": size, "drop_remainder": drop_remainder} for size in (2, 4)])
    for n in range(4):
        for input in (0, 1) if n < 2 else (1,):
            worker.send(("s", frame(1000 * n, 1000 * n + 10, [n])), input=input)
        worker.advance(1000 * n + 999)
    assert [result.data.tolist() for _, result in worker.finish()] == [[0, 1, 0, 1, 2, 3]]
    assert not worker.rejected
