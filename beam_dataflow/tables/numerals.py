"""Numbers as people write them."""

import contextlib
import math
import re
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

EMPTY = frozenset(("", "-", "na", "n/a", "#n/a", "null", "none", "nan"))
#: This may be a thousand and more, or one and a bit.
_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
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
        return not math.isnan(number(text, "."))
    return False


def mostly_numbers(texts: Iterable[str]) -> bool:
    """A column with a few slips is still one of numbers, and so is one that is empty."""
    kinds = [is_number(text) for text in texts if text.strip().lower() not in EMPTY]
    return 2 * sum(kinds) >= len(kinds)


def decimal_mark(texts: list[str], delimiter: str) -> str | None:
    """The mark that these cells show. None if they leave ``1,234`` or ``1.234`` open."""
    cleaned = [_cleaned(text) for text in texts]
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


def number(text: str, mark: str | None) -> float:
    """NaN for an empty cell. Raises ``ValueError``, with the end of a sentence about the cell."""
    cleaned = _cleaned(text)
    if cleaned in EMPTY:
        return math.nan
    if mark is None and _EITHER.fullmatch(cleaned):
        raise ValueError(
            "may have a decimal mark or a thousands separator. Save the file with decimal points "
            "and without separators"
        )
    for each in (mark or ".", ".", ","):
        groups, form = _FORMS[each]
        if form.fullmatch(cleaned) or cleaned.lstrip("+-") in ("inf", "infinity"):
            with contextlib.suppress(ValueError):
                return float(groups.sub("", cleaned).replace(each, "."))
    raise ValueError("is not a number. Correct it, or leave it empty")


def all_numbers(texts: pa.Array, mark: str | None) -> pa.Array | None:
    """The fast path: a column of plain numbers as floats. None if any cell needs ``number``."""
    if mark is None or (mark == "," and pc.any(pc.match_substring(texts, ".")).as_py()):
        return None
    plain = pc.replace_substring(texts, ",", ".") if mark == "," else texts
    with contextlib.suppress(pa.ArrowInvalid):
        return pc.if_else(pc.equal(plain, ""), "nan", plain).cast(pa.float64())
    return None


def _cleaned(text: str) -> str:
    return text.strip().lower().replace("−", "-")
