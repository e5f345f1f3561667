"""Refuses inputs that have nothing in common, since they would succeed without any output."""

from collections.abc import Iterator, Sequence
from typing import Any

import apache_beam as beam

from beam_dataflow.elements import type_text
from beam_dataflow.transforms.encoding.versions import KEY_TYPE
from beam_dataflow.transforms.state.bags import Bag

VERDICTS_TAG = "verdicts"
_REMEDY = "If that is as it should be, with_exception_handling() lets the job go on."


class Verdicts:
    """For bounded input, which can be judged as a whole. Each bundle needs its own."""

    def __init__(self) -> None:
        self._said: set[bool] = set()

    def say(self, mismatch: str = "") -> Iterator[beam.pvalue.TaggedOutput]:
        """Takes why something found no partner, or nothing if it did."""
        if bool(mismatch) not in self._said:
            self._said.add(bool(mismatch))
            yield beam.pvalue.TaggedOutput(VERDICTS_TAG, mismatch)


def refuse_unless_any_matched(verdicts: beam.PCollection) -> None:
    first = verdicts | "FirstVerdict" >> beam.combiners.Top.Of(1, reverse=True).without_defaults()
    _ = first | "RefuseMismatch" >> beam.Map(_refuse)


def _refuse(first: list[str]) -> None:
    if any(first):
        raise ValueError(f"{first[0]} {_REMEDY}")


def check_key_type(seen: Bag, names: Sequence[Any], input: int, key: Any) -> None:
    """For live inputs, which never end: they must at least share a type of key.

    An entry of the bag is u8 version, u8 the input, and the name of a type.
    """
    types: list[set[str]] = [set() for _ in names]
    for entry in map(KEY_TYPE.current, seen.read()):
        types[entry[1]].add(entry[2:].decode())
    if (own := type_text(key)) not in types[input]:
        types[input].add(own)
        seen.add(bytes((KEY_TYPE.version, input)) + own.encode())
    if all(types) and not set.intersection(*types):
        found = {name: " or ".join(sorted(each)) for name, each in zip(names, types, strict=True)}
        raise ValueError(
            f"The inputs' keys differ in type, so no window can have a batch of each: {found}. "
            f"Convert the keys to one type. {_REMEDY}"
        )
