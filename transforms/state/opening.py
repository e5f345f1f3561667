"""Opens a live stream on the bags that hold its state, wherever those are."""

from collections.abc import Sequence

from beam_dataflow.cutting.closing import rule_for
from beam_dataflow.pairing.live import Node
from beam_dataflow.pairing.matching import Inputs
from beam_dataflow.streaming.releasing import Stream
from beam_dataflow.transforms.state.bags import Bag
from beam_dataflow.transforms.state.node_state import NODE_BAGS, node_stores
from beam_dataflow.transforms.state.shard_head import encode_parameters
from beam_dataflow.transforms.state.stream_state import STREAM_BAGS, StreamStore


class Opener:
    """For the streams of one ``TimeBatch`` or ``CountBatch``, or of one node."""

    def __init__(self, inputs: Inputs, is_node: bool) -> None:
        self.inputs, self.is_node = inputs, is_node
        #: As a shard's head names them.
        self.parameters = encode_parameters(inputs)
        self.bag_names = NODE_BAGS if is_node else STREAM_BAGS
        self._rules = [rule_for(settings) if settings else None for settings in inputs]

    def open(self, bags: Sequence[Bag]) -> Stream | Node:
        if not self.is_node and (rule := self._rules[0]):
            return Stream(rule, StreamStore(bags))
        return Node(self._rules, *node_stores(bags, len(self._rules)))
