"""What idleness and strays make of a live stream that is not cut by the clock.

It takes ``(frame, Beam timestamp)`` in the order of arrival, which but for strays is the stream's.
The watermark is at each timestamp when its frame comes. Times are milliseconds.
"""

from tests.reference.cutting import cut
from tests.reference.reading import read
from tests.reference.terms import Rules

HALF_A_YEAR = 183 * 86_400_000


def without_strays(stamped):
    """Gives the frames that stay, and those that leap ahead of both their neighbours."""
    leads = [frame.start_time - stamp for frame, stamp in stamped]
    kept, strays = [], []
    for number, (frame, stamp) in enumerate(stamped):
        neighbours = leads[max(number - 1, 0) : number] + leads[number + 1 : number + 2]
        is_last = number == len(stamped) - 1
        if not is_last and all(leads[number] - other > HALF_A_YEAR for other in neighbours):
            strays.append(frame)
        else:
            kept.append((frame, stamp))
    return kept, strays


def parts_between_silences(stamped, settings, idle_time):
    """Each part is cut as if it were all the input."""
    parts = []
    for frame, stamp in stamped:
        if not parts or _is_over(parts[-1], stamp, settings, idle_time):
            parts.append([])
        parts[-1].append((frame, stamp))
    return [[frame for frame, _ in part] for part in parts]


def _is_over(part, watermark, settings, idle_time):
    rules, window = Rules.of(settings), max(settings.get("time_window", 0), 0)
    cuts, _ = cut(read([frame for frame, _ in part], rules)[0], rules)
    _, since = part[-1]
    if cuts[-1].closed_by is None:
        if not window:
            return False  # An open segment or count waits.
        first_start = cuts[-1].pieces[0].start / 1000
        [since] = [stamp for frame, stamp in part if frame.start_time == first_start]
    return watermark > since + window + idle_time + settings.get("max_delay", 0)


def sequences_between_silences(stamped, idle_time):
    """For a model with state. A silence counts from the end of a frame."""
    parts, deadline = [], None
    for frame, stamp in stamped:
        if deadline is None or stamp > deadline:
            parts.append([])
        parts[-1].append(frame)
        deadline = stamp + frame.end_time - frame.start_time + idle_time
    return parts
