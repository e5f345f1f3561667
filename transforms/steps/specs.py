"""How the stateful steps declare their state and timers. Names are part of every savepoint."""

from typing import Any

import apache_beam as beam
from apache_beam.transforms.userstate import BagStateSpec, TimerSpec

from beam_dataflow.transforms.runners import GuardedTimerSpec


def bag_param(name: str) -> Any:
    return beam.DoFn.StateParam(BagStateSpec(name, beam.coders.BytesCoder()))


def timer_spec() -> TimerSpec:
    """A spec has one callback, so each step needs its own."""
    return GuardedTimerSpec("wake", beam.TimeDomain.WATERMARK)
