"""Run the command as a user does."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "rabbit_setup"]


def rabbit_setup(*arguments, env=None, cwd=None, stdin="", timeout=400):
    """The finished process. It fails the test if a traceback was printed."""
    result = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        env=os.environ | (env or {}),
        cwd=cwd,
        input=stdin,
        capture_output=True,
        text=True,
        timeout=timeout,
        check=False,
    )
    assert "Traceback (most recent call last)" not in result.stderr, result.stderr
    return result
