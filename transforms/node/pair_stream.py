"""The step of a ``FlowNode`` on unbounded input."""

from collections.abc import Iterator
from typing import Any

from beam_dataflow.streaming.nodes import Pairing
from beam_dataflow.transforms.node.calls import Call
from beam_dataflow.transforms.state.bindings import Binding
from beam_dataflow.transforms.state.node_cells import NODE_BAGS
from beam_dataflow.transforms.state.shard_log import SHARD_BAGS
from beam_dataflow.transforms.steps.stateful import Stateful


class PairStream(Call, Stateful, bags=NODE_BAGS):
    """Cuts the streams of a node's inputs, pairs their batches, and calls its function."""

    def _binding(self) -> Binding:
        return Binding(self._wiring.inputs, is_node=True)

    def _outputs(self, key: bytes, release: Pairing) -> Iterator[Any]:
        decoded = self._keys.decode(key)
        for outcome, settings in release.outcomes:
            yield from self._account(decoded, outcome, settings)
        yield from self._deliver(decoded, release.settlement, release.now)


class PairShard(PairStream, bags=NODE_BAGS, used=SHARD_BAGS):
    """The same with shards."""
