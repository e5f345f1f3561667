"""``FlowNode`` and ``FuncProcessPoint``: CANN DataFlow's calling style, as a Beam transform."""

from collections.abc import Callable, Sequence
from typing import Any

import apache_beam as beam

from beam_dataflow.times import is_int
from beam_dataflow.transforms.cutting_transform import CuttingTransform
from beam_dataflow.transforms.node.calls import Wiring
from beam_dataflow.transforms.node.steps import paired
from beam_dataflow.transforms.state.node_state import INDEX
from beam_dataflow.transforms.steps.rejecting import RejectingTransform

#: By the node's index: the function's index.
_Wires = dict[int, int]


class FuncProcessPoint:
    """The function that a ``FlowNode`` calls.

    Args:
        py_func: Takes one array for each input and returns one for each output, several in a
            tuple. If it has ``setup()`` or ``teardown()``, each worker calls that once.
        name: Shown in Beam's display data.
    """

    def __init__(self, py_func: Callable[..., Any], *, name: str | None = None) -> None:
        if not callable(py_func):
            raise TypeError(f"py_func must be callable, not {type(py_func).__name__}.")
        if isinstance(py_func, type) and hasattr(py_func, "setup"):
            raise TypeError(f"py_func is a class. Give an instance: {py_func.__name__}().")
        self.py_func = py_func
        self.name = name or getattr(py_func, "__name__", type(py_func).__name__)


