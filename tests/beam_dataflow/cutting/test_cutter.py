"""The rules, one example at a time, through the plain function."""

import cProfile
import itertools
import pstats

import numpy as np
import pytest

import beam_dataflow as df
from tests.streams import EOS, SEG, frame, marker, spans


def steady(start, stop, length=2):
    return [frame(time, time + length) for time in range(start, stop, length)]


def test_clock_windows_lie_on_multiples_of_their_length():
    assert spans(df.time_batch(steady(-4, 14), 10)) == [(-4, 0, 0), (0, 10, 0), (10, 14, 0)]


def test_stream_windows_start_at_their_first_frame():
    assert spans(df.time_batch(steady(-4, 14), 10, align="stream")) == [(-4, 6, 0), (6, 14, 0)]


def test_a_frame_within_a_microsecond_of_the_edge_is_on_it():
    frames = [frame(0, 9.999), frame(9.999, 15)]
    assert spans(df.time_batch(frames, 10)) == [(0, 9.999, 0), (9.999, 15, 0)]


def test_frames_after_eos_open_a_new_batch():
    frames = [frame(0, 2, flags=EOS), frame(2, 4, flags=SEG), frame(4, 6)]
    assert spans(df.time_batch(frames, 10)) == [(0, 2, EOS), (2, 4, SEG), (4, 6, 0)]


def test_a_marker_flags_the_open_batch_or_passes_through():
    frames = [frame(0, 2), marker(5, EOS), marker(5, SEG)]
    assert spans(df.time_batch(frames, -1)) == [(0, 2, SEG), (5, 5, EOS, "marker")]


def test_a_marker_acts_only_on_its_own_clock_window():
    frames = [frame(0, 2), marker(15, EOS)]
    assert spans(df.time_batch(frames, 10)) == [(0, 2, 0), (15, 15, EOS, "marker")]
    assert spans(df.time_batch(frames, 10, align="stream")) == [(0, 2, EOS)]


def test_an_empty_array_is_a_marker_at_its_end_and_is_skipped_without_a_flag():
    frames = [frame(0, 3, data=[], flags=EOS), frame(5, 6, data=[])]
    assert df.time_batch(frames, 10) == [marker(3, EOS)]


@pytest.mark.parametrize(
    ("flags", "expected"), [(0, [(0, 3, 0)]), (SEG, []), (EOS, [(3, 3, EOS, "marker")])]
)
def test_drop_remainder_drops_only_what_a_flag_closed(flags, expected):
    assert spans(df.time_batch([frame(0, 3, flags=flags)], 5, drop_remainder=True)) == expected


def test_split_gives_each_piece_its_times_and_the_last_the_flags():
    batches = df.time_batch([frame(2, 14, np.arange(6), SEG)], 5, 0, straddle="split")
    assert spans(batches) == [(2, 6, 0), (6, 10, 0), (10, 14, SEG)]
    assert [batch.data.tolist() for batch in batches] == [[0, 1], [2, 3], [4, 5]]


def test_a_full_batch_closes_with_a_warning(caplog):
    batches = df.time_batch(steady(0, 10), -1, max_batch_bytes=16)
    assert spans(batches) == [(0, 4, 0), (4, 8, 0), (8, 10, 0)]
    assert "max_batch_bytes=16" in caplog.text


def test_a_batch_lists_its_frames_and_takes_its_fields_from_the_first():
    frames = [frame(4, 6, [3], meta="b", seq=2), frame(0, 2.5, [1, 2], meta="a", seq=1)]
    [batch] = df.time_batch(frames, 10, 0)
    assert batch == df.Frame([1, 2, 3], 0, 6, seq=1, meta="a")
    assert batch.spans.tolist() == [[0, 2.5], [4, 6]]
    assert (batch.lengths.tolist(), batch.metas, batch.mask) == ([2, 1], ["a", "b"], None)


@pytest.mark.parametrize("dtype", ["?", ">i2", "f2", "c8", "U3", "M8[ms]", "i1,f4"])
@pytest.mark.parametrize("batch_dim", [-1, 0, 1])
def test_data_keeps_its_dtype_and_owns_its_memory(dtype, batch_dim):
    array = np.ones((2, 4), dtype).T
    [batch] = df.time_batch([df.Frame(array, 0), df.Frame(array, 1)], 10, batch_dim)
    assert batch.data.dtype == array.dtype
    assert batch.data.shape == {-1: (2, 4, 2), 0: (8, 2), 1: (4, 4)}[batch_dim]
    assert batch.data.flags.writeable and batch.data.flags.c_contiguous
    assert not np.shares_memory(batch.data, array)


def test_each_tensor_of_a_dict_is_joined():
    frames = [df.Frame({"a": [1], "b": [1.0, 2.0]}, 0), df.Frame({"b": [3.0, 4.0], "a": [2]}, 1)]
    assert df.time_batch(frames, 10, 0) == [df.Frame({"a": [1, 2], "b": [1.0, 2, 3, 4]}, 0, 1)]


def test_seq_orders_frames_of_equal_times():
    frames = [frame(0, data=[seq], seq=seq) for seq in (2, 0, 1)]
    assert df.time_batch(frames, 10, 0)[0].data.tolist() == [0, 1, 2]


def test_batches_can_be_batched_again():
    assert df.time_batch(df.time_batch(steady(0, 40), 10, 0), 20, 0) == df.time_batch(
        steady(0, 40), 20, 0
    )


