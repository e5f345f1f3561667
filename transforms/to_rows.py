"""``ToRows``: batches and results as rows, for Beam's sinks."""

from collections.abc import Mapping, Sequence
from typing import Any, Optional

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.typehints.row_type import RowTypeConstraint

from beam_dataflow.elements import BARE, key_and_frame, stream_text, times_text
from beam_dataflow.errors import InvalidFrameError
from beam_dataflow.frames import Frame
from beam_dataflow.times import to_micros
from beam_dataflow.transforms.rows.column_types import ColumnType, Misfit, array_of
from beam_dataflow.transforms.rows.results import ResultRows, mend_the_parquet_sink
from beam_dataflow.transforms.steps.rejecting import RejectingTransform, set_aside, split_outputs


class ToRows(RejectingTransform):
    """Turns each batch into a ``beam.Row`` that Beam's Parquet, JSON and BigQuery sinks take.

    Its fields are ``stream``, ``start_time``, ``end_time``, ``flags``, ``shape``, ``data`` (flat)
    and ``mask`` (flat, and empty if there is none). A marker has no shape and no data. A batch that
    does not fit fails the pipeline, unless ``with_exception_handling`` is used.

    With ``outputs`` or ``meta``, each result of a model is a flat dict instead: ``stream``, its
    start and end as timestamps, and a value for each of those names. A marker gives none. Give
    ``WriteToParquet`` this transform's ``schema``.

    Args:
        tensors: For batches of dicts, each tensor's name and type. In place of ``shape`` and
            ``data``, each gets ``NAME_shape`` and ``NAME_data``.
        dtype: The type of the values: float, int, bool, str, bytes, or one of numpy's.
        key_type: That of ``stream``. With str, any key is written as text.
        outputs: The name and type of each output to write. A result that is no dict is the one.
        meta: The name and type of each field of ``meta`` to write. One that is missing is null.
    """

    def __init__(
        self,
        *,
        tensors: Mapping[str, Any] | None = None,
        dtype: Any = float,
        key_type: type = str,
        outputs: Mapping[str, Any] | None = None,
        meta: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self._key = ColumnType(ColumnType(key_type).kind)
        self._rows: ResultRows | _BatchRows
        if outputs is None and meta is None:
            self._rows = _BatchRows({None: dtype} if tensors is None else tensors)
        elif tensors is not None or dtype is not float:
            raise ValueError("outputs and meta give their own types. Leave tensors and dtype out.")
        else:
            self._rows = ResultRows(self._key, outputs or {}, meta or {})

    @property
    def schema(self) -> pa.Schema | None:
        """For ``WriteToParquet``. None for ``beam.Row``s, which bring their own."""
        return self._rows.schema

    def expand(self, batches: beam.PCollection) -> Any:
        hint: Any = dict[str, Any]
        if isinstance(self._rows, _BatchRows):
            stream = "stream", Optional[self._key.hint]  # noqa: UP045
            hint = RowTypeConstraint.from_fields([stream, *self._rows.fields()])
        step = beam.ParDo(_ToRow(self._rows, self._key.kind, self._keeps_rejected))
        rows, rejected = split_outputs(batches, "Convert", step, hint)
        return self._finish([batches], rows, [rejected])


class _BatchRows:
    schema = None

    def __init__(self, types: Mapping[Any, Any]) -> None:
        self._columns = {name: ColumnType(each) for name, each in types.items()}

    def fields(self) -> list[tuple[str, Any]]:
        fields: list[tuple[str, Any]] = [("start_time", float), ("end_time", float), ("flags", int)]
        for name, column in self._columns.items():
            (shape, data), hint = _field_names(name), column.hint
            fields += [(shape, Sequence[int]), (data, Sequence[hint])]  # type: ignore[valid-type]
        return [*fields, ("mask", Sequence[bool])]

    def rows(self, stream: Any, batch: Frame) -> list[beam.Row]:
        start, end = ((to_micros(time) or 0) / 1000 for time in (batch.start_time, batch.end_time))
        row = {"stream": stream, "start_time": start, "end_time": end, "flags": int(batch.flags)}
        data = batch.data if isinstance(batch.data, Mapping) else {None: batch.data}
        is_blank = batch.is_marker or batch.data is None  # A model may give None.
        if not is_blank and data.keys() != self._columns.keys():
            raise Misfit("has other tensors than ToRows was told. List a dict's in tensors")
        for name, column in self._columns.items():
            array = np.empty(0, column.kind) if is_blank else array_of(data[name])
            shape = [] if is_blank else list(array.shape)
            row |= zip(_field_names(name), (shape, column.values(array)), strict=True)
        mask = getattr(batch, "mask", None)
        return [beam.Row(**row, mask=[] if mask is None else mask.ravel().tolist())]


class _ToRow(beam.DoFn):
    def __init__(self, rows: ResultRows | _BatchRows, key_type: type, keeps_rejected: bool) -> None:
        self._rows, self._key_type, self._keeps_rejected = rows, key_type, keeps_rejected

    def setup(self) -> None:
        if isinstance(self._rows, ResultRows):
            mend_the_parquet_sink()

    def process(self, element: Any) -> list[Any]:
        try:
            key, batch = key_and_frame(element)
            return self._rows_of(key, batch)
        except InvalidFrameError as error:
            failure = error
        except Misfit as fault:
            what = times_text(batch) if isinstance(batch, Frame) else "a block"
            failure = InvalidFrameError(f"{stream_text(key)}: {what} {fault}.")
        return [set_aside(element, failure, self._keeps_rejected)]

    def _rows_of(self, key: Any, batch: Any) -> list[Any]:
        stream = None if key is BARE else str(key) if self._key_type is str else key
        if stream is not None and type(stream) is not self._key_type:
            raise Misfit(
                f"has a key that is no {self._key_type.__name__}. Give ToRows its key_type"
            )
        if None in [to_micros(getattr(batch, name, None)) for name in ("start_time", "end_time")]:
            raise Misfit("is no batch. Give ToRows the output of TimeBatch or CountBatch")
        return self._rows.rows(stream, batch)


def _field_names(tensor: str | None) -> tuple[str, str]:
    return ("shape", "data") if tensor is None else (f"{tensor}_shape", f"{tensor}_data")
