"""Keeps a loaded model alive for as long as its pipeline is, in the process that built that.

Beam shares a model between the copies of a step only while one of them is alive, or while it is the
last model that was asked for. BundleBasedDirectRunner makes new copies for each bundle, so two
models in one pipeline would each be loaded again and again.
"""

import uuid
import weakref
from typing import Any

import apache_beam as beam


class _Slot:
    model: Any = None


_SLOTS: weakref.WeakValueDictionary[str, _Slot] = weakref.WeakValueDictionary()


class Pin:
    """It pickles as a name, and does nothing in another process."""

    def __init__(self, pipeline: beam.Pipeline) -> None:
        self._name = uuid.uuid4().hex
        _SLOTS[self._name] = slot = _Slot()
        vars(pipeline).setdefault("_beam_dataflow_models", []).append(slot)

    def hold(self, model: Any) -> Any:
        if slot := _SLOTS.get(self._name):
            slot.model = model
        return model
