"""The ``TimeBatch`` transform."""

import dataclasses
from typing import Any

import apache_beam as beam

from beam_dataflow.frames import Batch
from beam_dataflow.settings import Settings
from beam_dataflow.transforms import coders  # noqa: F401 (registers them)
from beam_dataflow.transforms.runners import guard_state, is_streaming
from beam_dataflow.transforms.state.keys import Keys
from beam_dataflow.transforms.steps.bounded import CutGroup, group_early
from beam_dataflow.transforms.steps.packing import pack
from beam_dataflow.transforms.steps.rejecting import RejectingTransform, split_outputs
from beam_dataflow.transforms.steps.stateful import CutShard, CutStream
from beam_dataflow.transforms.steps.windowing import WindowedParDo, into_windows


class _Parameter:
    """An attribute that is checked when it is set, and fixed once the transform is applied."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, transform: "TimeBatch | None", owner: type) -> Any:
        return self if transform is None else getattr(transform._settings, self._name)

    def __set__(self, transform: "TimeBatch", value: Any) -> None:
        if transform._applied:
            raise AttributeError(
                f"{self._name} cannot be set after the transform is applied. Set it before, or "
                "build another TimeBatch."
            )
        transform._settings = dataclasses.replace(transform._settings, **{self._name: value})


class TimeBatch(RejectingTransform):
    """Joins each stream's frames into batches, by time window or by segment.

    The input is ``(key, Frame)`` pairs or bare frames, in any order, bounded or not; its windows
    are discarded. The output is ``(key, Batch)`` pairs, or bare batches.

    With clock alignment a batch is in its window, stamped with that window's last instant.
    Otherwise it is in the global window, stamped with its own last instant or, in streaming, the
    moment that released it if that is later.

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
        max_delay: In streaming, how long to wait behind the watermark for a missing frame.
        max_batch_bytes: A batch closes before its data would grow larger.
        hop: Start a window this often, so that windows overlap.
        pad_to: Pad every batch to this many items.
        pad_value: What to pad with, or a dict with a value for each tensor.
        max_overlap: How long a frame may start before the previous one ends.
        max_gap: A longer pause ends a segment.
        max_duration: The longest segment.
        num_shards: In streaming, keep all streams under this many state keys, not one each. That
            is much faster for many live streams. It cannot change during the life of a job.
        idle_time: In streaming, how long a stream with nothing buffered is remembered.
        allowed_lateness: Added to ``max_delay`` as the lateness of the output's windows.
    """

    _handles_in_place = True

    time_window = _Parameter()
    batch_dim = _Parameter()
    drop_remainder = _Parameter()
    align = _Parameter()
    straddle = _Parameter()
    max_delay = _Parameter()
    max_batch_bytes = _Parameter()
    hop = _Parameter()
    pad_to = _Parameter()
    pad_value = _Parameter()
    max_overlap = _Parameter()
    max_gap = _Parameter()
    max_duration = _Parameter()
    num_shards = _Parameter()
    idle_time = _Parameter()
    allowed_lateness = _Parameter()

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
    ) -> None:
        super().__init__()
        self._settings = Settings(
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
        )
        self._applied = False

    def display_data(self) -> dict[str, Any]:
        shown = {name: value for name, value in vars(self._settings).items() if value is not None}
        shown["pad_value"] = repr(shown["pad_value"])
        return shown

    def expand(self, frames: beam.PCollection) -> Any:
        # Step names are part of every savepoint: never change one.
        if not isinstance(frames, beam.PCollection):
            raise TypeError("Apply TimeBatch to one PCollection of frames or (key, frame) pairs.")
        settings, keys = self._fix_settings(), Keys(frames.element_type)
        arguments, streaming = (settings, keys, self._keeps_rejected), is_streaming(frames)
        runs, invalid = pack(frames, *arguments, streaming, settings.num_shards)
        if streaming:
            guard_state([frames])
            self._warn_of_late_frames([frames])
            cut = WindowedParDo((CutShard if settings.num_shards else CutStream)(*arguments))
        else:
            runs, cut = group_early(runs), WindowedParDo(CutGroup(*arguments))
        batches, rejected = split_outputs(runs, "Cut", cut, keys.element_type(Batch))
        return self._finish(
            [frames], into_windows(batches, settings, "Window"), [invalid, rejected]
        )

    def _fix_settings(self) -> Settings:
        self._settings.check()
        self._applied = True
        return self._settings
