"""The flags of ``batch`` that are parameters of ``TimeBatch`` or ``CountBatch``."""

import argparse
import math

import numpy as np

from beam_dataflow.cutting_parameters import STACK, Counted, CountParameters, TimeParameters
from beam_dataflow.parameters import declared
from beam_dataflow.pipelines.cli.flags import add_flags, flag_of, given
from beam_dataflow.pipelines.errors import CommandError
from beam_dataflow.transforms.count_batch import CountBatch
from beam_dataflow.transforms.cutting_transform import CuttingTransform
from beam_dataflow.transforms.io.files import AUDIO, FileKind
from beam_dataflow.transforms.time_batch import TimeBatch

#: Every subcommand has the first, and the others cannot matter to a job that plays files.
_WITHOUT_FLAGS = ("num_shards", "idle_time", "allowed_lateness")


def add_cutting_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("cutting", "Give either --time-window or --batch-size.")
    add_flags(
        group,
        TimeParameters,
        [name for name in declared(TimeParameters) if name not in _WITHOUT_FLAGS],
        # The command has defaults of its own for these two.
        batch_dim={
            "choices": (0, STACK),
            "help": "For audio: 0 concatenates the samples, and -1 stacks the frames. Default: 0.",
        },
        straddle={"help": "For a frame that crosses a window's end. Default: split, if possible."},
        pad_value={"type": float, "metavar": "X"},
    )
    add_flags(group, Counted)


def cutting_of(args: argparse.Namespace, kind: FileKind) -> CuttingTransform:
    arguments = given(args, declared(TimeParameters) | declared(CountParameters))
    by_count = args.batch_size is not None
    if by_count == (args.time_window is not None):
        raise CommandError("give either --time-window or --batch-size.")
    make = CountBatch if by_count else TimeBatch
    if wrong := arguments.keys() - declared(make).keys():
        needed = "--time-window" if by_count else "--batch-size"
        raise CommandError(f"{flag_of(min(wrong))} needs {needed}.")
    stacks = arguments.setdefault("batch_dim", 0 if kind is AUDIO else STACK) == STACK
    if not by_count:
        arguments.setdefault("straddle", "keep" if stacks or args.max_overlap else "split")
    transform = make(**arguments)
    settings = transform.settings()
    if args.interpolation and not args.resample_to:
        raise CommandError("--interpolation needs --resample-to.")
    if args.max_delay is not None and not args.live:
        raise CommandError("--max-delay needs --live.")
    if args.pad_value is not None and not (settings.fixed_items or settings.padding or stacks):
        raise CommandError("--pad-value needs --pad-to.")
    if float(np.finfo(np.float32).max) < abs(settings.pad_value) < math.inf:
        raise CommandError(f"--pad-value must fit in float32, which {settings.pad_value} does not.")
    return transform
