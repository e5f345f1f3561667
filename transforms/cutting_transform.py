"""What ``TimeBatch`` and ``CountBatch`` share: all their steps."""

from typing import Any

import apache_beam as beam

from beam_dataflow.frames import Batch
from beam_dataflow.parameters import Parameters
from beam_dataflow.settings import Settings, settings_of
from beam_dataflow.transforms import coders  # noqa: F401 (registers them)
from beam_dataflow.transforms.encoding.keys import Keys
from beam_dataflow.transforms.steps.bounded import CutGroup
from beam_dataflow.transforms.steps.cut_stream import CutShard, CutStream
from beam_dataflow.transforms.steps.live import live_outputs
from beam_dataflow.transforms.steps.rejecting import RejectingTransform, split_outputs
from beam_dataflow.transforms.steps.shuffling import shuffle
from beam_dataflow.transforms.steps.sizes import within_size
from beam_dataflow.transforms.steps.upstream import tell_later_steps
from beam_dataflow.transforms.steps.windowing import WindowedParDo, into_windows


class CuttingTransform(RejectingTransform, Parameters):
    """Its parameters are attributes, which can be set until it is applied."""

    _is_applied = False

    def __post_init__(self) -> None:
        super().__init__()

    def settings(self) -> Settings:
        """Raises if its parameters do not work together."""
        return settings_of(self)

    def display_data(self) -> dict[str, Any]:
        shown = {name: value for name, value in self.arguments().items() if value is not None}
        return shown | {"pad_value": repr(shown["pad_value"])}

    def expand(self, frames: beam.PCollection) -> Any:
        # Step names are part of every savepoint: never change one.
        if not isinstance(frames, beam.PCollection):
            raise TypeError(f"Apply {type(self).__name__} to one PCollection of frames.")
        settings, keys = self._fix_settings(), Keys(frames.element_type)
        shuffled = shuffle([frames], [settings], keys, self._keeps_rejected, is_node=False)
        [waiting], keeps = shuffled.inputs, self._keeps_rejected
        batch_type = keys.element_type(Batch)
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
        settings, self._is_applied = self.settings(), True
        return settings

    def _allow_change(self, name: str) -> None:
        if self._is_applied:
            raise AttributeError(
                f"{name} cannot be set after the transform is applied. Set it before, or build "
                f"another {type(self).__name__}."
            )
