"""``ToFrames``: rows and tables as frames and blocks."""

from collections.abc import Iterator, Mapping
from typing import Any

import apache_beam as beam
import pyarrow as pa

from beam_dataflow.elements import keyed
from beam_dataflow.errors import TableError
from beam_dataflow.frames import Frame
from beam_dataflow.tables.choice import Choice
from beam_dataflow.tables.conversion import Converter, frame_of
from beam_dataflow.transforms.steps.rejecting import RejectingTransform, set_aside, split_outputs


class ToFrames(RejectingTransform):
    """Makes a frame of each dict, ``beam.Row`` or named tuple, and blocks of each table.

    A table is one of Arrow's, a record batch or a DataFrame. Outputs keep their element's window
    and timestamp, and are bare without ``key``. A row that cannot be read fails the pipeline with
    a ``TableError``, unless ``with_exception_handling`` is used.

    Args:
        time: The column of the frames' starts: dates and times, or numbers. Names match without
            regard to case or surrounding spaces.
        key: The column that names the stream.
        values: A list of columns, for one array. A dict of names to a column or a list, for a dict
            of tensors. None for all other columns of numbers. An empty cell is NaN.
        end_time: The column of the frames' ends. Without it they are instants.
        seq: The column that orders rows of one time.
        time_unit: For times that are numbers: ``"s"``, ``"ms"``, ``"us"`` or ``"ns"``.
        timezone: For times that have none: a zone's name, or an offset such as ``"+01:00"``.
        dtype: That of the numbers. By default it is the columns' common type.
    """

    def __init__(
        self,
        time: str,
        *,
        key: str | None = None,
        values: Any = None,
        end_time: str | None = None,
        seq: str | None = None,
        time_unit: str | None = None,
        timezone: str = "UTC",
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self._choice = Choice(
            time,
            key=key,
            values=values,
            end_time=end_time,
            seq=seq,
            time_unit=time_unit,
            timezone=timezone,
            dtype=dtype,
        )

    def expand(self, rows: beam.PCollection) -> Any:
        # The frame coder takes blocks too, and later steps expect this hint.
        kind = beam.typehints.Tuple[Any, Frame] if self._choice.key else Frame
        convert = beam.ParDo(_Convert(self._choice, self._keeps_rejected))
        frames, rejected = split_outputs(rows, "Convert", convert, kind)
        return self._finish([frames, rejected], frames, [rejected])


class _Convert(beam.DoFn):
    def __init__(self, choice: Choice, keeps_rejected: bool) -> None:
        self._choice, self._keeps_rejected = choice, keeps_rejected

    def process(self, element: Any) -> Iterator[Any]:
        try:
            frames, faults = self._converted(element)
        except TableError as error:
            frames, faults = [], [(element, error)]
        for row, fault in faults:
            yield set_aside(row, fault, self._keeps_rejected)
        for key, frame in frames:
            yield keyed(key, frame)

    def _converted(self, element: Any) -> tuple[list[Any], list[Any]]:
        if isinstance(element, Mapping) or hasattr(type(element), "_asdict"):
            record = element if isinstance(element, Mapping) else element._asdict()
            return [frame_of(self._choice, record)], []
        try:
            table = pa.table(element)
        except (TypeError, ValueError, pa.ArrowException) as error:
            raise TableError(
                f"ToFrames takes dicts, rows, named tuples and tables, not this "
                f"{type(element).__name__}: {error}"
            ) from None
        blocks, faults = Converter(self._choice, table).blocks(table, None)
        rows = table.take(pa.array(faults, pa.int64())).to_pylist()
        return blocks, list(zip(rows, map(TableError, faults.values()), strict=True))
