"""The parameters of ``TimeBatch`` and ``CountBatch``. ``settings`` checks their combinations."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

from beam_dataflow.parameters import LONGEST, Filler, Millis, OneOf, Parameters, Switch, Whole

SEGMENTS = -1
STACK = -1
A_WINDOW = "a positive number of milliseconds, or -1 to batch by segment"


@dataclass(eq=False, repr=False)
class _Window(Parameters):
    time_window: Annotated[
        int,
        Millis(
            "The length of a window, or -1 to cut segments, which flags end.\nIt must be set.",
            least=SEGMENTS,
            wanted=A_WINDOW,
        ),
    ] = 0
    _: KW_ONLY
    align: Annotated[
        str,
        OneOf(
            'With "clock", windows are Beam\'s fixed windows. With "stream", each window starts at '
            "its first frame.",
            choices=("clock", "stream"),
        ),
    ] = "clock"
    straddle: Annotated[
        str,
        OneOf(
            'Whether to "keep" a frame whole that runs past its window\'s end, or to "split" it '
            "along ``batch_dim``.",
            choices=("keep", "split"),
        ),
    ] = "keep"
    hop: Annotated[
        int | None,
        Millis(
            "Start a window this often, so that windows overlap. At most ``time_window``.", least=1
        ),
    ] = None
    offset: Annotated[
        int,
        Millis(
            "Shift windows on the clock by so much, as to start a day at 06:00.", least=-LONGEST
        ),
    ] = 0
    fill_gaps: Annotated[
        int | None,
        Millis(
            "On the clock, give a batch for every window that holds a frame, and empty batches for "
            "up to this long into a silence."
        ),
    ] = None
    pad_to: Annotated[
        int | None, Whole("Give every batch this many items, with padding where time is missing.")
    ] = None
    resample_to: Annotated[
        int | None, Whole("Give every batch this many values, evenly spaced over its window.")
    ] = None
    interpolation: Annotated[
        str,
        OneOf(
            'How ``resample_to`` finds a value: "linear", or that of the "nearest" or the '
            '"previous" item.',
            choices=("linear", "nearest", "previous"),
        ),
    ] = "linear"
    max_overlap: Annotated[
        int | None, Millis("How long before the previous frame's end a frame may start.", least=1)
    ] = None
    max_duration: Annotated[
        int | None,
        Millis("The longest segment. A frame that would make it longer opens the next.", least=1),
    ] = None


@dataclass(eq=False, repr=False)
class Counted(Parameters):
    batch_size: Annotated[
        int,
        Whole(
            "How many items a batch has. An item is a frame when frames are stacked. Otherwise it "
            "is an entry along ``batch_dim``, and frames are split to fit.\nIt must be set.",
            least=0,
            wanted="at least 1",
        ),
    ] = 0
    slide_stride: Annotated[
        int,
        Whole(
            "Start a batch after every so many items, so that batches overlap. 0 is off.", least=0
        ),
    ] = 0
    timeout: Annotated[
        int,
        Millis(
            "A frame that starts this long or longer after a batch's first new frame goes into the "
            "next batch. 0 is off."
        ),
    ] = 0
    padding: Annotated[bool, Switch("Fill a short batch at its end with ``pad_value``.")] = False


_BatchDim = Annotated[
    int,
    Whole(
        "The axis along which frames are concatenated, or -1 to stack them on a new axis 0.",
        least=STACK,
        wanted="an axis to concatenate along (0 or more), or -1 to stack",
    ),
]
_DropRemainder = Annotated[
    bool, Switch("Drop a window that a flag closed before its end, or a count that is short.")
]


@dataclass(eq=False, repr=False)
class _Shared(Parameters):
    batch_dim: _BatchDim = STACK
    drop_remainder: _DropRemainder = False
    _: KW_ONLY
    pad_value: Annotated[
        Any, Filler("What to pad with.\nA dict gives a value for each tensor.")
    ] = 0
    max_gap: Annotated[
        int | None,
        Millis("A longer pause closes the batch. Windows on the clock do not take it.", least=1),
    ] = None
    max_batch_bytes: Annotated[
        int,
        Whole(
            "The most data in a batch. A window or a segment closes early at this size. In a batch "
            "whose number of items is fixed, the frames that do not fit are invalid.",
            most=math.inf,
        ),
    ] = 256 * 2**20
    max_delay: Annotated[
        int,
        Millis(
            "On live input, how long to wait behind the source's watermark for a missing frame."
        ),
    ] = 0
    num_shards: Annotated[
        int | None,
        Whole(
            "On live input, keep all streams under this many state keys, not under one each. That "
            "is much faster for many streams. It cannot change during the life of a job."
        ),
    ] = None
    idle_time: Annotated[
        int, Millis("On live input, how long a stream that has fallen silent is remembered.")
    ] = 600_000


@dataclass(eq=False, repr=False, kw_only=True)
class CountParameters(_Shared, Counted):
    """Only ``TimeBatch`` takes these two by position, as CANN's does."""

    batch_dim: _BatchDim = _Shared.batch_dim
    drop_remainder: _DropRemainder = _Shared.drop_remainder


@dataclass(eq=False, repr=False, kw_only=True)
class TimeParameters(_Shared, _Window):
    allowed_lateness: Annotated[
        int,
        Millis(
            "Added to ``max_delay`` as the lateness that the output's windows allow, so that a "
            "later grouping takes the batches of a late upload."
        ),
    ] = 0
