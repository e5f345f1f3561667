"""``ReadAudio``: audio files as bounded streams of frames."""

import contextlib
from collections.abc import Iterator
from typing import Any

import apache_beam as beam

from beam_dataflow.frames import Frame
from beam_dataflow.media.framers import FramerFactory
from beam_dataflow.transforms.io.files import Inputs
from beam_dataflow.transforms.io.source import ENDINGS, AudioSource
from beam_dataflow.transforms.io.tracks import Track, as_element


class ReadAudio(AudioSource):
    """Reads audio files, block by block, as a bounded PCollection of ``(path, Frame)``.

    Each file is a stream that starts at 0 ms, and whose last frame has EOS. The data is float32,
    ``(samples,)`` for mono and ``(samples, channels)`` otherwise, at the file's own rate, which is
    in ``meta["sample_rate"]``. Frames are in the global window, stamped with their ``start_time``.

    A truncated file is read as far as it goes, with a warning. One that cannot be read raises
    ``AudioError`` and fails the pipeline, unless ``with_exception_handling()`` is used.

    Args:
        inputs: A file, folder or glob on one of Beam's file systems, or several. They are listed
            when the transform is applied; one without audio raises ``FileNotFoundError``.
        frame_duration: Milliseconds, rounded to whole samples.
    """

    def __init__(self, inputs: Inputs, *, frame_duration: float = 20) -> None:
        super().__init__(inputs, frame_duration)

    def _read(
        self, begin: beam.pvalue.PBegin, paths: list[str], make_framer: FramerFactory
    ) -> tuple[beam.PCollection, beam.PCollection]:
        read = beam.ParDo(_ReadFn(make_framer)).with_output_types(tuple[str, Frame])
        outputs = begin | "Paths" >> beam.Create(paths) | "Read" >> read.with_outputs(ENDINGS)
        return outputs[None], outputs[ENDINGS]


class _ReadFn(beam.DoFn):
    def __init__(self, make_framer: FramerFactory) -> None:
        self._make_framer = make_framer

    def process(self, path: str) -> Iterator[Any]:
        with contextlib.closing(Track(path, self._make_framer)) as track:
            for frame in track.frames():
                yield as_element(path, frame)
        yield beam.pvalue.TaggedOutput(ENDINGS, track.ending)
