"""``ReadAudio``: the sound of files as bounded streams of frames."""

import dataclasses

from beam_dataflow.parameters import documented
from beam_dataflow.transforms.io.files import FileParameters
from beam_dataflow.transforms.io.media_parameters import AudioParameters
from beam_dataflow.transforms.media_reader import MediaReader


@documented
@dataclasses.dataclass(eq=False, repr=False)
class ReadAudio(MediaReader, AudioParameters, FileParameters):
    """Reads recordings and the sound of videos as a bounded PCollection of ``(path, Frame)``.

    Each file is a stream that starts at 0 ms, and whose last frame has EOS. The data is float32,
    ``(samples,)`` for mono and ``(samples, channels)`` otherwise, and ``meta["sample_rate"]`` has
    its rate. A file that cannot be read whole is an ``AudioError``.
    """

    def __post_init__(self) -> None:
        super().__init__(self._given_patterns(), self.tracks())
