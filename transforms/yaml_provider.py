"""``TimeBatch`` and ``CountBatch`` for Beam YAML: rows in, and a row for each batch out."""

import inspect
from collections.abc import Mapping
from typing import Any, cast

import apache_beam as beam
import numpy as np
from apache_beam.typehints import schemas
from apache_beam.yaml import yaml_errors
from apache_beam.yaml.yaml_utils import SafeLineLoader

from beam_dataflow.tables.choice import folded
from beam_dataflow.transforms.batching import Batching
from beam_dataflow.transforms.count_batch import CountBatch
from beam_dataflow.transforms.steps.windowing import in_global_window
from beam_dataflow.transforms.time_batch import TimeBatch
from beam_dataflow.transforms.to_frames import ToFrames
from beam_dataflow.transforms.to_rows import ToRows

_WHOLE = [
    each for kind in (int, np.int8, np.int16, np.int32, np.int64) for each in (kind, kind | None)
]


def time_batch(**config: Any) -> beam.PTransform:
    """Batches rows by time. It takes the arguments of ToFrames and of TimeBatch."""
    return _OnRows(TimeBatch, config)


def count_batch(**config: Any) -> beam.PTransform:
    """Batches rows by count. It takes the arguments of ToFrames and of CountBatch."""
    return _OnRows(CountBatch, config)


class _OnRows(beam.PTransform):
    def __init__(self, kind: type[Batching], config: dict[str, Any]) -> None:
        super().__init__()
        config = dict(SafeLineLoader.strip_metadata(config))
        self._handling = dict(config.pop("error_handling", None) or {})
        if self._handling and "output" not in self._handling:
            raise ValueError("error_handling needs output: the name of the rejected rows.")
        names = [name for name in inspect.signature(ToFrames).parameters if name in config]
        self._reading = {name: config.pop(name) for name in names}
        self._batching = kind(**config)

    def expand(self, rows: beam.PCollection) -> Any:
        # Rows carry floats, and a column's 1 and 1.5 must make frames of one type.
        values, tensors, dtype = self._reading.get("values"), None, cast(Any, float)
        if isinstance(values, Mapping):
            fields = schemas.named_fields_from_element_type(rows.element_type)
            texts = {folded(name) for name, kind in fields if kind in (str, str | None)}
            tensors = {n: str if folded(each) in texts else float for n, each in values.items()}
            # Whole numbers by themselves may be labels, which resampling must not blend.
            whole = {folded(name) for name, kind in fields if kind in _WHOLE}
            dtype = {n: float for n, each in values.items() if folded(each) not in whole}
        steps = [
            ToFrames(**{"dtype": dtype} | self._reading),
            self._batching,
            ToRows(tensors=tensors),
        ]
        options, rejected = dict(self._handling), []
        output = options.pop("output", None)
        for step in steps:
            if output is None:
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
