"""A small streaming runner for one stream, which lets a test look between any two events."""

import random

from beam_dataflow.cutting import outcomes
from beam_dataflow.cutting.checker import Checker
from beam_dataflow.cutting.closing import rule_for
from beam_dataflow.cutting.frame_columns import CheckedFrames
from beam_dataflow.cutting.joining import join
from beam_dataflow.settings import Settings
from beam_dataflow.streaming.pending import BAGS
from beam_dataflow.streaming.releasing import Stream
from beam_dataflow.times import NEVER, to_micros
from beam_dataflow.transforms.state.stream_state import StreamStore


class Bag:
    """Gives its values back in no order, as Beam may."""

    def __init__(self):
        self.values, self.bytes_read, self.bytes_added, self.calls = [], 0, 0, 0

    def read(self):
        self.calls += 1
        self.bytes_read += sum(map(len, self.values))
        return random.Random(self.calls).sample(self.values, len(self.values))

    def add(self, value):
        self.calls += 1
        self.bytes_added += len(value)
        self.values.append(value)

    def clear(self):
        self.calls += 1
        self.values = []


class Simulation:
    """Times are milliseconds. ``send``, ``advance`` and ``finish`` return the batches released."""

    def __init__(self, *args, **kwargs):
        self.settings = Settings(*args, **kwargs)
        self.checker = Checker(self.settings)
        self.counts = self.checker.counts
        self.bags = [Bag() for _ in range(BAGS + 1)]
        self.timer, self.watermark_timers = None, set()
        self.batches, self.cuts, self.stamps, self.errors = [], [], [], []

    def send(self, *frames, stamp=None):
        return self.send_stamped(
            [(f, to_micros(f.start_time if stamp is None else stamp)) for f in frames]
        )

    def send_stamped(self, frames):
        checked = CheckedFrames()
        for frame, stamp in frames:
            valid, invalid = self.checker.check("s", frame, stamp, frame.meta)
            checked.extend(valid)
            self.errors += invalid
        return self._call(Stream.receive, checked) if checked else []

    def advance(self, watermark, rounds=None):
        """Fires the timers that the watermark has passed. A round fires those set before it."""
        limit = NEVER if watermark is None else to_micros(watermark)
        released = []
        while due := sorted(
            t for t in {self.timer, *self.watermark_timers} if t is not None and t < limit
        ):
            for time in due if rounds else due[:1]:
                self.watermark_timers.discard(time)
                released += self._call(Stream.wake, time)
            if rounds and not (rounds := rounds - 1):
                break
        return released

    def finish(self):
        return self.advance(None)

    def play(self, deliveries):
        for elements, watermark in deliveries:
            self.send_stamped(elements)
            self.advance(None if watermark is None else watermark / 1000)
        return self.batches

    @property
    def is_forgotten(self):
        return (
            self.timer is None
            and not self.watermark_timers
            and not any(b.values for b in self.bags)
        )

    def _call(self, method, argument):
        stream = Stream(rule_for(self.settings, is_live=True), StreamStore(self.bags))
        release = method(stream, argument)
        self.timer = stream.timer
        self.watermark_timers.update(release.watermark_timers)
        outcome = release.outcome
        self.counts.add(outcome.counts)
        self.counts[outcomes.REJECTED] += len(outcome.rejections)
        self.errors += [(each.frame.to_frame(), each.error("s")) for each in outcome.rejections]
        batches = [join(cut, self.settings) for cut in outcome.cuts]
        self.batches += batches
        self.cuts += outcome.cuts
        self.stamps += release.stamps
        return batches
