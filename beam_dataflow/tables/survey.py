"""What the first piece of a table shows about its columns."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from beam_dataflow.tables import arrays
from beam_dataflow.tables.choice import folded
from beam_dataflow.tables.columns import Found
from beam_dataflow.tables.numerals import Numerals, is_number, mostly_numbers
from beam_dataflow.tables.pieces import Piece


class Survey:
    """Takes columns by their places, and leaves out the rows that are known to be at fault."""

    def __init__(self, piece: Piece, numerals: Numerals) -> None:
        self._piece, self._numerals = piece, numerals
        self._is_text = piece.delimiter is not None
        self._is_sound = np.isin(np.arange(len(piece.table)), list(piece.faults), invert=True)
        self._words = functools.cache(self._some_words)

    def is_numeric(self, at: int) -> bool:
        column = self._column(at)
        if not self._is_text:
            return arrays.is_number(column.type)
        is_left_off = 0 < column.null_count == len(column)
        return not is_left_off and mostly_numbers(self._words(at))

    def is_empty(self, at: int) -> bool:
        return self._is_text and not self._words(at)

    def times(self, places: Sequence[int]) -> list[Any]:
        return arrays.sample(arrays.joined(list(map(self._column, places))))

    def labels(self, found: Found) -> set[int]:
        """A column that is a tensor by itself may hold labels."""
        alone = {each for each in found.tensors.values() if not isinstance(each, list)}
        listed = {at for each in found.tensors.values() if isinstance(each, list) for at in each}
        return {at for at in alone - listed if not self.is_numeric(at)}

    def left_out(self, found: Found) -> dict[str, str]:
        """By their topic, warnings about columns with numbers that are no default values."""
        return {
            f"left out {folded(found.text(at))}": (
                f"The column {found.text(at)} is left out, though it has some numbers. To read it, "
                "give values=[...], and na_values for words that mean empty."
            )
            for at in sorted({*found.others, *found.nameless} - set(found.values))
            if arrays.is_number(self._column(at).type) or any(map(is_number, self._words(at)))
        }

    def _column(self, at: int) -> pa.Array:
        column = arrays.plain(self._piece.table.column(at))
        return column.filter(self._is_sound) if self._piece.faults else column

    def _some_words(self, at: int) -> list[str]:
        """Cells of text that are not empty."""
        column = self._column(at)
        is_text = pa.types.is_string(column.type)
        return arrays.sample(self._numerals.filled(column)) if is_text else []
