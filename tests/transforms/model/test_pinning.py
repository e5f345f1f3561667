"""A process loads each model once. The engine is BundleBasedDirectRunner."""

import gc

import beam_dataflow as df
from beam_dataflow.testing import ShuffledTestStream
from beam_dataflow.transforms.model import pinning
from tests.engines import BUNDLE_BASED
from tests.streams import frame

LOADED = []


class Model:
    def __init__(self, name):
        self.name = name

    def setup(self):
        LOADED.append(self.name)

    def __call__(self, batches, *states):
        return (batches, *states) if states else batches


def test_each_of_several_models_is_loaded_once_and_is_let_go_with_its_pipeline():
    def run():
        frames = [frame(time, time + 1) for time in range(30)]
        with BUNDLE_BASED.pipeline(streaming=True) as p:
            batches = p | ShuffledTestStream(frames, disorder=0, bundle_size=2)
            for name, state in ("first", None), ("second", float), ("third", None):
                batches |= name >> df.RunModel(Model(name), state=state)
        return set(pinning._SLOTS)

    before = set(pinning._SLOTS)
    own = run() - before
    assert sorted(LOADED) == ["first", "second", "third"]
    gc.collect()
    assert len(own) == 3
    assert not own & set(pinning._SLOTS)
