"""A small streaming runner around the real steps, whose bundles and timers a test controls.

It keeps an output watermark as Flink does: the input's, or the earliest hold of any timer.
"""

import contextlib
import inspect
import random
import uuid
from collections import Counter, defaultdict
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
from apache_beam.utils.timestamp import Timestamp
from apache_beam.utils.windowed_value import create

from beam_dataflow.pairing.matching import UNBATCHED, shared_shards
from beam_dataflow.settings import Settings
from beam_dataflow.times import BEGINNING_OF_TIME, NEVER, to_micros
from beam_dataflow.transforms.encoding.keys import KEEPER_KEY, Keys
from beam_dataflow.transforms.model.pinning import Pin
from beam_dataflow.transforms.model.sequence_steps import PackBatches
from beam_dataflow.transforms.model.shard_steps import RunShard, RunWaitingShard
from beam_dataflow.transforms.node.calls import Wiring
from beam_dataflow.transforms.node.pair_stream import PairStream
from beam_dataflow.transforms.run_model import RunModel
from beam_dataflow.transforms.state import shard_cache
from beam_dataflow.transforms.steps import metrics, packing
from beam_dataflow.transforms.steps.cut_stream import CutShard, CutStream
from beam_dataflow.transforms.steps.windowing import GLOBAL
from tests.simulation import Bag


class Timer:
    def __init__(self, worker, key):
        self._timers, self._holds, self._key = worker.timers_of(key), worker.holds, key

    def set(self, time, dynamic_timer_tag=""):
        self._timers[self._key, dynamic_timer_tag] = time.micros // 1000 * 1000
        self._holds[self._key, dynamic_timer_tag] = time.hold.micros

    def clear(self, dynamic_timer_tag=""):
        self._timers.pop((self._key, dynamic_timer_tag), None)
        self._holds.pop((self._key, dynamic_timer_tag), None)


