"""How a parameter is declared: once, as a field of a dataclass, with its range and description.

    hop: Annotated[int | None, Millis("Start a window this often.", least=1)] = None

The signature, the check, the docstring and the command's flag all come from that field.
"""

import dataclasses
import enum
import functools
import inspect
import math
import numbers
import textwrap
import typing
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from beam_dataflow.messages import ParameterError, ParameterTypeError, named
from beam_dataflow.times import END_OF_TIME, MS, is_int, plain_duration

#: The longest duration.
LONGEST = END_OF_TIME // MS // 2

C = TypeVar("C", bound=type)


def wrong_type(name: str, wanted: str, value: Any) -> ParameterTypeError:
    kind = type(value).__name__
    return ParameterTypeError(f"{named(name)} must be {wanted}, not {kind} {value!r}.")


def wrong_value(name: str, wanted: str, value: Any) -> ParameterError:
    return ParameterError(f"{named(name)} must be {wanted}, not {value!r}.")


@dataclasses.dataclass(frozen=True)
class Declaration:
    """It takes any value. A subclass has a range."""

    #: What follows a line break is only for Python, and the command's help leaves it out.
    description: str = ""

    def checked(self, name: str, value: Any) -> Any:
        """Returns the value as it is to be kept, or raises."""
        return value


@dataclasses.dataclass(frozen=True, kw_only=True)
class CheckedBy(Declaration):
    check: Callable[[str, Any], Any]

    def checked(self, name: str, value: Any) -> Any:
        return self.check(name, value)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Whole(Declaration):
    least: int = 1
    most: float = LONGEST
    #: For a message, where "at least" would mislead.
    wanted: str = ""

    def checked(self, name: str, value: Any) -> int:
        if not is_int(value):
            raise wrong_type(name, "an int", value)
        if value < self.least:
            raise wrong_value(name, self.wanted or _from(self.least), int(value))
        if value > self.most:
            raise wrong_value(name, f"at most {self.most}", int(value))
        return int(value)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Millis(Whole):
    """Whole milliseconds, or a timedelta."""

    least: int = 0

    def checked(self, name: str, value: Any) -> int:
        return super().checked(name, plain_duration(name, value))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Number(Declaration):
    #: Without it, any number above 0.
    least: float | None = None
    most: float = math.inf

    def checked(self, name: str, value: Any) -> float:
        if isinstance(value, bool) or not isinstance(value, numbers.Real):
            raise wrong_type(name, "a number", value)
        number = float(value)
        if not (number > 0 if self.least is None else number >= self.least):
            wanted = "more than 0" if self.least is None else _from(self.least)
            raise wrong_value(name, wanted, _plain(value))
        if number > self.most:
            raise wrong_value(name, f"at most {self.most}", _plain(value))
        return number


@dataclasses.dataclass(frozen=True, kw_only=True)
class SoundMillis(Number):
    """Milliseconds with a fraction, or a timedelta, up to an hour."""

    most: float = 3_600_000
    rounds: bool = False

    def checked(self, name: str, value: Any) -> float:
        number = super().checked(name, plain_duration(name, value))
        return round(number) if self.rounds else number


class Switch(Declaration):
    def checked(self, name: str, value: Any) -> bool:
        if not isinstance(value, bool | np.bool_):
            raise wrong_type(name, "True or False", value)
        return bool(value)


class Text(Declaration):
    def checked(self, name: str, value: Any) -> str:
        if not isinstance(value, str):
            raise wrong_type(name, "a str", value)
        return value


@dataclasses.dataclass(frozen=True, kw_only=True)
class OneOf(Declaration):
    choices: tuple[str, ...]

    def checked(self, name: str, value: Any) -> str:
        wanted = " or ".join(f'"{choice}"' for choice in self.choices)
        if not isinstance(value, str):
            raise wrong_type(name, wanted, value)
        if value not in self.choices:
            raise wrong_value(name, wanted, str(value))
        return str(value)


class Filler(Declaration):
    """A value to pad with, or a dict of those by tensor."""

    def checked(self, name: str, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {tensor: self._single(name, each) for tensor, each in value.items()}
        return self._single(name, value)

    def _single(self, name: str, value: Any) -> Any:
        if not isinstance(value := _plain(value), numbers.Complex | str | bytes):
            raise wrong_type(name, "a number, bool or string, or a dict of those", value)
        return value


class Flags(Declaration):
    def checked(self, name: str, value: Any) -> int:
        if not is_int(value) or not 0 <= value <= 3:
            raise wrong_value(name, "FlowFlag.SEG, FlowFlag.EOS, both or 0", value)
        return int(value)


def _from(least: float) -> str:
    return f"at least {least}" if least else "0 or more"


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


class Parameter(NamedTuple):
    hint: Any
    declaration: Declaration
    default: Any
    may_be_none: bool


def declared(kind: type) -> dict[str, Parameter]:
    """The parameters of a dataclass by name, in the order of its signature."""
    return _declared(kind)


@functools.cache
def _declared(kind: Any) -> dict[str, Parameter]:
    parameters = {}
    for field in sorted(dataclasses.fields(kind), key=lambda field: field.kw_only is True):
        hint, declaration = typing.get_args(field.type)
        may_be_none = field.default is None or type(None) in typing.get_args(hint)
        parameters[field.name] = Parameter(hint, declaration, field.default, may_be_none)
    return parameters


class Parameters:
    """The base of such dataclasses. It checks each value as it is set, and lets none change."""

    def __setattr__(self, name: str, value: Any) -> None:
        if name in declared(type(self)):
            if name in vars(self):
                self._allow_change(name)
            value = self.checked(name, value)
        super().__setattr__(name, value)

    @classmethod
    def checked(cls, name: str, value: Any) -> Any:
        parameter = declared(cls)[name]
        if value is None and parameter.may_be_none:
            return None
        return parameter.declaration.checked(name, value)

    def arguments(self, names: Iterable[str] | None = None) -> dict[str, Any]:
        """The values of these parameters, or of all."""
        names = declared(type(self)) if names is None else names
        return {name: getattr(self, name) for name in names}

    def _allow_change(self, name: str) -> None:
        raise AttributeError(f"{name} cannot be changed. Build another {type(self).__name__}.")


def documented(kind: C) -> C:
    """Moves a public dataclass's descriptions from its signature to the end of its docstring."""
    vars(kind)["__init__"].__annotations__ = {n: each.hint for n, each in declared(kind).items()}
    texts = {name: each.declaration.description for name, each in declared(kind).items()}
    return _with_entries(kind, "\n\nArgs:", texts)


def also_documenting(source: type[Parameters], names: Iterable[str]) -> Callable[[C], C]:
    """For a class with a signature of its own, in which these parameters are None if not given.

    Its docstring must end with its other arguments.
    """
    texts = {}
    for name in names:
        _, declaration, default, _ = declared(source)[name]
        shown = default.name if isinstance(default, enum.Flag) else default
        texts[name] = declaration.description + (f" By default {shown}." * (default is not None))
    return lambda kind: _with_entries(kind, "", texts)


def _with_entries(kind: C, heading: str, texts: dict[str, str]) -> C:
    wrapper = textwrap.TextWrapper(96, " " * 4, " " * 8, break_on_hyphens=False)
    entries = [wrapper.fill(f"{name}: {text}") for name, text in texts.items()]
    kind.__doc__ = "\n".join([inspect.cleandoc(kind.__doc__ or "") + heading, *entries])
    return kind
