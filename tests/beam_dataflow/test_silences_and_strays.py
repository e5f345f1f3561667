"""Idleness and strays follow the model in ``tests.reference``. The engine is tests.worker."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import beam_dataflow as df
from tests.beam_dataflow.test_against_reference import as_output, examples
from tests.models import Digest, digest, flush, plain_loop
from tests.reference import outcome_of, silence
from tests.streams import SEG, frame
from tests.worker import ModelWorker, Worker

IDLE, YEAR, NOW = 100, 365 * 86_400_000, 1_700_000_000_000
MODES = [
    {"time_window": 30, "align": "stream"},
    {"time_window": 30, "align": "stream", "hop": 10},
    {"time_window": -1},
    {"batch_size": 4},
    {"batch_size": 4, "slide_stride": 1},
]
randoms = st.randoms(use_true_random=True)


def stamped_stream(rng):
    """The frames count from 0 or are on Beam's clock, and come steadily, slowly or after pauses."""
    stamped, stamp, start = [], NOW, rng.choice([0, NOW])
    pauses, stray = rng.choice([[0], [0, 0, 60], [0, 0, 0, 0, 1000]]), rng.randrange(30)
    for number in range(rng.randint(3, 25)):
        wrong = start + YEAR * (number == stray)
        stamped.append((frame(wrong, wrong + 10, [number], SEG * (rng.random() < 0.1)), stamp))
        # A stray is refuted only if its stream goes on within idle_time.
        start, stamp = start + 10, stamp + 10 + (0 if number == stray else rng.choice(pauses))
    return stamped[: stray if stray == len(stamped) - 1 else None]


def can_be_doubted(stamped):
    """The very first frame has only Beam's clock to be compared with."""
    return not YEAR <= stamped[0][0].start_time < NOW


def played(worker, stamped):
    for each, stamp in stamped:
        worker.advance(stamp)
        worker.send(("s", each), stamp=stamp)
    outputs = [batch for _, batch in worker.finish()]
    assert not worker.behind
    assert {kind for _, (kind, _, _) in worker.rejected} <= {df.LateFrameError}
    return outputs, [each for (_, each), _ in worker.rejected]


@pytest.mark.parametrize("shards", [None, 1])
@examples(0.6)
@given(rng=randoms)
def test_a_cutter_follows_the_model(rng, shards):
    parameters = rng.choice(MODES) | {"max_delay": rng.choice([0, 7])}
    while not can_be_doubted(stamped := stamped_stream(rng)):
        pass
    batches, rejected = played(Worker(**parameters, idle_time=IDLE, num_shards=shards), stamped)
    kept, strays = silence.without_strays(stamped)
    parts = silence.parts_between_silences(kept, parameters, IDLE)
    expected = [output for part in parts for output in outcome_of(part, parameters).outputs]
    assert ([as_output(batch, parameters) for batch in batches], rejected) == (expected, strays)


@examples(0.6)
@given(randoms)
def test_a_model_with_state_follows_the_model(rng):
    while not can_be_doubted(stamped := stamped_stream(rng)):
        pass
    worker = ModelWorker(model=digest, state=Digest, finish=flush, idle_time=IDLE)
    kept, strays = silence.without_strays(stamped)
    parts = silence.sequences_between_silences(kept, IDLE)
    expected = [r for part in parts for r in plain_loop([("s", each) for each in part])[0]["s"]]
    assert played(worker, stamped) == (expected, strays)
