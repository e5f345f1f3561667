"""The parameters of ``TimeBatch`` and ``CountBatch``, and what makes them valid."""

import dataclasses
import numbers
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from beam_dataflow.times import END_OF_TIME, MS, is_int, plain_duration

SEGMENTS = -1
STACK = -1
#: The most windows that ``fill_gaps`` may span.
MOST_FILLED = 100_000
#: The longest duration.
LONGEST = END_OF_TIME // MS // 2
_CHOICES = {
    "align": ("clock", "stream"),
    "straddle": ("keep", "split"),
    "interpolation": ("linear", "nearest", "previous"),
}
_OPTIONAL = ("hop", "pad_to", "max_overlap", "max_gap", "max_duration", "num_shards", "resample_to")
_DURATIONS = (
    "time_window",
    "max_delay",
    "hop",
    "max_overlap",
    "max_gap",
    "max_duration",
    "idle_time",
    "allowed_lateness",
    "timeout",
    "max_wait",
    "offset",
    "fill_gaps",
)
#: The least value of each int parameter, and how a message words its range.
_RANGES = {
    "time_window": (-1, "a positive number of milliseconds, or -1 to batch by segment"),
    "batch_dim": (-1, "an axis to concatenate along (0 or more), or -1 to stack"),
    "max_delay": (0, "0 or more milliseconds"),
    "allowed_lateness": (0, "0 or more milliseconds"),
    "idle_time": (0, "0 or more milliseconds"),
    "batch_size": (0, "at least 1"),
    "slide_stride": (0, "0 (off) or more"),
    "timeout": (0, "0 (off) or more milliseconds"),
    "offset": (-LONGEST, f"at least {-LONGEST}"),
    "max_wait": (0, "0 or more milliseconds"),
    "max_batch_bytes": (1, "at least 1"),
    "max_replay_bytes": (0, "0 or more"),
    "lag": (0, "0 or more milliseconds, or None"),
    "gathers": (0, "0 (off) or more milliseconds"),
    "reset_on": (0, "flags"),
    "fill_gaps": (0, "0 or more milliseconds, or None"),
} | dict.fromkeys(_OPTIONAL, (1, "at least 1, or None"))


@dataclasses.dataclass(frozen=True)
class Settings:
    """Each value is checked when the object is built; ``check`` tests their combination."""

    time_window: int = 0
    batch_dim: int = STACK
    drop_remainder: bool = False
    align: str = "clock"
    straddle: str = "keep"
    max_delay: int = 0
    max_batch_bytes: int = 256 * 2**20
    hop: int | None = None
    pad_to: int | None = None
    pad_value: Any = 0
    max_overlap: int | None = None
    max_gap: int | None = None
    max_duration: int | None = None
    num_shards: int | None = None
    idle_time: int = 600_000
    allowed_lateness: int = 0
    resample_to: int | None = None
    interpolation: str = "linear"
    offset: int = 0
    fill_gaps: int | None = None
    # Only a CountBatch sets these.
    batch_size: int = 0
    slide_stride: int = 0
    timeout: int = 0
    padding: bool = False
    #: No user sets this. Deadlines wait so much longer for earlier steps: see ``streaming.timing``.
    #: With None they never come.
    lag: int | None = 0
    #: Nor this. Segments are only portions of so many milliseconds: see ``closing.Portions``.
    gathers: int = 0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            object.__setattr__(self, name, checked(name, value))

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

    def only(self, names: Iterable[str]) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names}

    def check_count(self) -> None:
        """As ``check``, for a ``CountBatch``."""
        if not self.batch_size:
            raise ValueError("batch_size is not set: give the number of items in a batch.")
        if self.slide_stride > self.batch_size:
            raise ValueError(
                f"slide_stride must be at most batch_size ({self.batch_size}), not "
                f"{self.slide_stride}: items between two batches would be lost."
            )

    def check(self) -> None:
        """Raises ``ValueError`` if the parameters do not work together."""
        if self.time_window == 0:
            raise ValueError(f"time_window is not set: give {_RANGES['time_window'][1]}.")
        if self.straddle == "split" and self.batch_dim == STACK:
            raise ValueError(
                'straddle="split" cuts frames along batch_dim, which must be 0 or more, not -1.'
            )
        for name in ("hop", "pad_to", "resample_to"):
            if getattr(self, name) and self.by_segment:
                raise ValueError(f"{name} needs windows: time_window must be positive, not -1.")
        if self.max_duration and not self.by_segment:
            raise ValueError(
                f"max_duration needs segments: time_window must be -1, not {self.time_window}."
            )
        if self.max_gap and self.by_clock:
            raise ValueError(
                f'max_gap needs segments or align="stream": time_window must be -1, not '
                f"{self.time_window}. A window on the clock closes at its end anyway."
            )
        if (self.offset or self.fill_gaps is not None) and not self.by_clock:
            raise ValueError(
                f"{'offset' if self.offset else 'fill_gaps'} needs windows on the clock: a "
                'positive time_window, and align="clock".'
            )
        if self.fill_gaps and self.fill_gaps > (
            most := MOST_FILLED * (self.hop or self.time_window)
        ):
            raise ValueError(
                f"fill_gaps must be at most {most}, not {self.fill_gaps}: one silence would give "
                f"over {MOST_FILLED:,} empty batches. Lower it, or start windows less often."
            )
        if self.hop and self.hop > self.time_window:
            raise ValueError(
                f"hop must be at most time_window ({self.time_window}), not {self.hop}: "
                "frames between two windows would be lost."
            )
        if self.pad_to and self.resample_to:
            raise ValueError("pad_to and resample_to each fix a batch's shape. Choose one.")
        if self.pad_to and self.batch_dim != STACK and self.straddle != "split":
            raise ValueError(
                f'pad_to with batch_dim={self.batch_dim} needs straddle="split": '
                "a frame that is kept whole may not fit."
            )
        if self.max_overlap and self.straddle != "keep":
            raise ValueError(
                'max_overlap needs straddle="keep", not "split". If the times of frames only '
                "wobble, use CountBatch, which splits them by order alone."
            )


