"""The steps that bring each stream's frames together, for every transform that cuts."""

from collections.abc import Sequence
from typing import NamedTuple

import apache_beam as beam

from beam_dataflow.pairing.matching import UNBATCHED, Inputs, shared_shards
from beam_dataflow.streaming.timing import slowest, timing_of_cutter, waiting_for
from beam_dataflow.transforms.encoding.keys import Keys
from beam_dataflow.transforms.runners import (
    guard_state,
    has_one_worker,
    in_own_stage,
    is_streaming,
    runs_in_memory,
)
from beam_dataflow.transforms.steps.bounded import group_early
from beam_dataflow.transforms.steps.handing_over import with_handovers
from beam_dataflow.transforms.steps.keeper import NUDGES_TAG
from beam_dataflow.transforms.steps.numbering import number_apart
from beam_dataflow.transforms.steps.packing import PackGroups, PackLive
from beam_dataflow.transforms.steps.rejecting import split_outputs
from beam_dataflow.transforms.steps.upstream import Upstream, upstream_of
from beam_dataflow.transforms.steps.windowing import in_global_window

_WITH_INPUT = beam.typehints.Tuple[bytes, beam.typehints.Tuple[int, bytes]]
_PACKED = tuple[bytes, bytes]


class Shuffled(NamedTuple):
    #: Groups of parcels or, if ``is_live``, the input of a stateful step.
    frames: beam.PCollection
    rejected: list[beam.PCollection]
    #: The parameters to cut by. Live, they allow for the steps before.
    inputs: Inputs
    is_live: bool = False
    #: The longest lag of any input.
    lag: int | None = 0
    #: What later steps are to know of the batches.
    output: Upstream = Upstream()


def shuffle(
    sources: Sequence[beam.PCollection],
    inputs: Inputs,
    keys: Keys,
    keeps_rejected: bool,
    is_node: bool,
) -> Shuffled:
    """Checks and packs each input. In a node, each element also gets its input's number."""
    # Step names are part of every savepoint: never change one.
    steps = _live if any(map(is_streaming, sources)) else _bounded
    return steps(sources, inputs, keys, keeps_rejected, is_node)


def _bounded(
    sources: Sequence[beam.PCollection], inputs: Inputs, keys: Keys, keeps: bool, is_node: bool
) -> Shuffled:
    # Partners must land in one group, so every input is grouped in sections or none is.
    in_sections = all(
        each and each.by_clock and not (each.hop or each.overhangs) for each in inputs
    )
    hands_over = in_sections and any(each and each.remembers for each in inputs)
    if hands_over and has_one_worker(sources[0].pipeline):
        in_sections = hands_over = False
    # A large group costs no more memory where the runner holds all data anyway.
    shares = runs_in_memory(sources[0].pipeline) and not hands_over
    packed, rejected = [], []
    for number, (frames, settings) in enumerate(zip(sources, inputs, strict=True)):
        arguments, suffix = (settings or UNBATCHED, keys, keeps), str(number) if is_node else ""
        pack = beam.ParDo(PackGroups(*arguments, in_sections=in_sections, shares_groups=shares))
        frames = in_global_window(frames, f"DiscardWindows{suffix}")
        frames, invalid = split_outputs(frames, f"Pack{suffix}", pack, _PACKED)
        if hands_over and settings and settings.remembers:
            frames = with_handovers(frames, settings, suffix)
        packed.append(frames)
        rejected.append(invalid)
    return Shuffled(group_early(_merged(packed) if is_node else packed[0]), rejected, inputs)


def _live(
    sources: Sequence[beam.PCollection], inputs: Inputs, keys: Keys, keeps: bool, is_node: bool
) -> Shuffled:
    guard_state(sources[0].pipeline)
    packed, rejected, waiting, befores, afters = [], [], [], [], []
    first_nudges: list[beam.PCollection] = []
    for number, (frames, settings) in enumerate(zip(sources, inputs, strict=True)):
        before, earlier_nudges = upstream_of([frames])
        befores.append(before.given(settings.max_delay) if settings else before)
        settings = settings and waiting_for(before, settings, frames.is_bounded)
        waiting.append(settings)
        afters.append(timing_of_cutter(before, settings) if settings else before)

        suffix = str(number) if is_node else ""
        pack = PackLive(
            settings or UNBATCHED,
            keys,
            keeps,
            num_shards=shared_shards(inputs),
            is_unbounded=not frames.is_bounded,
        )
        frames = in_global_window(frames, f"DiscardWindows{suffix}")
        # The very first batch from an earlier step may start in a window that the watermark has
        # passed by then. So that step's first *frame* must wake this one's keeper.
        is_nudged = bool(earlier_nudges and settings and settings.by_clock)
        label = f"{'PackFrames' if is_nudged else 'Pack'}{suffix}"
        frames, nudges, invalid = split_outputs(
            frames, label, beam.ParDo(pack), _PACKED, ["main", NUDGES_TAG]
        )
        if is_nudged:
            merged = (frames, *earlier_nudges) | f"AddNudges{suffix}" >> beam.Flatten()
            number_apart(frames.pipeline, frames.producer.parent, frames.producer, merged.producer)
            # Flink finds a step's state by the name of its input, which must therefore stay.
            frames, _ = split_outputs(merged, f"Pack{suffix}", beam.Map(_unchanged), _PACKED)
        packed.append(frames)
        rejected.append(invalid)
        first_nudges += earlier_nudges or [nudges]
    # A node's instants wait a millisecond for each other.
    output = Upstream(slowest(afters).plus(is_node), tuple(dict.fromkeys(first_nudges)))
    frames = in_own_stage(_merged(packed) if is_node else packed[0])
    return Shuffled(frames, rejected, waiting, True, slowest(befores).lag, output)


def _merged(packed: list[beam.PCollection]) -> beam.PCollection:
    tagged = (
        each | f"Tag{number}" >> beam.Map(_with_input, number).with_output_types(_WITH_INPUT)
        for number, each in enumerate(packed)
    )
    return tuple(tagged) | "Merge" >> beam.Flatten()


def _with_input(element: tuple[bytes, bytes], input: int) -> tuple[bytes, tuple[int, bytes]]:
    return element[0], (input, element[1])


def _unchanged(element: tuple[bytes, bytes]) -> tuple[bytes, bytes]:
    return element
