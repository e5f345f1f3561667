"""Many frames in columns.

Stored pickles name this module and its class: keep their paths.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from beam_dataflow.errors import InvalidFrameError
from beam_dataflow.frames import Frame, data_text, flags_text, picklable
from beam_dataflow.values import is_torch, same_value, to_numpy


class FrameBlock:
    """Means exactly its frames, which iterating gives, at a small part of their cost.

    Frame ``i`` has ``data[i]``, ``start_times[i]`` and so on. Building a block checks nothing.

    Args:
        data: An array with an entry for each frame along axis 0, or a dict of those.
        start_times: Milliseconds or ``datetime64``, in any order.
        end_times: Likewise. Without them the frames are instants.
        seqs: Each frame's ``seq``. Without them, all have 0.
        flags: Those of the last frame.
        meta: That of every frame.
    """

    __slots__ = ("data", "end_times", "flags", "meta", "seqs", "start_times")

    def __init__(
        self,
        data: Any,
        start_times: Any,
        end_times: Any = None,
        *,
        seqs: Any = None,
        flags: int = 0,
        meta: Any = None,
    ) -> None:
        self.data = data
        self.start_times = start_times
        self.end_times = start_times if end_times is None else end_times
        self.seqs = seqs
        self.flags = flags
        self.meta = meta

    def __len__(self) -> int:
        """Raises ``InvalidFrameError`` if the columns differ in length."""
        tensors = self.data if isinstance(self.data, Mapping) else {None: self.data}
        columns = {"data" if n is None else f"data[{n!r}]": each for n, each in tensors.items()}
        columns |= {"start_times": self.start_times, "end_times": self.end_times}
        if self.seqs is not None:
            columns["seqs"] = self.seqs
        lengths = {name: _length(column) for name, column in columns.items()}
        if (length := lengths["start_times"]) is None or len(set(lengths.values())) > 1:
            raise InvalidFrameError(
                f"A block's columns have the lengths {lengths}. Give each an entry for each frame."
            )
        return length

    def __iter__(self) -> Iterator[Frame]:
        count, data = len(self), self.data
        if isinstance(data, Mapping):
            rows = zip(*map(_entries, data.values()), strict=True) if data else [()] * count
            data = [dict(zip(data, row, strict=True)) for row in rows]
        seqs = [0] * count if self.seqs is None else _numbers(self.seqs)
        times = _numbers(self.start_times), _numbers(self.end_times)
        columns = zip(_entries(data), *times, seqs, strict=True)
        for number, (each, start, end, seq) in enumerate(columns, 1):
            flags = self.flags if number == count else 0
            frame = Frame(each, start, flags=flags, seq=seq, meta=self.meta)
            frame.end_time = end
            yield frame

    def __getstate__(self) -> Any:
        state: Any = super().__getstate__()
        state[1]["data"] = picklable(self.data)
        return state

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, FrameBlock):
            return NotImplemented
        try:
            return list(self) == list(other)
        except InvalidFrameError:
            return same_value(self.__getstate__(), other.__getstate__())

    def __repr__(self) -> str:
        flags = f", flags={flags_text(self.flags)}" if self.flags else ""
        return f"FrameBlock({data_text(self.data)}, {data_text(self.start_times)}{flags})"


def _length(column: Any) -> int | None:
    try:
        return len(column)
    except TypeError:
        return None


def _entries(column: Any) -> Any:
    if isinstance(column, list | tuple):
        return column
    array = to_numpy(column) if is_torch(column) else np.asanyarray(column)
    # With the dots, an entry keeps the column's dtype, such as its width or byte order.
    return array if array.dtype == object else [array[i, ...] for i in range(len(array))]


def _numbers(column: Any) -> Any:
    if isinstance(column, list | tuple):
        return column
    array = np.asanyarray(column)
    return array if array.dtype.kind in "mM" else array.tolist()
