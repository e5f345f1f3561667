"""The flags of ``batch`` that are arguments of ``ReadAudio`` or ``ReadVideo``."""

import argparse

from beam_dataflow.pipelines.cli.arguments import number
from beam_dataflow.pipelines.cli.table_flags import table_flags_in
from beam_dataflow.pipelines.errors import CommandError
from beam_dataflow.transforms.io.files import AUDIO, TABLES, VIDEO, FileKind, find
from beam_dataflow.transforms.io.media_source import AN_HOUR, CHANNELS, HIGHEST_RATE
from beam_dataflow.transforms.read_video import HIGHEST_FPS, LONGEST_SIDE

AUDIO_OPTIONS = ("frame_duration", "sample_rate", "channels")


def add_media_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("audio").add_argument
    add(
        "--sample-rate",
        metavar="HZ",
        help="resample (default: each file's own rate); for a table, its rows in a second",
    )
    add("--channels", choices=CHANNELS, help="keep them (default), mix them, or make each a stream")
    add(
        "--frame-duration",
        type=number(float, most=AN_HOUR),
        metavar="MS",
        help="length of the frames that files are read in (default: 20)",
    )
    add = parser.add_argument_group("video").add_argument
    add("--video", action="store_true", help="read the inputs' pictures, not their sound")
    add("--fps", type=number(float, most=HIGHEST_FPS), metavar="N", help="pick or repeat pictures")
    add("--size", type=_size, metavar="HxW", help="scale them to this height and width")


def kind_of(args: argparse.Namespace) -> FileKind:
    """What the inputs are. Refuses the flags of another kind."""
    if args.video and args.time_column is not None:
        raise CommandError("give either --video or --time-column.")
    kind = VIDEO if args.video else TABLES if _are_tables(args) else AUDIO
    if kind is not TABLES and (flags := table_flags_in(args)):
        raise CommandError(f"{flags[0]} needs --time-column, or --sample-rate for a table.")
    if args.allow_partial and kind is TABLES:
        raise CommandError("--allow-partial is for audio and video, not tables.")
    if (args.fps or args.size) and kind is not VIDEO:
        raise CommandError(f"--{'fps' if args.fps else 'size'} needs --video.")
    foreign = [name for name in AUDIO_OPTIONS if name != "sample_rate" or kind is VIDEO]
    given = [name.replace("_", "-") for name in ("live", *foreign) if getattr(args, name)]
    given += ["batch-dim 0"] * (args.batch_dim == 0)
    if given and kind is not AUDIO:
        raise CommandError(f"--{given[0]} is for audio, not {'video' if args.video else 'tables'}.")
    if args.sample_rate is not None:  # What it may be depends on the kind.
        parse = number(float) if kind is TABLES else number(int, most=HIGHEST_RATE)
        try:
            args.sample_rate = parse(args.sample_rate)
        except argparse.ArgumentTypeError as error:
            raise CommandError(f"argument --sample-rate: {error}") from None
    return kind


def _are_tables(args: argparse.Namespace) -> bool:
    if args.time_column is not None or not args.sample_rate:
        return args.time_column is not None
    if table_flags_in(args):
        return True
    try:
        paths = find(args.inputs, AUDIO).paths or find(args.inputs, TABLES).paths
    except (OSError, ValueError) as error:
        raise CommandError(str(error)) from error
    return bool(paths) and all(map(TABLES.includes, paths))


def _size(text: str) -> tuple[int, int]:
    height, x, width = text.lower().partition("x")
    if not x:
        raise argparse.ArgumentTypeError(f"expected height x width, such as 224x224, not {text!r}")
    side = number(int, most=LONGEST_SIDE)
    return side(height), side(width)
