"""What a piece of a table, above all the first, shows about its columns."""

import functools
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_dataflow.errors import TableError
from beam_dataflow.messages import named
from beam_dataflow.tables import arrays
from beam_dataflow.tables.columns import ChosenColumns
from beam_dataflow.tables.numerals import PLAIN, Numerals, mostly_numbers
from beam_dataflow.tables.pieces import Piece
from beam_dataflow.tables.table_parameters import UNORDERED

#: So many first rows show whether a table has several series.
_SERIES_ROWS = 10_000
#: A column of whole numbers has no empty cell in so many first rows.
_FILLED_ROWS = 100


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
            return arrays.is_number(column.type) or pa.types.is_null(column.type)
        is_left_off = 0 < column.null_count == len(column)
        return not is_left_off and mostly_numbers(self._words(at))

    def number_in(self, at: int) -> Any:
        """The first number in a column, or None."""
        column = self._column(at)
        if pa.types.is_string(column.type):
            column = column.filter(pc.match_substring_regex(column, PLAIN))
        elif not arrays.is_number(column.type):
            return None
        return next((cell.as_py() for cell in column.drop_null()), None)

    def times(self, places: Sequence[int]) -> list[Any]:
        return arrays.sample(arrays.joined(list(map(self._column, places))))

    def labels(self, found: ChosenColumns) -> set[int]:
        """A column that is a tensor by itself may hold labels."""
        alone = {each for each in found.tensors.values() if not isinstance(each, list)}
        listed = {at for each in found.tensors.values() if isinstance(each, list) for at in each}
        return {at for at in alone - listed if not self.is_numeric(at)}

    def whole(self, found: ChosenColumns) -> frozenset[Any]:
        """The tensors that are one column of whole numbers."""

        def is_whole(at: int) -> bool:
            column = self._column(at)
            if self._is_text:
                some = column[:_FILLED_ROWS], self._numerals.filled(column)
                return all(map(self._numerals.are_whole, some))
            return (
                pa.types.is_integer(column.type) and found.names[at] not in self._piece.with_nulls
            )

        tensors = found.tensors.items()
        return frozenset(n for n, at in tensors if not isinstance(at, list) and is_whole(at))

    def check_one_series(self, found: ChosenColumns) -> None:
        """Refuses a table in which most times have a row for each of the same few words."""
        for at in found.unread:
            column = self._column(at)[:_SERIES_ROWS]
            if not pa.types.is_string(column.type) or (self._is_text and self.is_numeric(at)):
                continue
            times = arrays.joined([self._column(each)[:_SERIES_ROWS] for each in found.time])
            if len(times.unique()) == len(times):
                return
            words_at = defaultdict(set)
            for time, word in zip(
                arrays.cells(times), column.fill_null("").to_pylist(), strict=True
            ):
                words_at[time].add(word.strip())
            [(words, count)] = Counter(map(frozenset, words_at.values())).most_common(1)
            if len(words) > 1 and count > max(1, len(words_at) / 2):
                raise TableError(
                    f"Each time has rows for {sorted(words)!r:.100} in the column "
                    f"{found.text(at)}, so several series would be blended. Give "
                    f"{named('key', found.text(at))} or, if they are one series, {UNORDERED}."
                )

    def _column(self, at: int) -> pa.Array:
        column = arrays.plain(self._piece.table.column(at))
        return column.filter(self._is_sound) if self._piece.faults else column

    def _some_words(self, at: int) -> list[str]:
        """Cells of text that are not empty."""
        column = self._column(at)
        is_text = pa.types.is_string(column.type)
        return arrays.sample(self._numerals.filled(column)) if is_text else []
