"""The splittable DoFn that plays audio files against the wall clock."""

import atexit
import math
import threading
import time
import uuid
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.io.watermark_estimators import ManualWatermarkEstimator
from apache_beam.utils.timestamp import Duration, Timestamp

from beam_dataflow.transforms.io.media_parameters import PlayParameters, Tracks
from beam_dataflow.transforms.io.media_source import ENDINGS
from beam_dataflow.transforms.io.tracks import AudioTrack, OpenTrack, as_element
from beam_dataflow.transforms.playhead import Cursor, Playhead, PlayheadProvider

#: A player that is behind moves its files on together, by this many milliseconds at a time.
_STEP = 100
#: One call works for about this many seconds at most, and holds about this many frames.
_CALL_SECONDS = 0.2
_CALL_FRAMES = 2000
#: The longest pause inside a call, in seconds, for runners that resume before they were asked to.
_NAP = 0.02
_MOST_OPEN_TRACKS = 256


class Play(beam.PTransform):
    """Plays files. Gives ``(key, Frame)`` and one ``Ending`` for each file."""

    def __init__(self, paths: list[str], tracks: Tracks, playing: PlayParameters) -> None:
        super().__init__()
        # Prism takes the watermark of whichever restriction ran last, not the least of them all.
        # So a restriction covers a list of files, and by default there is only one.
        players = playing.players
        self._lists = [paths[first::players] for first in range(min(players, len(paths)))]
        self._fn = _PlayFn(tracks.open, playing.speed, playing.watermark_lag)
        self._element_type = tracks.element_type

    def expand(self, begin: beam.pvalue.PBegin) -> Any:
        play = beam.ParDo(self._fn).with_output_types(self._element_type)
        outputs = (
            begin
            | "Paths" >> beam.Create(self._lists).with_output_types(list[str])
            | "Play" >> play.with_outputs(ENDINGS)
        )
        frames, endings = outputs[None], outputs[ENDINGS]
        frames.is_bounded = endings.is_bounded = False
        return frames, endings


class _OpenTracks:
    """Keeps tracks open between calls: reopening a compressed file decodes it from its start."""

    def __init__(self) -> None:
        self._tracks: dict[tuple[str, str], AudioTrack] = {}
        self._lock = threading.Lock()

    def take(self, owner: str, path: str, position: int) -> AudioTrack | None:
        with self._lock:
            track = self._tracks.pop((owner, path), None)
        if track and track.position != position:
            track.close()
            return None
        return track

    def put(self, owner: str, track: AudioTrack) -> None:
        with self._lock:
            if stale := self._tracks.pop((owner, track.path), None):
                stale.close()
            self._tracks[owner, track.path] = track
            if len(self._tracks) > _MOST_OPEN_TRACKS:
                # Files are visited in a cycle, so dropping the oldest would always miss.
                others = (key for key in self._tracks if key[0] != owner)
                self._tracks.pop(next(others, (owner, track.path))).close()

    def clear(self) -> None:
        with self._lock:
            while self._tracks:
                self._tracks.popitem()[1].close()


# Runners make DoFn instances as they please, so this belongs to the process.
_OPEN_TRACKS = _OpenTracks()
# A file that is still open when its decoder is unloaded prints a traceback.
atexit.register(_OPEN_TRACKS.clear)


class _PlayFn(beam.DoFn):
    def __init__(self, open_track: OpenTrack, speed: float, watermark_lag: float) -> None:
        self._open_track = open_track
        self._speed = speed
        self._lag = watermark_lag
        self._owner = uuid.uuid4().hex

    @beam.DoFn.unbounded_per_element()
    def process(
        self,
        paths: list[str],
        tracker: Any = beam.DoFn.RestrictionParam(PlayheadProvider()),
        watermark: Any = beam.DoFn.WatermarkEstimatorParam(
            ManualWatermarkEstimator.default_provider()
        ),
    ) -> Iterator[Any]:
        playhead = tracker.current_restriction()
        turn = _Stretch(self._owner, self._open_track, paths, playhead.cursors)
        turn.advance(0)
        started = playhead.started or time.time()
        time.sleep(min(_NAP, self._wait(started, turn.next_due)))
        deadline = time.monotonic() + _CALL_SECONDS
        now = math.inf if math.isinf(self._speed) else (time.time() - started) * 1000 * self._speed
        while turn.cursors and turn.next_due <= now:
            turn.advance(min(now, turn.next_due + _STEP))
            if len(turn.outputs) >= _CALL_FRAMES or time.monotonic() >= deadline:
                break

        if not tracker.try_claim(Playhead(turn.cursors, started)):
            return
        yield from turn.outputs
        if turn.cursors:
            # Prism fires a timer as soon as the watermark reaches it, so stay 1 ms behind.
            mark = Timestamp(micros=(math.floor(turn.earliest - self._lag) - 1) * 1000)
            if watermark.current_watermark() is None or mark > watermark.current_watermark():
                watermark.set_watermark(mark)
            tracker.defer_remainder(Duration(self._wait(started, turn.next_due)))

    def _wait(self, started: float, due: float) -> float:
        """Seconds until a time in the files is reached."""
        return 0 if math.isinf(due) else max(0, started + due / 1000 / self._speed - time.time())


class _Stretch:
    """One call's work. Nothing of it counts until its cursors have been claimed."""

    def __init__(
        self, owner: str, open_track: OpenTrack, paths: list[str], cursors: dict[int, Cursor]
    ) -> None:
        self._owner = owner
        self._open_track = open_track
        self._paths = paths
        self.cursors = dict(cursors)
        self.outputs: list[Any] = []
        self.next_due = self.earliest = math.inf

    def advance(self, until: float) -> None:
        """Plays every file up to a time."""
        self.next_due = self.earliest = math.inf
        for index, cursor in list(self.cursors.items()):
            path = self._paths[index]
            track = _OPEN_TRACKS.take(self._owner, path, cursor.position)
            track = track or self._open_track(path, *cursor)
            self.outputs += [as_element(key, frame) for key, frame in track.frames(until)]
            if track.ending:
                self.outputs.append(beam.pvalue.TaggedOutput(ENDINGS, track.ending))
                del self.cursors[index]
                continue
            if track.position != cursor.position:
                state = {name: array.copy() for name, array in track.save().items()}
                self.cursors[index] = Cursor(track.position, state)
            self.next_due = min(self.next_due, track.next_due)
            self.earliest = min(self.earliest, track.earliest)
            _OPEN_TRACKS.put(self._owner, track)
