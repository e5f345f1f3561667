"""The voice detector's state in a live source's checkpoint."""

import numpy as np

from beam_dataflow.media.framers import State
from beam_dataflow.media.voice import CHUNK


def upgraded(position: int, state: State) -> tuple[int, State]:
    """In format 1, the position counted the samples before resampling."""
    if state.get("format") != 1:
        return position, state
    first, held = state["positions"].tolist()
    changed = {"format": np.array(2), "samples": state["samples"][: held * CHUNK]}
    return first + held * CHUNK, {**state, **changed}
