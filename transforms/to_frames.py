"""``ToFrames``: rows and tables as frames and blocks."""

from collections.abc import Iterable, Sequence
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.utils.shared import Shared

from beam_dataflow.elements import keyed, stream_text
from beam_dataflow.errors import TableError
from beam_dataflow.frames import Frame
from beam_dataflow.tables.choice import Choice, ColumnName
from beam_dataflow.tables.columns import differing
from beam_dataflow.tables.records import Records, as_mapping
from beam_dataflow.transforms.steps.numbering import numbered_apart
from beam_dataflow.transforms.steps.rejecting import RejectingTransform, set_aside, split_outputs
from beam_dataflow.transforms.steps.windowing import in_global_window

_CHOSEN = "chosen"


class ToFrames(RejectingTransform):
    """Makes a frame of each dict, ``beam.Row`` or named tuple, and blocks of each table.

    A table is one of Arrow's, a record batch or a DataFrame. Outputs keep their element's window
    and timestamp, and are bare without ``key``. A row that cannot be read fails the pipeline with
    a ``TableError``, unless ``with_exception_handling`` is used.

    A column goes by its name, without regard to case or surrounding spaces, or by its number from
    0. A nested field's name has a dot, as in ``"acc.x"``.

    Args:
        time: The column of the frames' starts: dates and times, durations or numbers. A list of
            columns is joined with spaces.
        key: The column that names the stream. A list of columns gives a tuple.
        values: A list of columns, for one array. A dict of names to a column or a list, for a dict
            of tensors. None for all other columns of numbers. An empty cell is NaN.
        end_time: The column of the frames' ends. Without it they are instants.
        seq: The column that orders rows of one time. Without it, a table's order does.
        time_unit: For times that are numbers: ``"s"``, ``"ms"``, ``"us"``, ``"ns"``, or
            ``"spreadsheet"`` for days since the end of 1899.
        timezone: For times that have none: a zone's name, or an offset such as ``"+01:00"``.
        dtype: That of the numbers, or a dict of those by tensor. By default it is the columns'
            common type.
        time_format: A format for ``strptime``, for dates whose spelling is not clear.
        decimal: ``"."`` or ``","``, for numbers that are text.
        na_values: More words that mean empty.
        unordered: True to take times of day without a date as those of one day, and a table's rows
            as one series even if they seem to be of several.
        meta: A list of columns. Each frame's ``meta`` is a dict of their cells.
    """

    def __init__(
        self,
        time: ColumnName | Sequence[ColumnName],
        *,
        key: ColumnName | Sequence[ColumnName] | None = None,
        values: Any = None,
        end_time: ColumnName | Sequence[ColumnName] | None = None,
        seq: ColumnName | None = None,
        time_unit: str | None = None,
        timezone: str = "UTC",
        dtype: Any = None,
        time_format: str | None = None,
        decimal: str | None = None,
        na_values: str | Sequence[str] | None = None,
        unordered: bool = False,
        meta: Sequence[ColumnName] | None = None,
    ) -> None:
        super().__init__()
        self._choice = Choice(
            time=time,
            key=key,
            values=values,
            end_time=end_time,
            seq=seq,
            time_unit=time_unit,
            timezone=timezone,
            dtype=dtype,
            time_format=time_format,
            decimal=decimal,
            na_values=na_values,
            unordered=unordered,
            meta=meta,
        )

    def expand(self, rows: beam.PCollection) -> Any:
        # The frame coder takes blocks too, and later steps expect this hint.
        kind = beam.typehints.Tuple[Any, Frame] if self._choice.key is not None else Frame
        convert = beam.ParDo(_Convert(self._choice, self._keeps_rejected, rows.is_bounded))
        if self._choice.values is None and rows.is_bounded:
            frames, chosen, rejected = split_outputs(
                rows, "Convert", convert, kind, ["main", _CHOSEN]
            )
            chosen.element_type = beam.typehints.Tuple[str, beam.typehints.List[str]]
            with numbered_apart(rows.pipeline):
                gathered = in_global_window(chosen, "Unwindow") | "Gather" >> beam.GroupByKey()
                _ = gathered | "Compare" >> beam.MapTuple(_check_alike)
        else:
            frames, rejected = split_outputs(rows, "Convert", convert, kind)
        return self._finish([frames, rejected], frames, [rejected])


def _check_alike(what: str, lists: Iterable[list[str]]) -> None:
    """Each worker chooses default values by the rows that it sees, so workers may disagree."""
    first, *others = sorted(set(map(tuple, lists)))
    if others:
        raise TableError(f"A row of {what} is misread. {differing(others[0], 'another', first)}")


class _Convert(beam.DoFn):
    def __init__(self, choice: Choice, keeps_rejected: bool, is_bounded: bool) -> None:
        self._choice, self._keeps_rejected, self._is_bounded = choice, keeps_rejected, is_bounded
        self._shared = Shared()

    def setup(self) -> None:
        # A runner makes many copies of this step, and all must take one order of fields.
        self._records = self._shared.acquire(lambda: Records(self._choice, not self._is_bounded))

    def start_bundle(self) -> None:
        self._told: set[tuple[str, ...]] = set()

    def process(self, element: Any) -> list[Any]:
        try:
            if (record := as_mapping(element)) is not None:
                key, frame = self._records.frame(record)
                return [keyed(key, frame), *self._chosen(key)]
            blocks, faults = self._converted(element)
        except TableError as error:
            blocks, faults = [], [(element, error)]
        letters = [set_aside(row, fault, self._keeps_rejected) for row, fault in faults]
        chosen = [each for key, _ in blocks for each in self._chosen(key)]
        return [*letters, *(keyed(key, block) for key, block in blocks), *chosen]

    def _chosen(self, key: Any) -> list[Any]:
        """Tells, once in a bundle, which default values a stream got and in what order."""
        if self._choice.values is not None or not self._is_bounded:
            return []
        names = self._records.default_names(key)
        if not names or (told := (stream_text(key), *names)) in self._told:
            return []
        self._told.add(told)
        topics = told[0], f"the fields {sorted(names)}"
        return [beam.pvalue.TaggedOutput(_CHOSEN, (topic, names)) for topic in topics]

    def _converted(self, element: Any) -> tuple[list[Any], list[Any]]:
        try:
            table = pa.table(element)
        except (TypeError, ValueError, pa.ArrowException) as error:
            raise TableError(
                f"ToFrames takes dicts, rows, named tuples and tables, not this "
                f"{type(element).__name__}: {error}"
            ) from None
        blocks, faults = self._records.blocks(table)
        return blocks, [
            (table.slice(n, 1).to_pylist()[0], TableError(f)) for n, f in faults.items()
        ]
