"""The thread of one connection. pika's log is silenced on it, and nowhere else.

pika writes five errors for each refused connection, and a warning for each answer of "not found". Our own
errors say the same in a line. With our logger at DEBUG, pika's come through.
"""

import logging
import threading

_PIKA_LOGGERS = (
    "pika.channel",
    "pika.connection",
    "pika.adapters.base_connection",
    "pika.adapters.utils.connection_workflow",
    "pika.adapters.utils.io_services_utils",
)


class IoThread(threading.Thread):
    pass


def _is_wanted(_: logging.LogRecord) -> bool:
    is_ours = isinstance(threading.current_thread(), IoThread)
    return not is_ours or logging.getLogger("rabbit_setup").isEnabledFor(logging.DEBUG)


for _name in _PIKA_LOGGERS:
    logging.getLogger(_name).addFilter(_is_wanted)
