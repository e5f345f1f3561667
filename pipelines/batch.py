"""``beam-dataflow batch``: audio files in, one ``.npy`` for each batch out."""

import argparse
import dataclasses
import functools
import io
import math
import re

import apache_beam as beam
import numpy as np
from apache_beam.io.filesystems import FileSystems

from beam_dataflow.media.framers import FixedFramer
from beam_dataflow.pipelines.cli.arguments import add_shared_arguments, number
from beam_dataflow.pipelines.cli.job import Job
from beam_dataflow.pipelines.errors import CommandError
from beam_dataflow.pipelines.output.batch_files import MANIFEST, read_batches, write_batch
from beam_dataflow.pipelines.output.folder import OutputFolder
from beam_dataflow.plotting.pictures import check_plot, save_plot
from beam_dataflow.settings import STACK, Settings
from beam_dataflow.transforms.io.source import AN_HOUR
from beam_dataflow.transforms.io.stores import failing_as_os_error

SUMMARY = "Cut audio files into batches, and write each as a .npy file with a line in a manifest."

_PARAMETERS = [field.name for field in dataclasses.fields(Settings)]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_shared_arguments(parser)
    parser.add_argument("--plot", metavar="FILE", help="draw the cuts (.png, .svg, .pdf or .jpg)")
    add = parser.add_argument_group("cutting").add_argument
    millis = functools.partial(add, type=int, metavar="MS")
    millis("--time-window", required=True, help="length of a window, or -1 for whole files")
    add(
        "--batch-dim",
        type=int,
        choices=(0, STACK),
        default=0,
        help="0 concatenates the samples (default), -1 stacks the frames",
    )
    add("--drop-remainder", action="store_true", help="drop a file's last batch if it is short")
    add("--align", choices=("clock", "stream"), help="where windows start (default: clock)")
    add(
        "--straddle",
        choices=("split", "keep"),
        help="for a frame that crosses a window's end (default: split, where that is possible)",
    )
    add(
        "--frame-duration",
        type=number(float, most=AN_HOUR),
        default=20,
        metavar="MS",
        help="length of the frames that files are read in (default: 20)",
    )
    millis("--hop", help="start a window this often, so that windows overlap")
    add("--pad-to", type=int, metavar="N", help="give every batch exactly N samples or frames")
    add("--pad-value", type=float, metavar="X", help="value of the padding (default: 0)")
    millis("--max-overlap", help="let a frame start this long before the previous one ends")
    millis("--max-gap", help="with -1: close a batch at a longer gap")
    millis("--max-duration", help="with -1: close a batch that would get longer")
    millis("--max-delay", help="with --live: wait this long behind the watermark (default: 0)")
    add("--max-batch-bytes", type=int, metavar="N", help="close a larger batch (default: 256 MiB)")


def run(args: argparse.Namespace, beam_flags: list[str]) -> int:
    settings = _settings(args)
    job = Job(args, beam_flags)
    if args.plot is not None:
        _check_plot(args.plot, args.overwrite)
    fill = settings.pad_value if settings.batch_dim == STACK else None
    make_framer = functools.partial(FixedFramer, frame_duration=args.frame_duration, fill=fill)
    batches = job.batches(make_framer, settings)
    job.record(batches | "Write" >> beam.FlatMap(write_batch, job.folder))
    with job.run():
        status = job.finish(MANIFEST, "batch", "batches")
        if args.plot is not None:
            _plot(job.folder, settings, args.plot)
    return status


def _plot(folder: OutputFolder, settings: Settings, path: str) -> None:
    # Drawn in memory first, so that an interrupt leaves an earlier picture whole.
    picture = io.BytesIO()
    save_plot(read_batches(folder), picture, settings, format=path.rpartition(".")[2].lower())
    try:
        with failing_as_os_error(path), FileSystems.create(path) as file:
            file.write(picture.getvalue())
    except OSError as error:
        message = f"the batches are complete, but --plot {path} cannot be written: {error}"
        raise CommandError(message, status=1) from error


def _settings(args: argparse.Namespace) -> Settings:
    given = {
        name: value for name in _PARAMETERS if (value := getattr(args, name, None)) is not None
    }
    given.setdefault("straddle", "keep" if args.batch_dim == STACK or args.max_overlap else "split")
    try:
        settings = Settings(**given)
        settings.check()
    except (TypeError, ValueError) as error:
        raise CommandError(_in_flags(str(error))) from error
    if args.max_delay is not None and not args.live:
        raise CommandError("--max-delay needs --live.")
    if args.pad_value is not None and not args.pad_to and args.batch_dim != STACK:
        raise CommandError("--pad-value needs --pad-to.")
    if float(np.finfo(np.float32).max) < abs(settings.pad_value) < math.inf:
        raise CommandError(f"--pad-value must fit in float32, which {settings.pad_value} does not.")
    return settings


def _in_flags(message: str) -> str:
    """Rewords a message about parameters as one about flags."""

    def flag(found: re.Match[str]) -> str:
        return "--" + found[1].replace("_", "-") + (f" {found[2]}" if found[2] else "")

    return re.sub(rf'\b({"|".join(_PARAMETERS)})\b(?:="?([\w-]+)"?)?', flag, message)


def _check_plot(path: str, overwrite: bool) -> None:
    try:
        check_plot(path)
        with failing_as_os_error(path):
            exists = FileSystems.exists(path)
    except (ImportError, OSError, ValueError) as error:
        raise CommandError(str(error)) from error
    if exists and not overwrite:
        raise CommandError(f"{path} exists. Add --overwrite to replace it, or name another --plot.")
