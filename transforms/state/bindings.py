"""Binds the release rules of one transform to a stream's state, wherever that is kept."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from beam_dataflow.cutting.pairing import Inputs, shared_clock
from beam_dataflow.streaming.nodes import Node, WaitingRoom
from beam_dataflow.streaming.releasing import Store, Stream
from beam_dataflow.transforms.state.bags import Bag
from beam_dataflow.transforms.state.cells import STREAM_BAGS, Cells
from beam_dataflow.transforms.state.node_cells import NODE_BAGS, node_cells


class State(NamedTuple):
    """One stream's: a store for each input and, in a node, the waiting room."""

    stores: Sequence[Store]
    room: WaitingRoom | None


@dataclasses.dataclass(frozen=True)
class Binding:
    inputs: Inputs
    is_node: bool

    @property
    def bags(self) -> Sequence[str]:
        return NODE_BAGS if self.is_node else STREAM_BAGS

    def on_bags(self, bags: Sequence[Bag]) -> State:
        if self.is_node:
            return State(*node_cells(bags, len(self.inputs)))
        return State([Cells(bags)], None)

    def start(self, state: State) -> Stream | Node:
        if state.room:
            return Node(
                self.inputs, shared_clock(self.inputs) is not None, state.stores, state.room
            )
        assert self.inputs[0] is not None
        return Stream(self.inputs[0], state.stores[0])
