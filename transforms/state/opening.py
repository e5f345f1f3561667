"""Opens a live stream on the bags that hold its state, wherever those are."""

from collections.abc import Sequence

from beam_dataflow.cutting.outcomes import Outcome
from beam_dataflow.pairing.live import Node, Pairing, RuleSet
from beam_dataflow.pairing.matching import UNBATCHED, Inputs
from beam_dataflow.streaming.releasing import Release, Stream
from beam_dataflow.transforms.migrations.rules import PAST_RULES
from beam_dataflow.transforms.state.bags import Bag
from beam_dataflow.transforms.state.node_state import NODE_BAGS, node_stores
from beam_dataflow.transforms.state.shard_head import Head, encode_parameters
from beam_dataflow.transforms.state.stream_state import STREAM_BAGS, StreamStore


class Opener:
    """For the streams of one ``TimeBatch`` or ``CountBatch``, or of one node with its ``lag``."""

    def __init__(
        self, inputs: Inputs, is_node: bool, lag: int | None = 0, rule_set: RuleSet = RuleSet()
    ) -> None:
        self._lag = lag
        self.inputs, self._is_node, self._rule_set = inputs, is_node, rule_set
        #: As a shard's head names them.
        self.parameters = encode_parameters(inputs, lag)
        self.bag_names = NODE_BAGS if is_node else STREAM_BAGS
        self._rules = [rule_set.rule_for(settings) if settings else None for settings in inputs]

    def open(self, bags: Sequence[Bag]) -> Stream | Node:
        stream = self._rule_set.stream
        if not self._is_node and (rule := self._rules[0]):
            return stream(rule, StreamStore(bags))
        stores, waiting = node_stores(bags, len(self._rules))
        inputs = zip(self._rules, stores, strict=True)
        streams = [stream(rule, store) if rule else None for rule, store in inputs]
        return self._rule_set.node(streams, waiting, self._lag)

    def release_of(self, outcome: Outcome) -> Release | Pairing:
        """As one of its streams would give an outcome that has only rejections."""
        return Pairing(outcomes=[(outcome, UNBATCHED)]) if self._is_node else Release(outcome)

    def writer_of(self, head: Head) -> "Opener":
        """One with the rules and the parameters that wrote a shard's log."""
        rule_set = PAST_RULES.get(head.version, RuleSet())
        inputs, lag = head.writers(self.inputs)
        return Opener(inputs, self._is_node, lag, rule_set)
