"""The rival of ``benchmarks.long_tables``, as a script: ``python with_pandas.py CSV PARQUET``."""

import sys

import apache_beam  # noqa: F401 - Both contenders pay for this import.
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq


def main(source: str, target: str, window: int = 10_000, hop: int = 5000) -> None:
    table = pd.read_csv(source)
    times, values = table["t"].to_numpy(), np.ascontiguousarray(table[["x", "y", "z"]])
    starts = np.arange(times[0] // hop * hop, times[-1] + 1, hop)
    edges = times.searchsorted(np.c_[starts, starts + window]).tolist()
    data = [values[first:stop].ravel() for first, stop in edges]
    pq.write_table(pa.table({"start_time": starts, "data": data}), target)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2])
