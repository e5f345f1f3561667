"""No library can keep a run from stopping. There is no engine."""

import contextlib
import signal
import time

import pytest

from beam_dataflow.pipelines.cli import interrupts


def test_an_interrupt_that_a_library_catches_is_sent_again(monkeypatch):
    monkeypatch.setattr(interrupts, "PATIENCE", 0.2)
    went_on = False
    with pytest.raises(KeyboardInterrupt), interrupts.interruptible():
        with contextlib.suppress(BaseException):
            signal.raise_signal(signal.SIGTERM)
        for _ in range(1000):
            time.sleep(0.01)
        went_on = True
    assert not went_on
