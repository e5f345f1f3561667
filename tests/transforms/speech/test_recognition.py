import numpy as np
import pytest

from beam_dataflow.transforms.speech import recognition
from beam_dataflow.transforms.speech.recognition import SpeechModel
from tests.recordings import MODEL, RATE, sentences, word_error

pytestmark = pytest.mark.speech


@pytest.fixture(scope="module")
def whisper():
    return SpeechModel(MODEL, None, may_be_silent=False).load_model()


def recognize(clips, loaded, language=None, may_be_silent=False):
    model = SpeechModel(MODEL, language, may_be_silent=may_be_silent)
    return model.run_inference(tuple(clips), loaded)


@pytest.mark.parametrize(
    "clip",
    [
        np.zeros(RATE, np.int16),
        np.zeros((RATE, 2), np.float32),
        np.zeros(30 * RATE + 1, np.float32),
    ],
    ids=["int16", "stereo", "too long"],
)
def test_a_clip_that_would_give_nonsense_is_refused(whisper, clip):
    with pytest.raises(ValueError, match="must be mono float32 and at most 30000 ms"):
        recognize([clip], whisper)


def test_whisper_invents_a_word_for_silence_unless_it_is_asked_first(whisper):
    silence = np.zeros(RATE, np.float32)
    assert recognize([silence], whisper) != [""]
    assert recognize([silence], whisper, may_be_silent=True) == [""]


def test_a_clip_is_kept_despite_no_speech_if_its_text_is_likely(whisper, monkeypatch):
    monkeypatch.setattr(recognition, "_no_speech", lambda _, heard: [0.9] * len(heard))
    sentence, noise = sentences()[1], np.random.default_rng(0).normal(0, 0.001, 5 * RATE)
    clips = [sentence.samples, noise.astype(np.float32)]
    text, invented = recognize(clips, whisper, may_be_silent=True)
    assert (word_error(sentence.text, text), invented) == (0, "")
    monkeypatch.setattr(recognition, "_CONFIDENT", -0.01)
    assert recognize(clips, whisper, may_be_silent=True) == ["", ""]


def test_the_language_reaches_the_model(whisper):
    sentence = sentences()[1]
    (english,), (russian,) = (recognize([sentence.samples], whisper, code) for code in ("en", "ru"))
    assert word_error(sentence.text, english) == 0
    assert not russian.isascii()


def test_a_model_in_a_folder_loads_unless_it_wants_another_rate(whisper, tmp_path):
    whisper.save_pretrained(tmp_path)
    model = SpeechModel(str(tmp_path), None, may_be_silent=False)
    (text,) = recognize([sentences()[1].samples], model.load_model())
    assert word_error(sentences()[1].text, text) == 0

    for settings in tmp_path.glob("*processor_config.json"):
        settings.write_text(settings.read_text().replace("16000", "8000"))
    with pytest.raises(ValueError, match="at 8000 Hz, not 16000"):
        model.load_model()


def test_a_model_that_is_not_whisper_transcribes_too_but_has_no_choice_of_language():
    model = SpeechModel("facebook/wav2vec2-base-960h", "de", may_be_silent=False)
    loaded, sentence = model.load_model(), sentences()[4]
    shortest = sentence.samples[: RATE // 10]
    text, _ = recognize([sentence.samples, shortest], loaded)
    assert word_error(sentence.text, text) <= 0.25
    with pytest.raises(ValueError, match="has no choice of language"):
        model.check_language(loaded)
