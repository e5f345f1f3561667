"""Warnings that are given once."""

import logging
import uuid
from typing import Any

_LOGGER = logging.getLogger(__name__)

#: What has been said in this process, and by which warner.
_SAID: set[tuple[int, str]] = set()
_MOST_REMEMBERED = 10_000


class Warner:
    """Its copies count as one, since a runner makes many copies of a step."""

    def __init__(self) -> None:
        self._name = uuid.uuid4().int

    def once(self, message: str, *arguments: Any) -> None:
        """Logs the message, unless it has done so with any arguments."""
        if self.is_new(message):
            _LOGGER.warning(message, *arguments)

    def is_new(self, message: str) -> bool:
        """True the first time that it is asked about a message."""
        if (self._name, message) in _SAID:
            return False
        if len(_SAID) >= _MOST_REMEMBERED:
            _SAID.clear()
        _SAID.add((self._name, message))
        return True
