import beam_dataflow as df
from beam_dataflow.media.utterances import Utterances

QUIET, UNSURE, SPEECH = [0.0], [0.4], [0.9]


def passed(probabilities):
    utterances = Utterances()
    frames = (df.Frame([n], n * 32, n * 32 + 32) for n in range(len(probabilities)))
    pairs = zip(frames, probabilities, strict=True)
    kept = [out for frame, probability in pairs for out in utterances.push(frame, probability)]
    return [df.Frame(f.data, f.start_time, f.end_time, flags=f.flags, meta=m) for f, m in kept]


def segments(probabilities):
    """The first and last frame of each, and whether SEG ended it."""
    batches = df.time_batch(passed(probabilities), -1, 0)
    return [(b.data[0], b.data[-1], b.flags == df.FlowFlag.SEG) for b in batches]


def test_an_utterance_keeps_200_ms_before_its_speech_and_500_ms_after():
    (batch,) = df.time_batch(passed(QUIET * 50 + SPEECH * 10 + QUIET * 50), -1, 0)
    assert 200 <= 50 * 32 - batch.start_time < 232
    assert 500 <= batch.end_time - 60 * 32 < 532
    assert batch.metas == [False] * 7 + [True] * 10 + [False] * 16


def test_silence_clicks_and_doubt_start_nothing():
    assert passed(QUIET * 20 + SPEECH * 2 + QUIET + SPEECH * 2 + UNSURE * 50) == []


def test_doubt_and_short_pauses_end_nothing():
    assert segments(SPEECH * 5 + UNSURE * 40 + QUIET * 15 + SPEECH) == [(0, 60, False)]


def test_speech_right_after_an_utterance_takes_no_frame_twice():
    assert segments(SPEECH * 5 + QUIET * 18 + SPEECH * 5) == [(0, 20, True), (21, 27, False)]


def test_after_20_seconds_a_breath_ends_the_utterance():
    phrase = SPEECH * 396 + QUIET * 4
    assert segments(phrase * 2 + SPEECH * 10) == [(0, 798, True), (799, 809, False)]
