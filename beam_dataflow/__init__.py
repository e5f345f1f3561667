"""TimeBatch for Apache Beam: timestamped tensors in, model-sized batches out."""

from beam_dataflow.errors import (
    FrameError,
    InvalidFrameError,
    LateFrameError,
    MismatchError,
    OverlapError,
)
from beam_dataflow.frames import DATA_FLOW_FLAG_EOS, DATA_FLOW_FLAG_SEG, Batch, FlowFlag, Frame

__all__ = [
    "DATA_FLOW_FLAG_EOS",
    "DATA_FLOW_FLAG_SEG",
    "Batch",
    "FlowFlag",
    "Frame",
    "FrameError",
    "InvalidFrameError",
    "LateFrameError",
    "MismatchError",
    "OverlapError",
]
