"""The steps of the Kafka example, on FnApiRunner."""

import pytest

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
