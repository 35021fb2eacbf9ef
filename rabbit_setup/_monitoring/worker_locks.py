"""The workers that `scale` has started on this machine.

Each inherits a lock on a file, which the system releases when it ends. So it is counted before it consumes,
and a process id that is used again cannot mislead us.
"""

import json
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import IO

from rabbit_setup._model.errors import RabbitSetupError

if sys.platform == "win32":
    raise RabbitSetupError("scale needs Linux or macOS.")

import fcntl

SLOT_FORMAT = 1
_STARTING_SECONDS = 120


@contextmanager
def exclusively(folder: Path) -> Iterator[None]:
    """One run at a time counts and starts workers, whatever its queue: queues share budgets."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "scale.lock").open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


class Slots:
    """Those of one queue. Use it under `exclusively`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def running(self, consumers: int) -> int:
        """The queue's workers on every machine, those still starting here included."""
        taken = self._taken()
        # While one of ours is starting, the consumers cannot be told apart, so the others are remembered.
        remembered = [
            read_others(path) for path in taken if time.time() - path.stat().st_mtime < _STARTING_SECONDS
        ]
        return max(consumers, len(taken) + max(remembered, default=0))

    def start(
        self, command: Sequence[str], amount: int, running: int, log: IO[bytes]
    ) -> "list[subprocess.Popen[bytes]]":
        """Start workers that outlive this process."""
        taken = set(self._taken())
        note = json.dumps({"format": SLOT_FORMAT, "others": running - len(taken)})
        free = (path for number in count(1) if (path := self.folder / f"{number}.slot") not in taken)
        self.folder.mkdir(parents=True, exist_ok=True)
        processes = []
        for _ in range(amount):
            with next(free).open("w") as slot:
                fcntl.flock(slot, fcntl.LOCK_EX)
                print(note, file=slot, flush=True)
                processes.append(
                    subprocess.Popen(
                        command,
                        stdin=subprocess.DEVNULL,
                        stdout=log,
                        stderr=log,
                        pass_fds=[slot.fileno()],
                        start_new_session=True,
                    )
                )
        return processes

    def _taken(self) -> list[Path]:
        return [path for path in self.folder.glob("*.slot") if _is_locked(path)]


def read_others(slot: Path) -> int:
    """How many workers that are not ours there were when this one started."""
    try:
        return int(json.loads(slot.read_bytes())["others"])
    except (ValueError, TypeError, KeyError):
        return 0


def _is_locked(path: Path) -> bool:
    with path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
