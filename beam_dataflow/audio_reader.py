"""Dead letters of the first release name ``AudioError`` by this module's path."""

from beam_dataflow.errors import AudioError

__all__ = ["AudioError"]
