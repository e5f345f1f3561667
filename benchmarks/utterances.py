"""From packets to utterances on Flink: ``python -m benchmarks.utterances [PART...]``.

It needs the speech extra. Each call repeats one sentence and a silence of the same length, from a
place of its own. Each bundle of the source has one 20 ms packet of each call.
"""

import argparse
import functools
import importlib
import struct
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import apache_beam as beam
import numpy as np
import soundfile
from apache_beam.transforms.userstate import BagStateSpec, ReadModifyWriteStateSpec

import beam_dataflow as df
from benchmarks import calls, jobs, live, live_scaling, voice
from benchmarks.racing import compare
from benchmarks.rivals import Build, Form, fixed_windows
from tests import engines

#: A run in real time, and how much of it is left out while processes and models start.
SECONDS, SKIPPED = 40, 10
_CHUNK, _CHUNK_BYTES = 512, 2048
#: The utterances of the last run. The worker is a thread of this process.
FOUND: set[tuple[str, float, float]] = set()


@functools.cache
def _packets() -> np.ndarray:
    sentence, _ = soundfile.read(engines.ROOT / "examples" / "speech.wav", dtype="float32")
    return np.pad(sentence, (0, len(sentence))).reshape(-1, 320)


class Speech(jobs.Job):
    def make_frames(self, stream: int, numbers: Iterable[int]) -> Iterator[tuple[str, df.Frame]]:
        key, packets = f"stream-{stream}", _packets()
        for n in numbers:
            yield (
                key,
                df.Frame(packets[(37 * stream + n) % len(packets)].copy(), 20 * n, 20 * n + 20),
            )


CALLS = Speech("300 calls into utterances", streams=300, frames=720, time_window=160)


def ours(frames: beam.PCollection) -> beam.PCollection:
    utterances = frames | df.DetectVoice() | df.TimeBatch(-1, 0, num_shards=4)
    return utterances | beam.Filter(lambda element: not element[1].is_marker)


