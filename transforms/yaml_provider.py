"""The transforms for Beam YAML: rows in, and rows out."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import apache_beam as beam
import numpy as np
from apache_beam.typehints import schemas
from apache_beam.typehints.row_type import RowTypeConstraint
from apache_beam.yaml import yaml_errors
from apache_beam.yaml.yaml_utils import SafeLineLoader

from beam_dataflow.frames import FlowFlag, Frame
from beam_dataflow.tables.choice import folded
from beam_dataflow.transforms.collect import Collect
from beam_dataflow.transforms.count_batch import CountBatch
from beam_dataflow.transforms.cutting_transform import CuttingTransform
from beam_dataflow.transforms.detect_voice import DetectVoice
from beam_dataflow.transforms.steps.rejecting import RejectingTransform
from beam_dataflow.transforms.steps.windowing import in_global_window
from beam_dataflow.transforms.time_batch import TimeBatch
from beam_dataflow.transforms.to_frames import ToFrames
from beam_dataflow.transforms.to_rows import ToRows

_WHOLE = [
    each for kind in (int, np.int8, np.int16, np.int32, np.int64) for each in (kind, kind | None)
]


_PLACE = ("stream", "start_time", "end_time", "flags")

#: Takes the input's fields with their types, and the config. Gives the steps.
_Chain = Callable[[dict[str, Any], dict[str, Any]], list[Any]]


def time_batch(**config: Any) -> beam.PTransform:
    """Batches rows by time. It takes the arguments of ToFrames and of TimeBatch."""
    return _OnRows(functools.partial(_batching, TimeBatch), config)


def count_batch(**config: Any) -> beam.PTransform:
    """Batches rows by count. It takes the arguments of ToFrames and of CountBatch."""
    return _OnRows(functools.partial(_batching, CountBatch), config)


def detect_voice(**config: Any) -> beam.PTransform:
    """Gives a row for each utterance, and one for each stream's end.

    It takes the arguments of ToFrames and of DetectVoice, and max_duration.
    """
    return _OnRows(_utterances, config)


def collect(**config: Any) -> beam.PTransform:
    """Gives a row with a stream's rows in order. It takes the arguments of Collect."""
    return _OnRows(_lists, config)


def _batching(
    kind: type[CuttingTransform], fields: dict[str, Any], config: dict[str, Any]
) -> list[Any]:
    reading = _take_reading(config)
    # Rows carry floats, and a column's 1 and 1.5 must make frames of one type.
    values, tensors, dtype = reading.get("values"), None, cast(Any, float)
    if isinstance(values, Mapping):
        texts = {folded(name) for name, kind in fields.items() if kind in (str, str | None)}
        tensors = {n: str if folded(each) in texts else float for n, each in values.items()}
        # Whole numbers by themselves may be labels, which resampling must not blend.
        whole = {folded(name) for name, kind in fields.items() if kind in _WHOLE}
        dtype = {n: float for n, each in values.items() if folded(each) not in whole}
    return [ToFrames(**{"dtype": dtype} | reading), kind(**config), ToRows(tensors=tensors)]


def _utterances(fields: dict[str, Any], config: dict[str, Any]) -> list[Any]:
    # Rows are read without flags, so a later TimeBatch could not tell where utterances end.
    reading = _take_reading(config)
    segments = TimeBatch(-1, 0, max_duration=config.pop("max_duration", 30_000))
    rows = ToRows(dtype=reading.get("dtype", float))
    return [ToFrames(**reading), DetectVoice(**config), segments, rows]


def _lists(fields: dict[str, Any], config: dict[str, Any]) -> list[Any]:
    if missing := [name for name in _PLACE if name not in fields]:
        raise ValueError(
            f"Collect needs the fields {missing} too. Keep those that DetectVoice or TimeBatch "
            "gave, for example with append: true."
        )
    row_type = RowTypeConstraint.from_fields(list(fields.items()))
    schema = RowTypeConstraint.from_fields(
        [("stream", fields["stream"]), ("rows", Sequence[row_type])]  # type: ignore[valid-type]
    )
    return [
        beam.Map(_as_frame).with_output_types(tuple[Any, Frame]),
        Collect(**config),
        beam.MapTuple(_as_row).with_output_types(schema),
    ]


def _take_reading(config: dict[str, Any]) -> dict[str, Any]:
    names = [name for name in inspect.signature(ToFrames).parameters if name in config]
    return {name: config.pop(name) for name in names}


def _as_frame(row: Any) -> tuple[Any, Frame]:
    fields = row._asdict()
    stream, start, end, flags = (fields[name] for name in _PLACE)
    is_marker = flags and start == end and "data" in fields and not len(fields["data"])
    return stream, Frame(None if is_marker else fields, start, end, flags=FlowFlag(flags))


def _as_row(stream: Any, frames: list[Frame]) -> beam.Row:
    return beam.Row(stream=stream, rows=[beam.Row(**each.data) for each in frames])


class _OnRows(beam.PTransform):
    def __init__(self, chain: _Chain, config: dict[str, Any]) -> None:
        super().__init__()
        self._chain, self._config = chain, dict(SafeLineLoader.strip_metadata(config))
        self._handling = dict(self._config.pop("error_handling", None) or {})
        if self._handling and "output" not in self._handling:
            raise ValueError("error_handling needs output: the name of the rejected rows.")

    def expand(self, rows: beam.PCollection) -> Any:
        fields = dict(schemas.named_fields_from_element_type(rows.element_type))
        options, rejected = dict(self._handling), []
        output = options.pop("output", None)
        for step in self._chain(fields, dict(self._config)):
            if output is None or not isinstance(step, RejectingTransform):
                rows |= step
            else:
                rows, bad = rows | step.with_exception_handling(**options)
                # Flatten needs one kind of window, and ToRows's input is in the batches' windows.
                rejected.append(in_global_window(bad, f"Unwindow {step.label}"))
        if output is None:
            return rows
        letters = tuple(rejected) | beam.Flatten() | beam.Map(_as_text)
        return {"good": rows, output: letters | yaml_errors.map_errors_to_standard_format(str)}


def _as_text(letter: Any) -> Any:
    """A row and a frame need one schema to share an output."""
    element, failure = letter
    return repr(element), failure
