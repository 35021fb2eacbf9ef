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
from rabbit_setup._model.secret import redact

log = logging.getLogger("rabbit_setup")


def _mask_traceback(record: logging.LogRecord) -> bool:
    """An application's exception may quote a URL with its password. Formatters prefer `exc_text`."""
    if record.exc_info:
        record.exc_text = redact(logging.Formatter().formatException(record.exc_info))
    return True


log.addFilter(_mask_traceback)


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


def require_counts(**options: int | None) -> None:
    for name, value in options.items():
        if value is not None and not (isinstance(value, int) and value > 0):
            raise UsageError(f"{name} must be a whole number above 0, not {value!r}.")


def connection_name(name: str | None) -> str:
    """What the management page shows. The default leads an operator to the process."""
    return name or f"{Path(sys.argv[0]).name or 'python'} on {socket.gethostname()}, pid {os.getpid()}"
