"""TimeBatch for Apache Beam: timestamped tensors in, model-sized batches out."""

import importlib
import os
import sys
from typing import TYPE_CHECKING, Any

# In a clone without symbolic links, which is git's default on Windows, the links to transforms/ and
# pipelines/ are text files. Those folders are then found beside this one.
if os.path.isfile(os.path.join(__path__[0], "transforms")):
    __path__.append(os.path.dirname(__path__[0]))

from beam_dataflow.batchers import CountBatcher, TimeBatcher
from beam_dataflow.blocks import FrameBlock
from beam_dataflow.errors import (
    AudioError,
    FrameError,
    InexactStateError,
    InvalidFrameError,
    LateFrameError,
    MismatchError,
    OverlapError,
    ShardFullError,
    TableError,
    UnpairedError,
    VideoError,
)
from beam_dataflow.frames import Batch, FlowFlag, Frame
from beam_dataflow.functions import count_batch, time_batch
from beam_dataflow.signals import frames_from_array

if TYPE_CHECKING:
    from beam_dataflow.plotting.pictures import plot_batches
    from beam_dataflow.transforms.collect import Collect
    from beam_dataflow.transforms.count_batch import CountBatch
    from beam_dataflow.transforms.detect_voice import DetectVoice
    from beam_dataflow.transforms.flow_node import FlowNode, FuncProcessPoint
    from beam_dataflow.transforms.io.batch_folders import load_batches
    from beam_dataflow.transforms.play_audio import PlayAudio
    from beam_dataflow.transforms.read_audio import ReadAudio
    from beam_dataflow.transforms.read_table import ReadTable
    from beam_dataflow.transforms.read_video import ReadVideo
    from beam_dataflow.transforms.run_model import RunModel
    from beam_dataflow.transforms.select_intervals import SelectIntervals
    from beam_dataflow.transforms.time_batch import TimeBatch
    from beam_dataflow.transforms.to_frames import ToFrames
    from beam_dataflow.transforms.to_rows import ToRows

#: These need Beam or more, so each is imported from its module when it is first used.
_LAZY = {
    "Collect": "transforms.collect",
    "CountBatch": "transforms.count_batch",
    "DetectVoice": "transforms.detect_voice",
    "FlowNode": "transforms.flow_node",
    "FuncProcessPoint": "transforms.flow_node",
    "PlayAudio": "transforms.play_audio",
    "ReadAudio": "transforms.read_audio",
    "ReadTable": "transforms.read_table",
    "ReadVideo": "transforms.read_video",
    "RunModel": "transforms.run_model",
    "SelectIntervals": "transforms.select_intervals",
    "TimeBatch": "transforms.time_batch",
    "ToFrames": "transforms.to_frames",
    "ToRows": "transforms.to_rows",
    "load_batches": "transforms.io.batch_folders",
    "plot_batches": "plotting.pictures",
}

__all__ = [
    "AudioError",
    "Batch",
    "Collect",
    "CountBatch",
    "CountBatcher",
    "DetectVoice",
    "FlowFlag",
    "FlowNode",
    "Frame",
    "FrameBlock",
    "FrameError",
    "FuncProcessPoint",
    "InexactStateError",
    "InvalidFrameError",
    "LateFrameError",
    "MismatchError",
    "OverlapError",
    "PlayAudio",
    "ReadAudio",
    "ReadTable",
    "ReadVideo",
    "RunModel",
    "SelectIntervals",
    "ShardFullError",
    "TableError",
    "TimeBatch",
    "TimeBatcher",
    "ToFrames",
    "ToRows",
    "UnpairedError",
    "VideoError",
    "count_batch",
    "frames_from_array",
    "load_batches",
    "plot_batches",
    "time_batch",
]


def _register_coders() -> None:
    """Beam must know them before it meets a frame, but is never imported just for that."""
    if "apache_beam" in sys.modules:
        importlib.import_module("beam_dataflow.transforms.coders")


if not TYPE_CHECKING:  # Or type checkers would take any misspelled name.

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
        _register_coders()
        return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})


_register_coders()
