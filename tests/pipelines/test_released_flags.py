"""A command line that a release took still works. That release wrote the golden file."""

import argparse
import json
from pathlib import Path

import pytest

from beam_dataflow.pipelines import batch, transcribe

GOLDEN = Path(__file__).parent / "golden" / "flags-2.json"
COMMANDS = {"batch": batch, "transcribe": transcribe}


def flags_of(command):
    """In the form that the golden file keeps."""
    COMMANDS[command].add_arguments(parser := argparse.ArgumentParser(add_help=False))
    return {
        name: {
            "nargs": action.nargs,
            "required": action.required,
            "default": action.default,
            "choices": action.choices and list(action.choices),
        }
        for action in parser._actions
        for name in action.option_strings or [action.metavar]
    }


@pytest.mark.parametrize("command", COMMANDS)
def test_a_released_flag_keeps_its_name_default_and_choices(command):
    released, today = json.loads(GOLDEN.read_text())[command], flags_of(command)
    for name, then in released.items():
        now = today[name]
        assert (now["nargs"], now["default"]) == (then["nargs"], then["default"]), name
        if now["choices"]:
            assert then["choices"], name
            assert set(then["choices"]) <= set(now["choices"]), name
    assert all(released[name]["required"] for name, now in today.items() if now["required"])
