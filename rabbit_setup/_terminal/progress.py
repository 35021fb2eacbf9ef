"""Progress on standard error: a bar on a terminal, and nothing elsewhere."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rabbit_setup._model.text import printable


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None]]:
    """Yields `report(label, done, total)`, for any thread. A total of 0 means that it is unknown."""
    if not sys.stderr.isatty():
        yield lambda *_: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = [TextColumn(text, markup=False) for text in ("{task.description}", "{task.fields[count]}")]
    bar = Progress(
        columns[0], BarColumn(), columns[1], TimeElapsedColumn(), console=Console(stderr=True), transient=True
    )
    lock = threading.Lock()

    def report(label: str, done: int, total: int) -> None:
        count = f"{done:,}/{total:,}" if total else ""
        with lock:
            if not bar.tasks or bar.tasks[0].description != printable(label):
                for task in bar.task_ids:
                    bar.remove_task(task)
                bar.add_task(printable(label), total=total or None, count=count)
                bar.start()
            bar.update(bar.task_ids[0], completed=done, count=count)

    try:
        yield report
    finally:
        if bar.live.is_started:
            bar.stop()
