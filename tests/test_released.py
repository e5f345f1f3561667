"""What each release pickled or encoded still opens. Each wrote its own golden files."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from apache_beam import coders
from apache_beam.transforms.window import GlobalWindow, IntervalWindow

import beam_dataflow as df
from beam_dataflow.elements import BARE
from beam_dataflow.transforms.model import filling
from beam_dataflow.transforms.model.labelling import Failed, Label, Nothing

GOLDEN = Path(__file__).parent / "golden"
each_release = pytest.mark.parametrize("release", [1, 2, 3])
since_the_second = pytest.mark.parametrize("release", [2, 3])

BATCH = df.Frame(np.int16([[7], [0]]), 0, 4, flags=df.FlowFlag.SEG, meta="a")
BLOCK = df.FrameBlock(
    {"x": np.int16([7, 8])}, [0, 2], [2, 4], seqs=[5, 6], flags=df.FlowFlag.EOS, meta="a"
)


def stored(release, name):
    return bytes.fromhex(json.loads((GOLDEN / f"pickles-{release}.json").read_text())[name])


@each_release
def test_a_pickled_batch_opens(release):
    batch = pickle.loads(stored(release, "batch"))
    assert type(batch) is df.Batch
    assert batch == BATCH
    assert (batch.mask.tolist(), batch.spans.tolist()) == ([True, False], [[0, 2]])


@pytest.mark.parametrize(("release", "count"), [(1, 7), (2, 9), (3, 9)])
def test_pickled_errors_open_as_todays_classes(release, count):
    errors = pickle.loads(stored(release, "errors"))
    assert len(errors) == count
    for error in errors:
        assert (type(error), str(error)) == (getattr(df, type(error).__name__), "the cause")


@each_release
def test_a_stored_dead_letter_opens(release):
    decoded = coders.FastPrimitivesCoder().decode(stored(release, "dead letter in Beam's coder"))
    for element, failure in (pickle.loads(stored(release, "dead letter")), decoded):
        assert element == ("s", df.Frame([1], 3, 2))
        assert failure[:2] == (df.InvalidFrameError, "the cause")


@each_release
def test_the_coders_in_a_job_graph_open_and_work(release):
    frames, playheads = pickle.loads(stored(release, "coders"))
    assert frames.decode(frames.encode(df.Frame([1], 2))) == df.Frame([1], 2)
    playhead = playheads.decode(stored(release, "playhead"))
    position, state = playhead.cursors[1]
    assert (playhead.started, position, state["a"].tolist()) == (1.5, 320, [7])
    assert playheads.encode(playhead) == stored(release, "playhead")


@since_the_second
def test_a_block_opens_from_its_pickle_and_with_the_coder_of_a_job_graph(release):
    coder = pickle.loads(stored(release, "block coder"))
    assert pickle.loads(stored(release, "block")) == BLOCK
    assert coder.decode(stored(release, "block in its coder")) == BLOCK
    assert coder.decode(coder.encode(BLOCK)) == BLOCK


def check_examples(examples):
    labels, ((data, mask), nothing, failed) = zip(*examples, strict=True)
    assert {type(label) for label in labels} == {Label}
    marker = df.Frame(None, 4, flags=df.FlowFlag.EOS)
    assert [label[:2] for label in labels] == [("s", BATCH), (BARE, marker), ("s", BLOCK)]
    assert (data.tolist(), mask.tolist()) == ([[7], [0]], [True, False])
    assert (type(nothing), type(failed)) == (Nothing, Failed)
    assert failed.failure[:2] == (ValueError, "the cause")


@since_the_second
def test_what_was_on_its_way_to_a_model_opens(release):
    check_examples(coders.FastPrimitivesCoder().decode(stored(release, "examples in Beam's coder")))


@since_the_second
def test_what_waited_for_a_full_call_opens(release):
    entries = [stored(release, f"waiting {kind}") for kind in ("batch", "marker", "failure")]
    examples = list(map(filling._example, entries))
    check_examples(examples)
    assert {label.timestamp.micros for label, _ in examples} == {3999}
    windows = [IntervalWindow(0, 0.004), GlobalWindow(), GlobalWindow()]
    assert [label.window for label, _ in examples] == windows
