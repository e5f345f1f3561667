"""``beam-dataflow transcribe``: audio files in, a transcript and subtitles out.

ReadAudio at 16 kHz, where voice detection sets SEG → TimeBatch → RunModel → text
"""

import argparse
import importlib.util
import os
import sys
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
import numpy as np

from beam_dataflow.frames import Batch, Frame
from beam_dataflow.media.voice import RATE
from beam_dataflow.pipelines.cli.arguments import add_shared_arguments
from beam_dataflow.pipelines.cli.captions import showing_captions
from beam_dataflow.pipelines.cli.job import Job
from beam_dataflow.pipelines.errors import CommandError
from beam_dataflow.pipelines.output.journal import Record, stream_fields
from beam_dataflow.pipelines.output.subtitles import write_subtitles
from beam_dataflow.settings import SEGMENTS
from beam_dataflow.transforms.io.media_source import audio_tracks
from beam_dataflow.transforms.run_model import RunModel
from beam_dataflow.transforms.speech.recognition import LONGEST, SpeechModel
from beam_dataflow.transforms.time_batch import TimeBatch

SUMMARY = "Turn the speech in audio files into a transcript and subtitles, with Whisper."
TRANSCRIPT = "transcript.jsonl"

_DEFAULT_MODEL = "openai/whisper-base"
_EXTRA = ("onnxruntime", "silero_vad", "torch", "transformers")
_CLIPS_PER_CALL = 8
#: How many milliseconds a live utterance waits for others to share its call.
_MAX_WAIT = 300
#: No word fits into fewer milliseconds, and some models crash on a sliver.
_SHORTEST = 100
#: Three steps of a 16-bit sample: digital silence, with or without dither.
_SILENT = 1e-4
#: The meta of a frame without speech. A restored job may still hold frames with the second form.
_PAUSE = ({"sample_rate": RATE, "is_speech": False}, False)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_shared_arguments(parser)
    add = parser.add_argument_group("recognition").add_argument
    add(
        "--model",
        default=_DEFAULT_MODEL,
        metavar="NAME_OR_FOLDER",
        help=f"on the Hugging Face hub, or on disk (default: {_DEFAULT_MODEL})",
    )
    add("--language", type=str.lower, metavar="CODE", help="such as en (default: detect it)")
    add(
        "--channels",
        choices=("mono", "split"),
        default="mono",
        help="mix the channels (default), or give each its own lines, as for a two-sided call",
    )
    add(
        "--time-window",
        type=int,
        default=SEGMENTS,
        metavar="MS",
        help="use fixed windows of this length (default: -1, whole utterances)",
    )


def run(args: argparse.Namespace, beam_flags: list[str]) -> int:
    cut, by_utterance = cutting(args.time_window), args.time_window == SEGMENTS
    _check_extra()
    job = Job(args, beam_flags)
    model = _checked_model(args.model, args.language, may_be_silent=not by_utterance)

    tracks = audio_tracks(
        sample_rate=RATE,
        channels=args.channels,
        detect_voice=by_utterance,
        allow_partial=args.allow_partial,
    )
    job.record(
        job.batches(tracks, cut)
        | "SkipSilence" >> beam.Filter(may_have_speech)
        | "Recognize" >> RunModel(model, batch_size=_CLIPS_PER_CALL, max_wait=_MAX_WAIT)
        | "ToLines" >> beam.FlatMapTuple(_lines)
    )
    with job.run(*[showing_captions(job.folder)] if args.live else []):
        for path in job.paths:
            write_subtitles(job.folder, path, job.records(path))
        return job.finish(TRANSCRIPT, "line of text", "lines of text")


def cutting(time_window: int) -> TimeBatch:
    """The transform for a ``--time-window``."""
    if time_window == SEGMENTS:
        return TimeBatch(SEGMENTS, 0, max_duration=LONGEST)
    if not _SHORTEST <= time_window <= LONGEST:
        raise CommandError(
            f"--time-window must be from {_SHORTEST} to {LONGEST} ms, which is the most that "
            f"Whisper hears at once, not {time_window}. Leave it out for whole utterances."
        )
    # A file starts at 0 and has no gaps, so these are the clock's windows too.
    return TimeBatch(time_window, 0, align="stream", straddle="split")


def may_have_speech(element: tuple[Any, Batch]) -> bool:
    """Whisper makes up words for whatever it is given, so it is not given what has none."""
    _, batch = element
    if batch.is_marker or batch.end_time - batch.start_time < _SHORTEST:
        return False
    # The cut at 30 s can leave just the pause that ends an utterance.
    only_pause = all(meta in _PAUSE for meta in batch.metas)
    return not only_pause and bool(np.ptp(np.nan_to_num(batch.data)) > 2 * _SILENT)


def _lines(key: Any, result: Frame) -> Iterator[Record]:
    if any(map(str.isalnum, result.data)):
        times = {"start_time": result.start_time, "end_time": result.end_time}
        yield {**stream_fields(key), **times, "text": result.data}


def _check_extra() -> None:
    if missing := [name for name in _EXTRA if importlib.util.find_spec(name) is None]:
        raise CommandError(
            f"transcribe needs {', '.join(missing)}: "
            'run pip install ".[speech]" in a clone of beam-dataflow.'
        )


def _checked_model(name: str, language: str | None, *, may_be_silent: bool) -> SpeechModel:
    """Loads the model once here: that downloads it, and fails before any result is replaced."""
    if not name:
        raise CommandError(f"--model is empty: name one, such as {_DEFAULT_MODEL}.")
    source = os.path.abspath(name) if os.path.isdir(name) else name
    model = SpeechModel(source, language, may_be_silent=may_be_silent)
    try:
        loaded = model.load_model(show_progress=sys.stderr.isatty())
    except Exception as error:  # Each of the libraries under it has errors of its own.
        cause = [*str(error).strip().splitlines(), type(error).__name__][0].split(". ")[0]
        raise CommandError(
            f"cannot load the model {name}: {cause.rstrip('.')}. Give --model a speech model's "
            "name on the Hugging Face hub (its first use needs the network), or its folder."
        ) from error
    try:
        model.check_language(loaded)
    except ValueError as error:
        raise CommandError(str(error)) from error
    return model
