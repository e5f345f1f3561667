"""Where the steps depend on the runner and its options."""

import enum
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import (
    DebugOptions,
    DirectOptions,
    PipelineOptions,
    StandardOptions,
)
from apache_beam.portability import python_urns
from apache_beam.portability.api import beam_runner_api_pb2
from apache_beam.transforms.userstate import TimerSpec

from beam_dataflow.transforms.state.holds import enable_holds


class Engine(enum.Flag):
    FN_API = enum.auto()
    BUNDLE_BASED = enum.auto()
    PRISM = enum.auto()
    FLINK = enum.auto()
    DATAFLOW = enum.auto()


_ENGINES = {
    "FnApiRunner": Engine.FN_API,
    "BundleBasedDirectRunner": Engine.BUNDLE_BASED,
    "PrismRunner": Engine.PRISM,
    "FlinkRunner": Engine.FLINK,
    "DataflowRunner": Engine.DATAFLOW,
    "PortableRunner": Engine.PRISM | Engine.FLINK,
    # DirectRunner falls back to one of the others, without a word, if Prism does not start.
    "SwitchingDirectRunner": Engine.PRISM | Engine.FN_API | Engine.BUNDLE_BASED,
}
#: Only FnApiRunner runs its workers in these.
_FN_API_ENVIRONMENTS = (
    python_urns.EMBEDDED_PYTHON,
    python_urns.EMBEDDED_PYTHON_GRPC,
    python_urns.SUBPROCESS_SDK,
)


class _FlinkOptions(PipelineOptions):
    """Flink's job server declares these, but too late for a transform to set them."""

    @classmethod
    def _add_argparse_args(cls, parser: Any) -> None:
        parser.add_argument("--finish_bundle_before_checkpointing", nargs="?", const=True)
        parser.add_argument("--max_bundle_time_mills", type=int)


def engines_of(runner: object) -> Engine:
    """The engines that a runner may turn out to be, of those that need special care."""
    runner = getattr(runner, "_underlying_runner", runner)  # A notebook's InteractiveRunner.
    names = (each.__name__ for each in type(runner).__mro__)
    return next((_ENGINES[name] for name in names if name in _ENGINES), Engine(0))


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


def may_be_prism(pipeline: beam.Pipeline) -> bool:
    """False for a job endpoint, which may as well be Flink's and hold savepoints."""
    return engines_of(pipeline.runner) & (Engine.PRISM | Engine.FLINK) == Engine.PRISM


def is_streaming_dataflow(pcoll: beam.PCollection) -> bool:
    return Engine.DATAFLOW in engines_of(pcoll.pipeline.runner) and is_streaming(pcoll)


def has_one_worker(pipeline: beam.Pipeline) -> bool:
    """Whether it is certain that there is nothing to spread a job over."""
    workers = pipeline.options.view_as(DirectOptions).direct_num_workers
    return runs_in_memory(pipeline) and workers == 1


def in_own_stage(pcoll: beam.PCollection) -> beam.PCollection:
    """FnApiRunner fuses stateful steps, and then gives the timers of all to one of them."""
    if pcoll.is_bounded and Engine.FN_API in engines_of(pcoll.pipeline.runner):
        return pcoll | "OwnStage" >> beam.transforms.util.ReshufflePerKey()
    return pcoll


def guard_checkpoints(pcoll: beam.PCollection) -> None:
    """By default Flink can lose the output of a bundle that a checkpoint or a savepoint closes."""
    if Engine.FLINK in engines_of(pcoll.pipeline.runner) and is_streaming(pcoll):
        pcoll.pipeline.options.view_as(_FlinkOptions).finish_bundle_before_checkpointing = True


def guard_state(pipeline: beam.Pipeline) -> None:
    """Heads off the known ways in which a runner breaks a stateful step."""
    engines = engines_of(pipeline.runner)
    enable_holds(may_be_bundle_based=Engine.BUNDLE_BASED in engines)
    if Engine.PRISM in engines:
        # Prism splits a slow bundle, and miscounts if it has both timers and elements. Some
        # elements then run twice, at once, on the same state. Other runners ignore the name.
        pipeline.options.view_as(DebugOptions).add_experiment("prism_disable_sdf_split")
    flink = pipeline.options.view_as(_FlinkOptions)
    if Engine.FLINK in engines and flink.max_bundle_time_mills is None:
        # Flink passes the watermark on only between bundles, and a timer that is due opens the next
        # at once. With its default of a second, a timer is due after every bundle.
        flink.max_bundle_time_mills = 50


class GuardedTimerSpec(TimerSpec):
    """Refuses unbounded input on FnApiRunner.

    DirectRunner picks its engine only when the pipeline runs. That engine then translates each
    step for its own workers, which is the first moment at which it shows.
    """

    def to_runner_api(self, context: Any, *coders: Any) -> Any:
        environment = context.environments.get_proto_from_id(context.default_environment_id())
        pcolls = context.pcollections.get_id_to_proto_map().values()
        is_unbounded = beam_runner_api_pb2.IsBounded.UNBOUNDED in {p.is_bounded for p in pcolls}
        if is_unbounded and environment.urn in _FN_API_ENVIRONMENTS:
            # Beam would hide an error that is raised here. The engine names a requirement it lacks.
            context.add_requirement(
                "a runner that follows an unbounded source's watermark. FnApiRunner does not, and "
                "would drop most frames as late. DirectRunner falls back to it in a notebook, "
                "after Beam's own with_exception_handling(), and wherever Prism does not start. "
                "Name PrismRunner, FlinkRunner or DataflowRunner."
            )
        return super().to_runner_api(context, *coders)