class FlowNode(RejectingTransform):
    """Batches each input, pairs the batches, and calls a function on their data.

    Apply it to a PCollection of frames, or to a tuple of them. It gives a PCollection of
    ``(key, Batch)`` or, for several outputs or none, a tuple of them. A result has the flags of
    all inputs. Its ``mask`` is true where all are real, or is input 0's if their lengths differ.
    Its other fields are those of input 0's batch. Markers go round the function.

    If every input is cut by the clock, batches pair by stream and window, and a result is in that
    window. Otherwise they pair by stream and start time, and results are in the global window.

    A bad frame, a batch with no partner and an exception from the function fail the pipeline,
    unless ``with_exception_handling`` or ``with_error_handler`` is used.

    Args:
        input_num: How many inputs the node has, and arguments its function.
        output_num: How many outputs the node has, and results its function.
        name: The transform's label.
    """

    def __init__(self, input_num: int, output_num: int, name: str | None = None) -> None:
        super().__init__(name)
        self._input_num = _checked("input_num", input_num, range(1, INDEX + 1))
        self._output_num = _checked("output_num", output_num, range(INDEX + 1))
        self._point: FuncProcessPoint | None = None
        self._arguments: _Wires = {}
        self._results: _Wires = {}
        self._batching: dict[int, CuttingTransform] = {}

    def add_process_point(self, pp: FuncProcessPoint) -> None:
        """Sets the function. A node has one."""
        if not isinstance(pp, FuncProcessPoint):
            raise TypeError(f"pp must be a FuncProcessPoint, not {type(pp).__name__}.")
        if self._point is not None:
            raise ValueError("The node has a process point already. Give the next its own node.")
        self._point = pp

    def map_input(
        self,
        node_input_index: int,
        pp: FuncProcessPoint,
        pp_input_index: int,
        input_attrs: Sequence[CuttingTransform] | None = None,
    ) -> None:
        """Connects an input to an argument of the function, perhaps through one batching.

        That is a ``TimeBatch`` or a ``CountBatch``. Without any call, the inputs connect in order.
        """
        attrs = () if input_attrs is None else input_attrs
        if not isinstance(attrs, list | tuple) or not all(
            isinstance(a, CuttingTransform) for a in attrs
        ):
            raise TypeError(f"input_attrs must be a list like [TimeBatch(...)], not {attrs!r}.")
        if len(attrs) > 1:
            raise ValueError(f"input_attrs may have one TimeBatch or CountBatch, not {len(attrs)}.")
        self._arguments = self._with("input", self._arguments, node_input_index, pp, pp_input_index)
        if attrs:
            self._batching = self._batching | {int(node_input_index): attrs[0]}

    def map_output(
        self, node_output_index: int, pp: FuncProcessPoint, pp_output_index: int
    ) -> None:
        """Connects a result of the function to an output. Without any, they connect in order."""
        self._results = self._with("output", self._results, node_output_index, pp, pp_output_index)

    def display_data(self) -> dict[str, Any]:
        shown: dict[str, Any] = {"input_num": self._input_num, "output_num": self._output_num}
        if self._point:
            shown["function"] = self._point.name
        for input, batching in self._batching.items():
            shown |= {f"input{input}.{k}": v for k, v in batching.display_data().items()}
        return shown

    def expand(self, pcolls: Any) -> Any:
        sources = list(pcolls) if isinstance(pcolls, tuple | list) else [pcolls]
        if not all(isinstance(source, beam.PCollection) for source in sources):
            raise TypeError("Apply a FlowNode to a PCollection of frames, or to a tuple of them.")
        if len(sources) != self._input_num:
            raise ValueError(
                f"The node has input_num={self._input_num}, but is applied to {len(sources)}. "
                "Write (first, second) | node."
            )
        if (
            any(each._keeps_rejected for each in self._batching.values())
            and not self._keeps_rejected
        ):
            raise ValueError(
                "A TimeBatch in a node has no dead letters of its own. Call "
                "with_exception_handling() on the node, which then collects those of all inputs."
            )
        outputs, rejected = paired(self, sources, self._wiring())
        results = outputs[0] if len(outputs) == 1 else tuple(outputs)
        return self._finish(sources, results, rejected)

    def _with(self, side: str, wires: _Wires, outer: int, pp: Any, inner: int) -> _Wires:
        """Adds a wire to a new dict, since a copy of the node may share the old one."""
        if not isinstance(pp, FuncProcessPoint):
            raise TypeError(f"pp must be a FuncProcessPoint, not {type(pp).__name__}.")
        if pp is not self._point:
            raise ValueError("pp is not this node's. Call add_process_point(pp) first.")
        indices = range(self._input_num if side == "input" else self._output_num)
        outer = _checked(f"node_{side}_index", outer, indices)
        inner = _checked(f"pp_{side}_index", inner, indices)
        if outer in wires or inner in wires.values():
            taken = f"node_{side}_index {outer}" if outer in wires else f"pp_{side}_index {inner}"
            raise ValueError(f"{taken} is mapped already. Map each {side} once.")
        return wires | {outer: inner}

    def _wiring(self) -> Wiring:
        if self._point is None:
            raise ValueError("The node has no function. Call add_process_point(pp).")
        arguments = self._arguments or {n: n for n in range(self._input_num)}
        results = self._results or {n: n for n in range(self._output_num)}
        sides = ("input", arguments, self._input_num), ("output", results, self._output_num)
        for side, wires, count in sides:
            if missing := [n for n in range(count) if n not in wires]:
                raise ValueError(
                    f"The node's {side} {missing[0]} is not mapped. "
                    f"Call map_{side}({missing[0]}, pp, pp_{side}_index)."
                )
        batching = map(self._batching.get, range(self._input_num))
        return Wiring(
            self._point.py_func,
            [each._fix_settings() if each else None for each in batching],
            sorted(arguments, key=arguments.__getitem__),
            [results[n] for n in range(self._output_num)],
        )


def _checked(name: str, value: Any, allowed: range) -> int:
    if not is_int(value):
        raise TypeError(f"{name} must be an int, not {type(value).__name__} {value!r}.")
    if value not in allowed:
        wanted = f"from {allowed[0]} to {allowed[-1]}" if allowed else "left out: there are none"
        raise ValueError(f"{name} must be {wanted}, not {value}.")
    return int(value)
