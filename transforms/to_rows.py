"""``ToRows``: batches as rows with a schema, for Beam's sinks."""

from collections.abc import Mapping, Sequence
from typing import Any, Optional

import apache_beam as beam
import numpy as np
from apache_beam.typehints.row_type import RowTypeConstraint

from beam_dataflow.elements import BARE, key_and_frame, stream_text, times_text
from beam_dataflow.errors import InvalidFrameError
from beam_dataflow.frames import Frame
from beam_dataflow.times import to_micros
from beam_dataflow.transforms.steps.rejecting import RejectingTransform, set_aside, split_outputs

#: For each type of a field, the kinds of numpy's dtypes that it can hold.
_KINDS = {float: "biuf", int: "biu", bool: "b", str: "U", bytes: "S"}


class ToRows(RejectingTransform):
    """Turns each batch into a ``beam.Row`` that Beam's Parquet, JSON and BigQuery sinks take.

    Its fields are ``stream``, ``start_time``, ``end_time``, ``flags``, ``shape``, ``data`` (flat)
    and ``mask`` (flat, and empty if there is none). A marker has no shape and no data. A batch that
    does not fit fails the pipeline, unless ``with_exception_handling`` is used.

    Args:
        tensors: For batches of dicts, each tensor's name and type. In place of ``shape`` and
            ``data``, each gets ``NAME_shape`` and ``NAME_data``.
        dtype: The type of the values: float, int, bool, str or bytes.
        key_type: That of ``stream``. With str, any key is written as text.
    """

    def __init__(
        self, *, tensors: Mapping[str, Any] | None = None, dtype: Any = float, key_type: type = str
    ) -> None:
        super().__init__()
        given: Mapping[Any, Any] = {None: dtype} if tensors is None else tensors
        self._types = {name: _python_type(each) for name, each in given.items()}
        self._key_type = _python_type(key_type)

    def expand(self, batches: beam.PCollection) -> Any:
        fields: list[tuple[str, Any]] = [("stream", Optional[self._key_type])]  # noqa: UP045
        fields += [("start_time", float), ("end_time", float), ("flags", int)]
        for name, kind in self._types.items():
            shape, data = _field_names(name)
            fields += [(shape, Sequence[int]), (data, Sequence[kind])]  # type: ignore[valid-type]
        schema = RowTypeConstraint.from_fields([*fields, ("mask", Sequence[bool])])
        step = beam.ParDo(_ToRow(self._types, self._key_type, self._keeps_rejected))
        rows, rejected = split_outputs(batches, "Convert", step, schema)
        return self._finish([batches], rows, [rejected])


class _ToRow(beam.DoFn):
    def __init__(self, types: dict[Any, type], key_type: type, keeps_rejected: bool) -> None:
        self._types, self._key_type, self._keeps_rejected = types, key_type, keeps_rejected

    def process(self, element: Any) -> list[Any]:
        try:
            return [self._row(*key_and_frame(element))]
        except InvalidFrameError as error:
            return [set_aside(element, error, self._keeps_rejected)]

    def _row(self, key: Any, batch: Any) -> beam.Row:
        def misfit(fault: str) -> InvalidFrameError:
            what = times_text(batch) if isinstance(batch, Frame) else "a block"
            return InvalidFrameError(f"{stream_text(key)}: {what} {fault}.")

        stream = None if key is BARE else str(key) if self._key_type is str else key
        if stream is not None and type(stream) is not self._key_type:
            raise misfit(
                f"has a key that is no {self._key_type.__name__}. Give ToRows its key_type"
            )
        start, end = (
            to_micros(getattr(batch, "start_time", None)),
            to_micros(getattr(batch, "end_time", None)),
        )
        if start is None or end is None:
            raise misfit("is no batch. Give ToRows the output of TimeBatch or CountBatch")
        row = {
            "stream": stream,
            "start_time": start / 1000,
            "end_time": end / 1000,
            "flags": int(batch.flags),
        }
        data = batch.data if isinstance(batch.data, Mapping) else {None: batch.data}
        is_blank = batch.is_marker or batch.data is None  # A model may give None.
        if not is_blank and data.keys() != self._types.keys():
            raise misfit("has other tensors than ToRows was told. List a dict's in tensors")
        for name, kind in self._types.items():
            array = np.empty(0, kind) if is_blank else np.asarray(data[name])
            if array.size and array.dtype.kind not in _KINDS[kind]:
                raise misfit(
                    f"has {array.dtype}, which is no {kind.__name__}. Give ToRows its type"
                )
            values = (array.astype(kind) if kind in (float, int) else array).ravel().tolist()
            row |= zip(
                _field_names(name), ([] if is_blank else list(array.shape), values), strict=True
            )
        mask = getattr(batch, "mask", None)
        return beam.Row(**row, mask=[] if mask is None else mask.ravel().tolist())


def _field_names(tensor: str | None) -> tuple[str, str]:
    return ("shape", "data") if tensor is None else (f"{tensor}_shape", f"{tensor}_data")


def _python_type(dtype: Any) -> type:
    kind = type(np.zeros((), dtype).item())
    if kind not in _KINDS:
        raise ValueError(f"A row holds float, int, bool, str or bytes, not {dtype!r}.")
    return kind
