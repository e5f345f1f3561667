"""The steps of the Kafka example, on FnApiRunner."""

import pytest

import beam_dataflow as df
from examples.kafka_calls import save_transcript
from examples.kafka_producer import as_ulaw, messages_of
from tests.engines import ROOT
from tests.examples.transcripts import bounded_transcripts, text_of
from tests.recordings import MODEL

pytestmark = pytest.mark.speech


def test_each_call_is_heard_in_its_own_language_and_any_name_is_a_file_name(tmp_path):
    sound = as_ulaw(ROOT / "examples" / "speech.wav")
    calls = {"en": (sound, "en"), "../de": (sound, "de"), "silent": (b"\xff" * 8000, "en")}
    messages = [each for call in calls for each in messages_of(call, *calls[call], 10**12)]
    found = bounded_transcripts(messages, MODEL, tmp_path)
    assert "in his power to do" in text_of(found["en"])
    assert text_of(found["../de"]) not in ("", text_of(found["en"]))
    assert found["silent"] == []


def test_a_second_transcript_of_a_call_does_not_replace_the_first(tmp_path):
    for start in (0, 700_000, 0):
        save_transcript(("a/b", [df.Frame("hello", start, start + 900)]), str(tmp_path))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a%2Fb-0.json", "a%2Fb-700000.json"]
