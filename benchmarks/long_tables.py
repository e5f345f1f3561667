"""From CSV to windows, on FnApiRunner: ``python -m benchmarks.long_tables``.

Rows of ``t,x,y,z`` at 100 Hz go into windows of 10 s every 5 s.
"""

import argparse
import functools
import logging
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

import beam_dataflow as df
from beam_dataflow.tables.choice import Choice
from beam_dataflow.tables.records import Records
from benchmarks.racing import compare
from benchmarks.sensors import best_of

ROWS, WEEK = 3_000_000, 60_000_000
#: A child's peak memory starts at its parent's, so a small process starts each contender.
_LAUNCHER = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def write_csv(path: str, rows: int, stray: int = 0) -> str:
    """Row 1,000 is ``stray`` milliseconds too late."""
    rng, step = np.random.default_rng(0), ROWS // 10
    with open(path, "wb") as file:
        for first in range(0, rows, step):
            columns = {name: rng.normal(size=step).round(4) for name in "xyz"}
            numbers = np.arange(first, first + step)
            times = 1711368000000 + 10 * numbers + stray * (numbers == 1000)
            table = pa.table({"t": times, **columns})
            pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=not first))
    return path


def measured(*words: str) -> tuple[float, float]:
    """A Python program's seconds, and its peak memory in MB."""
    began = time.perf_counter()
    said = subprocess.check_output([sys.executable, "-c", _LAUNCHER, sys.executable, *words])
    megabytes = int(said.split()[-1]) / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    return time.perf_counter() - began, megabytes


def command(path: str, output: str) -> tuple[float, float]:
    flags = "--time-column t --time-unit ms --time-window 10000 --hop 5000 --in-order"
    flags += " --format parquet --runner FnApiRunner --overwrite"
    program = str(Path(sys.executable).with_name("beam-dataflow"))
    return measured(program, "batch", path, *flags.split(), "--output", output)


def pipeline(path: str) -> None:
    with beam.Pipeline("FnApiRunner") as p:
        _ = p | df.ReadTable(path, "t", time_unit="ms") | df.TimeBatch(10_000, hop=5000)


def one_message() -> None:
    message = {"id": "m", "t": 1711368000000, "x": 0.5, "y": 1.5, "z": 2.5}
    records = Records(Choice(time="t", key="id", values=["x", "y", "z"], time_unit="ms"))

    def by_hand() -> tuple[object, df.Frame]:
        return message["id"], df.Frame(np.array([message[name] for name in "xyz"]), message["t"])

    runs = by_hand, functools.partial(records.frame, message)
    micros = [min(timeit.repeat(run, number=10_000)) * 100 for run in runs]
    compare("One dict by hand, and with ToFrames", "µs", *micros)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--week", action="store_true", help="also 60 million rows: 9 GB of disk")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        path, out, rivals = write_csv(f"{folder}/t.csv", ROWS), f"{folder}/out", f"{folder}/r.pq"
        rival = str(Path(__file__).with_name("with_pandas.py"))
        runs = [(measured(rival, path, rivals), command(path, out)) for _ in range(args.rounds)]
        theirs, ours = np.median(runs, axis=0)
        windows = [pq.read_table(each)["data"] for each in (rivals, f"{out}/batches")]
        if (
            not windows[1].equals(windows[0][: len(windows[1])])
            or len(windows[1]) < ROWS // 500 - 1
        ):
            raise SystemExit("The contenders gave different windows.")
        compare("pandas, and the command with --in-order", "s", theirs[0], ours[0])
        compare("Their memory", "MB", theirs[1], ours[1])
        _, least = command(write_csv(f"{folder}/tenth.csv", ROWS // 10), out)
        compare("The command on a tenth of the rows, and on all", "MB", least, ours[1])
        if args.week:
            seconds, megabytes = command(write_csv(f"{folder}/week.csv", WEEK), out)
            compare(f"On a tenth, and on a week in {seconds:.0f} s", "MB", least, megabytes)
            seconds, most = command(write_csv(f"{folder}/week.csv", WEEK, stray=10**11), out)
            compare(f"And with a row from the future, in {seconds:.0f} s", "MB", megabytes, most)
        pq.write_table(pyarrow.csv.read_csv(path), typed := f"{folder}/t.parquet")
        times = best_of(args.rounds, lambda: pipeline(typed), lambda: pipeline(path))
        compare("ReadTable + TimeBatch on Parquet, and on CSV", "s", *times)
    one_message()


if __name__ == "__main__":
    main()
