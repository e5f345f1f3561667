"""A table's times, as microseconds since 1970."""

import contextlib
import datetime
import functools
import numbers
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_dataflow.errors import TableError
from beam_dataflow.tables import numerals
from beam_dataflow.tables.choice import UNITS, Choice
from beam_dataflow.times import END_OF_TIME, NEVER, micros_of_dates, to_micros

_EPOCH, _MINUTE = datetime.datetime(1970, 1, 1), 60_000_000
_CLOCK = re.compile(
    r"(?P<date>.*?)(?:(?:T|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)"
    r"(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    r"\s*(?P<half>[AP]M)?\s*(?:UTC|GMT)?(?P<zone>Z|(?<=UTC)|(?<=GMT)|[+-]\d\d(?::?\d\d)?)?)?",
    re.IGNORECASE,
)
#: Where several fit a table but give other dates, it is refused. Dots put the day first.
_DATES = [
    *(mark.join(("%Y", "%m", "%d")) for mark in "-/."),
    *(f"%d.%m.{year}" for year in ("%Y", "%y")),
    *(mark.join(order.split()) for mark in "/-" for order in ("%d %m %Y", "%m %d %Y")),
    *(mark.join(order.split()) for mark in "/-" for order in ("%d %m %y", "%m %d %y", "%y %m %d")),
    *(
        form.replace("%b", month)
        for month in ("%b", "%B")
        for form in ("%d %b %Y", "%b %d, %Y", "%b %d %Y")
    ),
    *("%d-%b-%Y", "%d-%b-%y", "%a, %d %b %Y"),
]
#: What a spreadsheet leaves of a long number.
_ROUNDED = re.compile(r"\d[.,]\d{1,5}e\+(09|1\d)", re.IGNORECASE)


