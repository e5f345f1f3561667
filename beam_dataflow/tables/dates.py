"""A table's times, as microseconds since 1970."""

import contextlib
import datetime
import functools
import itertools
import math
import numbers
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_dataflow.errors import TableError
from beam_dataflow.messages import named
from beam_dataflow.tables import numerals
from beam_dataflow.tables.choice import Choice
from beam_dataflow.tables.numerals import Numerals
from beam_dataflow.tables.table_parameters import SPREADSHEET, UNITS
from beam_dataflow.times import END_OF_TIME, NEVER, micros_of_dates, to_micros

_EPOCH, _MINUTE = datetime.datetime(1970, 1, 1), 60_000_000
_CLOCK = re.compile(
    r"(?P<date>.*?)(?:(?:T|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)"
    r"(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    r"\s*(?P<half>[AP]M)?\s*(?:UTC|GMT)?(?P<zone>Z|(?<=UTC)|(?<=GMT)|[+-]\d\d(?::?\d\d)?)?)?",
    re.IGNORECASE,
)
#: Where several fit a table but give other dates, it is refused. Dots put the month second.
_DATES = (
    *(mark.join(("%Y", "%m", "%d")) for mark in "-/."),
    *("%d.%m.%Y", "%d.%m.%y", "%y.%m.%d"),
    *(mark.join(order.split()) for mark in "/-" for order in ("%d %m %Y", "%m %d %Y")),
    *(mark.join(order.split()) for mark in "/-" for order in ("%d %m %y", "%m %d %y", "%y %m %d")),
    *(
        form.replace("%b", month)
        for month in ("%b", "%B")
        for form in ("%d %b %Y", "%b %d, %Y", "%b %d %Y")
    ),
    *("%d-%b-%Y", "%d-%b-%y", "%y-%b-%d", "%a, %d %b %Y"),
)
_ISO = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d{1,6})?(Z|[+-]\d\d:\d\d)?")
_DURATION = re.compile(r"(?:(-?\d{1,6}) days?,? \+?)?(\d{1,7}):([0-5]\d):([0-5]\d(?:[.,]\d+)?)")
#: An interval of ISO 8601, and which of its sides a column gives.
_PERIOD = re.compile(r"(\d{4}-\d\d-\d\d[^/]*)/(\d{4}-\d\d-\d\d.*)")
START, END = 0, 1
_DAY = datetime.timedelta(days=1)
#: What a spreadsheet leaves of a long number.
_ROUNDED = re.compile(r"\d[.,]\d{1,5}e\+(09|1\d)", re.IGNORECASE)


class ComesTwice(ValueError):
    """A local time in the hour that clocks repeat.

    Attributes:
        readings: The earlier and the later time that it may be.
    """

    readings: tuple[int, int]


