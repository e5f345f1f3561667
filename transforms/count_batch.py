"""The ``CountBatch`` transform."""

import dataclasses

from beam_dataflow.cutting_parameters import CountParameters
from beam_dataflow.parameters import documented
from beam_dataflow.transforms.cutting_transform import CuttingTransform


@documented
@dataclasses.dataclass(eq=False, repr=False)
class CountBatch(CuttingTransform, CountParameters):
    """Joins each stream's frames, in the order of their times, into batches of so many items.

    Its input, output, errors and attributes are those of ``TimeBatch(align="stream")``, but frames
    may overlap in time.
    """
