"""The public byte encoding of a frame. docs/reference/formats.md is its specification.

The bytes come from outside, so decoding runs no code of theirs, and checks every size against the
bytes that are there before it allocates.
"""

import json
import math
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from beam_dataflow.errors import InvalidFrameError
from beam_dataflow.times import NEVER, is_int, to_micros, to_millis
from beam_dataflow.values import as_tensor

MAGIC, VERSION = b"BDFR", 1
#: Magic, version, flags, tensors, start, end, seq, whether they have names, size of the meta.
_HEADER = struct.Struct("<4sBBHqqqBI")
#: Size of the name, kind of the dtype, bytes in a value, rank.
_TENSOR = struct.Struct("<HcBB")
_DTYPES = {
    (kind.encode(), size): np.dtype(f"<{kind}{size}")
    for kind, sizes in {
        "b": [1],
        "i": [1, 2, 4, 8],
        "u": [1, 2, 4, 8],
        "f": [2, 4, 8],
        "c": [8, 16],
    }.items()
    for size in sizes
}
_MOST_AXES = 32
_DEEPEST_META = 64

#: ``(data, start_time, end_time, flags, seq, meta)``
WireFields = tuple[Any, Any, Any, Any, Any, Any]


def encode(fields: WireFields) -> bytes:
    data, start_time, end_time, flags, seq, meta = fields
    start, end = to_micros(start_time), to_micros(end_time)
    if start is None or end is None or max(abs(start), abs(end)) > NEVER:
        raise _refusal(f"its times are {start_time!r} and {end_time!r}", "finite milliseconds")
    if not is_int(flags) or not 0 <= flags <= 3:
        raise _refusal(f"its flags are {flags!r}", "0, FlowFlag.EOS, FlowFlag.SEG or both")
    if not is_int(seq) or not -NEVER - 1 <= seq <= NEVER:
        raise _refusal(f"its seq is {seq!r}", "an int that fits in 64 bits")
    named = isinstance(data, Mapping)
    tensors = data if named else {} if data is None else {"": data}
    try:
        text = b"" if meta is None else _json(meta)
        header = _HEADER.pack(
            MAGIC, VERSION, flags, len(tensors), start, end, seq, named, len(text)
        )
        parts = [part for name, tensor in tensors.items() for part in _tensor(name, tensor)]
    except struct.error as error:
        raise _refusal(f"a count or size is too large ({error})", "a smaller frame") from None
    except UnicodeError as error:
        raise _refusal(f"it has text that is not Unicode ({error})", "valid text") from None
    return b"".join((header, text, *parts))


def decode(encoded: bytes | bytearray | memoryview) -> WireFields:
    if not isinstance(encoded, bytes | bytearray | memoryview):
        raise _malformed(f"they are {type(encoded).__name__}, not bytes")
    reader = _Reader(encoded if isinstance(encoded, bytes) else bytes(encoded))
    if not MAGIC.startswith(bytes(reader.rest[:4])):
        raise _malformed(f"they do not begin with {MAGIC!r}")
    if reader.rest[4:5] and reader.rest[4] != VERSION:
        raise _malformed(f"they have format version {reader.rest[4]}; this release reads {VERSION}")
    header = _HEADER.unpack(reader.take(_HEADER.size, "the header"))
    _, _, flags, count, start, end, seq, named, meta_size = header
    if flags > 3 or named > 1 or (count > 1 and not named):
        raise _malformed(f"the header has flags={flags}, named={named} and tensors={count}")
    meta = _meta(reader.text(meta_size, "the meta")) if meta_size else None
    tensors: dict[str, np.ndarray] = {}
    for _ in range(count):
        name, array = _read_tensor(reader)
        if name in tensors or (name and not named):
            raise _malformed(f"the tensor name {name!r:.100} is repeated, or should be empty")
        tensors[name] = array
    if reader.rest:
        raise _malformed(f"{len(reader.rest)} byte(s) follow the last tensor")
    data = tensors if named else tensors.get("")
    return data, to_millis(start), to_millis(end), flags, seq, meta