def test_keys_name_streams_as_they_do_in_beam():
    keys = [1, np.int64(1), 1.0, ("a", np.str_("b")), ("a", "b"), [1]]
    batches = df.time_batch([(key, frame(n)) for n, key in enumerate(keys)], 10)
    assert [(repr(key), len(batch.data)) for key, batch in batches] == [
        ("1", 2),
        ("1.0", 1),
        ("('a', 'b')", 2),
        ("[1]", 1),
    ]


def test_frames_from_an_array_meet_exactly_and_do_not_drift():
    frames = df.frames_from_array(np.zeros(441_000), 44_100, 11, start_time=5)
    assert all(a.end_time == b.start_time for a, b in itertools.pairwise(frames))
    assert (frames[0].start_time, frames[-1].end_time, frames[-1].flags) == (5, 10_005, EOS)
    assert df.frames_from_array([], 8000) == [marker(0, EOS)]
    with pytest.raises(ValueError, match="sample_rate must be a positive number, not 0"):
        df.frames_from_array([1], 0)


def test_text_joins_at_its_widest():
    frames = [frame(n, data={"x": 1.0, "label": text}) for n, text in enumerate(["a", "walk", ""])]
    [batch] = df.time_batch(frames, 4, pad_to=4, pad_value={"x": np.nan, "label": "nothing"})
    assert batch.data["label"].tolist() == ["a", "walk", "", "nothing"]
    assert np.isnan(batch.data["x"]).tolist() == [False, False, False, True]
    [batch] = df.time_batch([frame(0, data=[b"a"]), frame(1, data=[b"bcd", b"e"])], 4, 0)
    assert batch.data.tolist() == [b"a", b"bcd", b"e"]


def test_the_first_copy_logs_a_warning_that_names_seq(caplog):
    still = [(key, frame(1000 * (n // 30), data=[1.0])) for key in "ab" for n in range(300)]
    df.time_batch(still, 5000)
    [record] = caplog.records
    assert "seq" in record.getMessage()


@pytest.mark.parametrize(
    "settings",
    [
        {"time_window": -1},
        {"time_window": -1, "max_gap": 5},
        {"time_window": 100},
        {"time_window": 100, "max_overlap": 1},
        {"time_window": 100, "hop": 50},
        {"time_window": 100, "align": "stream"},
        {"time_window": 100, "straddle": "split"},
        {"time_window": 100, "straddle": "split", "hop": 50},
        {"time_window": 100, "straddle": "split", "align": "stream"},
        {"time_window": 100, "straddle": "split", "align": "stream", "hop": 50},
    ],
    ids=str,
)
@pytest.mark.parametrize("error", [10**9, 10**9 + 7])
def test_one_wrong_end_time_spoils_one_batch_at_most(settings, error):
    flags = SEG if settings["time_window"] == -1 else 0
    frames = [frame(t, t + 2, [t, t + 1], flags * (t % 100 == 98)) for t in range(0, 1000, 2)]
    frames[5].end_time += error
    rejected = []
    batches = df.time_batch(
        frames, batch_dim=0, **settings, on_error=lambda f, _: rejected.append(f)
    )
    assert all(each.start_time < 100 for each in rejected)
    assert set(range(100, 1000)) <= {value for batch in batches for value in batch.data}
    assert all((np.diff(batch.spans[:, 0]) > 0).all() for batch in batches)


def calls(function, *arguments, **options):
    """A measure of work that no other program can disturb."""
    with cProfile.Profile() as profile:
        function(*arguments, **options)
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize("field", ["data", "meta"])
def test_many_different_frames_in_one_place_cost_no_more_for_each(field):
    def work(count):
        frames = [frame(5, **{field: [float(n)]}) for n in range(count)] * 2
        errors = []
        cost = calls(df.time_batch, frames, 1000, on_error=lambda *each: errors.append(each))
        assert len(errors) == count - 1
        return cost / count

    assert work(1000) < 1.2 * work(100)


def test_a_batch_costs_no_more_with_a_small_hop():
    def work(hop):
        frames = [frame(time, time + 20, np.zeros(20)) for time in range(0, 2000, 20)]
        options = {"straddle": "split", "hop": hop}
        return calls(df.time_batch, frames, 1000, 0, **options) / (1000 // hop + 1)

    assert work(1) < 1.2 * work(19)


@pytest.mark.parametrize("options", [{}, {"hop": 4}, {"drop_remainder": True}], ids=str)
def test_max_gap_closes_a_stream_window_without_a_flag_and_nothing_is_carried(options):
    frames = [*steady(0, 6), *steady(9, 13)]
    batches = df.time_batch(frames, 20, align="stream", max_gap=2, **options)
    assert spans(batches) == [(0, 6, 0), (9, 13, 0)]
    assert spans(df.time_batch(frames, 20, align="stream", max_gap=3, **options)) == [(0, 13, 0)]


def test_a_wrong_end_time_neither_hides_a_pause_nor_makes_one():
    frames, rejected = [*steady(0, 20), *steady(30, 40)], []
    frames[2].end_time = 1000
    batches = df.time_batch(frames, -1, max_gap=3, on_error=lambda each, _: rejected.append(each))
    assert spans(batches) == [(0, 1000, SEG), (30, 40, SEG)]
    assert rejected == frames[3:10]
