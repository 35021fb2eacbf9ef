"""What can go wrong over AMQP.

BrokerError
├── UnavailableError        the connection failed, closed or did not answer in time
│   └── LoginRefusedError
└── DeniedError             the broker said no, and the connection is still good
    ├── NoSuchObjectError
    ├── AccessRefusedError
    ├── LockedError         the queue is exclusive to another connection
    ├── NackedError         a queue did not take the message, usually because it is full
    ├── UnroutableError
    └── TooLargeError
"""

from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.text import printable


class UnavailableError(BrokerError):
    """The connection failed, closed or did not answer in time. What was in flight may have arrived."""


class LoginRefusedError(UnavailableError):
    """The user, the password or the vhost is wrong."""


class DeniedError(BrokerError):
    """The broker said no to one request or message."""


class NoSuchObjectError(DeniedError):
    pass


class AccessRefusedError(DeniedError):
    pass


class LockedError(DeniedError):
    pass


class NackedError(DeniedError):
    pass


class UnroutableError(DeniedError):
    pass


class TooLargeError(DeniedError):
    pass


_BY_REPLY_CODE = {403: AccessRefusedError, 404: NoSuchObjectError, 405: LockedError}


def denial(reply_code: int, reply_text: str) -> DeniedError:
    """The error for a channel that the broker closed."""
    kind = TooLargeError if "is larger than" in reply_text else _BY_REPLY_CODE.get(reply_code, DeniedError)
    return kind(f"The broker answered {reply_code} {printable(reply_text)}")
