"""Stored dead letters name ``AudioError`` by this module's path: keep it."""

from beam_dataflow.errors import AudioError

__all__ = ["AudioError"]
