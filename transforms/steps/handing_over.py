"""The steps that hand each section of a bounded stream what it needs of the others."""

from collections.abc import Iterable, Iterator
from operator import attrgetter

import apache_beam as beam

from beam_dataflow.cutting.closing import rule_for
from beam_dataflow.cutting.sections import SectionEnd, end_of_section, handovers
from beam_dataflow.settings import Settings
from beam_dataflow.transforms.encoding.frame_bytes import decode_frames, encode_frames
from beam_dataflow.transforms.encoding.parcels import Parcel
from beam_dataflow.transforms.steps.bounded import BEFORE, group_early, streams_in
from beam_dataflow.transforms.steps.packing import address_of, key_and_section
from beam_dataflow.transforms.steps.windowing import WindowedParDo

_EncodedEnd = tuple[int, bool, bytes]


def with_handovers(parcels: beam.PCollection, settings: Settings, suffix: str) -> beam.PCollection:
    """Adds more parcels. Each address must be that of one section of one stream."""
    sections = group_early(parcels, f"Sections{suffix}")
    ends = sections | f"Endings{suffix}" >> WindowedParDo(_SectionEnds(settings))
    streams = group_early(ends, f"Streams{suffix}")
    more = streams | f"HandOver{suffix}" >> WindowedParDo(_HandOver(settings))
    return (parcels, more) | f"AddHandovers{suffix}" >> beam.Flatten()


class _SectionEnds(beam.DoFn):
    def __init__(self, settings: Settings) -> None:
        self._rule = rule_for(settings)

    def process(self, group: tuple[bytes, Iterable[bytes]]) -> Iterator[tuple[bytes, _EncodedEnd]]:
        key, section = key_and_section(group[0])
        end = end_of_section(section, streams_in(group[1])[key], self._rule)
        yield key, (section, end.breaks_off, encode_frames(end.frames))


class _HandOver(beam.DoFn):
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def process(self, stream: tuple[bytes, Iterable[_EncodedEnd]]) -> Iterator[tuple[bytes, bytes]]:
        key, encoded = stream
        ends = [SectionEnd(section, off, decode_frames(frames)) for section, off, frames in encoded]
        ends.sort(key=attrgetter("section"))
        for section, before, more in handovers(ends, self._settings):
            for name, frames in (BEFORE, before), (key, more):
                parts = (
                    Parcel(frames, [name], [len(frames)]).encode(frames.size()) if frames else ()
                )
                yield from ((address_of(key, section), part) for part in parts)
