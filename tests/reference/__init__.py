"""A slow model of the batching rules, written from the manual. It shares no code with the product.

``reading`` checks and orders the frames, ``cutting`` deals them into batches, and ``joining``
gives each batch its arrays. ``leaving`` says when a live batch is due. Of the product, only the
types of frames and errors are used.
"""

from typing import NamedTuple

from tests.reference.cutting import cut
from tests.reference.joining import join
from tests.reference.leaving import cuts_that_left
from tests.reference.reading import read
from tests.reference.terms import Rules, micros


class Outcome(NamedTuple):
    #: The batches and markers, in order.
    outputs: list
    #: Each frame that was set aside, with its error's class.
    rejected: list


def outcome_of(frames, settings, is_live=False):
    """What one stream gives. Of two frames that the manual does not order, the first is kept."""
    rules = Rules.of(settings)
    pieces, unreadable = read(frames, rules)
    cuts, misfits = cut(pieces, rules, is_live)
    outputs = [join(each, rules) for each in cuts if not each.dropped]
    return Outcome(outputs, unreadable + misfits)


class LiveStream:
    """The good frames of a live stream that have come so far, with none missing between them."""

    def __init__(self, frames, settings):
        self.rules = Rules.of(settings)
        self.pieces, _ = read(frames, self.rules)
        self.cuts, _ = cut(self.pieces, self.rules, is_live=True)

    def count_left_at(self, watermark):
        """How many batches and markers have left at a watermark in milliseconds."""
        left = cuts_that_left(self.cuts, self.pieces, micros(watermark), self.rules)
        return sum(not each.dropped for each in left)
