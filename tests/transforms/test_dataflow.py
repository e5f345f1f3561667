"""Pipelines translate to a Dataflow job. No job is ever sent."""

import json
from pathlib import Path

import apache_beam as beam
import numpy as np
import pytest
from apache_beam.coders import coders
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability.api import beam_runner_api_pb2
from apache_beam.runners.pipeline_context import PipelineContext

import beam_dataflow as df
from beam_dataflow.transforms.coders import FrameCoder
from tests.models import Digest, digest
from tests.nodes import node

GOLDEN = Path(__file__).parent / "golden"
FLAGS = [
    "--runner=DataflowRunner",
    "--no_auth",
    "--dry_run=True",
    "--dataflow_endpoint=http://localhost:1",
    "--project=example",
    "--region=europe-west4",
    "--job_name=example",
    "--sdk_location=container",
]


def decode(message: beam.io.PubsubMessage) -> tuple[str, df.Frame]:
    return message.attributes["stream"], df.Frame.from_bytes(message.data)


def translated(streaming, folder, **more):
    flags = [*FLAGS, f"--temp_location={folder}", *(["--streaming"] if streaming else [])]
    p = beam.Pipeline(options=PipelineOptions(flags))
    if streaming:
        read = beam.io.ReadFromPubSub("projects/example/topics/frames", with_attributes=True)
        frames = p | read | beam.Map(decode)
    else:
        frames = p | beam.Create([("s", df.Frame([1], 0))])
    batches, _ = frames | "Clock" >> df.TimeBatch(500, **more).with_exception_handling()
    batches | "Model" >> df.RunModel(digest, state=Digest, **more).with_exception_handling()
    frames | "Hop" >> df.TimeBatch(500, hop=100).with_exception_handling()
    frames | "Segments" >> df.TimeBatch(-1).with_exception_handling()
    pair = node(
        np.add, {"time_window": 500, **more}, {"time_window": 500}
    ).with_exception_handling()
    (frames, frames) | "Node" >> pair
    return p.run().job.proto_pipeline


def own_steps(proto):
    """The primitive steps inside the transforms above, by name."""
    return {
        step.unique_name: step
        for step in proto.components.transforms.values()
        if not step.subtransforms
        and step.unique_name.startswith(("Clock", "Hop", "Segments", "Node", "Model"))
    }


def leaves(coder):
    inner = coder._get_component_coders()
    return [leaf for each in inner for leaf in leaves(each)] if inner else [type(coder)]


@pytest.mark.parametrize("mode", ["bounded", "streaming"])
def test_the_job_has_the_pinned_step_and_state_names(mode, tmp_path, no_network):
    """Savepoints and job updates match on these. Shards change none."""
    for shards in (None, 4):
        names = {}
        for name, step in own_steps(
            translated(mode == "streaming", tmp_path, num_shards=shards)
        ).items():
            names[name] = []
            if step.spec.urn == "beam:transform:pardo:v1":
                payload = beam_runner_api_pb2.ParDoPayload.FromString(step.spec.payload)
                names[name] = sorted([*payload.state_specs, *payload.timer_family_specs])
        assert names == json.loads((GOLDEN / f"steps-{mode}.json").read_text())
    assert not no_network


@pytest.mark.parametrize("streaming", [False, True])
def test_no_run_or_batch_falls_back_to_pickle(streaming, tmp_path, no_network):
    proto = translated(streaming, tmp_path)
    context = PipelineContext(proto.components)
    found = set()
    for step in own_steps(proto).values():
        for tag, name in step.outputs.items():
            # A dead letter may hold any element, and a node's untagged output is never used.
            unused = tag == "None" and "Node/Call" in step.unique_name
            if tag != "rejected" and "MergeRejected" not in step.unique_name and not unused:
                coder_id = proto.components.pcollections[name].coder_id
                found |= set(leaves(context.coders[coder_id]))
    assert found == {coders.BytesCoder, coders.StrUtf8Coder, coders.VarIntCoder, FrameCoder}


def test_the_stateful_steps_of_a_chain_have_the_ids_and_inputs_that_flinks_savepoints_name():
    p = beam.Pipeline("FlinkRunner", PipelineOptions(["--streaming"]))
    seconds = p | beam.Impulse() | "Seconds" >> df.TimeBatch(1000)
    fives = seconds | "Fives" >> df.TimeBatch(5000, max_delay=1000)
    pairs = (fives, seconds) | "Node" >> node(np.add, {"time_window": 5000}, {"time_window": 5000})
    pairs | "Model" >> df.RunModel(digest, state=Digest, batch_size=2)
    components = p.to_runner_api().components
    found = {
        id: [components.pcollections[each].unique_name for each in step.inputs.values()]
        for id, step in components.transforms.items()
        if step.unique_name.endswith(("Cut/ParDo", "Call/ParDo", "Run/ParDo"))
    }
    assert found == json.loads((GOLDEN / "flink-ids.json").read_text())


def test_the_checks_of_tables_move_no_later_steps_number(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text(f"t,device,x\n0,{name},1\n")
    reading, numbers = {"time": "t", "time_unit": "s", "key": "device"}, []
    for source in (
        df.ReadTable(tmp_path, **reading),
        df.ReadTable(tmp_path / "a.csv", **reading).batched(df.TimeBatch(10)),
        beam.Impulse() | df.ToFrames(**reading),
    ):
        p = beam.Pipeline("FlinkRunner", PipelineOptions(["--streaming"]))
        p | source | "Live" >> df.TimeBatch(-1)
        [id] = [each for each in p.to_runner_api().components.transforms if "Live-Cut-" in each]
        numbers.append(int(id.rpartition("_")[2]))
    assert numbers == [22, 17, 11]  # As in 8c647c3.
