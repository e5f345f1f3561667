"""Finds the chosen columns among a table's names."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from beam_dataflow.errors import TableError
from beam_dataflow.messages import named
from beam_dataflow.tables.choice import Choice, Word, folded
from beam_dataflow.tables.table_parameters import VALUES, ColumnName, listed

#: pandas writes its index as a column without a name, or with one like these.
_INDEX = re.compile(r"|unnamed: 0|__index_level_\d+__")


class ChosenColumns(NamedTuple):
    """The chosen columns, by their places in one table."""

    names: Sequence[str]
    time: list[int]
    end_time: list[int]
    key: list[int]
    seq: int | None
    #: By each tensor's name, or None for a single array: a list of columns, or one for a scalar.
    tensors: dict[Any, list[int] | int]
    #: By its name in a frame's meta.
    meta: dict[Any, int]
    #: The columns that are no default values, and so must have no numbers.
    left_out: Sequence[int] = ()
    #: The tensors that are one column of whole numbers.
    whole: frozenset[Any] = frozenset()

    @property
    def values(self) -> list[int]:
        return list(dict.fromkeys(at for each in self.tensors.values() for at in listed(each)))

    @property
    def value_names(self) -> list[str]:
        return [self.names[at] or str(at) for each in self.tensors.values() for at in listed(each)]

    @property
    def default_names(self) -> list[str]:
        return list(map(folded, self.value_names))

    @property
    def unread(self) -> list[int]:
        """The columns that nothing reads, apart from an index."""
        return sorted({*self.others, *self.nameless} - set(self.values))

    @property
    def others(self) -> list[int]:
        """The columns that could be default values."""
        return [at for at in self._spare if not _INDEX.fullmatch(folded(self.names[at]))]

    @property
    def nameless(self) -> list[int]:
        """Spare columns without a name, apart from a first one, which is an index."""
        return [at for at in self._spare if at and not self.names[at]]

    @property
    def _spare(self) -> list[int]:
        taken = {*self.time, *self.end_time, *self.key, self.seq, *self.meta.values()}
        return [at for at in range(len(self.names)) if at not in taken]

    def times(self, side: int) -> list[int]:
        """The columns of the starts, or for 1 those of the ends."""
        return self.end_time if side else self.time

    def text(self, *places: int) -> str:
        """Names columns in a message."""
        return " and ".join(repr(self.names[at] or at) for at in places)

    def fault(self, cell: Any, cause: object, *places: int) -> str:
        return f"{cell!r:.100} in the column {self.text(*places)} {cause}."


def find(choice: Choice, names: Sequence[str], remedy: str = "") -> ChosenColumns:
    """Finds what is asked for by name or number. Raises ``TableError`` unless it is there once."""

    def matches(wanted: ColumnName) -> list[int]:
        if not isinstance(wanted, str):
            return [wanted] if wanted < len(names) else []
        places = [at for at, name in enumerate(names) if folded(name) == folded(wanted)]
        if not places and isinstance(wanted, Word) and wanted.isdecimal():
            return matches(int(wanted))
        return [at for at in places if names[at] == wanted] or places

    def one(wanted: ColumnName) -> int:
        if not (places := matches(wanted)):
            raise TableError(
                f"The table has no column {wanted!r}. Its columns are {list(names)}.{remedy}"
            )
        if len(places) > 1:
            raise TableError(
                f"The table has more than one column {wanted!r}. Give its number, one of {places}."
            )
        return places[0]

    def several(wanted: Any) -> list[int]:
        is_list = isinstance(wanted, Word) and not matches(wanted)
        return list(map(one, (is_list and wanted.parts()) or listed(wanted)))

    time, end_time = several(choice.time), several(choice.end_time)
    key, seq = list(map(one, listed(choice.key))), None if choice.seq is None else one(choice.seq)
    meta = {each: one(each) for each in listed(choice.meta)}
    tensors: dict[Any, list[int] | int] = {
        name: several(each) if isinstance(each, list | tuple | Word) else one(each)
        for name, each in choice.tensors.items()
    }
    return ChosenColumns(names, time, end_time, key, seq, tensors, meta)


def with_default_values(
    found: ChosenColumns,
    first: ChosenColumns | None,
    is_numeric: Callable[[int], bool],
    number_in: Callable[[int], Any],
) -> ChosenColumns:
    """Takes all other columns of numbers, or with the names of ``first`` just what that took.

    ``number_in`` is for ``check_left_out``.
    """
    names, places = list(map(folded, found.names)), list(filter(is_numeric, found.others))
    if first:
        own = {name: at for at, name in enumerate(_counted(found.names))}
        theirs = _counted(first.names)
        same_values = sorted(names[at] for at in places) == sorted(first.default_names)
        if (same_values or own.keys() == set(theirs)) and all(
            theirs[at] in own for at in first.values
        ):
            places = [own[theirs[at]] for at in first.values]
    found = found._replace(tensors={None: places})
    found = found._replace(left_out=found.unread)
    check_left_out(found, number_in)
    if not places:
        raise TableError(
            f"The table has no other column of numbers among {list(found.names)}. Give "
            f'{VALUES}, with "a.b" for a nested field. If a file has a title, give '
            f"{named('skip_rows')}."
        )
    return found


def check_left_out(found: ChosenColumns, number_in: Callable[[int], Any]) -> None:
    """Refuses to lose numbers. ``number_in`` gives one of a column's, or None."""
    for at in found.left_out:
        if (number := number_in(at)) is not None:
            cause = "looks like text" if found.names[at] else "has no name"
            raise TableError(
                f"The column {found.text(at)} {cause}, but has numbers such as {number!r:.100}. "
                f"Give {VALUES} with it or without it, and {named('na_values')} for words that "
                "mean empty."
            )


def differing(own: Sequence[str], other: str, theirs: Sequence[str]) -> str:
    return (
        f"It has the columns {list(own)}, but {other} has {list(theirs)}. Give {VALUES}, so "
        "that one place holds one quantity."
    )


def _counted(names: Sequence[str]) -> list[tuple[str, int]]:
    """Each name, and how often it has come before."""
    counts: dict[str, int] = {}
    counted = []
    for name in map(folded, names):
        counts[name] = counts.get(name, -1) + 1
        counted.append((name, counts[name]))
    return counted