class Clock:
    """Reads one column's times. A sample of its cells settles how it spells them.

    Without a sample, each cell must be clear by itself.
    """

    def __init__(
        self, choice: Choice, name: str, sample: Sequence[Any], numbers: Numerals, side: int
    ) -> None:
        self._choice, self._side, self._numerals, self._zone = choice, side, numbers, choice.zone()
        self._dates: tuple[str, ...] = _DATES
        texts = [each.strip() for each in sample if isinstance(each, str) and each.strip()]
        self._is_settled = bool(texts)
        self.in_numbers = bool(texts) and not choice.time_format and numerals.mostly_numbers(texts)
        self.lacks_dates = 2 * sum(map(self.lacks_date, sample)) > len(sample)
        if choice.time_format:
            return
        if texts and not self.in_numbers:
            self._dates = _fitting_formats(name, texts)
        numeric = [each for each in sample if _is_number(each) and each == each]
        if self.in_numbers:
            numeric = list(map(Numerals(".").one, filter(numerals.is_number, texts)))
        if numeric and not choice.time_unit:
            raise TableError(f"The column {name} {_needs_a_unit(numeric[0])}.")

    def lacks_date(self, cell: Any) -> bool:
        """Whether the cell may be a time of day, which is read as a duration."""
        if form := self._choice.time_format:
            return (isinstance(cell, str) or _is_number(cell)) and not re.search(
                "%[djcxaAuwmYy]", form
            )
        return (
            isinstance(cell, str) and "day" not in cell and bool(_DURATION.fullmatch(cell.strip()))
        )

    def all(self, column: pa.Array) -> np.ndarray | None:
        """The fast path. None if any cell needs ``one``."""
        kind = column.type
        if column.null_count or (self._choice.time_format and not pa.types.is_temporal(kind)):
            return None
        if pa.types.is_duration(kind):
            return micros_of_dates(column.to_numpy() + np.datetime64(0, "s"))
        if pa.types.is_string(kind):
            dates = pa.timestamp("ns"), pa.timestamp("ns", "UTC")
            for each in [pa.int64()] if self.in_numbers else dates:
                with contextlib.suppress(pa.ArrowInvalid):
                    return self.all(column.cast(each))
            if self.in_numbers and not pc.any(pc.match_substring(column, "+")).as_py():
                floats = self._numerals.all(column)
                return None if floats is None else self.all(floats)
        if pa.types.is_timestamp(kind):
            micros = micros_of_dates(column.to_numpy())
            if kind.tz or self._choice.timezone == "UTC":
                return micros
            minutes, which = np.unique(micros // _MINUTE, return_inverse=True)
            with contextlib.suppress(OverflowError):
                early, late = np.array([_offsets(self._zone, m) for m in minutes.tolist()]).T
                return micros - early[which] if (early == late).all() else None
        nanos = UNITS.get(self._choice.time_unit or "")
        if nanos and (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
            values = column.to_numpy()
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
        micros = self._of_number(cell) if _is_number(cell) else self._of_date(cell)
        if micros is None or abs(micros) >= NEVER:
            raise ValueError(f"is not a time. Correct it, or check {named('time_unit')}")
        return micros

    def _of_date(self, cell: Any) -> int | None:
        if isinstance(cell, datetime.timedelta):
            return cell // datetime.timedelta(microseconds=1)
        if isinstance(cell, np.timedelta64):
            return to_micros(cell + np.datetime64(0, "s"))
        micros = to_micros(cell)
        if micros is None or self._choice.timezone == "UTC" or getattr(cell, "tzinfo", None):
            return micros
        return self._of_local(micros) if isinstance(cell, datetime.date | np.datetime64) else micros

    def _of_local(self, micros: int) -> int:
        early, late = _offsets(self._zone, micros // _MINUTE)
        if early == late:
            return micros - early
        offsets = " or ".join(
            named("timezone", f'"{_offset_text(each)}"') for each in (early, late)
        )
        if early < late:
            raise ValueError(
                f"never comes in {self._zone}. If the clock was not changed, give {offsets}"
            )
        error = ComesTwice(
            f"comes twice in {self._zone}, and the order of the rows does not tell which is meant. "
            f"If the clock was not changed within the table, give {offsets}"
        )
        error.readings = micros - early, micros - late
        raise error

    def _of_number(self, value: Any) -> int | None:
        if not self._choice.time_unit:
            raise ValueError(_needs_a_unit(value))
        if self._choice.time_unit == SPREADSHEET:
            return self._of_date(_of_days(value))
        nanos = UNITS[self._choice.time_unit]
        if isinstance(value, (int, numbers.Integral)):
            return (int(value) * nanos + 500) // 1000
        return round(float(value) * (nanos / 1000)) if math.isfinite(value) else None

    def _parsed(self, text: str) -> Any:
        if form := self._choice.time_format:
            with contextlib.suppress(ValueError):
                return datetime.datetime.strptime(text, form)
            with contextlib.suppress(ValueError, OverflowError):
                return _end_of_day(datetime.datetime.strptime(text, _with_hour_24(form)))
            raise ValueError(
                f"does not fit {named('time_format', repr(form))}. Correct one of them"
            )
        if period := _PERIOD.fullmatch(text):
            text = period.groups()[self._side]
        if not self.in_numbers and _ISO.fullmatch(text):
            with contextlib.suppress(ValueError):
                return datetime.datetime.fromisoformat(text)
        if self.in_numbers or (not self._is_settled and numerals.is_number(text)):
            if _ROUNDED.fullmatch(text):
                raise ValueError(
                    "was rounded by a spreadsheet. Save that column with all its digits"
                )
            return int(text) if text.isdecimal() else self._numerals.one(text)
        with contextlib.suppress(ValueError, OverflowError):
            if _DURATION.fullmatch(text):
                return _duration(text)
            parts = _CLOCK.fullmatch(text)
            if parts and (date := _only_date(parts["date"], self._dates)):
                return _at_clock(date, parts)
            return datetime.datetime.fromisoformat(text)
        example = '"%d/%m/%Y %H:%M:%S"'
        raise ValueError(f"is not clearly a date. Give {named('time_format')}, such as {example}")


def settled(readings: list[tuple[int, int]]) -> list[int | None]:
    """Chooses for a stream's times that come twice, in their order. None where that cannot tell."""
    times: list[int | None] = []
    day = 24 * 60 * _MINUTE
    for _, group in itertools.groupby(readings, lambda pair: pair[1] // day):
        hour = list(group)
        steps = [at for at in range(1, len(hour)) if hour[at] < hour[at - 1]]
        if len(hour) == 2 and hour[0] == hour[1]:  # One row an hour.
            steps = [1]
        times += [pair[at >= steps[0]] if len(steps) == 1 else None for at, pair in enumerate(hour)]
    return times


def _is_number(value: Any) -> bool:
    if type(value) in (int, float, datetime.datetime):  # These are quick to tell.
        return type(value) is not datetime.datetime
    return isinstance(value, numbers.Number) and not isinstance(value, bool | np.timedelta64)


def _fitting_formats(name: str, texts: list[str]) -> tuple[str, ...]:
    cells = {parts["date"]: parts for parts in map(_CLOCK.fullmatch, reversed(texts)) if parts}
    readings = {form: tuple(_date(text, form) for text in cells) for form in _DATES}
    most = max(sum(map(bool, each)) for each in readings.values())
    best = [form for form, each in readings.items() if sum(map(bool, each)) == most]
    if most and len({readings[form] for form in best}) > 1:
        parts = next(cells[text] for text in reversed(cells) if _date(text, best[0]))
        forms = " or ".join(repr(_format_of(parts, form)) for form in best)
        raise TableError(
            f"The column {name} has dates such as {parts[0]!r}, whose day, month and year are not "
            f"clear. Give {named('time_format')}, such as {forms}."
        )
    return tuple(best)


def _format_of(parts: re.Match[str], date: str) -> str:
    """The format of a cell, given that of its date."""
    codes = {"zone": "%z", "half": "%p", "fraction": "%f", "second": "%S", "minute": "%M"}
    form = parts[0]
    for part, code in (codes | {"hour": "%I" if parts["half"] else "%H", "date": date}).items():
        if parts[part]:
            form = form[: parts.start(part)] + code + form[parts.end(part) :]
    return form


@functools.lru_cache(maxsize=4096)
def _date(text: str, form: str) -> Any:
    with contextlib.suppress(ValueError):
        return datetime.datetime.strptime(text, form)
    return None


@functools.lru_cache(maxsize=4096)
def _only_date(text: str, forms: tuple[str, ...]) -> Any:
    dates = {_date(text, form) for form in forms} - {None}
    return dates.pop() if len(dates) == 1 else None


def _duration(text: str) -> datetime.timedelta:
    [parts] = _DURATION.findall(text)
    days, hours, minutes, seconds = (float(each.replace(",", ".") or 0) for each in parts)
    return datetime.timedelta(days, seconds, minutes=minutes, hours=hours)


def _at_clock(date: Any, parts: re.Match[str]) -> datetime.datetime:
    hour, half, zone = int(parts["hour"] or 0), (parts["half"] or "").upper(), parts["zone"]
    if half:
        hour = hour % 12 + 12 * (half == "PM")
    time = date.replace(
        hour=0 if hour == 24 else hour,
        minute=int(parts["minute"] or 0),
        second=int(parts["second"] or 0),
    )
    if zone is not None:
        time = time.replace(
            tzinfo=datetime.time.fromisoformat(f"00:00{zone.upper() or 'Z'}").tzinfo
        )
    nanos = int((parts["fraction"] or "").ljust(9, "0")[:9])
    time += datetime.timedelta(microseconds=(nanos + 500) // 1000)
    return _end_of_day(time) if hour == 24 else time


def _with_hour_24(form: str) -> str:
    return form.replace("%X", "%H:%M:%S").replace("%H", "24")


def _end_of_day(midnight: datetime.datetime) -> datetime.datetime:
    """What 24:00 means. Programs differ in what a time such as 24:30 does."""
    if midnight.time() != datetime.time():
        raise ValueError
    return midnight + _DAY


def _of_days(days: Any) -> datetime.datetime | None:
    """A spreadsheet's date. Such programs count whole milliseconds."""
    with contextlib.suppress(OverflowError, ValueError):
        since = datetime.timedelta(milliseconds=round(float(days) * 86_400_000))
        return datetime.datetime(1899, 12, 30) + since
    return None


@functools.lru_cache(maxsize=4096)
def _offsets(zone: datetime.tzinfo, minute: int) -> tuple[int, int]:
    """How far a zone's clocks are ahead of UTC at a local minute: before and after a change."""
    local = _EPOCH + datetime.timedelta(minutes=minute)
    offsets = (zone.utcoffset(local.replace(fold=fold)) for fold in (0, 1))
    early, late = (round(each.total_seconds()) * 1_000_000 if each else 0 for each in offsets)
    return early, late


def _offset_text(micros: int) -> str:
    hours, minutes = divmod(abs(micros) // _MINUTE, 60)
    return f"{'-' if micros < 0 else '+'}{hours:02}:{minutes:02}"


def _needs_a_unit(value: Any) -> str:
    def reading(nanos: int) -> str:
        with contextlib.suppress(OverflowError, ValueError):
            return str(_EPOCH + datetime.timedelta(microseconds=float(value) * nanos / 1000))
        return "no date"

    readings = ", ".join(f'"{unit}" gives {reading(nanos)}' for unit, nanos in UNITS.items())
    if date := _of_days(value):
        readings += f', "{SPREADSHEET}" gives {date}'
    return f"has numbers, so it needs {named('time_unit')}. For {float(value):.19g}, {readings}"
