import io
import random
import subprocess
import sys
import weakref

import numpy as np
import pytest

import beam_dataflow as df
from beam_dataflow.plotting.pictures import check_plot, save_plot
from beam_dataflow.settings import Settings

SEG, EOS = df.FlowFlag.SEG, df.FlowFlag.EOS


def frames_at(starts, **flags):
    return [df.Frame(np.ones(3), t, t + 20, flags=flags.get(f"at{t}", 0)) for t in starts]


def plot(frames, **parameters):
    batches = df.time_batch(frames, **parameters)
    random.Random(0).shuffle(batches)
    return df.plot_batches(batches, frames, **parameters)


def drawn(figure, label, panel=0):
    """The time span of each shape with that label."""
    collections = [c for c in figure.axes[panel].collections if c.get_label() == label]
    boxes = [path.get_extents() for c in collections for path in c.get_paths()]
    return sorted((round(box.x0), round(box.x1)) for box in boxes)


def marks(figure, label):
    lines = [line for line in figure.axes[0].lines if line.get_label() == label]
    return [time for line in lines for time in line.get_xdata()]


def lanes(figure):
    return [label.get_text() for label in figure.axes[0].get_yticklabels()]


def test_frames_batches_edges_gaps_and_flags_are_drawn_at_their_times():
    starts = [0, 20, 60, 80, 100, 120, 140]
    figure = plot(frames_at(starts, at100=SEG, at140=EOS), time_window=100)
    assert drawn(figure, "frame") == [(t, t + 20) for t in starts]
    assert drawn(figure, "batch") == [(0, 100), (100, 120), (120, 160)]
    assert drawn(figure, "window edge") == [(0, 0), (100, 100)]
    assert drawn(figure, "gap") == [(40, 60)]
    assert (marks(figure, "SEG"), marks(figure, "EOS")) == ([120], [160])
    legend = [text.get_text() for text in figure.legends[0].get_texts()]
    assert legend == ["frame", "batch", "gap", "window edge", "SEG", "EOS"]


def test_a_frame_has_the_colour_of_its_batch():
    figure = plot(frames_at(range(0, 120, 20)), time_window=40)
    colours = {
        label: {
            path.get_extents().x0: tuple(colour)
            for path, colour in zip(boxes.get_paths(), boxes.get_facecolors(), strict=True)
        }
        for boxes in figure.axes[0].collections
        if (label := boxes.get_label()) in ("frame", "batch")
    }
    assert colours["frame"] == {t: colours["batch"][t // 40 * 40] for t in range(0, 120, 20)}
    assert colours["batch"][0] != colours["batch"][40]


def test_stream_alignment_puts_window_edges_at_first_frames():
    figure = plot(frames_at(range(30, 190, 20)), time_window=100, align="stream")
    assert drawn(figure, "window edge") == [(30, 30), (130, 130)]


def test_a_dropped_remainder_is_no_gap_and_its_flag_shows():
    frames = frames_at(range(0, 300, 20), at120=SEG)
    figure = plot(frames, time_window=100, drop_remainder=True)
    assert drawn(figure, "in no batch") == [(100, 120), (120, 140)]
    assert drawn(figure, "gap") == []
    assert marks(figure, "SEG") == [140]


def test_padding_is_drawn_where_the_mask_is_false_and_the_flag_where_the_data_ends():
    figure = plot(frames_at([20, 60], at60=EOS), time_window=100, pad_to=5)
    assert drawn(figure, "padding") == [(0, 20), (40, 60), (80, 100)]
    assert marks(figure, "EOS") == [80]


def test_overlapping_batches_do_not_hide_each_other():
    figure = plot(frames_at(range(0, 400, 20)), time_window=120, hop=40)
    (bars,) = [c for c in figure.axes[0].collections if c.get_label() == "batch"]
    boxes = [path.get_extents().padded(-1e-6) for path in bars.get_paths()]
    assert len(boxes) == 8
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)


def test_sound_gets_a_waveform_that_is_loud_where_the_sound_is_even_after_a_gap():
    samples = np.zeros(16_000, np.float32)
    samples[12_000:13_600] = np.resize([1, -1], 1600)
    frames = df.frames_from_array(samples, 16_000, 100)
    del frames[1:4]
    figure = plot(frames, time_window=1000, batch_dim=0, straddle="split", pad_to=16_000)
    shapes = [c for c in figure.axes[0].collections if c.get_label() == "waveform"]
    points = np.concatenate([path.vertices for c in shapes for path in c.get_paths()])
    loud = points[points[:, 1] == points[:, 1].max(), 0]
    assert (loud.min(), loud.max()) == pytest.approx((750, 850), abs=1)
    assert drawn(figure, "waveform") == [(0, 100), (400, 1000)]


def test_padded_batches_of_one_window_get_a_row_and_a_shade_each():
    frames = df.frames_from_array(np.resize([1.0, -1.0], 32_000), 16_000, 100)
    frames[2].flags = SEG
    figure = plot(frames, time_window=1000, batch_dim=0, straddle="split", pad_to=16_000)
    (bars,) = [c for c in figure.axes[0].collections if c.get_label() == "batch"]
    first, second, third = (path.get_extents().y0 for path in bars.get_paths())
    assert first == third < second
    assert drawn(figure, "waveform") == [(0, 300), (300, 1000), (1000, 2000)]


def test_an_hour_is_drawn_with_few_shapes_a_close_up_and_its_one_gap():
    times = [t for t in range(0, 3_600_000, 500) if t != 1_000_000]
    figure = df.plot_batches([df.Batch(np.ones(3), t, t + 500) for t in times], time_window=500)
    assert drawn(figure, "batch") == [(0, 3_600_000)]
    assert [start for start, _ in drawn(figure, "gap")] == [1_000_000]
    assert drawn(figure, "batch", panel=1) == [(t, t + 500) for t in times[:16]]


def test_gaps_too_many_to_tell_apart_leave_the_frames_in_sight():
    figure = df.plot_batches([df.Batch([1], t, t + 490) for t in range(0, 600_000, 500)])
    shapes = {c.get_label(): c.get_paths()[0].get_extents() for c in figure.axes[0].collections}
    assert shapes["gap"].height < shapes["frame"].height / 4


def test_start_and_end_time_choose_the_part_that_is_drawn():
    batches = [df.Batch(np.ones(3), t, t + 500) for t in range(0, 100_000, 500)]
    figure = df.plot_batches(batches, start_time=50_100, end_time=50_900)
    assert figure.axes[0].get_xlim() == (50_100, 50_900)
    assert drawn(figure, "batch") == [(50_000, 50_500), (50_500, 51_000)]


def test_streams_that_do_not_fit_are_counted():
    figure = df.plot_batches([(n, df.Batch([1], 0, 10)) for n in reversed(range(130))])
    assert lanes(figure) == [str(n) for n in range(100)]
    assert "30 more" in figure.axes[0].get_title("left")


def test_numbers_in_names_are_ordered_as_numbers():
    names = ["call-1", "call-2", "call-10", "caller"]
    assert lanes(df.plot_batches([(n, df.Batch([1], 0, 10)) for n in reversed(names)])) == names


@pytest.mark.parametrize(
    ("start", "end", "tick"),
    [(0, 1000, "500"), (0, 20_000, "10"), (1_990_000, 2_110_000, "0:34:00"), (0, 3.6e6, "0:30:00")],
)
def test_the_time_axis_has_a_unit_that_suits_it(start, end, tick):
    figure = df.plot_batches([df.Batch([1], start, end)], start_time=start, end_time=end)
    assert tick in [label.get_text() for label in figure.axes[0].get_xticklabels()]


def test_names_lose_their_shared_folder_and_are_not_read_as_formulas():
    names = ["/calls/a/$x^$.wav", "/calls/b/1.wav"]
    figure = df.plot_batches([(name, df.Batch([1], 0, 10)) for name in names])
    assert lanes(figure) == ["a/$x^$.wav", "b/1.wav"]
    assert figure._repr_png_().startswith(b"\x89PNG")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "frames",
    [
        [],
        [df.Frame(None, 5, flags=EOS)],
        [df.Frame([1], 7)],
        [df.Frame({"image": np.ones((2, 2)), "label": ["cat"]}, -40, 0)],
        [df.Frame(np.full(800, np.nan), 0, 50), df.Frame(np.zeros(800), 50, 100)],
        [df.Frame(np.full(800, -32768, np.int16), 1.8e12, 1.8e12 + 50)],
        [("a", df.Frame([1], 0, 5)), (3, df.Frame([1], 0, 5))],
        [df.Frame([1], 0, 5), df.Frame([1], np.nan), df.Frame([1], 9, 6), "no frame"],
    ],
    ids=["nothing", "marker", "instant", "dict", "NaN", "epoch", "mixed keys", "bad frames"],
)
def test_odd_input_still_gives_a_picture(frames):
    batches = df.time_batch(frames, 100, 0, on_error=lambda *_: None)
    assert df.plot_batches(batches, frames, time_window=100)._repr_png_().startswith(b"\x89PNG")


