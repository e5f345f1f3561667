"""Sound as the packets of a call."""

import numpy as np

import beam_dataflow as df


def as_int16(samples):
    return np.round(samples * 2**15).clip(-(2**15), 2**15 - 1).astype(np.int16)


def packets_of(samples, rate, lengths=(20,), rng=None, wobble=0, start=0, flags=df.FlowFlag.EOS):
    """Their lengths are drawn from these milliseconds. All but the first may wobble."""
    packets, at = [], 0
    while at < len(samples):
        data = samples[at : at + round((rng.choice(lengths) if rng else lengths[0]) * rate / 1000)]
        time = start + at * 1000 / rate + (rng.uniform(-wobble, wobble) if at and wobble else 0)
        packets.append(df.Frame(data, time, time + len(data) * 1000 / rate))
        at += len(data)
    packets[-1].flags = flags
    return packets
