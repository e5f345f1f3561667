"""Reads what a model returned as one result for each batch."""

from collections.abc import Iterable, Mapping, Sized
from operator import length_hint
from typing import Any

import numpy as np
from apache_beam.ml.inference.base import PredictionResult

from beam_dataflow.copying import copied

REMEDY = (
    "Return a list with a result for each batch, in their order, or for several outputs a dict of "
    'such lists: {"label": labels, "score": scores}.'
)


def results_of(returned: Any, model_name: str) -> list[Any]:
    """The results, which stay as they are when the model fills its output buffer again."""
    if hasattr(returned, "columns"):  # Iterating a table would give its columns or their names.
        returned = _columns(returned, model_name)
    if isinstance(returned, Mapping):
        return _rows(returned, model_name)
    if not np.iterable(returned) or isinstance(returned, str | set | frozenset):
        raise TypeError(f"{model_name} gave {kind_of(returned)}. {REMEDY}")
    return list(map(_copied_result, returned))


def one_for_each(returned: Any, batches: int, model_name: str) -> list[Any]:
    refuse_ambiguous(returned, batches, model_name)
    results = results_of(returned, model_name)
    if len(results) != batches:
        raise ValueError(
            f"{model_name} gave {len(results)} results for {batches} batches. {REMEDY}"
        )
    return results


def kind_of(value: Any) -> str:
    """For a message. The value itself may tell of a frame's data, which must not reach a log."""
    length = f" of length {len(value)}" if isinstance(value, Sized) else ""
    return "None" if value is None else f"a {type(value).__name__}{length}"


def name_of(function: Any) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def refuse_ambiguous(returned: Any, batches: int, model_name: str) -> None:
    """A tuple may have an entry for each batch, or one for each of the model's outputs.

    With a single batch, neither reading can give it a result of another.
    """
    if not isinstance(returned, tuple) or len(returned) != batches or batches == 1:
        return
    if all(_may_be_output(entry, batches) for entry in returned):
        raise ValueError(
            f"{model_name} gave a tuple of {batches} sequences of {batches} for {batches} batches, "
            f"which may be one for each batch or one for each output. {REMEDY}"
        )


def _may_be_output(entry: Any, batches: int) -> bool:
    is_one_result = isinstance(entry, str | bytes | Mapping | PredictionResult)
    return isinstance(entry, Iterable) and not is_one_result and length_hint(entry) == batches


def _columns(table: Any, model_name: str) -> Mapping[Any, Any]:
    is_arrow = hasattr(table, "to_pydict")
    names = list(table.column_names if is_arrow else table.columns)
    if len(set(names)) < len(names):
        raise ValueError(f"{model_name} gave a table with the columns {names}. Name each once.")
    return table.to_pydict() if is_arrow else {name: table[name] for name in names}


def _rows(outputs: Mapping[Any, Any], model_name: str) -> list[Any]:
    columns = {name: results_of(output, model_name) for name, output in outputs.items()}
    lengths = {name: len(column) for name, column in columns.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"{model_name} gave outputs of the lengths {lengths}. {REMEDY}")
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _copied_result(result: Any) -> Any:
    if isinstance(result, PredictionResult):  # Its example is a copy already.
        return result._replace(inference=copied(result.inference))
    return copied(result)
