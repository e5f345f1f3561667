"""Models with state for tests, and the plain loop that says what they must give."""

import copy
import zlib
from collections import defaultdict

import numpy as np

import beam_dataflow as df

SEG, EOS = df.FlowFlag.SEG, df.FlowFlag.EOS


class Digest:
    """A state that depends on every batch that it has seen, and on their order."""

    def __init__(self, ballast=0):
        self.value, self.ballast = 0, bytes(ballast)


class Native(Digest):
    """The same, but it does not pickle."""

    def __init__(self):
        super().__init__()
        self.handle = (each for each in ())


def heavy():
    return Digest(ballast=1500)


def take_in(data, state):
    tensors = data.values() if isinstance(data, dict) else [data]
    for tensor in tensors:
        state.value = zlib.crc32(np.asarray(tensor).tobytes(), state.value)
    return np.array([state.value])


def digest(datas, states):
    """It changes the states in place."""
    return list(map(take_in, datas, states)), states


def is_poison(data):
    return take_in(data, Digest())[0] % 7 == 0


def frail(datas, states):
    """It changes every state and every batch, and only then finds that one is bad."""
    fails = any(map(is_poison, datas))
    results, states = digest(datas, states)
    for data in datas:
        if isinstance(data, np.ndarray):
            data[...] = 0
    if fails:
        raise ArithmeticError("Poison.")
    return results, states


def flush(state):
    return np.array([-state.value]) if state.value % 3 else None


def plain_loop(batches, model=digest, finish=flush, reset_on=SEG | EOS):
    """Takes (key, batch) pairs in their order. Gives each key's results, and its failed batches."""
    results, failed, states, lasts = defaultdict(list), defaultdict(list), {}, {}

    def end(key, flags):
        tail = finish(states.pop(key)) if key in states else None
        if tail is not None:
            last = lasts[key]
            frame = df.Frame(tail, last.end_time, flags=flags, seq=last.seq + 1, meta=last.meta)
            results[key].append(frame)
        return tail is not None

    for key, batch in batches:
        result = copy.copy(batch)
        if batch.is_marker:
            if batch.flags & reset_on and end(key, 0) and batch.end_time == lasts[key].end_time:
                result.seq = max(batch.seq, lasts[key].seq + 1)
            results[key].append(result)
            continue
        before, lasts[key] = states.setdefault(key, Digest()).value, batch
        try:
            [result.data], _ = model([copy.deepcopy(batch.data)], [states[key]])
            results[key].append(result)
        except ArithmeticError:
            states[key].value = before
            failed[key].append(batch)
        if batch.flags & reset_on and end(key, batch.flags):
            result.flags = 0
    for key in list(states):
        end(key, 0)
    return dict(results), dict(failed)


def by_key(elements):
    streams = defaultdict(list)
    for key, frame in elements:
        streams[key].append(frame)
    return dict(streams)


def flat(streams):
    return [(key, frame) for key, frames in streams.items() for frame in frames]
