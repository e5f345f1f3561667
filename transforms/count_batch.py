"""The ``CountBatch`` transform."""

from typing import Any

from beam_dataflow.settings import OF_COUNT_BATCH, Settings
from beam_dataflow.transforms.cutting_transform import CuttingTransform, Parameter


class CountBatch(CuttingTransform):
    """Joins each stream's frames, in the order of their times, into batches of so many items.

    Input, output, errors and attributes are as for ``TimeBatch(align="stream")``, but frames may
    overlap in time. A flag, the end of the input, ``max_gap`` or ``timeout`` closes a batch short.

    Args:
        batch_size: The items in a batch: frames when stacking, or else entries along ``batch_dim``,
            for which frames are split.
        slide_stride: Start a batch after every so many items, so that batches overlap. 0 is off.
        timeout: A frame that starts this many milliseconds after the batch's first new frame, or
            later, goes into the next. 0 is off.
        padding: Fill a short batch at its end with ``pad_value``.
        batch_dim: The axis to concatenate along, or -1 to stack on a new axis 0.
        drop_remainder: Drop a short batch.
        pad_value: What to pad with, or a dict with a value for each tensor.
        max_gap: A longer pause closes the batch.
        max_batch_bytes: Frames that would make a batch larger are invalid.
        max_delay, num_shards, idle_time: As for ``TimeBatch``.
    """

    _parameters = OF_COUNT_BATCH

    batch_size = Parameter()
    slide_stride = Parameter()
    timeout = Parameter()
    padding = Parameter()
    batch_dim = Parameter()
    drop_remainder = Parameter()
    pad_value = Parameter()
    max_gap = Parameter()
    max_delay = Parameter()
    max_batch_bytes = Parameter()
    num_shards = Parameter()
    idle_time = Parameter()

    def __init__(
        self,
        batch_size: int = 0,
        slide_stride: int = 0,
        timeout: int = 0,
        padding: bool = False,
        *,
        batch_dim: int = -1,
        drop_remainder: bool = False,
        pad_value: Any = 0,
        max_gap: int | None = None,
        max_delay: int = 0,
        max_batch_bytes: int = 256 * 2**20,
        num_shards: int | None = None,
        idle_time: int = 600_000,
    ) -> None:
        settings = Settings(
            batch_size=batch_size,
            slide_stride=slide_stride,
            timeout=timeout,
            padding=padding,
            batch_dim=batch_dim,
            drop_remainder=drop_remainder,
            pad_value=pad_value,
            max_gap=max_gap,
            max_delay=max_delay,
            max_batch_bytes=max_batch_bytes,
            num_shards=num_shards,
            idle_time=idle_time,
        )
        super().__init__(settings)

    def _check(self) -> None:
        self._settings.check_count()
