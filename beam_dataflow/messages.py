"""Messages that name a parameter, which Python and the command spell in different ways.

``named`` marks the parameter in the text, so the mark survives being put into a longer message. An
error with such a text shows Python's spelling, and keeps the marked text for the command.
"""

from collections.abc import Callable

#: Takes a parameter's name, and a value as Python code or "".
Spelling = Callable[[str, str], str]

#: Unicode keeps this code point out of all text, for the use of programs.
_MARK = "\ufdd0"


def named(name: str, value: str = "") -> str:
    """A parameter, and perhaps the Python code of a value to give it."""
    return f"{_MARK}{name}={value}{_MARK}"


def as_argument(name: str, value: str) -> str:
    return f"{name}={value}" if value else name


def spelled(marked: str, spelling: Spelling = as_argument) -> str:
    parts = marked.split(_MARK)
    parts[1::2] = [spelling(*part.partition("=")[::2]) for part in parts[1::2]]
    return "".join(parts)


class NamesParameters(Exception):
    """An error whose message may have marks. ``marked`` is that message."""

    def __init__(self, marked: str) -> None:
        super().__init__(spelled(marked))
        self.marked = marked


class ParameterError(NamesParameters, ValueError):
    """A parameter's value is wrong, or does not fit another's."""


class ParameterTypeError(NamesParameters, TypeError):
    """A parameter's value has the wrong type, or is missing."""
