"""A parcel of batches, on its way to one shard of a model with state.

Format 1 is a version byte, and in Beam's primitives coding a list with a tuple for each batch: its
key, and the fields of its ``Queued``.
"""

from beam_dataflow.model_state.queued import Queued
from beam_dataflow.transforms.encoding.frame_bytes import primitives
from beam_dataflow.transforms.encoding.versions import BATCHES


def encode_batches(batches: list[tuple[bytes, Queued]]) -> bytes:
    return bytes((BATCHES.version,)) + primitives.encode([(key, *batch) for key, batch in batches])


def decode_batches(parcel: bytes) -> list[tuple[bytes, Queued]]:
    BATCHES.check(parcel[0])
    return [(fields[0], Queued._make(fields[1:])) for fields in primitives.decode(parcel[1:])]
