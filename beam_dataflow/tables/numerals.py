"""Numbers as people write them."""

import contextlib
import math
import re
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_dataflow.messages import named
from beam_dataflow.tables.arrays import sample
from beam_dataflow.tables.table_parameters import VALUES, listed

_EMPTY = frozenset(("", "-", "--", "na", "n/a", "#n/a", "null", "none", "nan"))
#: This may be a thousand and more, or one and a bit.
_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
#: A number without thousands separators, and one without a fraction too. These are for Arrow.
PLAIN = r"^\s*[+−-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?\s*$"
_WHOLE = r"^\s*[+−-]?\d+\s*$"
#: For each decimal mark: what may part thousands, and a whole number written so.
_FORMS = {
    mark: (
        re.compile(groups),
        re.compile(rf"[+-]?(\d*|[1-9]\d{{0,2}}({groups}\d{{3}})+)([{mark}]\d*)?(e[+-]?\d+)?", re.A),
    )
    for mark, groups in ((".", "[,'’ \xa0\u202f]"), (",", "[.'’ \xa0\u202f]"))
}


def is_number(text: str) -> bool:
    with contextlib.suppress(ValueError):
        return not math.isnan(_POINTS.one(text))
    return False


def mostly_numbers(texts: Iterable[str]) -> bool:
    """A column with a few slips is still one of numbers, and so is one that is empty."""
    kinds = [is_number(text) for text in texts if _cleaned(text) not in _EMPTY]
    return 2 * sum(kinds) >= len(kinds)


class Numerals:
    """Reads one table's numbers.

    Attributes:
        mark: The decimal mark. While it is None, ``1,234`` and ``1.234`` are refused.
    """

    def __init__(self, mark: str | None, na_values: str | Sequence[str] | None = None) -> None:
        self.mark = mark
        self._empty = _EMPTY | {_cleaned(word) for word in listed(na_values)}
        #: With -999 among them, -999.0 is empty too.
        self._empty_numbers = [_POINTS.one(word) for word in listed(na_values) if is_number(word)]

    def learn_mark(self, columns: Iterable[pa.Array], delimiter: str) -> None:
        """Takes the mark from these cells, unless it is known."""
        if self.mark:
            return
        texts = []
        for column in map(self.filled, columns):
            # One cell among a million may be all that shows the mark.
            marked = [column.filter(pc.match_substring(column, mark)) for mark in ".,"]
            texts += [text for each in (column, *marked) for text in sample(each)]
        if any("." in text or "," in text for text in texts):
            self.mark = _decimal_mark(texts, delimiter)

    def filled(self, texts: pa.Array) -> pa.Array:
        """The cells that are not empty."""
        return texts.filter(pc.invert(self._are_empty(texts)))

    def is_empty(self, text: str) -> bool:
        return _cleaned(text) in self._empty

    def one(self, text: str) -> float:
        """NaN for an empty cell. Raises ``ValueError``, with the end of a sentence about it."""
        cleaned = _cleaned(text)
        if cleaned in self._empty:
            return math.nan
        if self.mark is None and _EITHER.fullmatch(cleaned):
            marks = " or ".join(named("decimal", f'"{mark}"') for mark in ",.")
            raise ValueError(f"may have a decimal mark or a thousands separator. Give {marks}")
        for mark in (self.mark or ".", ".", ","):
            groups, form = _FORMS[mark]
            if form.fullmatch(cleaned) or cleaned.lstrip("+-") in ("inf", "infinity"):
                with contextlib.suppress(ValueError):
                    value = float(groups.sub("", cleaned).replace(mark, "."))
                    return math.nan if value in self._empty_numbers else value
        raise ValueError(
            f"is not a number. Correct it, add it to {named('na_values')} if it means empty, or "
            f"give {VALUES} without that column"
        )

    def all(self, texts: pa.Array) -> pa.Array | None:
        """The fast path: a column of plain numbers as floats. None if any cell needs ``one``."""
        if self.mark != "." and pc.any(pc.match_substring(texts, ".")).as_py():
            return None
        if self._empty != _EMPTY or (floats := self._cast(texts)) is None:
            filled = pc.if_else(self._are_empty(texts), "nan", pc.utf8_trim_whitespace(texts))
            floats = self._cast(filled)
        if floats is not None and self._empty_numbers:
            return pc.if_else(pc.is_in(floats, pa.array(self._empty_numbers)), math.nan, floats)
        return floats

    def whole(self, texts: pa.Array) -> pa.Array | None:
        """A column of whole numbers as exact integers. None if any cell needs ``one_whole``."""
        if not pc.all(pc.match_substring_regex(texts, _WHOLE), skip_nulls=False).as_py():
            floats = self.all(texts)
            with contextlib.suppress(pa.ArrowInvalid):
                return None if floats is None else floats.cast(pa.int64())
            return None
        digits = pc.replace_substring(pc.utf8_ltrim(pc.utf8_trim_whitespace(texts), "+"), "−", "-")
        with contextlib.suppress(pa.ArrowInvalid):
            integers = digits.cast(pa.int64())
            return None if np.isin(integers, self._empty_numbers).any() else integers
        return None

    def are_whole(self, texts: pa.Array) -> bool:
        try:
            if self.whole(texts) is None:
                for text in texts.fill_null("").unique().to_pylist():
                    self.one_whole(text)
        except ValueError:
            return False
        return len(texts) > 0

    def one_whole(self, text: str) -> int:
        """As ``one``, for a column that began with whole numbers."""
        number = self.one(text)
        if number.is_integer():
            whole = int(_cleaned(text)) if re.fullmatch(_WHOLE, text) else int(number)
            if abs(whole) < 2**63:
                return whole
        raise ValueError(
            "does not fit int64, which the column has since its first rows are whole numbers. "
            f"Give {named('dtype', 'float')}, or a dict of dtypes by tensor"
        )

    def _cast(self, texts: pa.Array) -> pa.Array | None:
        with contextlib.suppress(pa.ArrowInvalid):
            plain = pc.replace_substring(texts, ",", ".") if self.mark == "," else texts
            return plain.cast(pa.float64())
        return None

    def _are_empty(self, texts: pa.Array) -> pa.Array:
        words = pc.utf8_lower(pc.utf8_trim_whitespace(texts))
        return pc.is_in(words, pa.array([*self._empty, None]))


def _decimal_mark(texts: list[str], delimiter: str) -> str | None:
    """The mark that these cells show. None if they leave ``1,234`` or ``1.234`` open."""
    cleaned = {_cleaned(text) for text in texts}
    open_ones = {text[-4] for text in cleaned if _EITHER.fullmatch(text)}
    fitting = [{mark for mark, (_, form) in _FORMS.items() if form.fullmatch(t)} for t in cleaned]
    shown = {mark for marks in fitting if len(marks) == 1 for mark in marks}
    if shown:
        return shown.pop() if len(shown) == 1 else None
    if delimiter == ";":  # Semicolons are the custom where commas are decimal marks.
        only_open = all(
            _EITHER.fullmatch(text) for text in cleaned if "." in text or text.isdigit()
        )
        return "," if "," in open_ones else "." if only_open or not open_ones else None
    return None if "," in open_ones else "."


def _cleaned(text: str) -> str:
    return text.strip().lower().replace("−", "-")


_POINTS = Numerals(".")
