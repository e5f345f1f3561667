"""The steps that bring each stream's frames together, for every transform that cuts."""

from collections.abc import Sequence
from typing import NamedTuple

import apache_beam as beam

from beam_dataflow.pairing.matching import UNBATCHED, Inputs, shared_shards
from beam_dataflow.transforms.runners import (
    guard_state,
    has_one_worker,
    in_own_stage,
    is_streaming,
    runs_in_memory,
)
from beam_dataflow.transforms.state.keys import Keys
from beam_dataflow.transforms.steps.bounded import group_early
from beam_dataflow.transforms.steps.handing_over import with_handovers
from beam_dataflow.transforms.steps.packing import PackGroups, PackLive
from beam_dataflow.transforms.steps.rejecting import split_outputs
from beam_dataflow.transforms.steps.windowing import in_global_window

_WITH_INPUT = beam.typehints.Tuple[bytes, beam.typehints.Tuple[int, bytes]]


class Shuffled(NamedTuple):
    #: Groups of parcels or, if ``is_live``, the input of a stateful step.
    frames: beam.PCollection
    rejected: list[beam.PCollection]
    is_live: bool


def shuffle(
    sources: Sequence[beam.PCollection],
    inputs: Inputs,
    keys: Keys,
    keeps_rejected: bool,
    is_node: bool,
) -> Shuffled:
    """Checks and packs each input. In a node, each element also gets its input's number."""
    # Step names are part of every savepoint: never change one.
    is_live = any(map(is_streaming, sources))
    # Partners must land in one group, so every input is grouped in sections or none is.
    in_sections = all(
        each and each.by_clock and not (each.hop or each.overhangs) for each in inputs
    )
    hands_over = not is_live and in_sections and any(each and each.remembers for each in inputs)
    if hands_over and has_one_worker(sources[0].pipeline):
        in_sections = hands_over = False
    packed, rejected = [], []
    for number, (frames, settings) in enumerate(zip(sources, inputs, strict=True)):
        arguments, suffix = (settings or UNBATCHED, keys, keeps_rejected), number if is_node else ""
        if is_live:
            pack: beam.DoFn = PackLive(*arguments, num_shards=shared_shards(inputs))
        else:
            # A large group costs no more memory where the runner holds all data anyway.
            shares = runs_in_memory(frames.pipeline) and not hands_over
            pack = PackGroups(*arguments, in_sections=in_sections, shares_groups=shares)
        frames = in_global_window(frames, f"DiscardWindows{suffix}")
        frames, invalid = split_outputs(
            frames, f"Pack{suffix}", beam.ParDo(pack), tuple[bytes, bytes]
        )
        if hands_over and settings and settings.remembers:
            frames = with_handovers(frames, settings, str(suffix))
        if is_node:
            frames |= f"Tag{number}" >> beam.Map(_with_input, number).with_output_types(_WITH_INPUT)
        packed.append(frames)
        rejected.append(invalid)
    merged = tuple(packed) | "Merge" >> beam.Flatten() if is_node else packed[0]
    if is_live:
        guard_state(sources)
    return Shuffled(in_own_stage(merged) if is_live else group_early(merged), rejected, is_live)


def _with_input(element: tuple[bytes, bytes], input: int) -> tuple[bytes, tuple[int, bytes]]:
    return element[0], (input, element[1])
