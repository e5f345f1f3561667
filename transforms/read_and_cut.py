"""What ``batched`` returns, for every kind of file."""

from typing import Any

from beam_dataflow.transforms.cutting_transform import CuttingTransform
from beam_dataflow.transforms.steps.rejecting import RejectingTransform


class ReadAndCut(RejectingTransform):
    """A reader and the transform that cuts what it reads. A subclass has the steps."""

    def __init__(self, reader: RejectingTransform, transform: CuttingTransform) -> None:
        if not isinstance(transform, CuttingTransform):
            raise TypeError(
                f"batched takes a TimeBatch or a CountBatch, not {type(transform).__name__}."
            )
        super().__init__()
        self._reader, self._transform = reader, transform

    def default_label(self) -> str:
        return f"{self._reader.label}.batched({self._transform.label})"

    def display_data(self) -> dict[str, Any]:
        return self._reader.display_data() | self._transform.display_data()
