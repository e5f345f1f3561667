"""Reads tables for tests, by default on FnApiRunner."""

import tempfile

import beam_dataflow as df
from tests.engines import FN_API, Sink


def outputs(transform, engine=FN_API):
    """The results and the dead letters of a source."""
    with tempfile.TemporaryDirectory() as folder:
        good, bad = Sink(f"{folder}/good"), Sink(f"{folder}/bad")
        with engine.pipeline() as p:
            results, rejected = p | transform.with_exception_handling()
            results | "Good" >> good.write()
            rejected | "Bad" >> bad.write()
        return good.elements(), bad.elements()


def read(inputs="t.csv", time="time", engine=FN_API, **options):
    """The frames and the dead letters, sorted."""
    good, bad = outputs(df.ReadTable(inputs, time, **options), engine)
    frames = [(key, frame) for key, block in good for frame in block]
    letters = [(element, message) for element, (_, message, _) in bad]
    return sorted(frames, key=lambda each: (each[0], each[1].seq)), sorted(letters, key=str)


def warnings_in(caplog):
    return [each.getMessage() for each in caplog.records if each.name.startswith("beam_dataflow")]
