"""Start other processes, and read what they write."""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "rabbit_setup"]


@contextmanager
def python(*arguments, **options):
    """A Python process that does not outlive the block."""
    with subprocess.Popen([sys.executable, *map(str, arguments)], text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def lines_of(path):
    """The whole lines of a file that another process is appending to."""
    return path.read_text().split("\n")[:-1] if path.exists() else []
