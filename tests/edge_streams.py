"""Random streams that sit on the edges of the rules, where a ``<`` and a ``<=`` differ."""

import math

import numpy as np

import beam_dataflow as df

#: Times within 1 µs count as equal, so an edge has a side at 1 µs and another at 2 µs.
NUDGES = [-2, -1, 0, 0, 0, 1, 2]
ORIGINS = [0, 0, 3, -41, 1_700_000_000_000]


def edge_settings(rng, settings):
    """The same parameters, at times with a limit that whole frames reach exactly."""
    if rng.random() < 0.2:
        settings = {**settings, "max_batch_bytes": 16 * rng.randint(2, 6) - rng.choice([0, 0, 1])}
    if settings.get("pad_to") or settings.get("padding"):
        settings = {**settings, "pad_value": rng.choice([0, -7])}
    return settings


def values(first, items, settings):
    """A frame's data, of 16 bytes if it has 2 items."""
    shape = [2, 2]
    if settings["batch_dim"] >= 0:
        shape[settings["batch_dim"]] = items
    return np.arange(first, first + math.prod(shape), dtype=np.int32).reshape(shape)


def edge_frames(rng, settings):
    """One stream whose frames start and end at, just before or just after the rules' limits."""
    nudges = rng.choice([[0], NUDGES, NUDGES])
    start = end = rng.choice(ORIGINS) * 1000
    starts, frames = [start], []
    for seq in range(rng.randint(2, 14)):
        limits = limits_after(rng, starts, end, settings)
        if rng.random() < 0.4:
            start = rng.choice([*limits, end - settings.get("max_overlap", 0) * 1000, end])
            start += rng.choice(nudges)
        else:
            start = end
        if rng.random() < 0.3 and limits:
            end = max(start, rng.choice(limits) + rng.choice(nudges))
        else:
            end = start + rng.choice([0, 1000, 2000, 2000, 3000])
        if end - start < 100:
            # Items that are 1 µs apart count as equal, so no rule says where to split them.
            end = start
        starts.append(start)
        flags = rng.choice([1, 2, 3])
        if rng.random() < 0.08:
            frames.append(df.Frame(None, start / 1000, flags=flags, seq=seq))
            end = start
        else:
            data = values(100 * seq + 1, rng.choice([1, 2, 2, 2, 4]), settings)
            flags = flags if rng.random() < 0.1 else 0
            frames.append(df.Frame(data, start / 1000, end / 1000, flags=flags, seq=seq))
    return frames


