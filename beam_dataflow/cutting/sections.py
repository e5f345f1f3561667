"""Cuts each section of a bounded stream by itself, where windows depend on the frames before them.

Each section is first cut only to see how it ends. Those ends are small, and together they tell what
each section must be handed to be cut as if it were part of the whole.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from beam_dataflow.cutting.cutter import Cutter, Held, Progress
from beam_dataflow.cutting.frame_columns import NO_FRAMES, CheckedFrame, CheckedFrames, Payload
from beam_dataflow.cutting.grid import Grid
from beam_dataflow.cutting.layouts import NO_DATA
from beam_dataflow.cutting.past import still_needed
from beam_dataflow.cutting.rule import Rule
from beam_dataflow.settings import Settings
from beam_dataflow.times import BEGINNING_OF_TIME, MS


class SectionEnd(NamedTuple):
    section: int
    #: Whether a flag or a change of layout in it cuts off all earlier frames.
    breaks_off: bool
    #: Those of its frames that later windows need.
    frames: CheckedFrames


class Handover(NamedTuple):
    section: int
    #: The frames before the section that it needs.
    before: CheckedFrames
    #: More frames for it to cut.
    more: CheckedFrames


def end_of_section(section: int, frames: CheckedFrames, rule: Rule) -> SectionEnd:
    cutter = Cutter(rule)
    cuts = (cut for outcome in cutter.cut(frames) for cut in outcome.cuts if cut.frames)
    kinds = {cut.frames.payloads[0].layout.kind for cut in cuts}
    return SectionEnd(section, any(frames.ranks) or len(kinds) > 1, cutter.held.before)


def handovers(ends: Sequence[SectionEnd], settings: Settings) -> Iterator[Handover]:
    """Takes the ends of a stream's sections, in order. A silence may fill those without frames."""
    grid, before = Grid(settings), NO_FRAMES
    for end, following in pairwise(ends):
        before = still_needed(NO_FRAMES if end.breaks_off else before, end.frames, settings)
        yield Handover(following.section, before, NO_FRAMES)
        if not settings.fill_gaps:
            continue
        yield Handover(end.section, NO_FRAMES, _goes_on_after(end.section, grid))
        if before:
            first = max(grid.section_of(before.ends[-1]), end.section + 1)
            last = grid.section_of(before.ends[-1] + settings.fill_gaps * MS)
            for section in range(first, min(last + 1, following.section)):
                yield Handover(section, before, _goes_on_after(section, grid))


def cutter_after(before: CheckedFrames, section: int, rule: Rule) -> Cutter:
    """The cutter of the whole stream, as it would be at the start of a section."""
    grid = Grid(rule.settings)
    window = grid.first_window_from(max(grid.start_of_section(section), before.ends[-1]))
    return Cutter(rule, Progress(before.position(-1), window), Held(before=before))


def _goes_on_after(section: int, grid: Grid) -> CheckedFrames:
    """A frame without data or flags. It only shows that the section's windows are over."""
    end, nothing = grid.start_of_section(section + 1), Payload(NO_DATA, b"", None, rejected=True)
    return CheckedFrames.of([CheckedFrame(end, end, 0, 0, BEGINNING_OF_TIME, 0, nothing)])
