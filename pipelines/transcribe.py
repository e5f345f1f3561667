"""The pipeline of ``beam-dataflow transcribe``.

ReadAudio at 16 kHz, where voice detection sets SEG → TimeBatch → RunModel → lines of text
"""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam
import numpy as np

from beam_dataflow.cutting_parameters import SEGMENTS
from beam_dataflow.frames import Batch, Frame
from beam_dataflow.media.voice import RATE
from beam_dataflow.pipelines.output.journal import Record, stream_fields
from beam_dataflow.transforms.run_model import RunModel
from beam_dataflow.transforms.speech.recognition import LONGEST, SpeechModel
from beam_dataflow.transforms.time_batch import TimeBatch

#: No word fits into fewer milliseconds, and some models crash on a sliver.
SHORTEST = 100

_CLIPS_PER_CALL = 8
#: How many milliseconds a live utterance waits for others to share its call.
_MAX_WAIT = 300
#: Three steps of a 16-bit sample: digital silence, with or without dither.
_SILENT = 1e-4
#: The meta of a frame without speech. A restored job may still hold frames with the second form.
_PAUSE = ({"sample_rate": RATE, "is_speech": False}, False)


def cutting(time_window: int) -> TimeBatch:
    """Cuts utterances, or else windows of this length."""
    if time_window == SEGMENTS:
        return TimeBatch(SEGMENTS, 0, max_duration=LONGEST)
    # A file starts at 0 and has no gaps, so these are the clock's windows too.
    return TimeBatch(time_window, 0, align="stream", straddle="split")


def transcribed(clips: beam.PCollection, model: SpeechModel) -> beam.PCollection:
    """Gives a line of the transcript for each clip that has words."""
    # Savepoints of live runs hold the names of these steps.
    return (
        clips
        | "SkipSilence" >> beam.Filter(may_have_speech)
        | "Recognize" >> RunModel(model, batch_size=_CLIPS_PER_CALL, max_wait=_MAX_WAIT)
        | "ToLines" >> beam.FlatMapTuple(_lines)
    )


def may_have_speech(element: tuple[Any, Batch]) -> bool:
    """Whisper makes up words for whatever it is given, so it is not given what has none."""
    _, batch = element
    if batch.is_marker or batch.end_time - batch.start_time < SHORTEST:
        return False
    # The cut at 30 s can leave just the pause that ends an utterance.
    only_pause = all(meta in _PAUSE for meta in batch.metas)
    return not only_pause and bool(np.ptp(np.nan_to_num(batch.data)) > 2 * _SILENT)


def _lines(key: Any, result: Frame) -> Iterator[Record]:
    if any(map(str.isalnum, result.data)):
        times = {"start_time": result.start_time, "end_time": result.end_time}
        yield {**stream_fields(key), **times, "text": result.data}