def limits_after(rng, starts, end, settings):
    """The times from ``end`` on at which some rule may change its answer, in µs."""
    limits = [end + settings.get("max_gap", 1) * 1000]
    for name in ("time_window", "hop", "max_duration", "timeout"):
        if (length := settings.get(name, 0) * 1000) > 0:
            if settings.get("align") == "clock":
                offset = settings.get("offset", 0) * 1000
                limit = ((end - offset) // length + 1) * length + offset
            else:
                limit = rng.choice([starts[0], *starts[-4:]]) + length
            limits += [limit, limit + settings.get("max_overlap", 0) * 1000]
    return [limit for limit in limits if limit >= end]


def long_frames(rng, settings):
    """A few hundred regular frames, with one thing out of the ordinary among them."""
    origin, step = rng.choice(ORIGINS), rng.choice([1, 2, 2, 2.5, 5])
    length = rng.choice([0, step + settings.get("max_overlap", 0), step, step])
    items = rng.choice([1, 2, 2, 3])
    count = rng.randint(150, 300)
    at = rng.randrange(count)
    pauses = [1, 30, *(settings.get(name, 1) for name in ("max_gap", "timeout"))]
    pause = rng.choice(pauses) + rng.choice(NUDGES) / 1000 - (step - length)
    has_pause = rng.random() < 0.3
    frames = []
    for n in range(count):
        start = origin + n * step + (max(pause, 0) if has_pause and n >= at else 0)
        frames.append(df.Frame(values(10 * n + 1, items, settings), start, start + length))
    if not has_pause:
        frames[at : at + 1] = rng.choice(ODDITIES)(rng, frames[at])
    return frames


def with_second_tensor(rng, frames, settings):
    """Frames of two tensors. Where frames stay whole, the second is at times twice as long."""
    # The manual gives no times to the parts of a frame whose tensors are split at different places.
    may_differ = "resample_to" not in settings and (
        "straddle" not in settings or "pad_to" in settings
    )
    result = []
    for frame in frames:
        if is_ordinary(frame) and frame.data.ndim == 2:
            longer = may_differ and settings["batch_dim"] >= 0 and rng.random() < 0.3
            second = frame.data.repeat(2 if longer else 1, settings["batch_dim"]).astype(np.int8)
            frame = changed(frame, data={"x": frame.data, "y": second})
        result.append(frame)
    return result


def live_frames(rng, settings):
    """Good frames on whole milliseconds: without a gap, with a few, or with nothing but gaps."""
    time, chance_of_gap = rng.choice([0, 3, -41]), rng.choice([0, 0.15, 1])
    frames = []
    for seq in range(rng.randint(2, 14)):
        length = rng.choice([2, 2, 2, 3, 4, 0 if chance_of_gap else 2])
        if length == 0 or rng.random() < chance_of_gap:
            time += rng.choice([1, 2, 5, 6, 12])
        flags = rng.choice([1, 2]) if rng.random() < 0.07 else 0
        data = values(100 * seq + 1, 2, settings)
        frames.append(df.Frame(data, time, time + length, flags=flags, seq=seq))
        time += length - settings.get("max_overlap", 0) if length else 1
    return frames


def with_oddities(rng, frames):
    frames = list(frames)
    for at in sorted(rng.sample(range(len(frames)), min(len(frames), 2)), reverse=True):
        if is_ordinary(frames[at]):
            frames[at : at + 1] = rng.choice(ODDITIES)(rng, frames[at])
    return frames


def is_ordinary(frame):
    has_plain_data = isinstance(frame.data, np.ndarray) and frame.data.dtype == np.int32
    return type(frame) is df.Frame and has_plain_data and frame.flags < 4


def changed(frame, **changes):
    names = ("data", "start_time", "end_time", "flags", "seq", "meta")
    return df.Frame(**{name: getattr(frame, name) for name in names} | changes)


def flagged(rng, frame):
    return [changed(frame, flags=rng.choice([1, 2, 3]))]


def with_marker(rng, frame):
    time = rng.choice([frame.start_time, frame.end_time])
    return [frame, df.Frame(rng.choice([None, []]), time, flags=rng.choice([1, 2, 3]))]


def with_copy(rng, frame):
    return [frame, changed(frame)]


def with_rival(rng, frame):
    return [frame, changed(frame, data=-frame.data)]


def with_flagged_twin(rng, frame):
    return [changed(frame, flags=rng.choice([0, 2])), changed(frame, data=-frame.data, flags=1)]


def with_next_seq(rng, frame):
    return [frame, changed(frame, data=-frame.data, seq=frame.seq + 1000)]


def invalid(rng, frame):
    faults = [
        {"data": np.array([None, 1], object)},
        {"data": None},
        {"data": np.zeros(0)},
        {"data": np.int32(7)},
        {"flags": frame.flags | 8},
        {"end_time": frame.start_time - 1},
        {"end_time": math.inf},
    ]
    return [changed(frame, **rng.choice(faults))]


def mismatched(rng, frame):
    forms = [frame.data.astype(np.float32), frame.data[..., None], {"z": frame.data}]
    return [changed(frame, data=rng.choice(forms))]


def starting_early(rng, frame):
    errors = [0.5, 1.5, *small_errors(frame)]
    return [changed(frame, start_time=frame.start_time - rng.choice(errors))]


def ending_late(rng, frame):
    errors = [3, 8, 60, *small_errors(frame)]
    return [changed(frame, end_time=frame.end_time + rng.choice(errors))]


def small_errors(frame):
    return [0.001, 0.002] if frame.end_time > frame.start_time else []


ODDITIES = [
    flagged,
    with_marker,
    with_copy,
    with_rival,
    with_flagged_twin,
    with_next_seq,
    invalid,
    mismatched,
    starting_early,
    ending_late,
]


def block_of(frames):
    starts, ends, seqs = (
        np.array([getattr(frame, name) for frame in frames])
        for name in ("start_time", "end_time", "seq")
    )
    data = np.stack([frame.data for frame in frames])
    return df.FrameBlock(data, starts, ends, seqs=seqs, flags=frames[-1].flags)


def in_long_blocks(rng, frames):
    """One block or a few for each run of frames that can share one."""
    size, runs = rng.choice([70, 1000]), [[]]
    for frame in frames:
        run = runs[-1]
        if run and (len(run) == size or run[-1].flags or form_of(run[-1]) != form_of(frame)):
            runs.append([])
        runs[-1].append(frame)
    return [block_of(run) if len(run) > 1 else run[0] for run in runs]


def form_of(frame):
    is_array = isinstance(frame.data, np.ndarray)
    return (frame.data.dtype, frame.data.shape) if is_array else object()


def stamp_of(element):
    """The Beam timestamp of a frame or a block, in µs: its earliest start."""
    frames = element if isinstance(element, df.FrameBlock) else [element]
    return round(min(frame.start_time for frame in frames) * 1000)