_SHARED = (
    "batch_dim",
    "drop_remainder",
    "pad_value",
    "max_gap",
    "max_delay",
    "max_batch_bytes",
    "num_shards",
    "idle_time",
)
_ONLY_COUNT = ("batch_size", "slide_stride", "timeout", "padding")
#: The parameters of each transform.
OF_COUNT_BATCH = (*_ONLY_COUNT, *_SHARED)
OF_TIME_BATCH = tuple(
    f.name for f in dataclasses.fields(Settings) if f.name not in (*_ONLY_COUNT, "lag", "gathers")
)


def checked(name: str, value: Any) -> Any:
    """Returns the value as a plain Python one, or raises."""
    if name in _DURATIONS:
        value = plain_duration(name, value)
    if name in _RANGES:
        is_off = value is None and name in (*_OPTIONAL, "fill_gaps", "lag")
        return None if is_off else _checked_int(name, value)
    if isinstance(value, np.generic):
        value = value.item()
    if name in _CHOICES:
        wanted = " or ".join(f'"{choice}"' for choice in _CHOICES[name])
        if not isinstance(value, str):
            raise _wrong_type(name, wanted, value)
        if value not in _CHOICES[name]:
            raise ValueError(f"{name} must be {wanted}, not {value!r}.")
    elif name in ("drop_remainder", "padding", "context"):
        if not isinstance(value, bool):
            raise _wrong_type(name, "a bool", value)
    elif isinstance(value, Mapping):
        return {tensor: _checked_filler(name, each) for tensor, each in value.items()}
    else:
        return _checked_filler(name, value)
    return value


def _checked_filler(name: str, value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    if not isinstance(value, numbers.Complex | str | bytes):
        raise _wrong_type(name, "a number, bool or string, or a dict of those", value)
    return value


def _checked_int(name: str, value: Any) -> int:
    if not is_int(value):
        raise _wrong_type(name, "an int", value)
    least, wanted = _RANGES[name]
    if value < least:
        raise ValueError(f"{name} must be {wanted}, not {value}.")
    if value > LONGEST and not name.endswith("_bytes"):
        raise ValueError(f"{name} must be at most {LONGEST}, not {value}.")
    return int(value)


def _wrong_type(name: str, wanted: str, value: Any) -> TypeError:
    return TypeError(f"{name} must be {wanted}, not {type(value).__name__} {value!r}.")