def test_wrong_arguments_are_named():
    with pytest.raises(TypeError, match="pairs, not ndarray"):
        df.plot_batches([np.ones(3)])
    with pytest.raises(TypeError, match="time_widow"):
        df.plot_batches([], time_widow=5)
    with pytest.raises(ValueError, match="must be before"):
        df.plot_batches([], start_time=5, end_time=5)
    with pytest.raises(ValueError, match=r"cuts\.wav: end its name with \.png"):
        check_plot("cuts.wav")


def test_the_commands_picture_keeps_no_samples():
    arrays = []

    def batches():
        for n in range(50):
            assert sum(array() is not None for array in arrays) <= 1
            samples = np.ones((8000, 2), np.float32)
            arrays.append(weakref.ref(samples))
            yield "a.wav", df.Batch(samples, n * 500, n * 500 + 500)

    picture = io.BytesIO()
    save_plot(batches(), picture, Settings(500), format="svg")
    assert len(arrays) == 50
    assert b"50 batches" in picture.getvalue()


def test_without_matplotlib_the_package_imports_and_drawing_says_what_to_install():
    script = (
        "import sys; sys.modules['matplotlib'] = None; import beam_dataflow as df; "
        "df.plot_batches([])"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.stderr.splitlines()[-1] == (
        "ImportError: Drawing needs matplotlib: "
        'run pip install ".[plot]" in a clone of beam-dataflow.'
    )


def test_any_key_and_any_mask_can_be_drawn():
    keys = [["a", 1], {"b": 2}, float("nan"), float("nan"), 1, np.int64(1)]
    frames = [(key, df.Frame([1], time)) for time, key in enumerate(keys)]
    batches = df.time_batch(df.time_batch(frames, 10, pad_to=10), 20)
    [axes] = df.plot_batches(batches, frames).axes
    assert {label.get_text() for label in axes.get_yticklabels()} == set(map(str, keys))


@pytest.mark.parametrize("more", [{}, {"pad_to": 5}], ids=str)
def test_an_empty_window_is_drawn_as_such_between_shifted_edges(more):
    figure = plot(frames_at([10, 330]), time_window=100, offset=10, fill_gaps=500, **more)
    assert drawn(figure, "empty window") == [(110, 210), (210, 310)]
    assert len(drawn(figure, "batch")) == 4
    assert {(110, 110), (310, 310)} <= set(drawn(figure, "window edge"))
