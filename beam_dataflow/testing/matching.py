"""Says how one set of batches differs from another."""

import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from beam_dataflow.elements import key_and_frame, stream_text
from beam_dataflow.frames import Batch, Frame, flags_text, same_time
from beam_dataflow.values import same_value, to_numpy


def differences(
    expected: Iterable[Any], actual: Iterable[Any], rtol: float = 0, atol: float = 0
) -> list[str]:
    """One line for each batch that is missing, unexpected or different. Order does not matter."""
    faults = functools.partial(_faults, tolerance={"rtol": rtol, "atol": atol})
    unmatched: dict[str, list[Frame]] = {}
    for key, frame in map(key_and_frame, actual):
        unmatched.setdefault(stream_text(key), []).append(frame)

    missing = []
    for key, wanted in map(key_and_frame, expected):
        found = unmatched.get(stream_text(key), [])
        same = (
            n
            for n, got in enumerate(found)
            if _shares_a_time(wanted, got) and not any(faults(wanted, got))
        )
        if (index := next(same, None)) is None:
            missing.append((stream_text(key), wanted))
        else:
            del found[index]

    lines = []
    for stream, wanted in missing:
        found = unmatched.get(stream, [])
        near = [n for n, got in enumerate(found) if _shares_a_time(wanted, got)]
        if near:
            got = found.pop(min(near, key=lambda n: len(list(faults(wanted, found[n])))))
            span = f"[{wanted.start_time}, {wanted.end_time}) ms"
            lines.append(f"{stream}, batch {span}: {'; '.join(faults(wanted, got))}")
        else:
            lines.append(f"{stream}: missing {wanted!r}")
    return lines + [f"{s}: unexpected {got!r}" for s, found in unmatched.items() for got in found]


def _shares_a_time(wanted: Frame, got: Frame) -> bool:
    return same_time(wanted.start_time, got.start_time) or same_time(wanted.end_time, got.end_time)


def _faults(wanted: Frame, got: Frame, tolerance: dict[str, Any]) -> Iterator[str]:
    for name in ("start_time", "end_time"):
        if not same_time(getattr(wanted, name), getattr(got, name)):
            yield f"{name} is {getattr(got, name)}, expected {getattr(wanted, name)}"
    if wanted.flags != got.flags:
        yield f"flags are {flags_text(got.flags)}, expected {flags_text(wanted.flags)}"
    yield from _data_faults("data", wanted.data, got.data, tolerance)
    names = ["seq", "meta"]
    if isinstance(wanted, Batch) and len(wanted.spans):
        names += ["spans", "lengths", "metas", "mask"]
    for name in names:
        if not same_value(getattr(wanted, name), value := getattr(got, name, None)):
            yield f"{name} is {value!r}, expected {getattr(wanted, name)!r}"


def _data_faults(name: str, wanted: Any, got: Any, tolerance: dict[str, Any]) -> Iterator[str]:
    if Frame(wanted, 0) == Frame(got, 0):
        return
    if _form(wanted) != _form(got):
        yield f"{name} is {_form(got)}, expected {_form(wanted)}"
    elif isinstance(wanted, Mapping):
        for tensor in wanted:
            yield from _data_faults(f"{name}[{tensor!r}]", wanted[tensor], got[tensor], tolerance)
    else:
        wanted, got = to_numpy(wanted), to_numpy(got)
        differs = (wanted != got) & ((wanted == wanted) | (got == got))
        if wanted.dtype.kind in "fc":
            differs &= ~np.isclose(got, wanted, **tolerance)
            if not differs.any():
                return
        wrong = np.argwhere(differs) if differs.any() else np.argwhere(~differs)
        at = tuple(wrong[0].tolist())
        yield (
            f"{name} differs in {len(wrong)} of {got.size} values, "
            f"first at {list(at)}: {got[at]}, expected {wanted[at]}"
        )


def _form(data: Any) -> str:
    if data is None:
        return "None (a marker)"
    if isinstance(data, Mapping):
        return f"a dict of {sorted(data, key=repr)}"
    array = to_numpy(data)
    return f"{array.dtype} {array.shape}"
