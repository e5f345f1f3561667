"""One run of a subcommand: its inputs, its output folder, its pipeline and its report."""

import argparse
import contextlib
import itertools
import logging
import statistics
from collections.abc import Callable, Iterable, Iterator

import apache_beam as beam
import numpy as np
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.runner import PipelineState

from beam_dataflow.cutting_parameters import TimeParameters
from beam_dataflow.messages import spelled
from beam_dataflow.parameters import declared
from beam_dataflow.pipelines.cli.beam_flags import pipeline_options, runs_on_prism
from beam_dataflow.pipelines.cli.console import counted, say, show, silence_workers
from beam_dataflow.pipelines.cli.flags import as_flag, flag_of, given
from beam_dataflow.pipelines.cli.interrupts import interruptible
from beam_dataflow.pipelines.cli.progress import durations, showing_progress
from beam_dataflow.pipelines.cut_media import CutMedia
from beam_dataflow.pipelines.cut_tables import CutTables
from beam_dataflow.pipelines.errors import CommandError
from beam_dataflow.pipelines.output.folder import OutputFolder
from beam_dataflow.pipelines.output.journal import REJECTIONS, RESULTS, Journal, Record, RecordFn
from beam_dataflow.pipelines.output.ownership import REJECTED, Ownership
from beam_dataflow.tables.choice import Choice
from beam_dataflow.tables.table_file import time_text
from beam_dataflow.transforms.cutting_transform import CuttingTransform
from beam_dataflow.transforms.io.files import AUDIO, TABLES, FileKind, find
from beam_dataflow.transforms.io.media_parameters import PlayParameters, Tracks
from beam_dataflow.transforms.io.table_files import Tables, columns_of
from beam_dataflow.transforms.io.tracks import Ending

_LOG = logging.getLogger(__name__)


