"""What the first release offered still works. That release wrote the golden files."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from apache_beam import coders

import beam_dataflow as df
from tests.public_names import public_names

GOLDEN = Path(__file__).parent / "golden"
RELEASED = json.loads((GOLDEN / "api-1.json").read_text())


def stored(name):
    return bytes.fromhex(json.loads((GOLDEN / "pickles-1.json").read_text())[name])


@pytest.mark.parametrize("name", RELEASED)
def test_a_released_name_takes_the_arguments_that_it_took(name):
    then, now = RELEASED[name] or [], public_names()[name] or []
    assert set(then) <= set(now)
    positional = [each for each in then if "POSITIONAL" in each]
    assert now[: len(positional)] == positional
    for added in set(now) - set(then):
        _, kind, *default = added.split()
        assert default or kind.startswith("VAR_")


def test_a_pickled_batch_opens():
    batch = pickle.loads(stored("batch"))
    assert type(batch) is df.Batch
    assert batch == df.Frame(np.int16([[7], [0]]), 0, 4, flags=df.FlowFlag.SEG, meta="a")
    assert (batch.mask.tolist(), batch.spans.tolist()) == ([True, False], [[0, 2]])


def test_pickled_errors_open_as_todays_classes():
    errors = pickle.loads(stored("errors"))
    assert len(errors) == 7
    for error in errors:
        assert (type(error), str(error)) == (getattr(df, type(error).__name__), "the cause")


def test_a_stored_dead_letter_opens():
    decoded = coders.FastPrimitivesCoder().decode(stored("dead letter in Beam's coder"))
    for element, failure in (pickle.loads(stored("dead letter")), decoded):
        assert element == ("s", df.Frame([1], 3, 2))
        assert failure[:2] == (df.InvalidFrameError, "the cause")


def test_the_coders_in_a_job_graph_open_and_work():
    frames, playheads = pickle.loads(stored("coders"))
    assert frames.decode(frames.encode(df.Frame([1], 2))) == df.Frame([1], 2)
    playhead = playheads.decode(stored("playhead"))
    position, state = playhead.cursors[1]
    assert (playhead.started, position, state["a"].tolist()) == (1.5, 320, [7])
    assert playheads.encode(playhead) == stored("playhead")
