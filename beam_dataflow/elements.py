"""Elements are ``(key, Frame)`` pairs or bare frames. This takes them apart, and names keys."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from beam_dataflow.errors import InvalidFrameError
from beam_dataflow.frames import Frame


class _Bare:
    def __repr__(self) -> str:
        return "BARE"

    def __reduce__(self) -> str:
        return "BARE"  # A copy is the same object.


#: Stands for the key of a stream whose frames come without one.
BARE = _Bare()
_PAIRS = (tuple, list)


def keyed(key: Any, value: Any) -> Any:
    """An element in the form that its stream came in: a pair, or a bare value."""
    return value if key is BARE else (key, value)


def unkeyed(element: Any) -> tuple[Any, Any]:
    """The opposite of ``keyed``. It checks nothing."""
    if isinstance(element, _PAIRS) and len(element) == 2:
        return element[0], element[1]
    return BARE, element


def key_and_frame(element: Any) -> tuple[Any, Frame]:
    """Takes an element apart, or raises ``InvalidFrameError``."""
    key, frame = unkeyed(element)
    if isinstance(frame, Frame):
        return key if type(key) is str else plain_key(key), frame
    stream = "" if key is BARE else f"{stream_text(key):.100}: "
    raise InvalidFrameError(
        f"{stream}expected a Frame or a (key, Frame) pair, but got {type(frame).__name__} "
        f"{frame!r:.100}. Wrap the data as Frame(data, start_time, end_time)."
    )


def plain_key(key: Any) -> Any:
    """Replaces the numpy scalars in a key with Python values, which Beam can group."""
    if isinstance(key, np.generic):
        return key.item()
    if type(key) in (tuple, list):
        return type(key)(map(plain_key, key))
    if isinstance(key, tuple) and hasattr(key, "_make"):
        return key._make(map(plain_key, key))
    return key


def identity(key: Any) -> tuple[Any, ...]:
    """Tells keys apart as Beam does: 1 is not 1.0, and lists and dicts can be keys."""
    if isinstance(key, tuple | list):
        return type(key), *map(identity, key)
    if isinstance(key, dict | set):
        return type(key), frozenset(map(identity, key.items() if isinstance(key, dict) else key))
    return type(key), key if isinstance(key, Hashable) else repr(key)


def stream_text(key: object) -> str:
    """Names a stream for a message."""
    return "the stream" if key is BARE else f"stream {key!r}"
