"""Elements are ``(key, Frame)`` pairs or bare frames. This takes them apart, and names keys.

Stored pickles name this module and its ``BARE``: keep their paths.
"""

import datetime
import functools
import math
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from beam_dataflow.blocks import FrameBlock
from beam_dataflow.errors import InvalidFrameError
from beam_dataflow.frames import Frame


class _Bare:
    def __repr__(self) -> str:
        return "BARE"

    def __reduce__(self) -> str:
        return "BARE"  # A copy is the same object.


#: Stands for the key of a stream whose frames come without one.
BARE = _Bare()
TIMES = (datetime.date, datetime.time, datetime.timedelta)
_PAIRS = (tuple, list)


def keyed(key: Any, value: Any) -> Any:
    """An element in the form that its stream came in: a pair, or a bare value."""
    return value if key is BARE else (key, value)


def unkeyed(element: Any) -> tuple[Any, Any]:
    """The opposite of ``keyed``. It checks nothing."""
    if isinstance(element, _PAIRS) and len(element) == 2:
        return element[0], element[1]
    return BARE, element


def key_and_frame(element: Any) -> tuple[Any, Any]:
    """Gives an element's key and its frame or block, or raises ``InvalidFrameError``."""
    if type(element) is tuple and len(element) == 2:  # This runs for every frame.
        key, frame = element
        if type(key) is str and type(frame) is Frame:
            return element
    key, frame = unkeyed(element)
    if isinstance(frame, Frame):
        return plain_key(key), frame
    stream = "" if key is BARE else f"{stream_text(key):.100}: "
    if isinstance(frame, FrameBlock):
        try:
            len(frame)
        except InvalidFrameError as error:
            raise InvalidFrameError(f"{stream}{error}") from None
        return plain_key(key), frame
    raise InvalidFrameError(
        f"{stream}expected a Frame or a (key, Frame) pair, but got {type(frame).__name__}. "
        "Wrap the data as Frame(data, start_time, end_time)."
    )


def plain_key(key: Any) -> Any:
    """Replaces the numpy scalars in a key with Python values, which Beam can group."""
    return key if type(key) is str else map_key(_plain, key)


def map_key(change: Callable[[Any], Any], key: Any) -> Any:
    """Changes each single value in a key, however deep in tuples, lists and dicts it lies."""
    inner = functools.partial(map_key, change)
    if type(key) in (tuple, list):
        return type(key)(map(inner, key))
    if isinstance(key, tuple) and hasattr(key, "_make"):
        return key._make(map(inner, key))
    return dict(map(inner, key.items())) if type(key) is dict else change(key)


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    return math.nan if type(value) is float and math.isnan(value) else value


def identity(key: Any) -> tuple[Any, ...]:
    """Tells keys apart as Beam does: 1 is not 1.0, NaN is NaN, and lists and dicts can be keys."""
    if isinstance(key, tuple | list):
        return type(key), *map(identity, key)
    if isinstance(key, dict | set):
        return type(key), frozenset(map(identity, key.items() if isinstance(key, dict) else key))
    by_value = isinstance(key, Hashable) and not isinstance(key, (float, *TIMES))
    return type(key), key if by_value else repr(key)


def type_text(key: Any) -> str:
    """Names a key's type. Keys of different types are different, however alike they look."""
    if key is BARE:
        return "no key"
    return f"({', '.join(map(type_text, key))})" if type(key) is tuple else type(key).__name__


def stream_text(key: object) -> str:
    """Names a stream for a message."""
    return "the stream" if key is BARE else f"stream {key!r}"


def times_text(frame: Frame) -> str:
    """Names a batch for a message. Its data and meta must not reach a log."""
    return f"batch [{frame.start_time}, {frame.end_time}) ms"


def checked_batch(batch: Any) -> Frame:
    if not isinstance(batch, Frame):
        kind = type(batch).__name__
        raise TypeError(f"This step takes batches or (key, batch) pairs, not {kind}.")
    return batch
