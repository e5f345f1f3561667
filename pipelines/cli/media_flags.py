"""The flags of ``batch`` that are arguments of ``ReadAudio`` or ``ReadVideo``."""

import argparse

from beam_dataflow.pipelines.cli.flags import add_flags, flag_of, given
from beam_dataflow.pipelines.cli.table_flags import table_flags_in
from beam_dataflow.pipelines.errors import CommandError
from beam_dataflow.transforms.io.files import AUDIO, TABLES, VIDEO, FileKind, find
from beam_dataflow.transforms.io.media_parameters import AudioParameters, VideoParameters


def add_media_arguments(parser: argparse.ArgumentParser) -> None:
    audio = parser.add_argument_group("audio", "For tables, --sample-rate is the rows in a second.")
    names = ["sample_rate", "channels", "frame_duration"]
    add_flags(audio, AudioParameters, names, sample_rate={"type": _rate, "metavar": "HZ"})
    video = parser.add_argument_group("video")
    video.add_argument("--video", action="store_true", help="Read the pictures, not the sound.")
    add_flags(video, VideoParameters, ["fps", "size"], size={"type": _size, "metavar": "HxW"})


def kind_of(args: argparse.Namespace) -> FileKind:
    """What the inputs are. Refuses the flags of another kind."""
    if args.video and args.time is not None:
        raise CommandError("give either --video or --time-column.")
    kind = VIDEO if args.video else TABLES if _are_tables(args) else AUDIO
    if kind is not TABLES and (flags := table_flags_in(args)):
        raise CommandError(f"{flags[0]} needs --time-column, or --sample-rate for a table.")
    if args.allow_partial and kind is TABLES:
        raise CommandError("--allow-partial is for audio and video, not tables.")
    if (names := list(given(args, ["fps", "size"]))) and kind is not VIDEO:
        raise CommandError(f"{flag_of(names[0])} needs --video.")
    foreign = ["frame_duration", *["sample_rate"] * (kind is VIDEO), "channels"]
    flags = ["--live"] * args.live + list(map(flag_of, given(args, foreign)))
    flags += ["--batch-dim 0"] * (args.batch_dim == 0)
    if flags and kind is not AUDIO:
        raise CommandError(f"{flags[0]} is for audio, not {'video' if args.video else 'tables'}.")
    return kind


def _are_tables(args: argparse.Namespace) -> bool:
    if args.time is not None or args.sample_rate is None:
        return args.time is not None
    if table_flags_in(args):
        return True
    try:
        paths = find(args.inputs, AUDIO).paths or find(args.inputs, TABLES).paths
    except (OSError, ValueError) as error:
        raise CommandError(str(error)) from error
    return bool(paths) and all(map(TABLES.includes, paths))


def _rate(text: str) -> float:
    """Audio takes only an int, and a table any number."""
    try:
        return int(text) if text.isdigit() else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected a number, not {text!r}") from None


def _size(text: str) -> tuple[int, int]:
    try:
        height, width = map(int, text.lower().split("x"))
    except ValueError:
        message = f"expected height x width, such as 224x224, not {text!r}"
        raise argparse.ArgumentTypeError(message) from None
    return height, width
