"""Streams to test with: the recorded cases, and random ones in every mode."""

import functools
import json
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np

import beam_dataflow as df

SEG, EOS = df.FlowFlag.SEG, df.FlowFlag.EOS


class Table:
    """Compares as pandas' objects do: ``==`` gives no bool, and its state has a cache."""

    def __init__(self, values):
        self.values, self.cache = np.array(values), object()

    def __eq__(self, other):
        return self.values == getattr(other, "values", other)

    def __array__(self, *_, **__):
        return self.values

    def __repr__(self):
        return f"Table({self.values})"

    def equals(self, other):
        return np.array_equal(self.values, other.values)


class Case(NamedTuple):
    name: str
    settings: dict
    frames: list
    batches: list
    masks: list

    def live_batches(self):
        """The recorded ones and, with ``hop``, those that only a live stream has at its end."""
        more = live_twin_of(self.frames, **self.settings)[len(self.batches) :]
        assert not more or "hop" in self.settings
        return self.batches + more


def _frames(records):
    return [
        df.Frame(
            None if r["data"] is None else np.array(r["data"], np.int32),
            r["start"],
            r["end"],
            flags=r["flags"],
        )
        for r in records
    ]


def recorded_cases():
    for file in ("cann", "options"):
        lines = (Path(__file__).parent / "cases" / f"{file}.jsonl").read_text().splitlines()
        for number, case in enumerate(map(json.loads, lines), 1):
            settings = case.get("settings") or {
                "align": "stream",
                **{name: case[name] for name in ("time_window", "batch_dim", "drop_remainder")},
            }
            frames, batches = _frames(case["frames"]), _frames(case["batches"])
            masks = [batch.get("mask") for batch in case["batches"]]
            yield Case(f"{file}-{number}", settings, frames, batches, masks)


def frame(start, end=None, data=None, flags=0, **fields):
    """A frame whose data, by default, is its start time."""
    if not isinstance(data, dict):
        data = np.array([start] if data is None else data)
    return df.Frame(data, start, end, flags=flags, **fields)


def marker(time, flags, **fields):
    return df.Frame(None, time, flags=flags, **fields)


def spans(batches):
    """Batches as ``(start, end, flags)``; a marker's has "marker" added."""
    return [
        (b.start_time, b.end_time, b.flags, *(["marker"] if b.is_marker else [])) for b in batches
    ]


def twin_of(frames, on_error=None, **settings):
    twin = df.count_batch if "batch_size" in settings else df.time_batch
    return twin(frames, **settings, on_error=on_error)


def live_twin_of(elements, on_error=None, **settings):
    """With ``hop`` on the clock, a live stream also gives the windows that hold its last frames."""
    # The tests of savepoints run past releases with this module, and those lack these names.
    from beam_dataflow import functions
    from beam_dataflow.cutting.closing import rule_for
    from beam_dataflow.elements import keyed, unkeyed

    if not settings.get("hop") or settings.get("align") == "stream" or settings.get("fill_gaps"):
        return twin_of(elements, on_error, **settings)
    far_ahead = marker(10**15, EOS)
    ends = {repr(key): keyed(key, far_ahead) for key, _ in map(unkeyed, elements)}
    with mock.patch.object(functions, "rule_for", functools.partial(rule_for, is_live=True)):
        batches = twin_of([*elements, *ends.values()], on_error, **settings)
    return [each for each in batches if unkeyed(each)[1] != far_ahead]


def transform_of(**settings):
    return (df.CountBatch if "batch_size" in settings else df.TimeBatch)(**settings)


def in_blocks(rng, frames):
    """The same stream, with runs of frames that can share a block put into one, shuffled."""

    def form(each):
        tensors = each.data if isinstance(each.data, dict) else {None: each.data}
        if type(each) is df.Frame and all(type(t) is np.ndarray for t in tensors.values()):
            return repr([each.meta, *((name, t.dtype, t.shape) for name, t in tensors.items())])
        return object()

    groups = []
    for each in frames:
        last = groups[-1][-1] if groups else None
        if last and not last.flags and form(last) == form(each) and rng.random() < 0.95:
            groups[-1].append(each)
        else:
            groups.append([each])
    elements = []
    for *others, last in groups:
        group = [*rng.sample(others, len(others)), last] if rng.random() < 0.3 else [*others, last]
        if not others:
            elements.append(last)
            continue
        data = [each.data for each in group]
        named = isinstance(last.data, dict)
        data = (
            {n: np.stack([each[n] for each in data]) for n in last.data}
            if named
            else np.stack(data)
        )
        starts, ends, seqs = (
            np.array([getattr(each, name) for each in group])
            for name in ("start_time", "end_time", "seq")
        )
        elements.append(
            df.FrameBlock(data, starts, ends, seqs=seqs, flags=last.flags, meta=last.meta)
        )
    return elements


