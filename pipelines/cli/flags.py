"""Makes flags of declared parameters, and words their errors in terms of those flags."""

import argparse
import ast
import contextlib
import re
import shlex
from collections.abc import Iterable, Iterator
from typing import Any

from beam_dataflow.messages import NamesParameters, spelled
from beam_dataflow.parameters import (
    Millis,
    Number,
    OneOf,
    Parameter,
    Parameters,
    SoundMillis,
    Switch,
    Whole,
    declared,
)
from beam_dataflow.pipelines.errors import CommandError

#: Any other flag has its parameter's name.
_FLAGS = {"time": "time-column", "key": "key-column", "end_time": "end-column", "seq": "seq-column"}
#: The more special kinds come first.
_TYPES = {Millis: (int, "MS"), Whole: (int, "N"), SoundMillis: (float, "MS"), Number: (float, "X")}


def flag_of(name: str) -> str:
    return "--" + _FLAGS.get(name, name.replace("_", "-"))


def add_flags(
    group: Any, kind: type[Parameters], names: Iterable[str] = (), **special: dict[str, Any]
) -> None:
    """Adds a flag for these parameters, or for all. One that is not given is None.

    Args:
        special: For some of them, other options of ``add_argument``.
    """
    for name in names or declared(kind):
        options = _options(declared(kind)[name]) | special.get(name, {})
        group.add_argument(flag_of(name), dest=name, default=None, **options)


def given(args: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    """The arguments that the flags of these parameters give."""
    return {name: value for name in names if (value := getattr(args, name, None)) is not None}


def as_flag(name: str, value: str) -> str:
    """The command's ``Spelling``."""
    if value == "False":
        return flag_of(f"no_{name}")
    if value in ("", "True", "...", "[...]"):
        return flag_of(name)
    with contextlib.suppress(ValueError, SyntaxError):
        literal = ast.literal_eval(value)
        value = ",".join(literal) if isinstance(literal, list) else str(literal)
    return f"{flag_of(name)} {shlex.quote(value)}"


@contextlib.contextmanager
def failing_in_flags() -> Iterator[None]:
    try:
        yield
    except NamesParameters as error:
        raise CommandError(spelled(error.marked, as_flag)) from error


def _options(parameter: Parameter) -> dict[str, Any]:
    _, declaration, default, _ = parameter
    # A description has the names of other parameters as code.
    text = re.sub(
        r"``(\w+)``", lambda name: flag_of(name[1]), declaration.description.split("\n")[0]
    )
    options = {"help": text + (f" Default: {default}." if default else "")}
    if isinstance(declaration, Switch):
        return options | {"action": "store_true"}
    if isinstance(declaration, OneOf):
        return options | {"choices": declaration.choices}
    for kind, (convert, metavar) in _TYPES.items():
        if isinstance(declaration, kind):
            return options | {"type": convert, "metavar": metavar}
    return options
