"""What ``TimeBatch`` and ``CountBatch`` share: all their steps."""

import dataclasses
from typing import Any

import apache_beam as beam

from beam_dataflow.frames import Batch
from beam_dataflow.settings import Settings
from beam_dataflow.transforms import coders  # noqa: F401 (registers them)
from beam_dataflow.transforms.encoding.keys import Keys
from beam_dataflow.transforms.steps.bounded import CutGroup
from beam_dataflow.transforms.steps.live import live_outputs
from beam_dataflow.transforms.steps.rejecting import RejectingTransform, split_outputs
from beam_dataflow.transforms.steps.shuffling import shuffle
from beam_dataflow.transforms.steps.sizes import within_size
from beam_dataflow.transforms.steps.stateful import CutShard, CutStream
from beam_dataflow.transforms.steps.upstream import tell_later_steps
from beam_dataflow.transforms.steps.windowing import WindowedParDo, into_windows


class Parameter:
    """An attribute that is checked when it is set, and fixed once the transform is applied."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, transform: "CuttingTransform | None", owner: type) -> Any:
        return self if transform is None else getattr(transform._settings, self._name)

    def __set__(self, transform: "CuttingTransform", value: Any) -> None:
        if transform._applied:
            raise AttributeError(
                f"{self._name} cannot be set after the transform is applied. Set it before, or "
                f"build another {type(transform).__name__}."
            )
        transform._settings = dataclasses.replace(transform._settings, **{self._name: value})


class CuttingTransform(RejectingTransform):
    _parameters: tuple[str, ...]

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._settings, self._applied = settings, False

    def display_data(self) -> dict[str, Any]:
        shown = {
            name: value
            for name, value in self._settings.only(self._parameters).items()
            if value is not None
        }
        shown["pad_value"] = repr(shown["pad_value"])
        return shown

    def expand(self, frames: beam.PCollection) -> Any:
        # Step names are part of every savepoint: never change one.
        if not isinstance(frames, beam.PCollection):
            raise TypeError(f"Apply {type(self).__name__} to one PCollection of frames.")
        settings, keys = self._fix_settings(), Keys(frames.element_type)
        shuffled = shuffle([frames], [settings], keys, self._keeps_rejected, is_node=False)
        [waiting], keeps, batch_type = (
            shuffled.inputs,
            self._keeps_rejected,
            keys.element_type(Batch),
        )
        assert waiting is not None
        if shuffled.is_live:
            self._warn_of_late_frames([frames])
            cut = (CutShard if settings.num_shards else CutStream)(waiting, keys, keeps)
            batches, rejected = live_outputs(shuffled.frames, "Cut", cut, batch_type)
            batches, *too_large = within_size(batches, "Weigh", keeps)
        else:
            step = WindowedParDo(CutGroup(waiting, keys, keeps))
            batches, rejected = split_outputs(shuffled.frames, "Cut", step, batch_type)
            too_large = []
        tell_later_steps(batches, shuffled.output)
        batches = into_windows(batches, settings, "Window")
        return self._finish([frames], batches, [*shuffled.rejected, rejected, *too_large])

    def _fix_settings(self) -> Settings:
        self._check()
        self._applied = True
        return self._settings

    def _check(self) -> None:
        raise NotImplementedError
