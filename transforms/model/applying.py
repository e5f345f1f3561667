"""Builds the steps of a model with state, for every transform that is one."""

import dataclasses

import apache_beam as beam

from beam_dataflow.frames import Frame
from beam_dataflow.model_state.terms import WAIT_ON_DATAFLOW, Model, ModelSettings
from beam_dataflow.times import NEVER
from beam_dataflow.transforms.encoding.keys import Keys
from beam_dataflow.transforms.model.pinning import Pin
from beam_dataflow.transforms.model.sequence_steps import PackBatches, RunGroup
from beam_dataflow.transforms.model.shard_steps import RunShard, RunWaitingShard
from beam_dataflow.transforms.runners import (
    guard_state,
    in_own_stage,
    is_streaming,
    is_streaming_dataflow,
)
from beam_dataflow.transforms.steps.bounded import group_early
from beam_dataflow.transforms.steps.keeper import NUDGES_TAG
from beam_dataflow.transforms.steps.live import live_outputs
from beam_dataflow.transforms.steps.rejecting import split_outputs
from beam_dataflow.transforms.steps.upstream import Upstream, tell_later_steps, upstream_of
from beam_dataflow.transforms.steps.windowing import WindowedParDo


def run_in_order(
    batches: beam.PCollection,
    model: Model,
    settings: ModelSettings,
    has_idle_time: bool,
    keeps: bool,
) -> tuple[beam.PCollection, list[beam.PCollection]]:
    """Gives the results, and the dead letters of each step.

    Args:
        settings: With ``lag=None``, no pause ends a sequence. Any other lag is worked out here.
        has_idle_time: Whether the user gave one. It then holds after any earlier step.
    """
    # Step names are part of every savepoint: never change one.
    keys, is_live = Keys(batches.element_type), is_streaming(batches)
    result_type, pin = keys.element_type(Frame), Pin(batches.pipeline)
    pack = WindowedParDo(PackBatches(keys, settings.num_shards, is_live, keeps))
    parcels, nudges, invalid = split_outputs(
        batches, "Pack", pack, tuple[bytes, bytes], ["main", NUDGES_TAG]
    )
    if not is_live:
        # A group has all its batches in memory anyway, so every rebuild can be exact.
        settings = dataclasses.replace(settings, max_replay_bytes=NEVER)
        run = WindowedParDo(RunGroup(model, settings, keys, keeps, pin))
        results, rejected = split_outputs(group_early(parcels), "Run", run, result_type)
        return results, [invalid, rejected]

    guard_state(batches.pipeline)
    before, first_nudges = upstream_of([batches])
    timing = before.given(settings.max_delay)
    if settings.lag is not None:
        lag = 0 if timing.lag is None and has_idle_time else timing.lag
        settings = dataclasses.replace(settings, lag=lag)
    if model.has_finish:  # Its result starts at the end of a batch, and comes with idleness.
        timing = timing.plus((settings.lag or 0) + settings.idle_time)
    slides = before.overlaps or isinstance(batches.windowing.windowfn, beam.window.SlidingWindows)
    if settings.max_wait is None and is_streaming_dataflow(batches):
        settings = dataclasses.replace(settings, max_wait=WAIT_ON_DATAFLOW)
    step = (RunWaitingShard if settings.max_wait else RunShard)(
        model, settings, keys, keeps, pin, slides=slides
    )
    results, rejected = live_outputs(in_own_stage(parcels), "Run", step, result_type)
    tell_later_steps(results, Upstream(timing._replace(overlaps=slides), first_nudges or (nudges,)))
    return results, [invalid, rejected]
