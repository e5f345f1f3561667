"""``Frame.to_bytes`` and ``Frame.from_bytes``."""

import contextlib
import pickle
import struct
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import beam_dataflow as df

dtypes = st.sampled_from(
    ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]
)
tensors = arrays.arrays(dtypes, arrays.array_shapes(min_dims=0, min_side=0, max_side=3))
text = st.text(max_size=4)
metas = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats(-1e300, 1e300) | text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(text, inner, max_size=3),
    max_leaves=5,
)
times = st.integers(-(2**52), 2**52) | st.floats(-2e12, 2e12)
frames = st.builds(
    df.Frame,
    st.none() | tensors | st.dictionaries(text, tensors, max_size=3),
    times,
    times,
    flags=st.integers(0, 3),
    seq=st.integers(-(2**63), 2**63 - 1),
    meta=metas,
)

GOLDEN = [
    (
        df.Frame(np.array([1, -2], np.int16), 20, 40.5, flags=df.FlowFlag.SEG),
        "42444652 01 02 0100 204e000000000000 349e000000000000 0000000000000000 00 00000000"
        "0000 69 02 01 02000000 0100feff",
    ),
    (
        df.Frame({"é": np.float32(1)}, -1, seq=7, meta={"a": [1]}),
        "42444652 01 00 0100 18fcffffffffffff 18fcffffffffffff 0700000000000000 01 09000000"
        "7b2261223a5b315d7d 0200 66 04 00 c3a9 0000803f",
    ),
    (
        df.Frame(None, 0, flags=df.FlowFlag.EOS),
        "42444652 01 01 0000 0000000000000000 0000000000000000 0000000000000000 00 00000000",
    ),
]


def message(*tensors, meta=b"", named=0, count=None):
    count = len(tensors) if count is None else count
    header = struct.pack("<4sBBHqqqBI", b"BDFR", 1, 0, count, 0, 0, 0, named, len(meta))
    return b"".join([header, meta, *tensors])


def tensor(shape, values=b"", kind=b"u", size=1, name=b""):
    header = struct.pack("<HcBB", len(name), kind, size, len(shape))
    return header + name + struct.pack(f"<{len(shape)}I", *shape) + values


@pytest.mark.parametrize(("frame", "golden"), GOLDEN)
def test_format_1_is_fixed(frame, golden):
    assert frame.to_bytes() == bytes.fromhex(golden)
    assert df.Frame.from_bytes(bytes.fromhex(golden)) == frame


@given(frames)
def test_a_frame_comes_back_equal(frame):
    assert df.Frame.from_bytes(frame.to_bytes()) == frame


@given(frames, st.data())
def test_bytes_that_are_cut_or_lengthened_are_refused(frame, data):
    encoded = frame.to_bytes()
    for wrong in (encoded[: data.draw(st.integers(0, len(encoded) - 1))], encoded + b"\0"):
        with pytest.raises(df.InvalidFrameError):
            df.Frame.from_bytes(wrong)


@given(frames, st.lists(st.tuples(st.integers(0, 200), st.integers(0, 255)), max_size=4))
def test_damaged_bytes_give_a_small_frame_or_the_one_error(frame, changes):
    encoded = bytearray(frame.to_bytes())
    for at, value in changes:
        encoded[at % len(encoded)] = value
    tracemalloc.start()
    with contextlib.suppress(df.InvalidFrameError):
        df.Frame.from_bytes(encoded)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50_000


@pytest.mark.parametrize(
    ("encoded", "cause"),
    [
        ("text", "str, not bytes"),
        (pickle.dumps(df.Frame([1], 0)), "they do not begin with"),
        (b"BDFR\2", "format version 2"),
        (message(tensor([2**32 - 1] * 3)), "only 0 are left"),
        (message(tensor([0, *[2**32 - 1] * 3])), "has the shape"),
        (message(count=65535, named=1), "a tensor's header needs"),
        (message(tensor([1], b"12345678", b"O", 8)), "kind b'O'"),
        (message(tensor([1], b"\2", b"b")), "neither 0 nor 1"),
        (message(tensor([0]), tensor([0]), named=1), "is repeated"),
        (message(tensor([0], name=b"x")), "should be empty"),
        (message(meta=b"[" * 100_000), "not JSON"),
        (message(meta=b"NaN"), "not JSON"),
        (message(meta=b'"\\ud800"'), "not JSON"),
        (message(meta=b"\xff"), "not UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_malformed_bytes_are_refused_with_the_cause(encoded, cause):
    with pytest.raises(df.InvalidFrameError, match=cause):
        df.Frame.from_bytes(encoded)


@pytest.mark.parametrize(
    "meta", [(1, 2), {1: 2}, b"x", float("nan"), 2**70, np.zeros(2), {"a": [{1}]}, "\ud800"]
)
def test_a_meta_that_would_change_is_refused(meta):
    with pytest.raises(df.InvalidFrameError, match="cannot be encoded"):
        df.Frame([1], 0, meta=meta).to_bytes()


@pytest.mark.parametrize(
    "frame",
    [
        df.Frame(np.array(["a"]), 0),
        df.Frame([[1], [1, 2]], 0),
        df.Frame({1: [1]}, 0),
        df.Frame([1], float("nan")),
        df.Frame([1], 2**62),
        df.Frame([1], 0, flags=4),
        df.Frame([1], 0, seq=1.5),
    ],
    ids=repr,
)
def test_other_fields_that_the_format_cannot_hold_are_refused(frame):
    with pytest.raises(df.InvalidFrameError, match="cannot be encoded"):
        frame.to_bytes()


def test_any_memory_layout_and_numpy_scalars_are_written_plainly():
    data = np.arange(6, dtype=">i4").reshape(2, 3).T
    frame = df.Frame(data, np.float32(1), np.int8(2), seq=np.int8(3), meta=[np.int8(4)])
    decoded = df.Frame.from_bytes(memoryview(frame.to_bytes()))
    assert decoded == df.Frame(data.astype("<i4"), 1, 2, seq=3, meta=[4])
    assert decoded.data.flags.writeable
