"""The steps of a ``FlowNode``, and of a ``TimeBatch`` with several inputs."""

import dataclasses

import apache_beam as beam

from beam_dataflow.frames import Batch, Frame
from beam_dataflow.pairing.matching import shared_clock
from beam_dataflow.transforms.encoding.keys import Keys
from beam_dataflow.transforms.node.calls import CallEach, PairGroup, Wiring, output_tag
from beam_dataflow.transforms.node.pair_stream import PairStream
from beam_dataflow.transforms.steps.live import live_outputs
from beam_dataflow.transforms.steps.mismatch import VERDICTS_TAG, refuse_unless_any_matched
from beam_dataflow.transforms.steps.rejecting import RejectingTransform, split_outputs
from beam_dataflow.transforms.steps.shuffling import shuffle
from beam_dataflow.transforms.steps.sizes import within_size
from beam_dataflow.transforms.steps.upstream import tell_later_steps
from beam_dataflow.transforms.steps.windowing import WindowedParDo, into_windows


def paired(
    transform: RejectingTransform, sources: list[beam.PCollection], wiring: Wiring
) -> tuple[list[beam.PCollection], list[beam.PCollection]]:
    """Gives the outputs, and the dead letters of each step."""
    # Step names are part of every savepoint: never change one.
    keys, keeps = Keys(sources[0].element_type), transform._keeps_rejected
    tags = list(map(output_tag, range(len(wiring.results))))
    output_type = keys.element_type(Batch if wiring.names else Frame)
    if list(wiring.inputs) == [None]:
        each = beam.ParDo(CallEach(wiring, keys, keeps))
        *outputs, failed = split_outputs(sources[0], "Call", each, output_type, tags)
        return outputs[: len(tags)], [failed]

    shuffled = shuffle(sources, wiring.inputs, keys, keeps, is_node=True)
    rejected = list(shuffled.rejected)
    if shuffled.is_live:
        transform._warn_of_late_frames(sources)
        waiting = dataclasses.replace(wiring, inputs=shuffled.inputs)
        step = PairStream(waiting, keys, keeps, shuffled.lag)
        *outputs, failed = live_outputs(shuffled.frames, "Call", step, output_type, tags)
        for number in range(len(tags)):
            outputs[number], *too_large = within_size(outputs[number], f"Weigh{number}", keeps)
            rejected += too_large
    else:
        is_judged = wiring.names and not keeps
        all_tags = [*tags, VERDICTS_TAG] if is_judged else tags
        group = WindowedParDo(PairGroup(wiring, keys, keeps))
        *outputs, failed = split_outputs(shuffled.frames, "Call", group, output_type, all_tags)
        if is_judged:
            outputs[-1].element_type = str
            refuse_unless_any_matched(outputs[-1])
    outputs = outputs[: len(tags)]
    for output in outputs:
        tell_later_steps(output, shuffled.output)
    if clock := shared_clock(wiring.inputs):
        outputs = [into_windows(each, clock, f"Window{n}") for n, each in enumerate(outputs)]
    return outputs, [*rejected, failed]
