"""Builds nodes for tests."""

import beam_dataflow as df
from tests.streams import transform_of


def node(function, *inputs, outputs=1):
    """Each input is the parameters of its ``TimeBatch``, or None."""
    point = df.FuncProcessPoint(py_func=function)
    built = df.FlowNode(len(inputs), outputs)
    built.add_process_point(point)
    for index, settings in enumerate(inputs):
        built.map_input(index, point, index, [transform_of(**settings)] if settings else [])
    return built
