"""One run of a subcommand: its inputs, its output folder, its pipeline and its report."""

import argparse
import contextlib
import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.runner import PipelineState

from beam_dataflow.media.framers import FramerFactory
from beam_dataflow.pipelines.cli.beam_flags import pipeline_options, runs_on_prism
from beam_dataflow.pipelines.cli.console import counted, say, silence_workers
from beam_dataflow.pipelines.cli.cut_files import CutFiles
from beam_dataflow.pipelines.cli.interrupts import interruptible
from beam_dataflow.pipelines.cli.progress import durations, showing_progress
from beam_dataflow.pipelines.errors import CommandError
from beam_dataflow.pipelines.output.folder import OutputFolder
from beam_dataflow.pipelines.output.journal import REJECTIONS, RESULTS, Journal, Record, RecordFn
from beam_dataflow.pipelines.output.ownership import REJECTED, Ownership
from beam_dataflow.settings import Settings
from beam_dataflow.transforms.io.files import find_audio, nothing_found
from beam_dataflow.transforms.io.tracks import Ending


class Job:
    """Use it in this order: ``batches``, ``record``, ``run``, ``records`` if needed, ``finish``.

    Building it checks the inputs, the flags and the output folder. Nothing is written before
    ``run``, and ``records`` and ``finish`` belong inside its ``with``.
    """

    def __init__(self, args: argparse.Namespace, beam_flags: list[str]) -> None:
        self._args = args
        self._playing = _playing(args)
        if not args.output:
            raise CommandError("--output is empty: name a folder.")
        # S3 and HDFS need their options before a pipeline would set them.
        FileSystems.set_options(PipelineOptions(beam_flags))
        try:
            self.paths, self._barren = find_audio(args.inputs)
            self.folder = OutputFolder(args.output)
            if not self.paths:
                raise CommandError(nothing_found(self._barren))
            self._ownership = Ownership(self.folder, args.command, args.overwrite, self.paths)
            self._ownership.check_free()
        except (OSError, ValueError) as error:
            raise CommandError(str(error)) from error
        self._journal = Journal(self.folder)
        self._endings: dict[str, Ending] = {}
        options = pipeline_options(
            beam_flags,
            live=args.live,
            playing_seconds=lambda: max(durations(self.paths)) / (args.speed or 1),
        )
        self._on_prism = runs_on_prism(options)
        if self._on_prism and (args.players or 1) > 1:
            raise CommandError("--players must be 1 on Prism, whose watermark is wrong with more.")
        try:
            self._pipeline = beam.Pipeline(options=options)
        except ValueError as error:
            raise CommandError(str(error)) from error

    def batches(self, make_framer: FramerFactory, settings: Settings) -> beam.PCollection:
        """The inputs' ``(path, Batch)`` pairs, markers too."""
        settings = dataclasses.replace(settings, num_shards=self._args.num_shards)
        cut = CutFiles(self.paths, make_framer, settings, self._journal, self._playing)
        return self._pipeline | "CutFiles" >> cut

    def record(self, records: beam.PCollection) -> None:
        """Keeps the lines of the index."""
        _ = records | "Record" >> beam.ParDo(RecordFn(self._journal, RESULTS))

    @contextlib.contextmanager
    def run(self, *displays: contextlib.AbstractContextManager[None]) -> Iterator[None]:
        """Replaces an earlier result, runs the pipeline to its end, and still holds the folder."""
        with contextlib.ExitStack() as holding:
            with interruptible(), contextlib.ExitStack() as showing:
                holding.enter_context(self._ownership.held())
                silence_workers()
                for display in (*displays, showing_progress(self._journal, self.paths)):
                    showing.enter_context(display)
                self._run_pipeline()
            self._ownership.check_claim()
            self._endings = self._journal.endings()
            if missing := [path for path in self.paths if path not in self._endings]:
                raise CommandError(
                    f"the job ended, but no worker reported on {missing[0]}. "
                    f"Can the workers write to {self.folder.root}?",
                    status=1,
                )
            yield

    def records(self, stream: str) -> Iterator[Record]:
        """What was recorded for one of ``paths``, in order and once each."""
        return self._journal.records(RESULTS, stream)

    def finish(self, index: str, noun: str, plural: str = "") -> int:
        """Writes the index, which completes the result, and reports. Returns the exit status."""
        endings = [self._endings[path] for path in self.paths]
        for ending in endings:
            if ending.warning:
                say("warning", ending.warning)
        rejections = self._rejections()
        first = next(rejections, None)
        rejected = first and self.folder.write_lines(REJECTED, itertools.chain([first], rejections))
        count = self.folder.write_lines(index, (r for p in self.paths for r in self.records(p)))
        self._ownership.complete()
        print(
            f"{counted(sum(not ending.error for ending in endings), 'file')}, "
            f"{sum(ending.seconds for ending in endings):,.1f} seconds of audio, "
            f"{counted(count, noun, plural)}, {counted(rejected or 0, 'rejection')}. "
            f"Wrote {self._args.output.rstrip('/')}/{index}"
        )
        return 1 if rejected else 0

    def _run_pipeline(self) -> None:
        result = None
        try:
            result = self._pipeline.run()
            state = result.wait_until_finish()
        except KeyboardInterrupt:
            # A job on a cluster would go on writing into the folder.
            if result is not None:
                with contextlib.suppress(Exception):
                    result.cancel()
            raise
        except Exception as error:
            cause = ([type(error).__name__, *str(error).strip().splitlines()])[-1].rstrip(".")
            remedy = "Add --verbose for Beam's log."
            if self._on_prism and result is None:
                remedy += " If Prism cannot be downloaded, name its program with --prism_location."
            raise CommandError(f"the pipeline failed: {cause}. {remedy}", status=1) from error
        if state not in (PipelineState.DONE, None):
            raise CommandError(f"the job ended as {state}, so the result is unfinished.", status=1)

    def _rejections(self) -> Iterator[Record]:
        """Gives every rejection, and names on stderr each input that has any."""
        errors = {pattern: nothing_found([pattern]) for pattern in self._barren}
        errors |= {path: o.error for path, o in self._endings.items() if o.error}
        for stream in sorted({*errors, *self.paths}):
            if stream in errors:
                say("error", errors[stream])
                yield {"stream": stream, "error": "AudioError", "message": errors[stream]}
            if stream in self._endings:
                for number, record in enumerate(self._journal.records(REJECTIONS, stream)):
                    if not number:
                        say("error", f"{record['message']} {REJECTED} lists all such frames.")
                    yield record


def _playing(args: argparse.Namespace) -> dict[str, Any] | None:
    names = ("speed", "watermark_lag", "players", "num_shards")
    given = {name: value for name in names if (value := getattr(args, name)) is not None}
    if given and not args.live:
        raise CommandError(f"--{next(iter(given)).replace('_', '-')} needs --live.")
    given.pop("num_shards", None)  # It is TimeBatch's.
    return given if args.live else None
