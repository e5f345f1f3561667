"""``DetectVoice``: from packets of sound to the frames of utterances."""

import dataclasses
from collections.abc import Iterator
from typing import Annotated, Any

import apache_beam as beam
import numpy as np

from beam_dataflow.blocks import FrameBlock
from beam_dataflow.cutting_parameters import SEGMENTS
from beam_dataflow.elements import key_and_frame, keyed, unkeyed
from beam_dataflow.errors import InvalidFrameError
from beam_dataflow.frames import FlowFlag, Frame
from beam_dataflow.media.listening import Listening
from beam_dataflow.media.packets import Packets
from beam_dataflow.media.silero import CHUNK_TIME, RATES, check_installed
from beam_dataflow.media.utterances import ONSET, UtteranceLimits
from beam_dataflow.model_state.terms import ModelSettings, ShardParameters, WaitParameters
from beam_dataflow.parameters import CheckedBy, Declaration, Millis, Whole, declared, documented
from beam_dataflow.settings import Settings
from beam_dataflow.streaming.lateness import stamped_start
from beam_dataflow.times import LAST_STAMP, LEAP, to_micros
from beam_dataflow.transforms.cutting_transform import CuttingTransform
from beam_dataflow.transforms.encoding.keys import Keys
from beam_dataflow.transforms.model.applying import run_in_order
from beam_dataflow.transforms.steps.rejecting import RejectingTransform, set_aside, split_outputs
from beam_dataflow.transforms.steps.upstream import tell_later_steps, upstream_of
from beam_dataflow.transforms.steps.windowing import in_global_window, stamped

#: A model with state costs far more for each batch than a cutter does for each frame. So packets
#: are first gathered into batches of this many milliseconds, which an utterance's end may wait for.
_GATHERED = 160


def _checked_rate(name: str, value: Any) -> int:
    if (rate := Whole().checked(name, value)) not in RATES:
        raise ValueError(f"{name} must be 8000 or 16000, not {rate}. Resample the sound first.")
    return rate


@documented
@dataclasses.dataclass(eq=False, repr=False)
class DetectVoice(RejectingTransform, WaitParameters, ShardParameters, UtteranceLimits):
    """Keeps the utterances of each stream of sound, and ends each with SEG.

    It takes ``(key, frame or block)`` with mono sound, as floats from -1 to 1 or as int16, in
    packets of any length and any order, bounded or live. It gives frames of 32 ms, in the input's
    dtype and on its times. An EOS marker ends every stream. It needs the ``speech`` extra.
    """

    sample_rate: Annotated[
        int, CheckedBy("The rate of the sound: 8000 or 16000.", check=_checked_rate)
    ] = 16_000
    _: dataclasses.KW_ONLY
    idle_time: Annotated[
        int | None,
        Millis(
            "On live input, a stream has ended when it has sent no packet for so many "
            "milliseconds, by default 10 minutes."
        ),
    ] = None

    def __post_init__(self) -> None:
        super().__init__()
        idle_time = ModelSettings.idle_time if self.idle_time is None else self.idle_time
        self._limits = UtteranceLimits(**self.arguments(declared(UtteranceLimits)))
        self._settings = ModelSettings(
            reset_on=FlowFlag.EOS,
            num_shards=self.num_shards,
            idle_time=idle_time,
            max_wait=self.max_wait,
        )
        self._gathering = Settings(
            SEGMENTS,
            0,
            gathers=_GATHERED,
            max_gap=int(self.min_pause),
            # Half of that is still as much as a packet's time may wobble.
            max_duration=max(2 * int(self.min_pause), _GATHERED),
            max_delay=self.max_delay,
            num_shards=self.num_shards,
            idle_time=idle_time,
        )

    def expand(self, frames: beam.PCollection) -> Any:
        # Step names are part of every savepoint: never change one.
        check_installed("DetectVoice")
        keeps, frame_type = self._keeps_rejected, Keys(frames.element_type).element_type(Frame)
        check = _Check(Packets(self.sample_rate, self._gathering.max_duration or 0), keeps)
        packets, invalid = split_outputs(
            in_global_window(frames, "DiscardWindows"), "Check", beam.ParDo(check), frame_type
        )
        gather = _Gather(self._gathering)
        batches = packets | "Gather" >> (gather.with_exception_handling() if keeps else gather)
        batches, *unfit = batches if keeps else [batches]
        model = Listening(self.sample_rate, self._limits)
        results, rejected = run_in_order(
            batches, model, self._settings, self.idle_time is not None, keeps
        )
        speech = results | "Frames" >> beam.FlatMap(_frames_in).with_output_types(frame_type)
        # A frame waits for the onset after it, for the rest of its last chunk, and for the next.
        before, held = upstream_of([results]), int(self.pre_roll) + (ONSET + 3) * CHUNK_TIME
        tell_later_steps(speech, before._replace(timing=before.timing.plus(held)))
        return self._finish([frames], speech, [invalid, *unfit, *rejected])


@dataclasses.dataclass(eq=False, repr=False)
class _Gather(CuttingTransform):
    gathering: Annotated[Settings, Declaration()]

    def settings(self) -> Settings:
        return self.gathering

    def display_data(self) -> dict[str, Any]:
        return self.gathering.arguments(["max_gap", "max_delay", "num_shards", "idle_time"])

    def _warn_of_late_frames(self, inputs: Any, name: str = "DetectVoice") -> None:
        super()._warn_of_late_frames(inputs, name)


class _Check(beam.DoFn):
    def __init__(self, packets: Packets, keeps_rejected: bool) -> None:
        self._packets, self._keeps_rejected = packets, keeps_rejected

    def process(self, element: Any, whole: Any = beam.DoFn.WindowedValueParam) -> Iterator[Any]:
        try:
            key, value = key_and_frame(element)
        except InvalidFrameError as error:
            yield set_aside(element, error, self._keeps_rejected)
            return
        packets: list[Frame] = []
        for frame in value if isinstance(value, FrameBlock) else [value]:
            try:
                packets += self._packets.of(key, frame)
            except InvalidFrameError as error:
                yield set_aside(keyed(key, frame), error, self._keeps_rejected)
                packets += self._packets.end_in(frame)
        if len(packets) == 1:
            yield keyed(key, packets[0])
            return
        # A live pause counts from a packet's timestamp, and the element's is only its first's.
        starts, stamp = (
            [to_micros(each.start_time) or 0 for each in packets],
            whole.timestamp_micros,
        )
        first = stamped_start(np.array(starts), stamp) if starts else 0
        for packet, start in zip(packets, starts, strict=True):
            delay = start - first if 0 < start - first <= LEAP else 0
            yield stamped(keyed(key, packet), max(stamp, min(stamp + delay, LAST_STAMP)))


def _frames_in(element: Any) -> list[Any]:
    key, result = unkeyed(element)
    return [keyed(key, frame) for frame in result.data]
