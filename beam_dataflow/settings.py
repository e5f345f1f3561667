"""All that the rules know of a ``TimeBatch`` or a ``CountBatch``, and which combinations work."""

from dataclasses import dataclass
from typing import Annotated

from beam_dataflow.cutting_parameters import (
    A_WINDOW,
    SEGMENTS,
    STACK,
    Counted,
    CountParameters,
    TimeParameters,
)
from beam_dataflow.messages import ParameterError, named
from beam_dataflow.parameters import Millis, Parameters

#: The most windows that ``fill_gaps`` may span.
MOST_FILLED = 100_000


@dataclass(kw_only=True)
class Settings(Counted, TimeParameters):
    """The parameters of both transforms, and two that no user sets."""

    #: Deadlines wait so much longer for earlier steps, or with None for ever: see ``timing``.
    lag: Annotated[int | None, Millis()] = 0
    #: Segments are only portions of so many milliseconds: see ``closing.Portions``.
    gathers: Annotated[int, Millis()] = 0

    @property
    def by_segment(self) -> bool:
        return self.time_window == SEGMENTS

    @property
    def by_clock(self) -> bool:
        return self.time_window > 0 and self.align == "clock"

    @property
    def splits(self) -> bool:
        if self.batch_size:
            return self.batch_dim != STACK
        return self.time_window > 0 and self.straddle == "split"

    @property
    def reach(self) -> int:
        """How far before its window a batch looks for an item to resample from."""
        return max(self.time_window, self.fill_gaps or 0) if self.resample_to else 0

    @property
    def remembers(self) -> bool:
        """Whether a batch depends on the frames before its window."""
        return bool(self.reach or self.fill_gaps)

    @property
    def overhangs(self) -> bool:
        """Whether frames are judged whole, though their items go each to its own window."""
        return bool(self.reach) and self.batch_dim != STACK and not self.splits

    @property
    def is_unbatched(self) -> bool:
        return not (self.time_window or self.batch_size)

    @property
    def fixed_items(self) -> int | None:
        """The number of items, if every batch has just so many, spread over its window."""
        return self.pad_to or self.resample_to

    @property
    def counts_items(self) -> bool:
        return bool(self.fixed_items or self.batch_size)


def settings_of(parameters: Parameters) -> Settings:
    """Takes ``TimeParameters`` or ``CountParameters``. Raises if they do not work together."""
    settings = Settings(**parameters.arguments())
    fault_of = _count_fault if isinstance(parameters, CountParameters) else _time_fault
    if fault := fault_of(settings):
        raise ParameterError(fault)
    return settings


def _count_fault(given: Settings) -> str | None:
    size = named("batch_size")
    if not given.batch_size:
        return f"{size} is not set: give the number of items in a batch."
    if given.slide_stride > given.batch_size:
        return (
            f"{named('slide_stride')} must be at most {size} ({given.batch_size}), not "
            f"{given.slide_stride}: items between two batches would be lost."
        )
    return None


def _time_fault(given: Settings) -> str | None:
    window = named("time_window")
    split, keep = named("straddle", '"split"'), named("straddle", '"keep"')
    clock, stream = named("align", '"clock"'), named("align", '"stream"')
    if given.time_window == 0:
        return f"{window} is not set: give {A_WINDOW}."
    if given.straddle == "split" and given.batch_dim == STACK:
        return f"{split} cuts frames along {named('batch_dim')}, which must be 0 or more, not -1."
    for name in ("hop", "pad_to", "resample_to"):
        if getattr(given, name) and given.by_segment:
            return f"{named(name)} needs windows: {window} must be positive, not -1."
    if given.max_duration and not given.by_segment:
        return (
            f"{named('max_duration')} needs segments: {window} must be -1, not {given.time_window}."
        )
    if given.max_gap and given.by_clock:
        return (
            f"{named('max_gap')} needs segments or {stream}: {window} must be -1, not "
            f"{given.time_window}. A window on the clock closes at its end anyway."
        )
    if (given.offset or given.fill_gaps is not None) and not given.by_clock:
        name = named("offset" if given.offset else "fill_gaps")
        return f"{name} needs windows on the clock: a positive {window}, and {clock}."
    if given.fill_gaps and given.fill_gaps > (
        most := MOST_FILLED * (given.hop or given.time_window)
    ):
        return (
            f"{named('fill_gaps')} must be at most {most}, not {given.fill_gaps}: one silence "
            f"would give over {MOST_FILLED:,} empty batches. Lower it, or start windows less often."
        )
    if given.hop and given.hop > given.time_window:
        return (
            f"{named('hop')} must be at most {window} ({given.time_window}), not {given.hop}: "
            "frames between two windows would be lost."
        )
    if given.pad_to and given.resample_to:
        return f"{named('pad_to')} and {named('resample_to')} each fix a batch's shape. Choose one."
    if given.pad_to and given.batch_dim != STACK and given.straddle != "split":
        return (
            f"{named('pad_to')} with {named('batch_dim', str(given.batch_dim))} needs {split}: "
            "a frame that is kept whole may not fit."
        )
    if given.max_overlap and given.straddle != "keep":
        return (
            f'{named("max_overlap")} needs {keep}, not "split". If the times of frames only '
            "wobble, use CountBatch, which splits them by order alone."
        )
    return None
