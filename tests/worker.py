"""A small streaming runner around the real steps, whose bundles and timers a test controls."""

import inspect
import uuid
from collections import Counter, defaultdict
from types import SimpleNamespace
from typing import Any
from unittest import mock

import apache_beam as beam
import numpy as np
from apache_beam.utils.timestamp import Timestamp
from apache_beam.utils.windowed_value import create

from beam_dataflow.pairing.matching import UNBATCHED, shared_shards
from beam_dataflow.settings import Settings
from beam_dataflow.times import NEVER, to_micros
from beam_dataflow.transforms.model.sequence_steps import PackBatches, RunShard
from beam_dataflow.transforms.node.calls import Wiring
from beam_dataflow.transforms.node.pair_stream import PairStream
from beam_dataflow.transforms.run_model import RunModel
from beam_dataflow.transforms.state.keys import Keys
from beam_dataflow.transforms.steps import counters, packing
from beam_dataflow.transforms.steps.stateful import CutShard, CutStream
from beam_dataflow.transforms.steps.windowing import GLOBAL
from tests.simulation import Bag


class Timer:
    def __init__(self, timers, key):
        self._timers, self._key = timers, key

    def set(self, time, dynamic_timer_tag=""):
        self._timers[self._key, dynamic_timer_tag] = time.micros // 1000 * 1000

    def clear(self, dynamic_timer_tag=""):
        self._timers.pop((self._key, dynamic_timer_tag), None)


class Worker:
    """Runs a ``TimeBatch``, or a node if it is given the inputs of one. Times are milliseconds.

    ``trouble`` is asked before each bundle. It may answer "fail" (the bundle first breaks off),
    "uncommitted" (it first finishes, but the runner drops it) or "twice" (timers fire again).
    """

    def __init__(self, *node_inputs, trouble=lambda: None, **settings):
        self.trouble, self.timers, self.counts = trouble, {}, Counter()
        self.outputs, self.stamps, self.rejected = [], [], []
        self.state = defaultdict(lambda: [Bag() for _ in self.bag_names])
        self.restart(*node_inputs, **settings)

    def restart(self, *node_inputs, **settings):
        """Goes on from the same state, with new parameters."""
        keys = Keys(Any)
        self.inputs = [each and Settings(**each) for each in node_inputs or [settings]]
        shards = shared_shards(self.inputs)
        if node_inputs:
            self.step = PairStream(Wiring(np.append, self.inputs, [0, 1], [0]), keys, True)
        else:
            self.step = (CutShard if shards else CutStream)(self.inputs[0], keys, True)
        self.bag_names = self.step._opener.bag_names
        self._taken = len(inspect.signature(self.step.process).parameters) - 2
        self.packs = [
            packing.PackLive(each or UNBATCHED, keys, True, num_shards=shards)
            for each in self.inputs
        ]
        for pack in self.packs:
            pack.setup()

    def send(self, *elements, stamp=None, input=0):
        stamped = [(e, to_micros(e[1].start_time if stamp is None else stamp)) for e in elements]
        self.send_stamped(stamped, input)

    def send_stamped(self, elements, input=0):
        pack, outputs = self.packs[input], []
        with self._counting(self.counts):
            pack.start_bundle()
            for element, stamp, *windows in elements:
                outputs += pack.process(element, create(element, stamp, windows or GLOBAL)) or []
            outputs += pack.finish_bundle()
        self.rejected += [_letter(each) for each in outputs if _is_letter(each)]
        packed = [each.value for each in outputs if not _is_letter(each)]
        self.deliver(packed if len(self.inputs) == 1 else [(k, (input, v)) for k, v in packed])

    def deliver(self, packed):
        def calls():
            for element in packed:
                timer = Timer(self.timers, element[0])
                yield from self.step.process(element, timer, *self.state[element[0]][: self._taken])

        self._bundle(calls)

    def advance(self, watermark, rounds=NEVER):
        """Fires the timers that the watermark has passed. A round fires those set before it."""
        limit = NEVER if watermark is None else to_micros(watermark)
        while rounds and (due := sorted((t, *n) for n, t in self.timers.items() if t < limit)):
            self._bundle(lambda: self._fire(due))
            if self.trouble() == "twice":
                self._bundle(lambda: self._fire(due, again=True))
            rounds -= 1

    def finish(self):
        self.advance(None)
        assert not self.timers
        assert not self.stored_bytes
        return self.outputs

    def play(self, deliveries):
        for elements, watermark in deliveries:
            self.send_stamped(elements)
            if watermark is not None:
                self.advance(watermark / 1000)

    @property
    def stored_bytes(self):
        return sum(len(v) for bags in self.state.values() for bag in bags for v in bag.values)

    def _fire(self, due, again=False):
        for time, key, tag in due:
            if self.timers.get((key, tag)) == time:
                del self.timers[key, tag]
            elif not again:
                continue
            yield from self._wake(key, Timestamp(micros=time), tag)

    def _wake(self, key, now, tag):
        return self.step.wake(key, now, tag, Timer(self.timers, key), *self.state[key])

    def _bundle(self, calls):
        if (trouble := self.trouble()) in ("fail", "uncommitted"):
            timers = dict(self.timers)
            state = {key: [list(bag.values) for bag in bags] for key, bags in self.state.items()}
            self._run(calls, Counter(), finishes=trouble == "uncommitted")
            self.timers = timers
            for key, bags in self.state.items():
                for number, bag in enumerate(bags):
                    bag.values = state[key][number] if key in state else []
        for each in self._run(calls, self.counts):
            if _is_letter(each):
                self.rejected.append(_letter(each))
            else:
                whole = each if len(self.inputs) == 1 else each.value
                self.outputs.append(whole.value)
                self.stamps.append(whole.timestamp_micros / 1000)

    def _run(self, calls, counts, finishes=True):
        with self._counting(counts):
            self.step.start_bundle()
            outputs = list(calls())
            if finishes:
                self.step.finish_bundle()
        return outputs

    @staticmethod
    def _counting(counts):
        def counter(name):
            return SimpleNamespace(inc=lambda count: counts.update({name: count}))

        return mock.patch.object(counters, "counter", counter)


class ModelWorker(Worker):
    """Runs a ``RunModel`` with state, given its arguments."""

    bag_names, inputs, _taken = ("head", "log"), [None], 2

    def restart(self, model, slides=False, keeps_rejected=True, **parameters):
        transform, keys = RunModel(model, **parameters), Keys(Any)
        model, rules = transform._model, transform._rules
        self.step = RunShard(model, rules, keys, keeps_rejected, slides=slides)
        self.packs = [PackBatches(keys, rules.num_shards, True, keeps_rejected)]
        self.step.setup()
        self.packs[0].setup()

    def drop_cache(self):
        self.step._name = uuid.uuid4().hex

    def _wake(self, key, now, tag):
        return self.step.wake(key, now, Timer(self.timers, key), *self.state[key])


def _letter(output):
    return getattr(output.value, "value", output.value)


def _is_letter(output):
    return isinstance(output, beam.pvalue.TaggedOutput) and output.tag == "rejected"
