"""Applies a step with state and timers, together with what its runner needs after it."""

from collections.abc import Sequence
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

from beam_dataflow.transforms.runners import may_be_prism
from beam_dataflow.transforms.steps.keeper_after import KeepAfter
from beam_dataflow.transforms.steps.rejecting import split_outputs
from beam_dataflow.transforms.steps.stateful import Stateful
from beam_dataflow.transforms.steps.windowing import WindowedParDo


class _ShardOptions(PipelineOptions):
    @classmethod
    def _add_argparse_args(cls, parser: Any) -> None:
        parser.add_argument(
            "--no_shard_limit",
            action="store_true",
            default=None,
            help="Let beam-dataflow's full shards grow, so that their job can be drained.",
        )


def live_outputs(
    parcels: beam.PCollection,
    label: str,
    step: Stateful,
    element_type: Any,
    tags: Sequence[str] = (),
) -> list[beam.PCollection]:
    """As ``split_outputs``."""
    step.holds_watermark = not may_be_prism(parcels.pipeline)
    step.limits_shards = not parcels.pipeline.options.view_as(_ShardOptions).no_shard_limit
    outputs = split_outputs(parcels, label, WindowedParDo(step), element_type, tags)
    if step.max_delay and not step.holds_watermark:
        outputs = (parcels, *outputs) | "Keep" >> KeepAfter(step.max_delay)
    return outputs
