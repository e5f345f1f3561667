"""The steps of a ``FlowNode``, and of a ``TimeBatch`` with several inputs."""

import dataclasses

import apache_beam as beam

from beam_dataflow.frames import Batch, Frame
from beam_dataflow.pairing.matching import shared_clock
from beam_dataflow.transforms.node.calls import CallEach, PairGroup, Wiring, output_tag
from beam_dataflow.transforms.node.pair_stream import PairStream
from beam_dataflow.transforms.state.keys import Keys
from beam_dataflow.transforms.steps.mismatch import VERDICTS_TAG, refuse_unless_any_matched
from beam_dataflow.transforms.steps.rejecting import RejectingTransform, split_outputs
from beam_dataflow.transforms.steps.shuffling import shuffle
from beam_dataflow.transforms.steps.upstream import tell_later_steps
from beam_dataflow.transforms.steps.windowing import WindowedParDo, into_windows


def paired(
    transform: RejectingTransform, sources: list[beam.PCollection], wiring: Wiring
) -> tuple[list[beam.PCollection], list[beam.PCollection]]:
    """Gives the outputs, and the dead letters of each step."""
    # Step names are part of every savepoint: never change one.
    keys, keeps = Keys(sources[0].element_type), transform._keeps_rejected
    clock, shuffled = shared_clock(wiring.inputs), None
    if list(wiring.inputs) == [None]:
        step = beam.ParDo(CallEach(wiring, keys, keeps))
    elif (shuffled := shuffle(sources, wiring.inputs, keys, keeps, is_node=True)).is_live:
        transform._warn_of_late_frames(sources)
        wiring = dataclasses.replace(wiring, inputs=shuffled.inputs)
        step = WindowedParDo(PairStream(wiring, keys, keeps, shuffled.lag))
    else:
        step = WindowedParDo(PairGroup(wiring, keys, keeps))

    before, rejected = (shuffled.frames, shuffled.rejected) if shuffled else (sources[0], [])
    tags = list(map(output_tag, range(len(wiring.results))))
    output_type = keys.element_type(Batch if wiring.names else Frame)
    is_judged = bool(wiring.names and not keeps and shuffled and not shuffled.is_live)
    all_tags = [*tags, VERDICTS_TAG] if is_judged else tags
    *outputs, failed = split_outputs(before, "Call", step, output_type, all_tags)
    if is_judged:
        outputs[-1].element_type = str
        refuse_unless_any_matched(outputs[-1])
    outputs = outputs[: len(tags)]
    if shuffled:
        for each in outputs:
            tell_later_steps(each, shuffled.output)
    if clock:
        outputs = [into_windows(each, clock, f"Window{n}") for n, each in enumerate(outputs)]
    return outputs, [*rejected, failed]
