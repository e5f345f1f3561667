"""``ReadAudio``: the sound of files as bounded streams of frames."""

from beam_dataflow.transforms.io.files import Patterns
from beam_dataflow.transforms.io.media_source import audio_tracks
from beam_dataflow.transforms.media_reader import MediaReader


class ReadAudio(MediaReader):
    """Reads recordings and the sound of videos as a bounded PCollection of ``(path, Frame)``.

    Each file is a stream that starts at 0 ms, and whose last frame has EOS. The data is float32,
    ``(samples,)`` for mono and ``(samples, channels)`` otherwise, and ``meta["sample_rate"]`` has
    its rate. Frames are in the global window, stamped with their ``start_time``.

    A file that cannot be read whole raises ``AudioError`` and fails the pipeline, unless
    ``with_exception_handling()`` is used. Frames from before its damage may then have left
    already, but its stream never gets EOS.

    Args:
        inputs: A file, folder or glob on one of Beam's file systems, or several. They are listed
            when the transform is applied; one without audio raises ``FileNotFoundError``.
        frame_duration: Milliseconds, rounded to whole samples.
        sample_rate: Resample to so many hertz. By default each file keeps its own.
        channels: ``"keep"`` them, average them to ``"mono"``, or ``"split"`` them into a stream
            each, keyed ``(path, channel)``.
        detect_voice: Give only utterances, in frames of 32 ms, with SEG on the last of each. It
            needs the ``speech`` extra, ``sample_rate=16000``, and mono or split channels.
        allow_partial: Read what can be read of a damaged or truncated file. Nothing stands in for
            what is missing: the frame before a gap has SEG, and the next starts at its true time.
    """

    def __init__(
        self,
        inputs: Patterns,
        *,
        frame_duration: float = 20,
        sample_rate: int | None = None,
        channels: str = "keep",
        detect_voice: bool = False,
        allow_partial: bool = False,
    ) -> None:
        tracks = audio_tracks(
            frame_duration, sample_rate, channels, detect_voice, allow_partial=allow_partial
        )
        super().__init__(inputs, tracks)