class Clock:
    """Reads one column's times. A sample of its cells settles how it spells them."""

    def __init__(
        self, choice: Choice, name: str, sample: Sequence[Any], mark: str | None = "."
    ) -> None:
        self._choice, self._name, self._mark = choice, name, mark
        self._offset = functools.partial(_offset, choice.zone())
        texts = [each.strip() for each in sample if isinstance(each, str) and each.strip()]
        self._in_numbers = bool(texts) and not choice.time_format and numerals.mostly_numbers(texts)
        self._dates = _DATES
        if texts and not self._in_numbers and not choice.time_format:
            self._dates = _fitting_formats(name, texts)
        numeric = [each for each in sample if _is_number(each) and each == each]
        if self._in_numbers:
            numeric = [
                numerals.number(each, mark or ".") for each in texts if numerals.is_number(each)
            ]
        if numeric and not choice.time_unit and not choice.time_format:
            raise TableError(f"The column {name!r} {_needs_a_unit(numeric[0])}.")

    def all(self, column: pa.Array) -> np.ndarray | None:
        """The fast path. None if any cell needs ``one``."""
        kind = column.type
        if column.null_count or (self._choice.time_format and not pa.types.is_timestamp(kind)):
            return None
        if pa.types.is_string(kind):
            dates = pa.timestamp("ns"), pa.timestamp("ns", "UTC")
            for each in [pa.int64()] if self._in_numbers else dates:
                with contextlib.suppress(pa.ArrowInvalid):
                    return self.all(column.cast(each))
            if self._in_numbers and not pc.any(pc.match_substring(column, "+")).as_py():
                floats = numerals.all_numbers(column, self._mark)
                return None if floats is None else self.all(floats)
        if pa.types.is_timestamp(kind):
            micros = micros_of_dates(column.to_numpy())
            if kind.tz or self._choice.timezone == "UTC":
                return micros
            minutes, which = np.unique(micros // _MINUTE, return_inverse=True)
            with contextlib.suppress(ValueError, OverflowError):
                return micros - np.array(list(map(self._offset, minutes.tolist())))[which]
        if self._choice.time_unit and (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
            values, nanos = column.to_numpy(), UNITS[self._choice.time_unit]
            if not np.abs(values.astype(float)).max() * max(nanos / 1000, 1) < END_OF_TIME:
                return None
            if values.dtype.kind == "f":
                return np.rint(values.astype(float) * (nanos / 1000)).astype(np.int64)
            values = values.astype(np.int64)
            return (values + 500) // 1000 if nanos == 1 else values * (nanos // 1000)
        return None

    def one(self, cell: Any) -> int:
        """Raises ``ValueError``, with the end of a sentence about the cell."""
        if cell is None or cell != cell or (isinstance(cell, str) and not cell.strip()):
            raise ValueError("is empty. Give each row a time")
        if isinstance(cell, str) or (self._choice.time_format and _is_number(cell)):
            cell = self._parsed(str(cell).strip())
        micros = self._of_number(cell) if _is_number(cell) else to_micros(cell)
        if micros is None or abs(micros) >= NEVER:
            raise ValueError("is not a time. Correct it, or check time_unit")
        is_local = isinstance(cell, datetime.date | np.datetime64) and not getattr(
            cell, "tzinfo", None
        )
        return micros - self._offset(micros // _MINUTE) if is_local else micros

    def _of_number(self, value: Any) -> int | None:
        if not self._choice.time_unit:
            raise ValueError(_needs_a_unit(value))
        nanos = UNITS[self._choice.time_unit]
        if isinstance(value, numbers.Integral):
            return (int(value) * nanos + 500) // 1000
        return round(float(value) * (nanos / 1000)) if np.isfinite(float(value)) else None

    def _parsed(self, text: str) -> Any:
        if form := self._choice.time_format:
            with contextlib.suppress(ValueError):
                return datetime.datetime.strptime(text, form)
            raise ValueError(f"does not fit time_format={form!r}. Correct one of them")
        if self._in_numbers:
            if _ROUNDED.fullmatch(text):
                raise ValueError(
                    "was rounded by a spreadsheet. Save that column with all its digits"
                )
            return int(text) if text.isdecimal() else numerals.number(text, self._mark)
        parts = _CLOCK.fullmatch(text)
        dates = {_date(parts["date"], form) for form in self._dates} - {None} if parts else set()
        with contextlib.suppress(ValueError):
            if parts and len(dates) == 1:
                return _at_clock(dates.pop(), parts)
            return datetime.datetime.fromisoformat(text)
        raise ValueError('is not clearly a date. Give time_format, such as "%d/%m/%Y %H:%M:%S"')


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Number) and not isinstance(value, bool | np.timedelta64)


def _fitting_formats(name: str, texts: list[str]) -> list[str]:
    dates = list(dict.fromkeys(parts["date"] for parts in map(_CLOCK.fullmatch, texts) if parts))
    readings = {form: [_date(text, form) for text in dates] for form in _DATES}
    most = max(sum(map(bool, each)) for each in readings.values())
    best = [form for form, each in readings.items() if sum(map(bool, each)) == most]
    if most and (other := next((f for f in best if readings[f] != readings[best[0]]), None)):
        clock = _CLOCK.fullmatch(texts[0])
        tail = "".join(form for part, form in _CLOCK_FORMATS if clock and clock[part])
        tail = tail.replace("%H", "%I") if "%p" in tail else tail
        raise TableError(
            f"The column {name!r} has dates such as {texts[0]!r}, whose day and month are not "
            f"clear. Give time_format, such as {best[0] + tail!r} or {other + tail!r}."
        )
    return best


_CLOCK_FORMATS = [("hour", " %H:%M"), ("second", ":%S"), ("fraction", ".%f"), ("half", " %p")]


@functools.lru_cache(maxsize=4096)
def _date(text: str, form: str) -> Any:
    with contextlib.suppress(ValueError):
        return datetime.datetime.strptime(text, form)
    return None


def _at_clock(date: Any, parts: re.Match[str]) -> datetime.datetime:
    hour, half, zone = int(parts["hour"] or 0), (parts["half"] or "").upper(), parts["zone"]
    if half:
        hour = hour % 12 + 12 * (half == "PM")
    time = date.replace(
        hour=hour, minute=int(parts["minute"] or 0), second=int(parts["second"] or 0)
    )
    if zone is not None:
        time = time.replace(
            tzinfo=datetime.time.fromisoformat(f"00:00{zone.upper() or 'Z'}").tzinfo
        )
    nanos = int((parts["fraction"] or "").ljust(9, "0")[:9])
    return time + datetime.timedelta(microseconds=(nanos + 500) // 1000)


@functools.lru_cache(maxsize=4096)
def _offset(zone: datetime.tzinfo, minute: int) -> int:
    """How far a zone's clocks are ahead of UTC at a local minute."""
    if (fixed := zone.utcoffset(None)) is not None:
        return round(fixed.total_seconds()) * 1_000_000
    local = _EPOCH + datetime.timedelta(minutes=minute)
    first, second = (local.replace(tzinfo=zone, fold=fold) for fold in (0, 1))
    if first.utcoffset() != second.utcoffset():
        fault = "comes twice" if first.timestamp() < second.timestamp() else "never comes"
        offsets = " or ".join(f'"{each.isoformat()[-6:]}"' for each in (first, second))
        raise ValueError(f"{fault} in {zone}. Give timezone as a fixed offset: {offsets}")
    return round((first.utcoffset() or datetime.timedelta()).total_seconds()) * 1_000_000


def _needs_a_unit(value: Any) -> str:
    def reading(nanos: int) -> str:
        with contextlib.suppress(OverflowError, ValueError):
            return str(_EPOCH + datetime.timedelta(microseconds=float(value) * nanos / 1000))
        return "no date"

    readings = ", ".join(f'"{unit}" gives {reading(nanos)}' for unit, nanos in UNITS.items())
    return f"has numbers, so it needs time_unit. For {float(value):.19g}, {readings}"
