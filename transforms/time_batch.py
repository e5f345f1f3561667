"""The ``TimeBatch`` transform."""

import dataclasses
from typing import Any

from apache_beam import PCollection

from beam_dataflow.cutting_parameters import TimeParameters
from beam_dataflow.parameters import documented
from beam_dataflow.transforms.cutting_transform import CuttingTransform
from beam_dataflow.transforms.node.calls import Wiring
from beam_dataflow.transforms.node.steps import paired
from beam_dataflow.transforms.state.node_state import INDEX


@documented
@dataclasses.dataclass(eq=False, repr=False)
class TimeBatch(CuttingTransform, TimeParameters):
    """Joins each stream's frames into batches, by time window or by segment.

    It takes ``(key, Frame)`` pairs or bare frames, or blocks of them, in any order, bounded or
    live. It gives ``(key, Batch)`` pairs, or bare batches. With windows on the clock it also takes
    a dict of such inputs, and each batch then has the data of all of them.

    A bad frame fails the pipeline, and a late one is dropped, unless you call
    ``with_exception_handling``. Times are milliseconds, and a duration may be a ``timedelta``. Each
    parameter is also an attribute, which can be set until the transform is applied. A wrong value
    is refused at once, and a wrong combination when the transform is applied.
    """

    def expand(self, frames: Any) -> Any:
        if not isinstance(frames, dict):
            return super().expand(frames)
        sources, settings = list(frames.values()), self._fix_settings()
        if not 0 < len(sources) <= INDEX or not all(isinstance(s, PCollection) for s in sources):
            raise TypeError(f"Apply TimeBatch to a dict of 1 to {INDEX} PCollections of frames.")
        if not settings.by_clock:
            raise ValueError(
                "Several inputs need windows on the clock: a positive time_window, and "
                'align="clock". A FlowNode pairs other batches by their start.'
            )
        wiring = Wiring(None, [settings] * len(sources), (), [0], names=list(frames))
        [batches], rejected = paired(self, sources, wiring)
        return self._finish(sources, batches, rejected)
