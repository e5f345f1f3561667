"""The live source's DoFn, driven as a runner drives it, against a clock that the test owns."""

import functools
import math

import numpy as np
import pytest
from apache_beam.io.watermark_estimators import ManualWatermarkEstimator
from apache_beam.runners.sdf_utils import RestrictionTrackerView, ThreadsafeRestrictionTracker
from apache_beam.transforms.window import TimestampedValue

import beam_dataflow as df
from beam_dataflow.media.framers import FixedFramer
from beam_dataflow.transforms.io import playing
from beam_dataflow.transforms.io.tracks import AudioTrack
from beam_dataflow.transforms.playhead import Cursor, Playhead, PlayheadCoder, PlayheadProvider
from tests.audio_samples import write_noise
from tests.media_samples import write_with_gaps

FIXED = functools.partial(AudioTrack, make_framer=functools.partial(FixedFramer, frame_duration=20))
GOLDEN = (
    b'\x01{"started":12.5,"cursors":[[0,0,{}],[2,640,{"sum":"k05VTVBZAQB2AHsnZGVzY3InOiAnPGkyJywgJ2'
    b"ZvcnRyYW5fb3JkZXInOiBGYWxzZSwgJ3NoYXBlJzogKDIsKSwgfSAgICAgICAgICAgICAgICAgICAgICAgICAgICAgICAg"
    b'ICAgICAgICAgICAgICAgICAgICAgICAgICAgIAoBAAIA"}]]}'
)


class RunningSum:
    """A framer with state: each frame has the sum of all samples so far."""

    frame_size = 800

    def __init__(self, sample_rate, position, state):
        self.rate, self.sum = sample_rate, state.get("sum", np.zeros(1))

    def feed(self, samples, position, flags):
        self.sum += samples.sum()
        return [df.Frame(self.sum.copy(), self.earliest(position), flags=flags)]

    def earliest(self, position):
        return position * 1000 / self.rate

    def save(self):
        return {"sum": self.sum}


SUMS = functools.partial(AudioTrack, make_framer=RunningSum)
SPLIT_SUMS = functools.partial(SUMS, sample_rate=22_050, channels="split")


class Clock:
    now = 1000.0

    def time(self):
        return self.now

    monotonic = time

    def sleep(self, seconds):
        self.now += seconds + 1e-6


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    monkeypatch.setattr(playing, "time", clock := Clock())
    return clock


@pytest.fixture
def paths(tmp_path):
    files = {"a.wav": (1, 16_000), "b.mp3": (0.7, 44_100), "c.flac": (0.33, 11_025)}
    for name, (seconds, rate) in files.items():
        write_noise(tmp_path / name, seconds, rate, channels=1 + (rate > 16_000))
    return [str(tmp_path / name) for name in files]


def call(fn, paths, checkpoint, split_first=False):
    """One call. Returns its elements, its watermark, and the residual's bytes and delay."""
    provider, coder = PlayheadProvider(), PlayheadCoder()
    playhead = coder.decode(checkpoint) if checkpoint else provider.initial_restriction(paths)
    tracker = ThreadsafeRestrictionTracker(provider.create_tracker(playhead))
    estimator = ManualWatermarkEstimator(None)
    assert tracker.try_split(0.5) is None
    taken = tracker.try_split(0)[1] if split_first else None
    outputs = list(fn.process(paths, RestrictionTrackerView(tracker), estimator))
    tracker.check_done()
    residual, delay = tracker.deferred_status() or (taken, 0)
    elements = [output.value for output in outputs if isinstance(output, TimestampedValue)]
    mark = estimator.current_watermark()
    return elements, mark and mark.micros / 1000, residual and coder.encode(residual), float(delay)


def play(make_fn, paths, clock):
    checkpoint = None
    while True:
        elements, watermark, checkpoint, delay = call(make_fn(), paths, checkpoint)
        yield elements, watermark, checkpoint
        if not checkpoint:
            return
        clock.sleep(max(0, delay))


def by_file(elements):
    return sorted(elements, key=lambda element: element[0])


def read(paths, open_track):
    return by_file(element for path in paths for element in open_track(path).frames())


