"""Arrow's many types, as the few that the conversion knows."""

import uuid
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_dataflow.tables.choice import Choice, folded

#: So many cells of a column, from all over the first piece of a table, show what it holds.
_SAMPLE = 1000


def plain(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """One array without dictionaries, views or extensions. UUIDs become text."""
    kind = column.type
    if isinstance(column, pa.ChunkedArray):
        chunks = list(map(plain, column.chunks or [pa.nulls(0, kind)]))
        return pa.concat_arrays(chunks) if chunks[1:] else chunks[0]
    if pa.types.is_dictionary(kind):
        return plain(column.dictionary).take(column.indices)
    if pa.types.is_run_end_encoded(kind):
        return plain(pc.run_end_decode(column))
    if isinstance(kind, pa.BaseExtensionType):
        if kind.extension_name != "arrow.uuid":
            return plain(column.storage)
        encoded = column.storage.dictionary_encode()
        texts = [str(uuid.UUID(bytes=each)) for each in encoded.dictionary.to_pylist()]
        return pa.array(texts, pa.string()).take(encoded.indices)
    if pa.types.is_large_string(kind) or pa.types.is_string_view(kind):
        return column.cast(pa.string())
    if pa.types.is_binary_view(kind):
        return column.cast(pa.binary())
    return column


def with_nested(table: pa.Table, choice: Choice) -> pa.Table:
    """Adds the fields of structs that are asked for, as in ``"acc.x"``."""
    wanted = choice.missing_from(table.column_names)
    flat = table
    while any(map(pa.types.is_struct, flat.schema.types)):
        flat = flat.flatten()
        for name, column in zip(flat.column_names, flat.columns, strict=True):
            if folded(name) in wanted:
                table = table.append_column(name, column)
                wanted.remove(folded(name))
    return table


def joined(columns: list[pa.Array]) -> pa.Array:
    """A date and a time as one text. A single column stays as it is, unless it has no date."""
    if len(columns) == 1 and not pa.types.is_time(columns[0].type):
        return columns[0]
    # pandas holds a date as its midnight.
    dates = [
        each.cast(pa.date32()) if pa.types.is_timestamp(each.type) else each for each in columns
    ]
    texts = [pc.utf8_trim_whitespace(each.cast(pa.string())) for each in dates]
    return pc.binary_join_element_wise(*[pc.if_else(pc.equal(t, ""), None, t) for t in texts], " ")


def cells(column: pa.Array) -> list[Any]:
    # Python's own times have no nanoseconds.
    if pa.types.is_duration(column.type) or (
        pa.types.is_timestamp(column.type) and not column.type.tz
    ):
        return list(column.to_numpy(zero_copy_only=False))
    if pa.types.is_timestamp(column.type):
        column = column.cast(pa.timestamp("us", "UTC"), safe=False)
    return column.to_pylist()


def sample(column: pa.Array) -> list[Any]:
    """Some cells, in their order."""
    count = min(len(column), _SAMPLE)
    return cells(column.take(np.linspace(0, len(column) - 1, count, dtype=int)))


def is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