def _tensor(name: Any, tensor: Any) -> tuple[bytes, ...]:
    if not isinstance(name, str):
        raise _refusal(f"a tensor has the name {name!r}", "str names")
    try:
        array = as_tensor(tensor)
    except (TypeError, ValueError, RuntimeError) as error:
        raise _refusal(f"numpy cannot make an array of its data ({error})", "an array") from None
    code = array.dtype.kind.encode(), array.dtype.itemsize
    if code not in _DTYPES or array.ndim > _MOST_AXES:
        wanted = f"bool, integers, float16 to float64 or complex, with at most {_MOST_AXES} axes"
        raise _refusal(f"it has {array.dtype} data of shape {array.shape}", wanted)
    label = name.encode()
    shape = struct.pack(f"<{array.ndim}I", *array.shape)
    values = array.astype(_DTYPES[code], copy=False).tobytes()
    return _TENSOR.pack(len(label), *code, array.ndim), label, shape, values


def _json(meta: Any) -> bytes:
    if fault := _json_fault(meta):
        wanted = "None, bool, int, finite float, str, or lists and str-keyed dicts of those"
        raise _refusal(f"its meta has {fault}", wanted)
    return json.dumps(
        meta, ensure_ascii=False, separators=(",", ":"), default=np.generic.item
    ).encode()


def _json_fault(value: Any, depth: int = 0) -> str | None:
    """Names what would not come back from JSON as it went in."""
    if depth > _DEEPEST_META:
        return f"more than {_DEEPEST_META} levels"
    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        value = value.item()
    if type(value) is dict:
        if not all(isinstance(name, str) for name in value):
            return "a dict key that is not a str"
        value = list(value.values())
    if type(value) is list:
        return next(filter(None, (_json_fault(each, depth + 1) for each in value)), None)
    if type(value) is int:
        return None if -(2**63) <= value < 2**64 else "an int of more than 64 bits"
    if type(value) is float:
        return None if math.isfinite(value) else f"the float {value}"
    return None if value is None or type(value) in (bool, str) else f"a {type(value).__name__}"


def _meta(text: str) -> Any:
    try:
        meta = json.loads(text)
        _json(meta)
    except (ValueError, RecursionError) as error:
        raise _malformed(f"the meta is not JSON that the format allows ({error!s:.200})") from None
    return meta


def _read_tensor(reader: "_Reader") -> tuple[str, np.ndarray]:
    name_size, kind, size, rank = _TENSOR.unpack(reader.take(_TENSOR.size, "a tensor's header"))
    if (kind, size) not in _DTYPES or rank > _MOST_AXES:
        raise _malformed(f"a tensor has kind {kind!r}, values of {size} bytes and {rank} axes")
    name = reader.text(name_size, "a tensor's name")
    shape = struct.unpack(f"<{rank}I", reader.take(4 * rank, "a tensor's shape"))
    values = bytearray(reader.take(size * math.prod(shape), f"a tensor of shape {shape}"))
    if kind == b"b" and values.translate(None, b"\0\1"):
        raise _malformed("a bool tensor has a byte that is neither 0 nor 1")
    try:
        return name, np.ndarray(shape, _DTYPES[kind, size], values)
    except ValueError:  # Too large for numpy, though one of its axes is empty.
        raise _malformed(f"a tensor has the shape {shape}") from None


class _Reader:
    def __init__(self, encoded: bytes) -> None:
        self.rest = memoryview(encoded)

    def take(self, size: int, what: str) -> memoryview:
        if size > len(self.rest):
            raise _malformed(f"{what} needs {size} bytes, and only {len(self.rest)} are left")
        taken, self.rest = self.rest[:size], self.rest[size:]
        return taken

    def text(self, size: int, what: str) -> str:
        try:
            return str(self.take(size, what), "utf-8")
        except UnicodeError:
            raise _malformed(f"{what} is not UTF-8") from None


def _refusal(fault: str, wanted: str) -> InvalidFrameError:
    return InvalidFrameError(f"The frame cannot be encoded: {fault}. Use {wanted}.")


def _malformed(fault: str) -> InvalidFrameError:
    return InvalidFrameError(
        f"The bytes are not a frame: {fault}. Send each frame whole, as Frame.to_bytes writes it."
    )
