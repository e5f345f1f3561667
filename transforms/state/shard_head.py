"""A shard's head: the token of its state, and the parameters under which its log was written.

Format 4, big-endian::

    u8 version, u64 num_shards, 16 bytes of token, and a JSON object:
      lag     a node's
      inputs  for each, null if it is not batched, or else those of its parameters that bear on the
              rules and differ from their defaults
"""

import dataclasses
import json
import operator
import struct
from typing import Any, NamedTuple

from beam_dataflow.pairing.matching import Inputs
from beam_dataflow.settings import Settings
from beam_dataflow.transforms.encoding.versions import SHARD
from beam_dataflow.transforms.migrations.upgraders import shard_parameters

_PREFIX = struct.Struct(">BQ16s")
#: These change no cut and no release.
_NO_RULES = ("allowed_lateness", "interpolation", "num_shards", "pad_value", "padding")
#: The frames that a stream has stored can be cut under other values of these.
_MAY_CHANGE = ("max_delay", "idle_time", "lag", "max_batch_bytes", "gathers")
_DEFAULTS = {name: value for name, value in vars(Settings()).items() if name not in _NO_RULES}


class Head(NamedTuple):
    version: int
    num_shards: int
    token: bytes
    parameters: bytes

    def encode(self) -> bytes:
        return _PREFIX.pack(self.version, self.num_shards, self.token) + self.parameters

    @staticmethod
    def decode(encoded: bytes) -> "Head":
        SHARD.check(encoded[0])
        version, num_shards, token = _PREFIX.unpack_from(encoded)
        return Head(version, num_shards, token, encoded[_PREFIX.size :])

    def writers(self, inputs: Inputs) -> tuple[Inputs, int | None]:
        """The inputs and the lag that wrote the log. Raises if these cannot go on from it."""
        parameters = shard_parameters(self.version, self.parameters, encode_parameters(inputs, 0))
        stored, lag = operator.itemgetter("inputs", "lag")(json.loads(parameters))
        if [each is None for each in stored] != [each is None for each in inputs]:
            raise changed("with other inputs, or other input_attrs", "these")
        pairs = zip(inputs, stored, strict=True)
        return [each and _writer(each, _DEFAULTS | then) for each, then in pairs], lag


def encode_parameters(inputs: Inputs, lag: int | None) -> bytes:
    stored = [
        each and {n: v for n, v in each.arguments(_DEFAULTS).items() if v != _DEFAULTS[n]}
        for each in inputs
    ]
    return json.dumps(
        {"inputs": stored, "lag": lag}, sort_keys=True, separators=(",", ":")
    ).encode()


def changed(then: str, now: str) -> ValueError:
    return ValueError(
        f"This job's state was written {then}, and it now runs with {now}. Set that as it was, "
        "or drain the old job and start the new one without its state."
    )


def _writer(settings: Settings, stored: dict[str, Any]) -> Settings:
    for name, then in stored.items():
        if name not in _MAY_CHANGE and (now := getattr(settings, name)) != then:
            raise changed(f"with {name}={then!r}", f"{name}={now!r}")
    return dataclasses.replace(settings, **stored)
