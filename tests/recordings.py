"""Read English with transcripts, from Debian's pocketsphinx-testdata, and a score against them."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

RATE = 16_000
MODEL = "openai/whisper-tiny"

_DATA = Path("/usr/share/pocketsphinx/test/data")
_LISTS = ("librivox/transcription", "cards/cards.transcription")
_DIGITS = "zero one two three four five six seven eight nine ten"
_SPELLED = {str(n): word for n, word in enumerate(_DIGITS.split())} | {"mr": "mister"}


class Speech(NamedTuple):
    samples: np.ndarray
    text: str


def sentences():
    """Five sentences of a LibriVox book, then five calls of playing cards."""
    if not _DATA.is_dir():
        raise FileNotFoundError(f"{_DATA} is missing: apt-get install pocketsphinx-testdata")
    found = []
    for listing in (_DATA / name for name in _LISTS):
        for text, name in re.findall(r"<s>(.*)</s> \((.*)\)", listing.read_text()):
            samples, _ = soundfile.read(listing.parent / f"{name}.wav", dtype="float32")
            found.append(Speech(samples, " ".join(text.split())))
    return found


def joined(parts, pause=1.0):
    """With a pause, in seconds, before each part and after the last."""
    silence = np.zeros(round(pause * RATE), np.float32)
    samples = np.concatenate([x for part in parts for x in (silence, part.samples)] + [silence])
    return Speech(samples, " ".join(part.text for part in parts))


def write_stereo(path, samples):
    """The same sound at 44.1 kHz, louder on the right."""
    import soxr

    mono = soxr.resample(samples, RATE, 44_100)
    soundfile.write(path, np.column_stack([0.5 * mono, 0.9 * mono]), 44_100)


def words(text):
    """Without case, digits and punctuation."""
    return " ".join(_SPELLED.get(word, word) for word in re.findall(r"[a-z]+|\d+", text.lower()))


def word_error(reference, hypothesis):
    import jiwer

    return jiwer.wer(words(reference), words(hypothesis))