class _Cut(beam.DoFn):
    """It trusts its batches to come in order and without a gap, and knows no end of a call."""

    STATE = ReadModifyWriteStateSpec("state", beam.coders.BytesCoder())
    SOUND = BagStateSpec("sound", beam.coders.BytesCoder())
    #: Whether an utterance is open, and the chunks in a row that would end or start one.
    COUNTS = struct.Struct("?i")

    def process(
        self,
        element: tuple[str, df.Frame],
        state: Any = beam.DoFn.StateParam(STATE),
        sound: Any = beam.DoFn.StateParam(SOUND),
    ) -> Iterator[tuple[str, df.Frame]]:
        (key, batch), fresh = element, voice.fresh()
        stored = state.read() or self.COUNTS.pack(False, 0) + fresh.tobytes()
        is_open, streak = self.COUNTS.unpack_from(stored)
        memory = np.frombuffer(stored, np.float32, len(fresh), self.COUNTS.size)
        held = stored[self.COUNTS.size + fresh.nbytes :]
        [voiced], [memory] = voice.silero([batch.data], [memory], scale=1)
        for number, probability in enumerate(voiced.tolist(), 1):
            held += batch.data[(number - 1) * _CHUNK : number * _CHUNK].tobytes()
            streak = streak + 1 if (probability < 0.35 if is_open else probability >= 0.5) else 0
            if not is_open:
                held = held[-(7 + streak) * _CHUNK_BYTES :]
                is_open, streak = streak == 3, streak % 3
            elif streak == 16:
                data = np.frombuffer(b"".join([*sound.read(), held]), np.float32)
                sound.clear()
                end = batch.start_time + 32 * number
                yield key, df.Frame(data, end - len(data) // 16, end)
                is_open, streak, held = False, 0, b""
        if is_open:
            sound.add(held)
        state.write(
            self.COUNTS.pack(is_open, streak) + memory.tobytes() + (b"" if is_open else held)
        )


def by_hand(frames: beam.PCollection) -> beam.PCollection:
    batches = fixed_windows(frames, Form(CALLS, as_bytes=True))
    in_one_window = batches | "Global" >> beam.WindowInto(beam.window.GlobalWindows())
    return in_one_window | beam.ParDo(_Cut()).with_output_types(jobs.FRAMES)


CONTENDERS = {"DetectVoice + TimeBatch": ours, "FixedWindows + GroupByKey + stateful DoFn": by_hand}


def _note(key: str, utterance: df.Frame) -> tuple[str, df.Frame]:
    FOUND.add((key, utterance.start_time, utterance.end_time))
    return key, utterance


def per_packet(flink: engines.Flink, job: jobs.Job, build: Build) -> float:
    FOUND.clear()
    seconds, _ = live.run(flink, 1, job, lambda frames: build(frames) | beam.MapTuple(_note))
    return seconds / job.total * 1e6


def full_speed(flink: engines.Flink, args: argparse.Namespace) -> None:
    """The rival loses the utterances that are open at the end, so those are not compared."""
    best, found = dict.fromkeys(CONTENDERS, np.inf), []
    for _ in range(args.rounds):
        for name, build in CONTENDERS.items():
            best[name] = min(best[name], time := per_packet(flink, CALLS, build))
            found.append({each for each in FOUND if each[2] < 20 * CALLS.frames})
            same = len(found[-1] & found[0])
            print(f"  {name}: {time:.0f} µs a packet, {same} of {len(found[0])} alike", flush=True)
    compare(f"{CALLS.name}, by hand and ours", "µs a packet", *reversed(best.values()))


def real_time(flink: engines.Flink, args: argparse.Namespace) -> None:
    job = replace(CALLS, streams=50, frames=50 * SECONDS, time_window=-1)
    for name, build in CONTENDERS.items():
        seconds = calls.delays(flink, job, build, 2, SKIPPED)
        median, most = np.percentile(seconds, [50, 99])
        print(f"50 calls, {name}: median {median:.2f} s, 99% {most:.2f} s", flush=True)


def _ticks(tick: int) -> Iterator[tuple[str, df.Frame]]:
    """A tick is half a second of 50 calls."""
    for stream in range(50):
        yield from CALLS.make_frames(stream, range(25 * tick, 25 * tick + 25))


def length(flink: engines.Flink, args: argparse.Namespace) -> None:
    short = replace(CALLS, frames=360)
    times = [per_packet(flink, replace(short, frames=n * short.frames), ours) for n in (1, 10)]
    compare("Ten times the length", "µs a packet", *times)


def memory(flink: engines.Flink, args: argparse.Namespace) -> None:
    step = "DetectVoice, TimeBatch"  # Flink's name for the stage that runs Silero.
    memories = [live_scaling.footprint(flink, _ticks, n, ours, step)[0] for n in (30, 300)]
    compare("Ten times the length: the worker", "MB", *memories)


def _last(key: str, results: list[df.Frame]) -> tuple[str, df.Frame]:
    return key, results[-1]


def collect(flink: engines.Flink, args: argparse.Namespace) -> None:
    def build(frames: beam.PCollection) -> beam.PCollection:
        return frames | df.Collect() | beam.MapTuple(_last)

    sizes = [jobs.Job("Results", streams=300, frames=n, shape=(16,)) for n in (40, 400)]
    times = [min(per_packet(flink, job, build) for _ in range(2)) for job in sizes]
    compare("Collect on ten times the results", "µs a result", *times)


def main() -> None:
    parts = {each.__name__: each for each in (full_speed, real_time, length, memory, collect)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    live.prepare()
    with live.tuned_flink() as flink:
        for build in CONTENDERS.values():  # Warms it.
            per_packet(flink, replace(CALLS, frames=160), build)
        for part in args.parts or parts:
            parts[part](flink, args)


if __name__ == "__main__":
    # Worker processes find the functions above by their module's name.
    importlib.import_module("benchmarks.utterances").main()
