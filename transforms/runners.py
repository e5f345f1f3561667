"""Where the steps depend on the runner and its options."""

import enum
import warnings
from collections.abc import Sequence

import apache_beam as beam
from apache_beam.options.pipeline_options import DebugOptions, DirectOptions, StandardOptions


class Engine(enum.Flag):
    FN_API = enum.auto()
    BUNDLE_BASED = enum.auto()
    PRISM = enum.auto()
    FLINK = enum.auto()


_ENGINES = {
    "FnApiRunner": Engine.FN_API,
    "BundleBasedDirectRunner": Engine.BUNDLE_BASED,
    "PrismRunner": Engine.PRISM,
    "FlinkRunner": Engine.FLINK,
    "PortableRunner": Engine.PRISM | Engine.FLINK,
    # DirectRunner falls back to one of the others, without a word, if Prism does not start.
    "SwitchingDirectRunner": Engine.PRISM | Engine.FN_API | Engine.BUNDLE_BASED,
}


def engines_of(runner: object) -> Engine:
    """The engines that a runner may turn out to be, of those that need special care."""
    return _ENGINES.get(type(runner).__name__, Engine(0))


def is_streaming(pcoll: beam.PCollection) -> bool:
    """Whether to use state and timers rather than a grouping."""
    if not pcoll.is_bounded:
        return True
    options = pcoll.pipeline.options
    several = options.view_as(DirectOptions).direct_num_workers != 1
    if several and Engine.FN_API in engines_of(pcoll.pipeline.runner):
        return False  # Each of its workers would fire every timer, and so emit every batch.
    return bool(options.view_as(StandardOptions).streaming)


def runs_in_memory(pipeline: beam.Pipeline) -> bool:
    """Whether it is certain that the runner is FnApiRunner, which holds a whole job's data."""
    return engines_of(pipeline.runner) == Engine.FN_API


def has_one_worker(pipeline: beam.Pipeline) -> bool:
    """Whether it is certain that there is nothing to spread a job over."""
    workers = pipeline.options.view_as(DirectOptions).direct_num_workers
    return runs_in_memory(pipeline) and workers == 1


def in_own_stage(pcoll: beam.PCollection) -> beam.PCollection:
    """FnApiRunner fuses stateful steps, and then gives the timers of all to one of them."""
    if pcoll.is_bounded and Engine.FN_API in engines_of(pcoll.pipeline.runner):
        return pcoll | "OwnStage" >> beam.transforms.util.ReshufflePerKey()
    return pcoll


def guard_state(inputs: Sequence[beam.PCollection]) -> None:
    """Heads off, or warns of, the known ways in which a runner breaks a stateful step."""
    pipeline = inputs[0].pipeline
    engines = engines_of(pipeline.runner)
    if engines == Engine.FN_API and not all(each.is_bounded for each in inputs):
        warnings.warn(
            "FnApiRunner does not follow an unbounded source's watermark, so many frames will be "
            "late. Use PrismRunner, Flink or Dataflow.",
            stacklevel=1,
        )
    if Engine.PRISM in engines:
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
