"""``beam-dataflow transcribe``: audio files in, a transcript and subtitles out."""

import argparse
import importlib.util
import os
import sys

from beam_dataflow.cutting_parameters import SEGMENTS
from beam_dataflow.media.voice import RATE
from beam_dataflow.pipelines.cli.arguments import add_shared_arguments
from beam_dataflow.pipelines.cli.captions import showing_captions
from beam_dataflow.pipelines.cli.job import Job
from beam_dataflow.pipelines.errors import CommandError
from beam_dataflow.pipelines.output.subtitles import write_subtitles
from beam_dataflow.pipelines.transcribe import SHORTEST, cutting, transcribed
from beam_dataflow.transforms.io.media_parameters import AudioParameters
from beam_dataflow.transforms.speech.recognition import LONGEST, SpeechModel

SUMMARY = "Turn the speech in audio files into a transcript and subtitles, with Whisper."
TRANSCRIPT = "transcript.jsonl"

_DEFAULT_MODEL = "openai/whisper-base"
_EXTRA = ("onnxruntime", "silero_vad", "torch", "transformers")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_shared_arguments(parser)
    add = parser.add_argument_group("recognition").add_argument
    add(
        "--model",
        default=_DEFAULT_MODEL,
        metavar="NAME_OR_FOLDER",
        help=f"On the Hugging Face hub, or on disk (default: {_DEFAULT_MODEL}).",
    )
    add("--language", type=str.lower, metavar="CODE", help="Such as en (default: detect it).")
    add(
        "--channels",
        choices=("mono", "split"),
        default="mono",
        help="Mix the channels (default), or give each its own lines, as for a two-sided call.",
    )
    add(
        "--time-window",
        type=int,
        default=SEGMENTS,
        metavar="MS",
        help="Use fixed windows of this length (default: -1, whole utterances).",
    )


def run(args: argparse.Namespace, beam_flags: list[str]) -> int:
    by_utterance = args.time_window == SEGMENTS
    _check_window(args.time_window)
    _check_extra()
    job = Job(args, beam_flags)
    model = _checked_model(args.model, args.language, may_be_silent=not by_utterance)

    sound = AudioParameters(
        sample_rate=RATE,
        channels=args.channels,
        detect_voice=by_utterance,
        allow_partial=bool(args.allow_partial),
    )
    job.record(transcribed(job.batches(sound.tracks(), cutting(args.time_window)), model))
    with job.run(*[showing_captions(job.folder)] if args.live else []):
        for path in job.paths:
            write_subtitles(job.folder, path, job.records(path))
        return job.finish(TRANSCRIPT, "line of text", "lines of text")


def _check_window(time_window: int) -> None:
    if time_window != SEGMENTS and not SHORTEST <= time_window <= LONGEST:
        raise CommandError(
            f"--time-window must be from {SHORTEST} to {LONGEST} ms, which is the most that "
            f"Whisper hears at once, not {time_window}. Leave it out for whole utterances."
        )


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
