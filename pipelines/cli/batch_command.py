"""``beam-dataflow batch``: audio, video or tables in, batches out."""

import argparse
import functools
import io
from typing import Any

import apache_beam as beam
from apache_beam.io.filesystems import FileSystems

from beam_dataflow.cutting_parameters import STACK
from beam_dataflow.parameters import declared
from beam_dataflow.pipelines.cli.arguments import add_shared_arguments
from beam_dataflow.pipelines.cli.cutting_flags import add_cutting_arguments, cutting_of
from beam_dataflow.pipelines.cli.flags import given
from beam_dataflow.pipelines.cli.job import Job, reach_stores
from beam_dataflow.pipelines.cli.media_flags import add_media_arguments, kind_of
from beam_dataflow.pipelines.cli.table_flags import add_table_arguments, choice_of
from beam_dataflow.pipelines.errors import CommandError
from beam_dataflow.pipelines.output.batch_files import write_batch, write_in_window, write_parquet
from beam_dataflow.pipelines.output.folder import OutputFolder
from beam_dataflow.plotting.pictures import check_plot, save_plot
from beam_dataflow.settings import Settings
from beam_dataflow.tables.choice import Choice
from beam_dataflow.transforms.io.batch_folders import MANIFEST, load_batches
from beam_dataflow.transforms.io.file_systems import failing_as_os_error
from beam_dataflow.transforms.io.files import AUDIO, TABLES
from beam_dataflow.transforms.io.media_parameters import AudioParameters, Tracks, VideoParameters

SUMMARY = "Cut audio, video or tables into batches, and write them with a manifest."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_shared_arguments(parser)
    parser.add_argument("--plot", metavar="FILE", help="Draw the cuts (.png, .svg, .pdf or .jpg).")
    parser.add_argument(
        "--format",
        choices=("npy", "parquet"),
        default="npy",
        help="A .npy file for each batch (default), or a row for each in a few Parquet files.",
    )
    add_media_arguments(parser)
    add_table_arguments(parser)
    add_cutting_arguments(parser)


def run(args: argparse.Namespace, beam_flags: list[str]) -> int:
    reach_stores(beam_flags)
    kind = kind_of(args)
    transform = cutting_of(args, kind)
    settings = transform.settings()
    source = choice_of(args) if kind is TABLES else _tracks(args, settings)
    job = Job(args, beam_flags, kind)
    if args.plot is not None:
        _check_plot(args.plot, args.overwrite)
    if isinstance(source, Choice):
        batches = job.table_batches(source, transform)
    else:
        batches = job.batches(source, transform)
    as_npy, fills = args.format == "npy", settings.fill_gaps is not None
    write = write_in_window if fills else write_batch
    job.record(batches | "Write" >> beam.FlatMap(write, job.folder, as_npy))
    with job.run(version=4 if fills else 1 if as_npy and kind is AUDIO else 2):
        store: Any = iter if as_npy else functools.partial(write_parquet, job.folder)
        status = job.finish(MANIFEST, "batch", "batches", store)
        if args.plot is not None:
            _plot(job.folder, settings, args.plot, sound=kind is AUDIO)
    return status


def _tracks(args: argparse.Namespace, settings: Settings) -> Tracks:
    if args.video:
        return VideoParameters(**given(args, declared(VideoParameters))).tracks()
    # A file's last frame is filled up, so that it can be stacked on the others.
    fill = settings.pad_value if settings.batch_dim == STACK else None
    return AudioParameters(**given(args, declared(AudioParameters))).tracks(fill)


def _plot(folder: OutputFolder, settings: Settings, path: str, sound: bool) -> None:
    # Drawn in memory first, so that an interrupt leaves an earlier picture whole.
    picture = io.BytesIO()
    save_plot(load_batches(folder.root), picture, settings, path.rpartition(".")[2].lower(), sound)
    try:
        with failing_as_os_error(path), FileSystems.create(path) as file:
            file.write(picture.getvalue())
    except OSError as error:
        message = f"the batches are complete, but --plot {path} cannot be written: {error}"
        raise CommandError(message, status=1) from error


def _check_plot(path: str, overwrite: bool) -> None:
    try:
        check_plot(path)
        with failing_as_os_error(path):
            exists = FileSystems.exists(path)
    except (ImportError, OSError, ValueError) as error:
        raise CommandError(str(error)) from error
    if exists and not overwrite:
        raise CommandError(f"{path} exists. Add --overwrite to replace it, or name another --plot.")
