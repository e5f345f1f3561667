import contextlib
from itertools import pairwise
from pathlib import Path

import av
import numpy as np
import pytest

import beam_dataflow as df
from beam_dataflow.media.video import VideoReader
from tests.media_samples import FLOOR, pictures, write_video

PICTURES = pictures(4)


def read(path, fps=None, size=None):
    with contextlib.closing(
        VideoReader(Path(path).open("rb"), fps, size, allow_partial=True)
    ) as reader:
        return list(reader.frames()), "; ".join(reader.storage.losses)


def shown(frames):
    """Each frame's times, and which picture it has."""
    number = {picture.tobytes(): n for n, picture in enumerate(PICTURES)}
    return [(f.start_time, f.end_time, number[f.data.tobytes()]) for f in frames]


def test_a_picture_lasts_until_the_next_and_the_first_is_at_0(tmp_path):
    frames, loss = read(write_video(tmp_path / "a.mkv", PICTURES, [500, 533, 858, 900]))
    assert shown(frames) == [(0, 33, 0), (33, 358, 1), (358, 400, 2), (400, 440, 3)]
    assert ([frame.flags for frame in frames], loss) == ([0, 0, 0, df.FlowFlag.EOS], "")


@pytest.mark.parametrize(("sound_at", "first"), [(100, 200), (420, -120)])
def test_pictures_keep_their_offset_from_the_first_sample(tmp_path, sound_at, first):
    path = write_video(tmp_path / "a.mkv", PICTURES, [300, 340, 380, 420], sound_at)
    assert [frame.start_time - first for frame in read(path)[0]] == [0, 40, 80, 120]


def test_a_repeated_time_does_not_move_the_later_pictures(tmp_path):
    frames, _ = read(write_video(tmp_path / "a.mkv", PICTURES, [0, 40, 40, 120]))
    assert [frame.start_time for frame in frames] == [0, 40, 40.1, 120]


def test_fps_picks_and_repeats(tmp_path):
    path = write_video(tmp_path / "a.mkv", PICTURES, [0, 30, 280, 420])
    frames, _ = read(path, fps=10)
    assert shown(frames) == [
        (0, 100, 1),
        (100, 200, 1),
        (200, 300, 1),
        (300, 400, 2),
        (400, 500, 3),
    ]
    assert not np.shares_memory(frames[0].data, frames[1].data)
    assert shown(read(path, fps=0.5)[0]) == [(0, 2000, 3)]


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_pictures_are_upright(tmp_path, turns, mirrored):
    path = write_video(tmp_path / "a.mov", PICTURES, matrix=(90 * turns, mirrored))
    wanted = np.rot90(PICTURES[0], turns)
    np.testing.assert_array_equal(read(path)[0][0].data, wanted[:, ::-1] if mirrored else wanted)
    assert read(path, size=(7, 9))[0][0].data.shape == (7, 9, 3)


def test_b_frames_come_in_the_order_in_which_they_are_shown():
    frames, loss = read(FLOOR)
    with av.open(FLOOR) as file:
        assert any(b.pts < a.pts for a, b in pairwise(p for p in file.demux(video=0) if p.size))
    assert [frame.start_time for frame in frames] == pytest.approx(np.arange(63) * 100 / 3, abs=0.2)
    assert (frames[0].data.shape, frames[0].data.dtype, loss) == ((240, 320, 3), np.uint8, "")


@pytest.mark.parametrize("format", ["mpegts", "h264"])
def test_joined_files_go_on_in_time_and_keep_the_first_size(tmp_path, format):
    parts = [
        Path(write_video(tmp_path / "a", each, codec="libx264", format=format)).read_bytes()
        for each in (pictures(10), pictures(10, 32, 64))
    ]
    (tmp_path / "a").write_bytes(b"".join(parts))
    frames, loss = read(tmp_path / "a")
    assert not loss
    assert [frame.data.shape for frame in frames] == [(16, 32, 3)] * 20
    assert all(a.start_time < a.end_time == b.start_time for a, b in pairwise(frames))


def test_a_truncated_video_is_read_as_far_as_it_goes_if_that_is_allowed(tmp_path):
    path = Path(write_video(tmp_path / "a.mkv", pictures(50)))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    frames, loss = read(path)
    assert (len(frames), frames[-1].flags) == (pytest.approx(25, abs=2), df.FlowFlag.EOS)
    assert "truncated" in loss
