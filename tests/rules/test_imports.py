"""Imports run one way: pipelines, then transforms, then the rules."""

import ast

import pytest

from tests.engines import ROOT

FACES = {"__init__.py", "testing.py"}


def imported_by(folder, pattern):
    names = set()
    for path in (ROOT / folder).glob(pattern):
        if folder != "beam_dataflow" or path.name not in FACES:
            for node in ast.walk(ast.parse(path.read_text())):
                if isinstance(node, ast.Import | ast.ImportFrom):
                    prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                    names |= {prefix + alias.name for alias in node.names}
    return names


@pytest.mark.parametrize(
    ("folder", "pattern", "forbidden"),
    [
        ("beam_dataflow", "*.py", ("apache_beam", "beam_dataflow.transforms")),
        ("beam_dataflow", "*.py", "beam_dataflow.pipelines"),
        ("transforms", "**/*.py", "beam_dataflow.pipelines"),
    ],
)
def test_a_layer_knows_nothing_of_those_above_it(folder, pattern, forbidden):
    names = imported_by(folder, pattern)
    assert "numpy" in names
    assert not [name for name in names if name.startswith(forbidden)]
