"""Makes sure that Ctrl-C and SIGTERM stop a run."""

import _thread
import contextlib
import signal
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
#: Seconds that a run gets to clean up, before it is interrupted again.
PATIENCE = 15


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """Raises ``KeyboardInterrupt`` for either signal, and again on leaving.

    Runners wrap the first one in errors of their own. One that lands in a finalizer or in the
    decoder's callbacks would be ignored, and is sent again. So is one that a library has caught.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    #: When to interrupt again. The handler only sets it: starting a thread there could deadlock.
    again: float | None = None
    is_over = threading.Event()

    def interrupt(*_: object) -> None:
        nonlocal again
        again = time.monotonic() + PATIENCE
        raise KeyboardInterrupt

    def send_again(ignored: Any) -> None:
        nonlocal again
        if isinstance(ignored.exc_value, KeyboardInterrupt):
            again = time.monotonic()
        else:
            hook(ignored)

    def watch() -> None:
        while not is_over.wait(0.1):
            if again is not None and time.monotonic() >= again:
                _thread.interrupt_main()

    threading.Thread(target=watch, daemon=True).start()
    hook, sys.unraisablehook = sys.unraisablehook, send_again
    before = {number: signal.signal(number, interrupt) for number in _SIGNALS}
    try:
        yield
    finally:
        is_over.set()
        sys.unraisablehook = hook
        for number, handler in before.items():
            signal.signal(number, handler)
        if again is not None:
            raise KeyboardInterrupt
