"""``ReadVideo``: the pictures of files as bounded streams of frames."""

import dataclasses

from beam_dataflow.parameters import documented
from beam_dataflow.transforms.io.files import FileParameters
from beam_dataflow.transforms.io.media_parameters import VideoParameters
from beam_dataflow.transforms.media_reader import MediaReader


@documented
@dataclasses.dataclass(eq=False, repr=False)
class ReadVideo(MediaReader, VideoParameters, FileParameters):
    """Reads videos as a bounded PCollection of ``(path, Frame)``, with a frame for each picture.

    The data is uint8 RGB, ``(height, width, 3)``, and upright. A frame lasts until the next, and
    the last has EOS. A file that cannot be read whole is a ``VideoError``.
    """

    def __post_init__(self) -> None:
        super().__init__(self._given_patterns(), self.tracks())
