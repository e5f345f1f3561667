"""``ToFrames``: rows and tables as frames and blocks."""

import dataclasses
from collections.abc import Iterable
from typing import Annotated, Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.utils.shared import Shared

from beam_dataflow.elements import keyed, stream_text
from beam_dataflow.errors import TableError
from beam_dataflow.frames import Frame
from beam_dataflow.parameters import documented
from beam_dataflow.tables.choice import Choice
from beam_dataflow.tables.columns import differing
from beam_dataflow.tables.records import Records, as_mapping
from beam_dataflow.tables.table_parameters import (
    TIME,
    ColumnNames,
    ColumnParameters,
    MetaParameters,
)
from beam_dataflow.transforms.steps.numbering import numbered_apart
from beam_dataflow.transforms.steps.rejecting import RejectingTransform, set_aside, split_outputs
from beam_dataflow.transforms.steps.windowing import in_global_window

_CHOSEN = "chosen"


@documented
@dataclasses.dataclass(eq=False, repr=False)
class ToFrames(RejectingTransform, MetaParameters, ColumnParameters):
    """Makes a frame of each dict, ``beam.Row`` or named tuple, and blocks of each table.

    A table is an Arrow table, a record batch, or a DataFrame of pandas or polars. Outputs keep
    their element's window and timestamp, and have no keys unless you give ``key``. A row that
    cannot be read is a ``TableError``.
    """

    time: Annotated[ColumnNames, TIME] = dataclasses.field()  # It has no default here.

    def __post_init__(self) -> None:
        super().__init__()
        self._choice = Choice(**self.arguments())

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