class Job:
    """Use it in this order: ``batches``, ``record``, ``run``, ``records`` if needed, ``finish``.

    Building it checks the inputs, the flags and the output folder. Nothing is written before
    ``run``, and ``records`` and ``finish`` belong inside its ``with``.
    """

    def __init__(
        self, args: argparse.Namespace, beam_flags: list[str], kind: FileKind = AUDIO
    ) -> None:
        self._args, self._kind = args, kind
        self._playing = _playing(args)
        if not args.output:
            raise CommandError("--output is empty: name a folder.")
        reach_stores(beam_flags)
        try:
            self.found = find(args.inputs, kind)
            self.paths = self.found.paths
            if kind is AUDIO and "time" in args:
                _refuse_tables(self.paths or find(args.inputs, TABLES).paths)
            self.folder = OutputFolder(args.output)
            if not self.paths:
                raise CommandError(kind.none_in(self.found.barren) + self._skipped())
            self._ownership = Ownership(self.folder, args.command, args.overwrite, self.paths)
            self._ownership.check_free()
        except (OSError, ValueError) as error:
            raise CommandError(str(error)) from error
        self._journal = Journal(self.folder)
        self._endings: list[Ending] = []
        #: The sound or video files that were rejected, perhaps after some of their batches.
        self._unread: set[str] = set()
        self._columns: list[str] | None = None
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

    def batches(self, tracks: Tracks, transform: CuttingTransform) -> beam.PCollection:
        """Reads the inputs, or with ``--live`` plays them, and cuts them."""
        transform.num_shards = self._args.num_shards
        cut = CutMedia(self.found, tracks, self._playing, transform, self._journal)
        return self._pipeline | "CutFiles" >> cut

    def table_batches(self, choice: Choice, transform: CuttingTransform) -> beam.PCollection:
        """The same for tables. Raises ``TableError`` if the choice fits none of the first."""
        tables = Tables(self.paths, choice, as_flag)
        self._columns = tables.first.value_names
        cut = CutTables(tables, transform, bool(self._args.in_order), self._journal)
        return self._pipeline | "CutTables" >> cut

    def record(self, records: beam.PCollection) -> None:
        """Keeps the lines of the index."""
        _ = records | "Record" >> beam.ParDo(RecordFn(self._journal, RESULTS))

    @contextlib.contextmanager
    def run(
        self, *displays: contextlib.AbstractContextManager[None], version: int = 1
    ) -> Iterator[None]:
        """Replaces an earlier result, runs the pipeline to its end, and still holds the folder."""
        if self._args.channels == "split":
            version = max(version, 3)  # Either command's lines then have a channel.
        with contextlib.ExitStack() as holding:
            with interruptible(), contextlib.ExitStack() as showing:
                holding.enter_context(self._ownership.held(version, self._columns))
                silence_workers()
                progress = showing_progress(self._journal, self.paths, self._kind)
                for display in (*displays, progress):
                    showing.enter_context(display)
                self._run_pipeline()
            self._ownership.check_claim()
            self._endings = self._journal.endings()
            if missing := sorted(set(self.paths) - {ending.path for ending in self._endings}):
                raise CommandError(
                    f"the job ended, but no worker reported on {missing[0]}. "
                    f"Can the workers write to {self.folder.root}?",
                    status=1,
                )
            if self._kind is not TABLES:
                self._unread = {ending.path for ending in self._endings if ending.error}
            yield

    def records(self, stream: str) -> Iterator[Record]:
        """What was recorded for a stream, in order and once each. A rejected file has nothing."""
        return iter(()) if stream in self._unread else self._journal.records(RESULTS, stream)

    def finish(
        self,
        index: str,
        noun: str,
        plural: str = "",
        store: Callable[[Iterable[Record]], Iterable[Record]] = iter,
    ) -> int:
        """Writes the index, which completes the result, and reports. Returns the exit status.

        ``store`` gets all records in order, and gives the lines of the index.
        """
        endings = self._endings
        for ending in endings:
            if ending.warning:
                _LOG.warning("%s", ending.warning)  # Unless a worker has.
        for path in self._unread:
            self._ownership.discard(path)
        if losses := {ending.path: ending.loss for ending in endings if ending.loss}:
            self._ownership.note_partial(losses)
        rejections = self._rejections()
        first = next(rejections, None)
        rejected = first and self.folder.write_lines(REJECTED, itertools.chain([first], rejections))
        records = (r for stream in self._journal.streams(RESULTS) for r in self.records(stream))
        count = self.folder.write_lines(index, store(records))
        self._ownership.complete()
        files = len(self.paths) - len({ending.path for ending in endings if ending.error})
        seconds = sum(ending.seconds for ending in endings if not ending.error)
        amount = f"{seconds:,.1f} seconds of {self._kind.name}"
        remarks = f" Read {counted(len(losses), 'file')} only in part." if losses else ""
        remarks += self._skipped()
        if self._columns:
            amount = counted(sum(ending.rows for ending in endings), "row")
            remarks = f" {_rows_text(self._columns, endings)}{remarks}"
        show(
            f"{counted(files, 'file')}, {amount}, {counted(count, noun, plural)}, "
            f"{counted(rejected or 0, 'rejection')}.{remarks} "
            f"Wrote {self._args.output.rstrip('/')}/{index}"
        )
        return 1 if rejected else 0

    def _skipped(self) -> str:
        return f" Skipped {self.found.skipped_text()}." if self.found.skipped else ""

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
        errors = {pattern: self._kind.none_in([pattern]) for pattern in self.found.barren}
        errors |= {ending.path: ending.error for ending in self._endings if ending.error}
        kind = f"{self._kind.name.title()}Error"
        those = "rows" if self._kind is TABLES else "frames"
        for stream in sorted({*errors, *self._journal.streams(REJECTIONS)}):
            if stream in errors:
                say("error", message := spelled(errors[stream], as_flag))
                yield {"stream": stream, "error": kind, "message": message}
            for number, record in enumerate(self._journal.records(REJECTIONS, stream)):
                if not number:
                    say("error", f"{record['message']} {REJECTED} lists all such {those}.")
                yield record


def reach_stores(beam_flags: list[str]) -> None:
    """S3 and HDFS need their options before a pipeline would set them."""
    FileSystems.set_options(PipelineOptions(beam_flags))


def _rows_text(columns: list[str], endings: list[Ending]) -> str:
    """Says what was read."""
    text = f"Columns: {', '.join(map(repr, columns))}."
    if times := [time for ending in endings for time in ending.span or ()]:
        first, last = (time_text(np.datetime64(t, "us")) for t in (min(times), max(times)))
        steps = [ending.step for ending in endings if ending.step]
        step = f", usually every {statistics.median_low(steps):,.10g} ms" if steps else ""
        text += f" Times: {first} to {last} UTC{step}."
    return text


def _refuse_tables(paths: list[str]) -> None:
    if paths and all(map(TABLES.includes, paths)):
        names = ", ".join(columns_of(paths[0]))
        raise CommandError(
            f"{paths[0]} is a table. Add --time-column with the one of its columns that has the "
            f"times{names and ': '}{names}. If it has no times, add --sample-rate."
        )


def _playing(args: argparse.Namespace) -> PlayParameters | None:
    if args.live:
        TimeParameters.checked("num_shards", args.num_shards)
        return PlayParameters(**given(args, declared(PlayParameters)))
    if names := list(given(args, [*declared(PlayParameters), "num_shards"])):
        raise CommandError(f"{flag_of(names[0])} needs --live.")
    return None
