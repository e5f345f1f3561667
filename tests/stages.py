"""Runs the steps of applied transforms on test workers."""

import apache_beam as beam
from apache_beam.testing.test_stream import TestStream
from apache_beam.utils.windowed_value import create

from beam_dataflow.pairing.matching import longest_delay
from beam_dataflow.times import to_micros
from beam_dataflow.transforms.model.sequence_steps import PackBatches
from beam_dataflow.transforms.model.shard_steps import RunShard
from beam_dataflow.transforms.steps.packing import PackLive
from beam_dataflow.transforms.steps.stateful import Stateful
from tests.engines import BUNDLE_BASED
from tests.models import Digest, digest
from tests.worker import GLOBAL, ModelWorker, Worker


class Stage:
    """A stateful step of the chain, with the steps that follow it up to the next."""

    def __init__(self, applied):
        inside = [
            each
            for each in _inside(applied)
            if "/Gather" not in each.full_label.removeprefix(applied.full_label)
        ]
        leaves = [each for each in inside if isinstance(each.transform, beam.ParDo)]
        fns = [each.transform.fn for each in leaves]
        [step] = [fn for fn in fns if isinstance(fn, Stateful | RunShard)]
        if isinstance(step, RunShard):
            self.worker = ModelWorker(model=digest, state=Digest)
            self.max_delay = step._settings.max_delay
        else:
            self.worker, self.max_delay = Worker(), longest_delay(step._opener.inputs)
        self.worker.use([fn for fn in fns if isinstance(fn, PackLive | PackBatches)], step)
        self.is_nudged = any("AddNudges" in each.full_label for each in _inside(applied))
        self.plain_steps, self._taken = [], 0

    def send(self, stamped):
        for input in range(len(self.worker.packs) if stamped else 0):
            self.worker.send_stamped(stamped, input)

    def new_outputs(self):
        since, self._taken = self._taken, len(self.worker.outputs)
        stamped = zip(self.worker.outputs[since:], self.worker.stamps[since:], strict=True)
        return [
            (each, to_micros(stamp))
            for each, stamp in stamped
            if all(step.by_hand([each]) for step in self.plain_steps)
        ]


def _inside(applied):
    return [applied, *(each for part in applied.parts for each in _inside(part))]


class LiveChain:
    """Runs the real steps of some transforms, one after another. Times are milliseconds."""

    def __init__(self, *transforms, **options):
        pipeline = BUNDLE_BASED.pipeline(streaming=True)
        pcoll, self.steps, self.outputs = pipeline | TestStream(), [], []
        for transform in transforms:
            pcoll, _ = pcoll | transform.with_exception_handling()
            parts = pipeline.transforms_stack[0].parts[-1].parts
            whole = {"Pack": Stage(pipeline.transforms_stack[0].parts[-1])}
            for part in parts:
                name = part.full_label.rpartition("/")[2]
                if name in ("Check", "Frames", "Lists"):
                    self.steps.append((part.parts[0] if part.parts else part).transform.fn)
                elif name in ("Gather", "Pack"):
                    self.steps.append(whole.get(name) or Stage(part))
        self.workers = [step.worker for step in self.steps if isinstance(step, Stage)]
        for worker in self.workers:
            vars(worker).update(options)

    def send(self, *elements):
        """Each is stamped with its start."""
        self.send_stamped([(each, to_micros(each[1].start_time)) for each in elements])

    def advance(self, watermark):
        self.send_stamped([], watermark, moves=True)

    def finish(self):
        self.advance(None)
        for worker in self.workers:
            worker.finish()
        assert not [each for worker in self.workers for each in worker.behind]
        return self.outputs

    def send_stamped(self, stamped, watermark=None, moves=False):
        for step in self.steps:
            if isinstance(step, Stage):
                step.send(stamped)
                if moves:
                    step.worker.advance(watermark)
                    watermark = watermark if watermark is None else step.worker.watermark
                stamped = step.new_outputs()
            else:
                stamped = [each for element in stamped for each in _processed(step, *element)]
        self.outputs += [each for each, _ in stamped]


def _processed(fn, element, stamp):
    is_plain = isinstance(fn, beam.transforms.core.CallableWrapperDoFn)
    for each in fn.process(element, *[] if is_plain else [create(element, stamp, GLOBAL)]):
        yield getattr(each, "value", each), getattr(each, "timestamp_micros", stamp)
