"""Checks and defaults that the publisher and the worker share."""

import logging
import math
import os
import socket
import sys
from pathlib import Path
from typing import TypedDict

from rabbit_setup._amqp.endpoint import File
from rabbit_setup._model.errors import UsageError

log = logging.getLogger("rabbit_setup")


class ConnectionOptions(TypedDict, total=False):
    timeout: float
    name: str | None
    ca_file: File | None
    cert_file: File | None
    key_file: File | None


def require_positive(**options: float | None) -> None:
    for name, value in options.items():
        if value is not None and not (isinstance(value, int | float) and 0 < value < math.inf):
            raise UsageError(f"{name} must be a number above 0, not {value!r}.")


def connection_name(name: str | None) -> str:
    """What the management page shows. The default leads an operator to the process."""
    return name or f"{Path(sys.argv[0]).name or 'python'} on {socket.gethostname()}, pid {os.getpid()}"
