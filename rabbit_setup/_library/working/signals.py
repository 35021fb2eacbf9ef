"""SIGTERM and Ctrl-C."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def stopping_on_signals(stop: Callable[[], None]) -> Iterator[None]:
    """The first signal calls `stop`, and any handler that the program had. The second acts as usual."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT)}
    is_over = False

    def on_signal(number: int, frame: FrameType | None) -> None:
        before = previous[signal.Signals(number)]
        signal.signal(number, before)
        stop()
        if is_over:  # workers that shared a loop ended out of order, and a later one put this back
            signal.raise_signal(number)
        elif callable(before) and before is not signal.default_int_handler:
            before(number, frame)

    for number, before in previous.items():
        if before not in (None, signal.SIG_IGN):
            signal.signal(number, on_signal)
    try:
        yield
    finally:
        is_over = True
        for number, before in previous.items():
            if signal.getsignal(number) is on_signal:
                signal.signal(number, before)
