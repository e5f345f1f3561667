"""Random chains of transforms, with live input for each and the answer of a plain loop.

Each frame's data is its own positive number. Every step hands those on, and models add negative
ones, so a test can tell what became of a frame.
"""

import copy
from typing import NamedTuple

import apache_beam as beam
import numpy as np

import beam_dataflow as df
from beam_dataflow.testing.shuffling import deliveries
from tests.models import Digest, flat, flush, plain_loop, take_in
from tests.nodes import node
from tests.streams import EOS, SEG, live_twin_of, transform_of

NOW, YEAR = 1_700_000_000_000, 365 * 86_400_000


def signed(datas, states):
    return [np.append(d, -take_in(d, s)) for d, s in zip(datas, states, strict=True)], states


def first(data, _):
    return data


def is_kept(element):
    """Drops a stream whose batches may well be the very first."""
    return element[0] != "dropped"


class Step(NamedTuple):
    """A kind, which is "cut", "node", "model", "function", "map" or "filter", and parameters."""

    kind: str
    parameters: dict = {}  # noqa: RUF012

    def apply(self, pcoll, label):
        """Gives the outputs, and the dead letters if there can be any."""
        if self.kind in ("map", "filter"):
            plain = beam.Map(copy.copy) if self.kind == "map" else beam.Filter(is_kept)
            return pcoll | label >> plain, None
        if self.kind == "cut":
            transform = transform_of(**self.parameters)
        elif self.kind == "node":
            pcoll, transform = (pcoll, pcoll), node(first, self.parameters, self.parameters)
        elif self.kind == "model":
            transform = df.RunModel(signed, state=Digest, **self.parameters)
        else:
            transform = df.RunModel(copy.copy, **self.parameters)
        return pcoll | label >> transform.with_exception_handling()

    def by_hand(self, elements):
        if self.kind in ("cut", "node"):
            return live_twin_of(elements, lambda *_: None, **self.parameters)
        if self.kind == "model":
            finish = self.parameters.get("finish", lambda _: None)
            return flat(plain_loop(elements, signed, finish)[0])
        return [each for each in elements if self.kind != "filter" or is_kept(each)]


class Chain(NamedTuple):
    steps: list[Step]
    frames: list
    #: Bundles of stamped frames, each with the watermark after it, in microseconds.
    script: list

    def by_hand(self):
        """What each step gives on bounded input, with the last windows of ``hop``."""
        results = [self.frames]
        for step in self.steps:
            results.append(step.by_hand(results[-1]))
        return results[1:]


def random_chain(rng):
    """Its windows last from milliseconds to hours. No stream pauses for the default idle_time."""
    unit = rng.choice([1, 40, 60_000])
    max_delay = unit * rng.choice([0, 0, 3, 30])
    steps, scale, is_bounded, overlaps = [], unit, True, False
    for number in range(rng.randint(2, 4)):
        kinds = ["cut", "cut", "cut", "node", "model", "model"]
        kind = rng.choice(["model"] if overlaps else kinds)
        if 0 < number < 3 and rng.random() < 0.1:
            kind = "function"
        if kind == "model":
            parameters = {"finish": flush} if rng.random() < 0.5 else {}
        elif kind == "function":
            parameters = rng.choice([{}, {"batch_size": 3}])
        else:
            parameters = _cutter(rng, scale, may_be_on_the_clock=is_bounded)
            is_bounded = _is_on_the_clock(parameters) or (is_bounded and has_a_bound(parameters))
            overlaps = "hop" in parameters or "slide_stride" in parameters
            scale *= rng.choice([1, 3])
        if kind != "function":
            parameters |= {"num_shards": 2} if rng.random() < 0.5 else {}
            parameters |= {"max_delay": max_delay} if not number else {}
        steps += [Step(kind, parameters), *rng.choice([[], [], [Step("map")], [Step("filter")]])]

    frames, since = [], rng.choice([0, NOW])
    for key in ("dropped", "a", "b"):
        start = since + (key != "dropped") * unit * rng.randrange(40)
        frames += [(key, each) for each in _stream(rng, unit, start, len(frames) + 1)]
    script = deliveries(frames, rng.random(), unit * rng.choice([0, 4]), rng.choice([1, 5]))
    behind = [(sent, after and after + 1000 * max_delay) for sent, after in script]
    return Chain(steps, frames, behind)


def _cutter(rng, unit, may_be_on_the_clock):
    def sometimes(**values):
        return values if rng.random() < 0.4 else {}

    length = rng.choice([4, 10, 25])
    window = {"time_window": length * unit}
    window |= sometimes(hop=2 * unit) if rng.random() < 0.4 else {}
    gap = sometimes(max_gap=rng.choice([1, 5]) * unit)
    ways = [
        window | {"align": "stream"} | gap | sometimes(straddle="split"),
        {"time_window": -1} | rng.choice([gap, {"max_gap": 3 * unit, "max_duration": 30 * unit}]),
        {"batch_size": length} | gap | sometimes(timeout=9 * unit) | sometimes(slide_stride=3),
    ]
    if may_be_on_the_clock:
        ways += [
            window | sometimes(offset=1) | sometimes(fill_gaps=0) | sometimes(straddle="split")
        ] * 2
    return rng.choice(ways) | {"batch_dim": 0}


def _is_on_the_clock(parameters):
    return parameters.get("time_window", 0) > 0 and "align" not in parameters


def has_a_bound(parameters):
    if "batch_size" in parameters:
        return "timeout" in parameters
    return parameters["time_window"] > 0 or {"max_gap", "max_duration"} <= set(parameters)


def _stream(rng, unit, time, number):
    frames, pauses = [], rng.choice([[0], [0, 0, 0, 1, 6]])
    lengths = rng.choice([[1], [2], [1, 2, 3]])
    for n in range(number, number + rng.randint(1, 40)):
        end = time + unit * rng.choice(lengths)
        frames.append(df.Frame(np.array([n]), time, end, flags=SEG * (rng.random() < 0.05)))
        time = end + unit * rng.choice(pauses)
    frames[-1].flags = rng.choice([0, EOS])
    return frames


def with_a_wrong_time(rng, chain):
    """Gives the script with one frame's start, end or both years off, and that frame's number."""
    key, right = rng.choice([each for each in chain.frames if is_kept(each)])
    early, late = rng.choice([(0, 3), (3, 3), (-3, -3), (-3, 0)])
    times = right.start_time + early * YEAR, right.end_time + late * YEAR
    wrong = key, df.Frame(right.data, *times, flags=right.flags)
    script = [
        ([(wrong if each[1] is right else each, stamp) for each, stamp in sent], after)
        for sent, after in chain.script
    ]
    return script, int(right.data[0])


def numbers_in(elements):
    batches = (batch for _, batch in elements if not batch.is_marker)
    return {number for batch in batches for number in batch.data.tolist() if number > 0}
