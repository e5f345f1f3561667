"""The memory that shards take between bundles. The engine is ``tests.worker``."""

import gc
import time
import tracemalloc
from unittest import mock

import numpy as np
import pytest

from beam_dataflow.transforms.state import shard_cache
from tests.streams import frame
from tests.worker import Worker


@pytest.fixture(autouse=True)
def cache(monkeypatch):
    monkeypatch.setattr(shard_cache, "CACHE", shard_cache.ShardCache())
    return shard_cache.CACHE


def test_it_keeps_to_its_cap_and_forgets_what_has_moved_away(cache, monkeypatch, caplog):
    def take(name):
        entry = cache.take(name, b"")
        return entry and entry.shard

    shards = [mock.Mock(memory=2**29) for _ in range(4)]
    for name in range(3):
        cache.put(name, b"", shards[name], None)
    assert list(map(take, (0, 1, 1))) == [None, shards[1], None]
    assert "Add workers" in caplog.text
    patient = mock.Mock(memory=0)
    cache.put("patient", b"", patient, None, more_seconds=600)
    later = time.monotonic() + 121
    monkeypatch.setattr(shard_cache, "time", mock.Mock(monotonic=lambda: later))
    cache.put(3, b"", shards[3], None)
    assert list(map(take, (2, 3, "patient"))) == [None, shards[3], patient]
    cache.put(4, b"", mock.Mock(memory=2**30 + 1), None)
    assert take(4) is None


def freed_with_the_cache():
    gc.collect()
    before, _ = tracemalloc.get_traced_memory()
    shard_cache.CACHE._entries.clear()
    gc.collect()
    return before - tracemalloc.get_traced_memory()[0]


SEGMENTS = {"time_window": -1, "num_shards": 1}
#: For each load: the inputs, and what is sent at each tick.
LOADS = {
    "tiny frames": ([SEGMENTS], lambda n: [(k, frame(n, n + 1, np.int8([1]))) for k in range(20)]),
    "sound": ([SEGMENTS], lambda n: [(k, frame(n, n + 1, np.zeros(160))) for k in range(5)]),
    "metas": ([SEGMENTS], lambda n: [(0, frame(n, n + 1, meta={"n": [n / 7] * 200}))]),
    "many streams": ([SEGMENTS], lambda n: [((n, k), frame(n, n + 1)) for k in range(5)]),
    "batches without partners": (
        [{"time_window": 10, "max_delay": 10**6, "num_shards": 1}, None],
        lambda n: [(0, frame(n, n + 1, np.zeros(500)))],
    ),
}


@pytest.mark.parametrize("ticks", [70, 110, 170])
@pytest.mark.parametrize("load", LOADS)
def test_it_knows_the_memory_that_python_allocated_for_it(cache, load, ticks):
    inputs, elements = LOADS[load]
    worker = Worker(*inputs) if inputs[1:] else Worker(**inputs[0])
    tracemalloc.start()
    try:
        for tick in range(ticks):
            worker.send(*elements(tick), input=len(inputs) - 1)
        assert 1 / 1.5 < freed_with_the_cache() / cache._memory < 1.5
    finally:
        tracemalloc.stop()


def test_a_shard_that_moves_between_processes_leaves_one_entry_and_a_warning(monkeypatch, caplog):
    processes = [shard_cache.ShardCache() for _ in range(2)]
    worker = Worker(**SEGMENTS)
    for tick in range(250):
        monkeypatch.setattr(shard_cache, "CACHE", processes[tick % 2])
        worker.send(("s", frame(tick, tick + 1)))
    assert [len(each._entries) for each in processes] == [1, 1]
    assert (worker.counts["shard_replays"], worker.counts["shard_catch_ups"]) == (1, 248)
    assert caplog.text.count("--load_balance_bundles") == len(processes)


def test_a_shard_that_stays_is_replayed_only_after_a_restore(caplog):
    worker = Worker(**SEGMENTS)
    for tick in range(250):
        if tick == 100:
            worker.restart(**SEGMENTS)
        worker.send(("s", frame(tick, tick + 1)))
    assert (worker.counts["shard_replays"], caplog.text) == (1, "")
