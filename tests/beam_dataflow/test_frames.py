"""How frames compare."""

import numpy as np
import pytest

import beam_dataflow as df

FIELDS = {"data": [1.0, np.nan], "start_time": 1, "end_time": 2, "flags": 1, "seq": 3, "meta": [4]}


def test_equal_fields_make_equal_frames_even_with_nan():
    other = FIELDS | {"data": np.array(FIELDS["data"]), "start_time": np.float64(1.0000001)}
    assert df.Frame(**FIELDS) == df.Frame(**other) == df.Batch(**FIELDS, metas=["ignored"])


@pytest.mark.parametrize(
    "change",
    [
        {"data": np.float32([1, np.nan])},
        {"data": [[1.0, np.nan]]},
        {"data": {"x": [1.0, np.nan]}},
        {"data": None},
        {"start_time": 1.001},
        {"end_time": 3},
        {"flags": 2},
        {"seq": 0},
        {"meta": np.array([4])},
    ],
    ids=repr,
)
def test_any_other_field_makes_another_frame(change):
    assert df.Frame(**FIELDS) != df.Frame(**FIELDS | change)


def test_a_frame_without_an_end_is_an_instant():
    assert df.Frame([1], 5).end_time == 5


def test_no_data_makes_a_marker():
    data = [None, [], {"x": []}, [0], 0]
    assert [df.Frame(each, 0).is_marker for each in data] == [True, True, True, False, False]


def test_the_flags_have_canns_values_and_names():
    assert (df.FlowFlag.EOS, df.FlowFlag.SEG) == (1, 2)
    assert df.FlowFlag.DATA_FLOW_FLAG_EOS is df.FlowFlag.EOS
    assert df.FlowFlag.DATA_FLOW_FLAG_SEG is df.FlowFlag.SEG


PAYLOADS = [b"\1\0\2\0", b"\0\0\0\0"]


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("as_block", [False, True])
def test_bytes_are_uint8_and_keep_their_last_zeros(as_block, named):
    block = df.FrameBlock({"pcm": PAYLOADS} if named else PAYLOADS, [0, 20], [20, 40])
    [batch] = df.time_batch([block] if as_block else list(block), 100, 0)
    data = batch.data["pcm"] if named else batch.data
    assert (data.dtype, data.tobytes()) == (np.uint8, b"".join(PAYLOADS))


def test_bytes_in_a_list_or_on_the_wire_stay_whole_and_empty_bytes_are_no_data():
    [batch] = df.time_batch([df.Frame(PAYLOADS, 0), df.Frame(b"", 5, flags=1)], 100, 0)
    assert (list(map(bytes, batch.data)), batch.flags) == (PAYLOADS, 1)
    sent = df.Frame(PAYLOADS[0], 0)
    assert df.Frame.from_bytes(sent.to_bytes()) == sent != df.Frame(b"\1\0\2", 0)


def test_numpys_own_bytes_stay_text():
    frames = [df.Frame(np.bytes_(word), time) for time, word in enumerate([b"run", b"walk"])]
    assert df.time_batch(frames, 100)[0].data.tolist() == [b"run", b"walk"]
