"""A handler that fails, and a worker in the background."""

import threading
from concurrent.futures import Future
from contextlib import contextmanager


def raising(error, seen=None):
    def handle(message):
        if seen is not None:
            seen.append(message)
        raise error

    return handle


@contextmanager
def running(worker):
    """Run the worker on a thread, and stop it afterwards. Yields the future of `run`."""
    ended = Future()

    def run():
        try:
            ended.set_result(worker.run())
        except BaseException as error:
            ended.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    try:
        yield ended
    finally:
        worker.stop()
        ended.result(120)
