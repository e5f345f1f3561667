"""The steps that hand each section of a bounded stream what it needs of the others."""

from collections.abc import Iterable, Iterator
from operator import attrgetter

import apache_beam as beam

from beam_dataflow.cutting.closing import rule_for
from beam_dataflow.cutting.sections import Ending, ending_of, handovers
from beam_dataflow.settings import Settings
from beam_dataflow.transforms.state.frame_bytes import decode_frames, encode_frames
from beam_dataflow.transforms.state.parcels import Parcel
from beam_dataflow.transforms.steps.bounded import BEFORE, group_early, streams_in
from beam_dataflow.transforms.steps.packing import address_of, key_and_section
from beam_dataflow.transforms.steps.windowing import WindowedParDo

_Ending = tuple[int, bool, bytes]


def with_handovers(parcels: beam.PCollection, settings: Settings, suffix: str) -> beam.PCollection:
    """Adds more parcels. Each address must be that of one section of one stream."""
    sections = group_early(parcels, f"Sections{suffix}")
    endings = sections | f"Endings{suffix}" >> WindowedParDo(_Endings(settings))
    streams = group_early(endings, f"Streams{suffix}")
    more = streams | f"HandOver{suffix}" >> WindowedParDo(_HandOver(settings))
    return (parcels, more) | f"AddHandovers{suffix}" >> beam.Flatten()


class _Endings(beam.DoFn):
    def __init__(self, settings: Settings) -> None:
        self._rule = rule_for(settings)

    def process(self, group: tuple[bytes, Iterable[bytes]]) -> Iterator[tuple[bytes, _Ending]]:
        key, section = key_and_section(group[0])
        ending = ending_of(section, streams_in(group[1])[key], self._rule)
        yield key, (section, ending.breaks_off, encode_frames(ending.frames))


class _HandOver(beam.DoFn):
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def process(self, stream: tuple[bytes, Iterable[_Ending]]) -> Iterator[tuple[bytes, bytes]]:
        key, encoded = stream
        endings = [Ending(section, off, decode_frames(frames)) for section, off, frames in encoded]
        endings.sort(key=attrgetter("section"))
        for section, before, more in handovers(endings, self._settings):
            for name, frames in (BEFORE, before), (key, more):
                parts = (
                    Parcel(frames, [name], [len(frames)]).encode(frames.size()) if frames else ()
                )
                yield from ((address_of(key, section), part) for part in parts)
