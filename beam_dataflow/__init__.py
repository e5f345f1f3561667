"""TimeBatch for Apache Beam: timestamped tensors in, model-sized batches out."""

import os

# In a clone without symbolic links, which is git's default on Windows, the links to transforms/ and
# pipelines/ are text files. Those folders are then found beside this one.
if os.path.isfile(os.path.join(__path__[0], "transforms")):
    __path__.append(os.path.dirname(__path__[0]))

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
from beam_dataflow.frames import DATA_FLOW_FLAG_EOS, DATA_FLOW_FLAG_SEG, Batch, FlowFlag, Frame
from beam_dataflow.plotting.pictures import plot_batches
from beam_dataflow.signals import frames_from_array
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
from beam_dataflow.twins import count_batch, time_batch

__all__ = [
    "DATA_FLOW_FLAG_EOS",
    "DATA_FLOW_FLAG_SEG",
    "AudioError",
    "Batch",
    "Collect",
    "CountBatch",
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
