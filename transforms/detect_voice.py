"""``DetectVoice``: from packets of sound to the frames of utterances."""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam
import numpy as np

from beam_dataflow.blocks import FrameBlock
from beam_dataflow.elements import key_and_frame, keyed, unkeyed
from beam_dataflow.errors import InvalidFrameError
from beam_dataflow.frames import FlowFlag, Frame
from beam_dataflow.media.listening import Listening
from beam_dataflow.media.packets import Packets
from beam_dataflow.media.silero import CHUNK_TIME, RATES, check_installed
from beam_dataflow.media.utterances import ONSET, UtteranceLimits
from beam_dataflow.model_state.terms import ModelSettings
from beam_dataflow.settings import SEGMENTS, Settings
from beam_dataflow.streaming.lateness import stamped_start
from beam_dataflow.times import LAST_STAMP, LEAP, to_micros
from beam_dataflow.transforms.cutting_transform import CuttingTransform
from beam_dataflow.transforms.encoding.keys import Keys
from beam_dataflow.transforms.io.media_source import checked_duration, checked_int, checked_number
from beam_dataflow.transforms.model.applying import run_in_order
from beam_dataflow.transforms.steps.rejecting import RejectingTransform, set_aside, split_outputs
from beam_dataflow.transforms.steps.upstream import tell_later_steps, upstream_of
from beam_dataflow.transforms.steps.windowing import in_global_window, stamped

#: A model with state costs far more for each batch than a cutter does for each frame. So packets
#: are first gathered into batches of this many milliseconds, which an utterance's end may wait for.
_GATHERED = 160


class DetectVoice(RejectingTransform):
    """Keeps the utterances of each stream of sound, and ends each with SEG.

    It takes ``(key, frame or block)`` with mono sound, as floats or int16, in packets of any length
    and any order, bounded or live. It gives frames of 32 ms, in the input's dtype and on its times.
    Their ``meta`` has ``is_speech`` and ``sample_rate``, beside the fields of their packet's. A
    lost packet is silence. An EOS marker ends every stream. It needs the speech extra.

    Args:
        sample_rate: That of the sound: 8000 or 16000.
        threshold: An utterance starts where Silero VAD rates speech as this likely.
        min_pause: A pause or a gap of so many milliseconds ends an utterance.
        pre_roll: An utterance keeps so many milliseconds before its first speech.
        num_shards, max_delay, max_wait: As for a ``RunModel`` with state.
        idle_time: In streaming, a stream ends when it has sent no packet for so many milliseconds,
            by default 10 minutes.
    """

    def __init__(
        self,
        sample_rate: int = 16_000,
        *,
        threshold: float = 0.5,
        min_pause: Any = 512,
        pre_roll: Any = 224,
        num_shards: int = ModelSettings.num_shards,
        max_delay: Any = 0,
        max_wait: Any = None,
        idle_time: Any = None,
    ) -> None:
        super().__init__()
        self._rate = checked_int("sample_rate", sample_rate)
        if self._rate not in RATES:
            raise ValueError(
                f"sample_rate must be 8000 or 16000, not {sample_rate}. Resample the sound first."
            )
        pause = round(checked_duration("min_pause", min_pause))
        if pause < CHUNK_TIME:
            raise ValueError(f"min_pause must be at least {CHUNK_TIME} ms, not {min_pause}.")
        self._limits = UtteranceLimits(
            checked_number("threshold", threshold, most=1),
            pause,
            round(checked_duration("pre_roll", pre_roll, zero=True)),
        )
        self._has_idle_time = idle_time is not None
        idle_time = ModelSettings.idle_time if idle_time is None else idle_time
        self._settings = ModelSettings(
            reset_on=FlowFlag.EOS, num_shards=num_shards, idle_time=idle_time, max_wait=max_wait
        )
        self._gathering = Settings(
            SEGMENTS,
            0,
            gathers=_GATHERED,
            max_gap=pause,
            # Half of that is still as much as a packet's time may wobble.
            max_duration=max(2 * pause, _GATHERED),
            max_delay=max_delay,
            num_shards=num_shards,
            idle_time=idle_time,
        )

    def expand(self, frames: beam.PCollection) -> Any:
        # Step names are part of every savepoint: never change one.
        check_installed("DetectVoice")
        keeps, frame_type = self._keeps_rejected, Keys(frames.element_type).element_type(Frame)
        check = _Check(Packets(self._rate, self._gathering.max_duration or 0), keeps)
        packets, invalid = split_outputs(
            in_global_window(frames, "DiscardWindows"), "Check", beam.ParDo(check), frame_type
        )
        gather = _Gather(self._gathering)
        batches = packets | "Gather" >> (gather.with_exception_handling() if keeps else gather)
        batches, *unfit = batches if keeps else [batches]
        model = Listening(self._rate, self._limits)
        results, rejected = run_in_order(batches, model, self._settings, self._has_idle_time, keeps)
        speech = results | "Frames" >> beam.FlatMap(_frames_in).with_output_types(frame_type)
        # A frame waits for the onset after it, for the rest of its last chunk, and for the next.
        before, held = upstream_of([results]), self._limits.pre_roll + (ONSET + 3) * CHUNK_TIME
        tell_later_steps(speech, before._replace(timing=before.timing.plus(held)))
        return self._finish([frames], speech, [invalid, *unfit, *rejected])


class _Gather(CuttingTransform):
    _parameters = ("max_gap", "max_delay", "num_shards", "idle_time", "pad_value")

    def _check(self) -> None:
        self._settings.check()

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
