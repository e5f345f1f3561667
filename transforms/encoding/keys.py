"""Stream keys as bytes, so that every shuffle and every state key has a standard coder."""

import io
import pickle
import pkgutil
import zlib
from typing import Any

from apache_beam import coders, typehints
from apache_beam.typehints.typehints import TupleConstraint

from beam_dataflow.blocks import FrameBlock
from beam_dataflow.elements import BARE, TIMES, map_key
from beam_dataflow.frames import Frame

_PLAIN_CODERS = (
    coders.BooleanCoder,
    coders.BytesCoder,
    coders.FastPrimitivesCoder,
    coders.FloatCoder,
    coders.ListCoder,
    coders.NullableCoder,
    coders.StrUtf8Coder,
    coders.TupleCoder,
    coders.VarIntCoder,
)
#: A runner finds state by these bytes, so they have no version that could be raised.
_BARE, _KEYED, _WITH_TIMES = b"\1\0", b"\1\1", b"\1\2"
SHARD_PREFIX, KEEPER_KEY = b"\1\3", b"\1\4"
#: Beam cannot group dates and times, so each goes as this mark and its pickle.
_TIME = b"\0time\0"
#: Bytes in such a key that begin with the mark get this before them, so that they are never
#: unpickled. No pickle begins with a 0.
_ESCAPE = _TIME + b"\0"


class Keys:
    """Encodes the keys of one PCollection: a fixed prefix, then the key in Beam's coding."""

    def __init__(self, element_type: Any) -> None:
        self._is_bare = isinstance(element_type, type) and issubclass(
            element_type, Frame | FrameBlock
        )
        self._is_pair = (
            isinstance(element_type, TupleConstraint) and len(element_type.tuple_types) == 2
        )
        self._key_type = element_type.tuple_types[0] if self._is_pair else Any
        coder = coders.registry.get_coder(self._key_type)
        self._is_plain = _is_plain(coder)
        if self._is_plain:
            # One coder for all plain keys: state must not move when a type hint is added.
            coder = coders.FastPrimitivesCoder()
            if self._key_type not in (str, bytes, int):
                self._key_type = Any  # numpy scalars in it come out as Python values
        self._coder = coder.as_deterministic_coder("TimeBatch")

    def element_type(self, value_type: Any) -> Any:
        """The type hint for elements with these keys and values of another type."""
        if self._is_bare:
            return value_type
        return typehints.Tuple[self._key_type, value_type] if self._is_pair else Any

    def encode(self, key: Any) -> bytes:
        if key is BARE:
            return _BARE
        if type(key) is not str and self._is_plain and _has_a_time(key):
            return _WITH_TIMES + self._coder.encode(map_key(_time_to_bytes, key))
        return _KEYED + self._coder.encode(key)

    def decode(self, encoded: bytes) -> Any:
        if encoded == _BARE:
            return BARE
        key = self._coder.decode(encoded[2:])
        if encoded.startswith(_WITH_TIMES):
            key = map_key(_bytes_to_time, key)
        return key if type(key) in (str, int, bytes) else _with_the_scripts_classes(key)


def shard_key(key: bytes, shards: int) -> bytes:
    """The state key of a stream's shard. The hash is part of every savepoint."""
    return SHARD_PREFIX + b"%d" % (zlib.crc32(key) % shards)


def _has_a_time(key: Any) -> bool:
    values: list[Any] = []
    map_key(values.append, key)
    return any(isinstance(value, TIMES) for value in values)


def _time_to_bytes(value: Any) -> Any:
    if isinstance(value, TIMES):
        return _TIME + pickle.dumps(value, 4)
    return _ESCAPE + value if isinstance(value, bytes) and value.startswith(_TIME) else value


def _bytes_to_time(value: Any) -> Any:
    if type(value) is not bytes or not value.startswith(_TIME):
        return value
    if value.startswith(_ESCAPE):
        return value.removeprefix(_ESCAPE)
    return pickle.loads(value.removeprefix(_TIME))


class _ScriptsClasses(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type) and value.__module__ == "__main__":
            return pkgutil.resolve_name, (f"__main__:{value.__qualname__}",)
        return NotImplemented


def _with_the_scripts_classes(key: Any) -> Any:
    """Beam decodes a class of the main script as a copy, which no later step could encode."""
    pickled = io.BytesIO()
    try:
        _ScriptsClasses(pickled).dump(key)
        return pickle.loads(pickled.getvalue())
    except (AttributeError, TypeError, ValueError, pickle.PicklingError):
        return key  # This worker has no such script, or the key has a coder of its own.


def _is_plain(coder: coders.Coder) -> bool:
    if type(coder) is coders.FastPrimitivesCoder:
        return True
    return type(coder) in _PLAIN_CODERS and all(map(_is_plain, coder._get_component_coders()))
