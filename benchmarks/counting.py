"""``CountBatch`` against ``align="stream"``, on FnApiRunner: ``python -m benchmarks.counting``."""

import logging

import beam_dataflow as df
from benchmarks import bounded, jobs
from benchmarks.racing import compare
from benchmarks.rivals import Build


def main() -> None:
    logging.disable(logging.WARNING)
    builds: list[Build] = [
        lambda frames: frames | df.TimeBatch(1000, 0, align="stream"),
        lambda frames: frames | df.CountBatch(16_000, batch_dim=0),
    ]
    runs = [[bounded.run(jobs.AUDIO, build) for build in builds] for _ in range(5)]
    if len({checksum for both in runs for _, checksum in both}) != 1:
        raise SystemExit("The two gave different batches.")
    best = [min(both[n][0] for both in runs) / jobs.AUDIO.total * 1e6 for n in (0, 1)]
    compare('align="stream" and CountBatch', "µs a frame", *best)


if __name__ == "__main__":
    main()
