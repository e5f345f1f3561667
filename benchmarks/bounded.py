"""Whole pipelines on FnApiRunner: ``python -m benchmarks.bounded [JOB...]``."""

import argparse
import gc
import logging
import time

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

from benchmarks import jobs
from benchmarks.racing import race
from benchmarks.rivals import Build

JOBS = {"audio": jobs.AUDIO, "segments": jobs.SEGMENTS, "short": jobs.SHORT, "video": jobs.VIDEO}


def run(job: jobs.Job, build: Build, every_byte: bool = False) -> tuple[float, int]:
    """The time counts from building the pipeline to its end."""
    gc.collect()
    began = time.perf_counter()
    pipeline = beam.Pipeline(options=PipelineOptions(["--runner=FnApiRunner"]))
    _ = build(pipeline | job.source()) | beam.ParDo(jobs.Check(every_byte))
    result = pipeline.run()
    result.wait_until_finish()
    return time.perf_counter() - began, jobs.checksum(result)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(JOBS))
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    for name in args.jobs or JOBS:
        race(JOBS[name], run, live=False, rounds=args.rounds)


if __name__ == "__main__":
    main()
