"""Reads whole files of sound or video: into frames, or for the step that cuts them."""

import contextlib
from collections.abc import Iterator
from typing import Any

import apache_beam as beam

from beam_dataflow.blocks import FrameBlock
from beam_dataflow.transforms.io.cutting_step import Part, StreamEnd
from beam_dataflow.transforms.io.media_source import ENDINGS
from beam_dataflow.transforms.io.tracks import OpenTrack, as_element


class ReadFrames(beam.DoFn):
    def __init__(self, open_track: OpenTrack) -> None:
        self._open_track = open_track

    def process(self, path: str) -> Iterator[Any]:
        with contextlib.closing(self._open_track(path)) as track:
            for key, frame in track.frames():
                yield as_element(key, frame)
        yield beam.pvalue.TaggedOutput(ENDINGS, track.ending)


def parts_of_track(open_track: OpenTrack, path: str) -> Iterator[Any]:
    """What ``CutWhileReading`` takes. The file's ``Ending`` comes after its last batches."""
    keys, count = {}, 0
    with contextlib.closing(open_track(path)) as track:
        for key, frames in track.frames(in_bulk=True):
            keys[key] = StreamEnd(key)
            count += len(frames) if isinstance(frames, FrameBlock) else 1
            yield Part(key, frames)
    yield from keys.values()
    yield beam.pvalue.TaggedOutput(ENDINGS, track.ending._replace(rows=count))
