"""Which columns of a table make a frame."""

import dataclasses
import datetime
import re
import zoneinfo
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from beam_dataflow.errors import TableError

#: Nanoseconds in each ``time_unit``.
UNITS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
#: By each tensor's name, or None for a single array: a list of columns, or one for a scalar.
Tensors = dict[Any, list[str] | str]


class Found(NamedTuple):
    """The chosen columns, as one table spells them."""

    time: str
    end_time: str | None
    key: str | None
    seq: str | None
    tensors: Tensors

    @property
    def values(self) -> list[str]:
        lists = [[each] if isinstance(each, str) else each for each in self.tensors.values()]
        return list(dict.fromkeys(name for names in lists for name in names))


@dataclasses.dataclass(frozen=True)
class Choice:
    """The arguments of ``ToFrames`` and ``ReadTable``. Building it checks them."""

    time: str
    key: str | None = None
    values: Any = None
    end_time: str | None = None
    seq: str | None = None
    time_unit: str | None = None
    timezone: str = "UTC"
    dtype: Any = None
    time_format: str | None = None
    #: The order for other tables that have just these values.
    order: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name in ("time", "key", "end_time", "seq", "timezone", "time_format"):
            value = getattr(self, name)
            if not isinstance(value, str) and (value is not None or name in ("time", "timezone")):
                raise TypeError(f"{name} must be a str, not {type(value).__name__} {value!r}.")
        if self.time_unit not in (None, *UNITS):
            raise ValueError(f"time_unit must be one of {list(UNITS)}, not {self.time_unit!r}.")
        lists = list(self._tensors().values())
        if self.values is not None and not (lists and all(map(_is_names, lists))):
            raise TypeError(
                "values must be a list of columns, or a dict of names to a column or a list, not "
                f"{self.values!r}."
            )
        if self.dtype is not None and np.dtype(self.dtype).kind not in "biufc":
            raise ValueError(f"dtype must be a type of numbers, not {self.dtype!r}.")
        self.zone()

    def zone(self) -> datetime.tzinfo:
        if re.fullmatch(r"[+-]\d\d:?\d\d|UTC", self.timezone):
            offset = self.timezone.replace("UTC", "Z")
            return datetime.datetime.strptime(offset, "%z").tzinfo or datetime.UTC
        try:
            return zoneinfo.ZoneInfo(self.timezone)
        except (KeyError, ValueError, OSError):
            raise ValueError(
                'timezone must be a name such as "Europe/Berlin" or an offset such as "+01:00", '
                f"not {self.timezone!r}."
            ) from None

    def find(self, names: Sequence[str], is_numeric: Callable[[str], bool]) -> Found:
        """Raises ``TableError`` if a column is not there just once."""

        def one(wanted: Any) -> Any:
            matches = [name for name in names if wanted and folded(name) == folded(wanted)]
            exact = [name for name in matches if name == wanted]
            if wanted is None or len(exact or matches) == 1:
                return wanted and (exact or matches)[0]
            fault = "has more than one" if matches else "has no"
            raise TableError(f"The table {fault} column {wanted!r}. Its columns are {list(names)}.")

        special = [one(each) for each in (self.time, self.end_time, self.key, self.seq)]
        tensors: Tensors = {
            tensor: one(each) if isinstance(each, str) else list(map(one, each))
            for tensor, each in self._tensors().items()
        }
        if self.values is None:
            # pandas writes its index as a column without a name, or with one like these.
            named = [
                n for n in names if not re.fullmatch(r"|unnamed: 0|__index_level_\d+__", folded(n))
            ]
            others = [one(name) for name in named if name not in special and is_numeric(name)]
            if not others:
                raise TableError(f"The table has no other column of numbers among {list(names)}.")
            is_known = sorted(map(folded, others)) == sorted(map(folded, self.order))
            tensors = {None: list(map(one, self.order)) if is_known else others}
        time, end_time, key, seq = special
        return Found(time, end_time, key, seq, tensors)

    def _tensors(self) -> Mapping[Any, Any]:
        if isinstance(self.values, Mapping):
            return self.values
        return {} if self.values is None else {None: self.values}


def folded(name: Any) -> str:
    """Names match without regard to case or surrounding spaces."""
    return str(name).strip().casefold()


def _is_names(value: Any) -> bool:
    names = value if isinstance(value, list | tuple) else [value]
    return bool(names) and all(isinstance(name, str) for name in names)
