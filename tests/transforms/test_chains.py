"""Chains of transforms give live what they give on bounded input. The engine is tests.worker.

A pipeline is built but not run. Each of its stateful steps then gets a worker, and that worker's
output watermark is the next one's input. ``tests/runners/test_chains.py`` has the real engines.
"""

import random

from apache_beam.testing.test_stream import TestStream
from hypothesis import given, settings
from hypothesis import strategies as st

from beam_dataflow.testing.matching import differences
from beam_dataflow.times import BEGINNING_OF_TIME
from tests.chains import YEAR, has_a_bound, numbers_in, random_chain, with_a_wrong_time
from tests.engines import BUNDLE_BASED
from tests.stages import Stage

seeds = st.integers(0, 2**32)
examples = settings(max_examples=settings().max_examples // 2)


class Job:
    def __init__(self, steps, rng):
        pipeline, self._rng = BUNDLE_BASED.pipeline(streaming=True), rng
        pcoll, self.stages, self.outputs = pipeline | TestStream(), [], []
        for number, step in enumerate(steps):
            pcoll, letters = step.apply(pcoll, f"Step{number}")
            if letters is None or step.kind == "function":
                self.stages[-1].plain_steps.append(step)
            else:
                self.stages.append(Stage(pipeline.transforms_stack[0].parts[-1]))

    def play(self, script):
        for sent, after in script:
            self.stages[0].send(sent)
            while nudges := self.stages[0].worker.nudges:
                nudge = nudges.pop()
                for stage in filter(lambda stage: stage.is_nudged, self.stages):
                    stage.worker.deliver([nudge])
            if after is not None:
                self.advance(after // 1000)

    def advance(self, watermark):
        """Each stage fires a few rounds of timers at a time, so that all run side by side."""
        is_done = False
        while not is_done:
            is_done, stamped, input = True, [], watermark
            for stage in self.stages:
                stage.send(stamped)
                is_done &= stage.worker.advance(input, rounds=self._rng.choice([1, 100]))
                stamped, input = stage.new_outputs(), stage.worker.watermark
            self.outputs += [each for each, _ in stamped]
        if watermark is not None:
            self._check_holds(watermark)

    def _check_holds(self, input):
        for stage in self.stages:
            held = stage.worker.watermark
            if stage.worker.keeper_state and input > BEGINNING_OF_TIME // 2000:
                assert input - stage.max_delay - 1001 <= held <= input - stage.max_delay
            input = held

    def finish(self):
        self.advance(None)
        for stage in self.stages:
            stage.worker.finish()
        return self.outputs


@examples
@given(seeds)
def test_live_results_are_the_bounded_ones_and_none_is_behind_the_watermark(seed):
    chain = random_chain(rng := random.Random(seed))
    job = Job(chain.steps, rng)
    job.play(chain.script)
    if rng.random() < 0.5:
        job.advance(max(frame.end_time for _, frame in chain.frames) + YEAR)
    assert not differences(chain.by_hand()[-1], job.finish())
    assert not [each for stage in job.stages for each in stage.worker.behind]


@examples
@given(seeds)
def test_a_wrong_time_costs_at_worst_its_own_batch(seed):
    chain = random_chain(rng := random.Random(seed))
    script, wrong = with_a_wrong_time(rng, chain)
    [key] = [key for key, frame in chain.frames if frame.data[0] == wrong]
    clean, job, undisturbed = chain.by_hand(), Job(chain.steps, rng), Job(chain.steps, rng)
    for each, played in (job, script), (undisturbed, chain.script):
        each.play(played)
        each.advance(max(frame.end_time for _, frame in chain.frames) + YEAR // 4)
    batches = [numbers_in([each]) for results in clean for each in results]
    own = set().union({wrong}, *(batch for batch in batches if wrong in batch))
    # The wrong frame's flag may be lost with it, and a count may then be short of its end.
    if all(_has_a_deadline(step) for step in chain.steps):
        assert numbers_in(undisturbed.outputs) - numbers_in(job.outputs) <= own, "it stalled"
    assert numbers_in(clean[-1]) - numbers_in(job.finish()) <= own
    others = ([each for each in outputs if each[0] != key] for outputs in (clean[-1], job.outputs))
    assert not differences(*others)


def _has_a_deadline(step):
    return step.kind not in ("cut", "node") or has_a_bound(step.parameters)