@pytest.mark.parametrize("speed", [1, 4])
def test_a_frame_comes_when_its_end_has_been_played(paths, clock, speed):
    fn, began = playing._PlayFn(FIXED, speed, 0), clock.now
    seen = []
    for elements, *_ in play(lambda: fn, paths, clock):
        seen += elements
        for _, frame in elements:
            assert 0 <= (clock.now - began) * 1000 * speed - frame.end_time <= 21
    assert by_file(seen) == read(paths, FIXED)


@pytest.mark.parametrize("lag", [0, 5000])
def test_the_watermark_is_true_and_lags_by_what_was_asked(paths, clock, lag):
    fn = playing._PlayFn(FIXED, 1, lag)
    calls = list(play(lambda: fn, paths, clock))
    for number, (_, watermark, _) in enumerate(calls[:-1]):
        to_come = min(f.start_time for elements, *_ in calls[number + 1 :] for _, f in elements)
        assert 1 <= to_come - lag - watermark < 2


@pytest.mark.parametrize("open_track", [FIXED, SUMS, SPLIT_SUMS])
def test_a_new_worker_goes_on_from_the_checkpoints_bytes(paths, clock, open_track):
    calls = list(play(lambda: playing._PlayFn(open_track, 1, 0), paths, clock))
    assert len(calls) > 10
    assert by_file(e for elements, *_ in calls for e in elements) == read(paths, open_track)


@pytest.mark.parametrize("rate", [None, 22_050])
def test_a_new_worker_goes_on_over_a_gap(rate, tmp_path, clock):
    level = np.linspace(-0.5, 0.5, 4100, dtype="f4")
    paths = [write_with_gaps(tmp_path / "a.mkv", {0: level, 16_000: level})]
    open_track = functools.partial(FIXED, sample_rate=rate, allow_partial=True)
    calls = play(lambda: playing._PlayFn(open_track, 1, 0), paths, clock)
    seen = [element for elements, *_ in calls for element in elements]
    assert seen == read(paths, open_track)
    assert [round(frame.end_time) for _, frame in seen if frame.flags] == [256, 1256]


def test_a_call_that_is_repeated_gives_the_same_frames(paths, clock):
    fn = playing._PlayFn(SUMS, 1, 0)
    *_, checkpoint, _ = call(fn, paths, None)
    clock.sleep(0.25)
    first = call(fn, paths, checkpoint)[:3]
    assert first[0]
    assert call(fn, paths, checkpoint)[:3] == first


def test_work_that_a_runner_took_away_is_not_emitted(paths, clock):
    fn = playing._PlayFn(SUMS, math.inf, 0)
    elements, watermark, checkpoint, _ = call(fn, paths, None, split_first=True)
    assert (elements, watermark) == ([], None)
    assert by_file(call(fn, paths, checkpoint)[0]) == read(paths, SUMS)


def test_files_stay_open_between_calls(paths, clock):
    opened = []
    fn = playing._PlayFn(lambda path, *rest: opened.append(path) or FIXED(path, *rest), 1, 0)
    list(play(lambda: fn, paths, clock))
    assert opened == paths


def test_more_files_than_may_stay_open_are_all_played(paths, clock, monkeypatch):
    monkeypatch.setattr(playing, "_OPEN_TRACKS", playing._OpenTracks())
    monkeypatch.setattr(playing, "_MOST_OPEN_TRACKS", 1)
    fn = playing._PlayFn(FIXED, 4, 0)
    seen = [element for elements, *_ in play(lambda: fn, paths, clock) for element in elements]
    assert by_file(seen) == read(paths, FIXED)


def test_the_checkpoint_format_is_pinned():
    cursors = {0: Cursor(0, {}), 2: Cursor(640, {"sum": np.array([1, 2], "<i2")})}
    assert PlayheadCoder().encode(Playhead(cursors, 12.5)) == GOLDEN
    playhead = PlayheadCoder().decode(GOLDEN)
    assert (playhead.started, playhead.cursors[0]) == (12.5, (0, {}))
    assert playhead.cursors[2].position == 640
    assert playhead.cursors[2].state["sum"].tolist() == [1, 2]
    with pytest.raises(ValueError, match=r"format version 2.*a later one"):
        PlayheadCoder().decode(b"\x02" + GOLDEN[1:])
