"""The ``TimeBatch`` transform."""

from typing import Any

from apache_beam import PCollection

from beam_dataflow.settings import OF_TIME_BATCH, Settings
from beam_dataflow.transforms.cutting_transform import CuttingTransform, Parameter
from beam_dataflow.transforms.node.calls import Wiring
from beam_dataflow.transforms.node.steps import paired
from beam_dataflow.transforms.state.node_state import INDEX


class TimeBatch(CuttingTransform):
    """Joins each stream's frames into batches, by time window or by segment.

    The input is ``(key, Frame)`` pairs or bare frames, or blocks of them, in any order, bounded or
    not; its windows are discarded. The output is ``(key, Batch)`` pairs, or bare batches.

    With clock alignment a batch is in its window, stamped with that window's last instant.
    Otherwise it is in the global window, stamped with its own last instant or, in streaming, the
    moment at which it fell due if that is later.

    With windows on the clock it also takes a dict of such inputs, and cuts each alike. A batch then
    has the data of all, in a dict by input. A window that some input lacks is treated as late.

    A bad frame fails the pipeline and a late one is dropped, unless ``with_exception_handling``
    or ``with_error_handler`` is used. Times are milliseconds. Each parameter is also an attribute
    that can be set until the transform is applied.

    Args:
        time_window: The length of a window, or -1 to batch by segment.
        batch_dim: The axis to concatenate along, or -1 to stack on a new axis 0.
        drop_remainder: Drop a batch that a flag closed before it reached its window's end.
        align: ``"clock"`` for Beam's fixed windows, or ``"stream"`` to start each window at its
            first frame.
        straddle: ``"keep"`` a frame that runs past its window's end whole, or ``"split"`` it.
        max_delay: In streaming, how long to wait behind the source's watermark for a missing frame.
            Batches from an earlier step of this package need none.
        max_batch_bytes: A batch closes before its data would grow larger. With ``pad_to`` or
            ``resample_to`` it cannot, and the frames that do not fit are invalid.
        hop: Start a window this often, so that windows overlap.
        pad_to: Pad every batch to this many items.
        pad_value: What to pad with, or a dict with a value for each tensor.
        max_overlap: How long a frame may start before the previous one ends.
        max_gap: A longer pause ends a segment, or a window with ``align="stream"``.
        max_duration: The longest segment.
        num_shards: In streaming, keep all streams under this many state keys, not one each. That
            is much faster for many live streams. It cannot change during the life of a job.
        idle_time: In streaming, how long a stream with nothing buffered is remembered. A window
            with ``align="stream"`` closes that long after its end.
        allowed_lateness: Added to ``max_delay`` as the lateness of the output's windows.
        resample_to: Give every batch this many items, evenly spaced over its window.
        interpolation: For that, ``"linear"``, ``"nearest"`` or ``"previous"``.
        offset: Windows on the clock start at this time plus a multiple of ``hop`` or their length.
        fill_gaps: On the clock, give every window that holds a frame, and empty batches for up to
            this long into a silence.
    """

    _parameters = OF_TIME_BATCH

    time_window = Parameter()
    batch_dim = Parameter()
    drop_remainder = Parameter()
    align = Parameter()
    straddle = Parameter()
    max_delay = Parameter()
    max_batch_bytes = Parameter()
    hop = Parameter()
    pad_to = Parameter()
    pad_value = Parameter()
    max_overlap = Parameter()
    max_gap = Parameter()
    max_duration = Parameter()
    num_shards = Parameter()
    idle_time = Parameter()
    allowed_lateness = Parameter()
    resample_to = Parameter()
    interpolation = Parameter()
    offset = Parameter()
    fill_gaps = Parameter()

    def __init__(
        self,
        time_window: int = 0,
        batch_dim: int = -1,
        drop_remainder: bool = False,
        *,
        align: str = "clock",
        straddle: str = "keep",
        max_delay: int = 0,
        max_batch_bytes: int = 256 * 2**20,
        hop: int | None = None,
        pad_to: int | None = None,
        pad_value: Any = 0,
        max_overlap: int | None = None,
        max_gap: int | None = None,
        max_duration: int | None = None,
        num_shards: int | None = None,
        idle_time: int = 600_000,
        allowed_lateness: int = 0,
        resample_to: int | None = None,
        interpolation: str = "linear",
        offset: int = 0,
        fill_gaps: int | None = None,
    ) -> None:
        settings = Settings(
            time_window=time_window,
            batch_dim=batch_dim,
            drop_remainder=drop_remainder,
            align=align,
            straddle=straddle,
            max_delay=max_delay,
            max_batch_bytes=max_batch_bytes,
            hop=hop,
            pad_to=pad_to,
            pad_value=pad_value,
            max_overlap=max_overlap,
            max_gap=max_gap,
            max_duration=max_duration,
            num_shards=num_shards,
            idle_time=idle_time,
            allowed_lateness=allowed_lateness,
            resample_to=resample_to,
            interpolation=interpolation,
            offset=offset,
            fill_gaps=fill_gaps,
        )
        super().__init__(settings)

    def expand(self, frames: Any) -> Any:
        if not isinstance(frames, dict):
            return super().expand(frames)
        sources, settings = list(frames.values()), self._fix_settings()
        if not 0 < len(sources) <= INDEX or not all(isinstance(s, PCollection) for s in sources):
            raise TypeError(f"Apply TimeBatch to a dict of 1 to {INDEX} PCollections of frames.")
        if not settings.by_clock:
            raise ValueError(
                "Several inputs need windows on the clock: a positive time_window, and "
                'align="clock". A FlowNode pairs other batches by their start.'
            )
        wiring = Wiring(None, [settings] * len(sources), (), [0], names=list(frames))
        [batches], rejected = paired(self, sources, wiring)
        return self._finish(sources, batches, rejected)

    def _check(self) -> None:
        self._settings.check()
