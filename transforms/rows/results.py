"""A model's results as flat rows, for ``ToRows(outputs=...)``."""

import datetime
import functools
from collections.abc import Mapping
from typing import Any

import pyarrow as pa
from apache_beam.io import parquetio
from apache_beam.utils.windowed_value import WindowedValue

from beam_dataflow.frames import Frame
from beam_dataflow.times import to_micros
from beam_dataflow.transforms.rows.column_types import ColumnType, Misfit, array_of

_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_TIME = pa.timestamp("us", "UTC")


class ResultRows:
    """Each row is a dict: Beam's Parquet sink takes no timestamp in a ``beam.Row``."""

    def __init__(
        self, key: ColumnType, outputs: Mapping[str, Any], meta: Mapping[str, Any]
    ) -> None:
        if not (isinstance(outputs, Mapping) and isinstance(meta, Mapping)):
            raise TypeError(
                'outputs and meta must give each name its type, as {"label": str} does.'
            )
        names = ["stream", "start_time", "end_time", *outputs, *meta]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"Two columns would have the name {twice[0]!r}. Rename one before.")
        self._outputs = {name: ColumnType(kind) for name, kind in outputs.items()}
        self._meta = {name: ColumnType(kind) for name, kind in meta.items()}
        columns = [(name, each.arrow_type) for name, each in (self._outputs | self._meta).items()]
        times = [("start_time", _TIME), ("end_time", _TIME)]
        self.schema = pa.schema([("stream", key.arrow_type), *times, *columns])

    def rows(self, stream: Any, result: Frame) -> list[dict[str, Any]]:
        if result.is_marker:
            return []
        data, meta = result.data, result.meta if isinstance(result.meta, Mapping) else {}
        if data is None:
            data = dict.fromkeys(self._outputs)
        elif not isinstance(data, Mapping):
            data = dict.fromkeys(self._outputs, data) if len(self._outputs) == 1 else {}
        if missing := [name for name in self._outputs if name not in data]:
            raise Misfit(f"has no output {missing[0]!r}. Let the model return a dict that has it")
        row = {"stream": stream, "start_time": _date(result.start_time)}
        row["end_time"] = _date(result.end_time)
        row |= {name: _cell(name, data[name], each) for name, each in self._outputs.items()}
        return [
            row | {name: _cell(name, meta.get(name), each) for name, each in self._meta.items()}
        ]


@functools.cache
def mend_the_parquet_sink() -> None:
    """Live, Beam stamps each table of dicts just after its window, which fails the job.

    The sink is in one stage with the step that makes the rows, so that step's worker calls this.
    """
    step = parquetio._RowDictionariesToArrowTable
    if (stamped := getattr(step, "_windowed_table", None)) is None:
        return

    def in_its_window(table: pa.Table, window: Any) -> WindowedValue:
        value = stamped(table, window)
        return WindowedValue(table, value.windows[0].max_timestamp(), value.windows)

    step._windowed_table = staticmethod(in_its_window)


def _date(time: Any) -> datetime.datetime:
    try:
        return _EPOCH + datetime.timedelta(microseconds=to_micros(time) or 0)
    except OverflowError:
        raise Misfit("lies beyond the years 1 to 9999. Give times in milliseconds") from None


def _cell(name: str, value: Any, column: ColumnType) -> Any:
    if value is None or (type(value) is column.kind and column.kind in (str, bytes)):
        return value  # numpy would cut off its last zeros.
    if (array := array_of(value)).size != 1:
        raise Misfit(
            f"has {array.size} values for {name!r}, whose column takes one. Write arrays with "
            "ToRows(tensors=...)"
        )
    return column.values(array)[0]