def random_settings(rng):
    """Any valid combination of parameters."""

    def sometimes(name, *values):
        if rng.random() < 0.3:
            settings[name] = rng.choice(values)

    settings = {"time_window": rng.choice([-1, 0, 4, 10, 25]), "batch_dim": rng.choice([-1, 0, 1])}
    sometimes("max_batch_bytes", 200, 400)
    sometimes("max_delay", 3, 40)
    if not settings["time_window"]:
        del settings["time_window"]
        settings["batch_size"] = rng.choice([1, 3, 7])
        sometimes("slide_stride", *range(1, settings["batch_size"] + 1))
        sometimes("timeout", 5, 20)
        sometimes("max_gap", 1, 5)
        sometimes("padding", True)
        sometimes("drop_remainder", True)
        return settings
    if settings["time_window"] == -1:
        sometimes("max_gap", 1, 5)
        sometimes("max_duration", 12, 30)
    else:
        settings["align"] = rng.choice(["clock", "stream"])
        if settings["align"] == "stream":
            sometimes("max_gap", 1, 5)
        else:
            sometimes("offset", 1, -3, 27)
            sometimes("fill_gaps", 0)  # With more, a live stream has more batches at its end.
        sometimes("drop_remainder", True)
        sometimes("hop", 2, 3, 4)
        if settings["batch_dim"] >= 0 and rng.random() < 0.6:
            settings["straddle"] = "split"
        if settings["batch_dim"] == -1 or "straddle" in settings:
            sometimes("pad_to", 3, 8)
        if "pad_to" not in settings:
            sometimes("resample_to", 3, 8)
    if "straddle" not in settings:
        sometimes("max_overlap", 1)
    return settings


def random_frames(rng, settings, most=30, faults=False):
    """One stream, in order. Every value in its data is different, and none is 0."""
    time = rng.choice([0, 3, -41, 1_700_000_000_000, 0.25])
    steady = rng.random() < 0.5
    lengths = rng.choice([[2], [2], [0], [2, 3, 5, 12], [0, 2, 2.5]])
    labelled = rng.random() < 0.5
    odd = rng.choice([0, 0, 0.3])
    named = rng.random() < 0.2
    axis = settings["batch_dim"]
    frames, value = [], 1
    for seq in range(rng.randint(1, most)):
        length = rng.choice(lengths)
        if length == 0 or (not steady and rng.random() < 0.2):
            time += rng.choice([0, 1, 2, 7, 30])
        if not steady and rng.random() < 0.1:
            frames.append(marker(time, rng.choice([1, 2, 3]), seq=seq))
            continue
        shape = [2, 2]
        if axis >= 0 and not steady:
            shape[axis] = rng.randint(1, 5)
        data = np.arange(value, value + shape[0] * shape[1], dtype=np.int32).reshape(shape)
        value += data.size
        frames.append(
            df.Frame(
                {"x": data, "y": data.astype(np.int16)} if named else data,
                time,
                time + length,
                flags=rng.choice([1, 2, 3]) if rng.random() < 0.1 else 0,
                seq=seq,
                meta=rng.choice([None, None, "label", {"n": seq}, Table([seq, 1])])
                if labelled
                else None,
            )
        )
        if rng.random() < odd:
            frames[-1] = odd_one(rng, frames[-1], axis)
        time += length - (settings.get("max_overlap", 0) if lengths == [2] else 0)
    for _ in range(rng.randint(1, 3) if faults else 0):
        at = rng.randrange(len(frames))
        frames[at] = spoiled(rng, frames[at], overlapping=faults == "any")
    return frames


def odd_one(rng, plain, axis):
    """The same frame as a padded batch, or with a memoryview as its data."""
    data, fields = plain.data, {"flags": plain.flags, "seq": plain.seq, "meta": plain.meta}
    if isinstance(data, dict) or rng.random() < 0.5:
        items = (data["x"] if isinstance(data, dict) else data).shape[max(axis, 0)]
        mask = np.arange(items) != rng.randrange(items)
        return df.Batch(data, plain.start_time, plain.end_time, **fields, mask=mask)
    return df.Frame(memoryview(data), plain.start_time, plain.end_time, **fields)


def spoiled(rng, good, overlapping):
    """A frame in the place of a good one, with something wrong."""
    data, start, flags = good.data, good.start_time, good.flags
    match rng.randrange(4 if overlapping else 3):
        case 0:
            data = np.array([None, 1], object)
        case 1:
            flags |= 8
        case 2:
            data = np.ones((2, 2), np.float32)
        case 3:
            start -= 1.5
    return df.Frame(data, start, good.end_time, flags=flags, seq=good.seq, meta=good.meta)
