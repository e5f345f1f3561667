"""The flags of ``batch`` that are parameters of ``TimeBatch`` or ``CountBatch``."""

import argparse
import functools
import math

import numpy as np

from beam_dataflow.pipelines.cli.arguments import in_flags
from beam_dataflow.pipelines.errors import CommandError
from beam_dataflow.settings import OF_COUNT_BATCH, OF_TIME_BATCH, STACK, Settings
from beam_dataflow.transforms.io.files import AUDIO, FileKind

_PARAMETERS = {*OF_TIME_BATCH, *OF_COUNT_BATCH}


def add_cutting_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("cutting").add_argument
    millis = functools.partial(add, type=int, metavar="MS")
    millis("--time-window", help="length of a window, or -1 for whole streams")
    add(
        "--batch-size",
        type=int,
        metavar="N",
        help="in place of a window: N samples, rows or pictures",
    )
    add("--slide-stride", type=int, metavar="N", help="start such a batch after every N")
    add("--padding", action="store_true", default=None, help="fill such a batch up if it is short")
    millis("--timeout", help="close such a batch before a row this much later than its first")
    add(
        "--batch-dim",
        type=int,
        choices=(0, STACK),
        help="for audio: 0 concatenates the samples (default), -1 stacks the frames",
    )
    add("--drop-remainder", action="store_true", help="drop a stream's last batch if it is short")
    add("--align", choices=("clock", "stream"), help="where windows start (default: clock)")
    add(
        "--straddle",
        choices=("split", "keep"),
        help="for a frame that crosses a window's end (default: split, where that is possible)",
    )
    millis("--hop", help="start a window this often, so that windows overlap")
    millis("--offset", help="shift windows on the clock by so much, as to start a day at 06:00")
    millis("--fill-gaps", help="give every window, for up to this long into a silence")
    add("--pad-to", type=int, metavar="N", help="give every batch exactly N samples or frames")
    add("--resample-to", type=int, metavar="N", help="give every batch N evenly spaced items")
    add("--interpolation", choices=("linear", "nearest", "previous"), help="(default: linear)")
    add("--pad-value", type=float, metavar="X", help="value of the padding (default: 0)")
    millis("--max-overlap", help="let a frame start this long before the previous one ends")
    millis("--max-gap", help="unless on the clock: close a batch at a longer gap")
    millis("--max-duration", help="with -1: close a batch that would get longer")
    millis("--max-delay", help="with --live: wait this long behind the watermark (default: 0)")
    add("--max-batch-bytes", type=int, metavar="N", help="close a larger batch (default: 256 MiB)")


def settings_of(args: argparse.Namespace, kind: FileKind) -> Settings:
    given = {
        name: value for name in _PARAMETERS if (value := getattr(args, name, None)) is not None
    }
    by_count = args.batch_size is not None
    if by_count == (args.time_window is not None):
        raise CommandError("give either --time-window or --batch-size.")
    if wrong := given.keys() - set(OF_COUNT_BATCH if by_count else OF_TIME_BATCH):
        needed = "time_window" if by_count else "batch_size"
        raise CommandError(in_flags(f"{min(wrong)} needs {needed}.", _PARAMETERS))
    stacks = given.setdefault("batch_dim", 0 if kind is AUDIO else STACK) == STACK
    if not by_count:
        given.setdefault("straddle", "keep" if stacks or args.max_overlap else "split")
    try:
        settings = Settings(**given)
        (settings.check_count if by_count else settings.check)()
    except (TypeError, ValueError) as error:
        raise CommandError(in_flags(str(error), _PARAMETERS)) from error
    if args.interpolation and not args.resample_to:
        raise CommandError("--interpolation needs --resample-to.")
    if args.max_delay is not None and not args.live:
        raise CommandError("--max-delay needs --live.")
    if args.pad_value is not None and not (settings.fixed_items or settings.padding or stacks):
        raise CommandError("--pad-value needs --pad-to.")
    if float(np.finfo(np.float32).max) < abs(settings.pad_value) < math.inf:
        raise CommandError(f"--pad-value must fit in float32, which {settings.pad_value} does not.")
    return settings
