"""The delay from a batch's last frame to its emission, on Flink: ``python -m benchmarks.latency``.

Calls play in real time under a watermark that lags by 5 s.
"""

import statistics
import tempfile
import time
from pathlib import Path

import apache_beam as beam

import beam_dataflow as df
from benchmarks.live import prepare
from tests import engines
from tests.audio_samples import write_noise

CALLS, SECONDS, WINDOW, LAG = 4, 40, 1000, 5000


def _note_end(path: str, frame: df.Frame) -> list[tuple[str, float, float]]:
    return [] if frame.end_time % WINDOW else [(path, frame.end_time, time.time())]


def main() -> None:
    prepare()
    with tempfile.TemporaryDirectory() as name, engines.flink_engine() as flink:
        folder = Path(name)
        for call in range(CALLS):
            write_noise(folder / "in" / f"{call}.wav", SECONDS)
        played, ours, theirs = (engines.Sink(folder / each) for each in "abc")
        with flink.pipeline("--max_bundle_time_mills=50", streaming=True) as p:
            frames = p | df.PlayAudio(folder / "in", watermark_lag=LAG)
            _ = frames | beam.FlatMapTuple(_note_end) | "Played" >> played.write()
            batches = frames | df.TimeBatch(WINDOW, 0)
            _ = batches | "Ours" >> (beam.Keys() | ours.write())
            groups = frames | beam.WindowInto(beam.window.FixedWindows(WINDOW / 1000))
            _ = groups | beam.GroupByKey() | "Theirs" >> (beam.Keys() | theirs.write())

        ends = {(path, end): moment for path, end, moment in played.elements()}
        delays = [
            {(path, span[1]): came - ends[path, span[1]] for path, _, span, came in sink.records()}
            for sink in (ours, theirs)
        ]
    # The first batch waits for the watermark, and the end of the input moves it on at once.
    steady = [key for key in ends if LAG + WINDOW < key[1] < SECONDS * 1000 - LAG]
    for label, delay in zip(("TimeBatch", "FixedWindows + GroupByKey"), delays, strict=True):
        seconds = [delay[key] for key in steady]
        first = statistics.median(value for key, value in delay.items() if key[1] == WINDOW)
        print(
            f"{label}: median {statistics.median(seconds):.2f} s, most {max(seconds):.2f} s, "
            f"first batch {first:.2f} s"
        )
    later = [key for key in ends if key[1] > WINDOW]
    ahead = sum(delays[0][key] < delays[1][key] for key in later)
    print(f"{ahead} of the {len(later)} batches after a first one came before the watermark.")


if __name__ == "__main__":
    main()
