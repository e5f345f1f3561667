"""What the streaming steps need of a runner's options."""

import warnings

import apache_beam as beam
from apache_beam.options.pipeline_options import DebugOptions, StandardOptions

_MAY_BE_PRISM = ("SwitchingDirectRunner", "PrismRunner", "PortableRunner")


def is_streaming(pcoll: beam.PCollection) -> bool:
    """Whether to use state and timers rather than a grouping."""
    return not pcoll.is_bounded or bool(pcoll.pipeline.options.view_as(StandardOptions).streaming)


def guard_state(pipeline: beam.Pipeline) -> None:
    """Heads off the two known ways in which a runner silently corrupts a stateful step."""
    if type(pipeline.runner).__name__ in _MAY_BE_PRISM:
        # Prism splits a slow bundle, and miscounts if it has both timers and elements. Some
        # elements then run twice, at once, on the same state. Other runners ignore the name.
        pipeline.options.view_as(DebugOptions).add_experiment("prism_disable_sdf_split")

    flags = pipeline.options.get_all_options(retain_unknown_options=True)
    interval = str(flags.get("checkpointing_interval") or -1)
    finishes = str(flags.get("finish_bundle_before_checkpointing")).lower() == "true"
    if not interval.startswith("-") and not finishes:
        warnings.warn(
            "With --checkpointing_interval, Flink can silently lose the output of a bundle that "
            "a checkpoint closes. Add --finish_bundle_before_checkpointing.",
            stacklevel=1,
        )