class Worker:
    """Runs a ``TimeBatch``, or a node if it is given the inputs of one. Times are milliseconds.

    ``trouble`` is asked before each bundle. It may answer "fail" (the bundle first breaks off),
    "uncommitted" (it first finishes, but the runner drops it) or "twice" (timers fire again).

    With several ``processes``, each bundle goes to one of them at random, as on Dataflow.

    Attributes:
        state, timers: Those of the streams. The keeper's stay until the end, and are kept apart.
        observed: The values of each distribution.
        behind: The outputs and dead letters that left behind the output watermark.
    """

    def __init__(self, *node_inputs, trouble=lambda: None, processes=1, **settings):
        self.trouble, self.counts, self.observed = trouble, Counter(), defaultdict(list)
        self._caches = [shard_cache.ShardCache() for _ in range(processes - 1)]
        self._dealer = random.Random(0)
        #: The wall-clock timer of each key: its time and its hold.
        self.clocks = {}
        self.timers, self.keeper_timers, self.holds = {}, {}, {}
        self.outputs, self.stamps, self.rejected, self.nudges, self.behind = [], [], [], [], []
        self.state = defaultdict(lambda: [Bag() for _ in self.bag_names])
        self.keeper_state = defaultdict(self.state.default_factory)
        self._watermark = BEGINNING_OF_TIME
        self.restart(*node_inputs, **settings)

    def restart(self, *node_inputs, **settings):
        """Goes on from the same state, with new parameters."""
        keys = Keys(Any)
        inputs = [each and Settings(**each) for each in node_inputs or [settings]]
        shards = shared_shards(inputs)
        if node_inputs:
            step = PairStream(Wiring(np.append, inputs, [0, 1], [0]), keys, True)
        else:
            step = (CutShard if shards else CutStream)(inputs[0], keys, True)
        packs = [packing.PackLive(s or UNBATCHED, keys, True, num_shards=shards) for s in inputs]
        self.use(packs, step)

    def use(self, packs, step):
        self.packs, self.step = packs, step
        self.inputs, self.bag_names = step._opener.inputs, step._opener.bag_names
        self._taken = len(inspect.signature(step.process).parameters) - 2
        for pack in packs:
            pack.setup()

    def timers_of(self, key):
        return self.keeper_timers if key == KEEPER_KEY else self.timers

    def _bags_of(self, key):
        return (self.keeper_state if key == KEEPER_KEY else self.state)[key]

    @property
    def watermark(self):
        """That of the output."""
        return self._watermark // 1000

    def send(self, *elements, stamp=None, input=0):
        stamped = [(e, to_micros(e[1].start_time if stamp is None else stamp)) for e in elements]
        self.send_stamped(stamped, input)

    def send_stamped(self, elements, input=0):
        pack, outputs = self.packs[input], defaultdict(list)
        with self._counting(self.counts):
            pack.start_bundle()
            for element, stamp, *windows in elements:
                for each in pack.process(element, create(element, stamp, windows or GLOBAL)) or []:
                    outputs[_tag(each)].append(_value(each))
            for each in pack.finish_bundle():
                outputs[_tag(each)].append(_value(each))
        self.rejected += outputs["rejected"]
        self.nudges += outputs["nudges"]
        self.deliver(outputs[None], *[input] if input else [])

    def deliver(self, packed, input=0):
        def calls():
            for key, value in packed:
                element = key, (input, value) if isinstance(self.step, PairStream) else value
                bags = self._bags_of(key)[: self._taken]
                yield from self.step.process(element, Timer(self, key), *bags, *self._more(key))

        self._bundle(calls)

    def advance(self, watermark, rounds=NEVER):
        """Fires the timers that the watermark has passed. A round fires those set before it.

        Returns whether none is left to fire.
        """
        limit = NEVER if watermark is None else to_micros(watermark)
        while True:
            timers = self.timers | self.keeper_timers
            holds = (self.holds.get(name, time) for name, time in timers.items())
            waits = (hold for _, hold in self.clocks.values())
            self._watermark = max(self._watermark, min([limit, *holds, *waits]))
            due = sorted((time, *name) for name, time in timers.items() if time < limit)
            if not due or not rounds:
                return not due
            self._bundle(lambda due=due: self._fire(due))
            if self.trouble() == "twice":
                self._bundle(lambda due=due: self._fire(due, again=True))
            rounds -= 1

    def finish(self):
        self.advance(None)
        assert not self.timers and not self.keeper_timers and not self.clocks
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
            if self.timers_of(key).get((key, tag)) == time:
                Timer(self, key).clear(tag)
            elif not again:
                continue
            now = Timestamp(micros=time)
            yield from self.step.wake(
                key, now, tag, Timer(self, key), *self._bags_of(key), *self._more(key)
            )

    def _more(self, key):
        """The step's arguments after its bags."""
        return []

    def _bundle(self, calls):
        if (trouble := self.trouble()) in ("fail", "uncommitted"):
            timers = (
                dict(self.timers),
                dict(self.keeper_timers),
                dict(self.holds),
                dict(self.clocks),
            )
            values = {bag: list(bag.values) for bag in self._all_bags()}
            self._run(calls, Counter(), finishes=trouble == "uncommitted")
            self.timers, self.keeper_timers, self.holds, self.clocks = timers
            for bag in self._all_bags():
                bag.values = values.get(bag, [])
        for each in self._run(calls, self.counts):
            stamp = getattr(each.value if _tag(each) else each, "timestamp_micros", NEVER)
            if stamp < self._watermark:
                self.behind.append(_value(each))
            if _tag(each) == "rejected":
                self.rejected.append(_value(each))
            else:
                self.outputs.append(_value(each))
                self.stamps.append(stamp / 1000)

    def _all_bags(self):
        return [bag for bags in (self.state | self.keeper_state).values() for bag in bags]

    def _run(self, calls, counts, finishes=True):
        cache = self._dealer.choice([shard_cache.CACHE, *self._caches])
        with self._counting(counts), mock.patch.object(shard_cache, "CACHE", cache):
            self.step.start_bundle()
            outputs = list(calls())
            if finishes:
                self.step.finish_bundle()
        return outputs

    @contextlib.contextmanager
    def _counting(self, counts):
        def counter(name):
            return SimpleNamespace(inc=lambda count: counts.update({name: count}))

        def distribution(name):
            return SimpleNamespace(update=self.observed[name].append)

        real = metrics.counter, metrics.distribution
        metrics.counter, metrics.distribution = counter, distribution
        try:
            yield
        finally:
            metrics.counter, metrics.distribution = real


class ModelWorker(Worker):
    """Runs a ``RunModel`` with state, given its arguments."""

    bag_names, inputs, _taken = ("head", "log", "old_log"), [None], 3

    def restart(self, model, slides=False, keeps_rejected=True, **parameters):
        transform, keys = RunModel(model, **parameters), Keys(Any)
        model, rules = transform._model, transform._settings
        step = (RunWaitingShard if rules.max_wait else RunShard)(
            model, rules, keys, keeps_rejected, Pin(SimpleNamespace()), slides=slides
        )
        self.use([PackBatches(keys, rules.num_shards, True, keeps_rejected)], step)

    def use(self, packs, step):
        self.packs, self.step = packs, step
        step.setup()
        packs[0].setup()

    def _more(self, key):
        def set(time, dynamic_timer_tag):
            self.clocks[key] = time.micros, time.hold.micros

        clock = SimpleNamespace(set=set, clear=lambda: self.clocks.pop(key, None))
        return [clock] * isinstance(self.step, RunWaitingShard)

    def stop_waiting(self):
        """Fires the timers on the wall clock, whatever their times are."""

        def calls():
            for key in list(self.clocks):
                del self.clocks[key]
                arguments = Timer(self, key), *self._bags_of(key), *self._more(key)
                yield from self.step.waited(key, *arguments)

        self._bundle(calls)

    def drop_cache(self):
        self.step._name = uuid.uuid4().hex


def _tag(output):
    return getattr(output, "tag", None)


def _value(output):
    """Without its tag and its window."""
    output = output.value if _tag(output) else output
    return getattr(output, "value", output)
