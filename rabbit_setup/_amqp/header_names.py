"""Every header that we write. They are permanent: messages in live queues carry them."""

from rabbit_setup._model import names

TO = names.RESEND_TO_HEADER
"""Where `Q.resend` sends a copy: `retry.<i>` or `queue`. Anything else reaches the error queue."""
TO_ERROR_QUEUE = "error"

QUEUE = names.QUEUE_HEADER
"""The queue in which the message failed."""
FAILURES = names.FAILURES_HEADER
"""How often it had failed there when the copy was made."""
NOT_BEFORE = "rabbit-setup-not-before"
"""Milliseconds since 1970. A worker that gets the message sooner sends it to its step again."""

# The last failure that one of our workers saw.
EXCEPTION = "rabbit-setup-exception"
"""The class, with its module unless it is built in or ours: `TimeoutError`, `Park`, `app.BadImage`."""
EXCEPTION_TEXT = "rabbit-setup-exception-text"
TRACEBACK = "rabbit-setup-traceback"
FAILED_AT = "rabbit-setup-failed-at"
"""An AMQP timestamp."""

# What the original had, and a copy cannot keep in its usual place.
EXCHANGE = "rabbit-setup-exchange"
ROUTING_KEY = "rabbit-setup-routing-key"
"""Only on a copy that was published with another key."""
EXPIRATION = "rabbit-setup-expiration"
USER_ID = "rabbit-setup-user-id"
CC = "rabbit-setup-cc"
DEATHS = "rabbit-setup-deaths"
"""The `x-death` of a moved message. It is history, and never counted."""
STEP_EXCHANGE = "rabbit-setup-step-exchange"
"""During a move only: the `Q.retry.<i>` through which the message had come back."""
MOVED_EXPIRATION = "rabbit-setup-moved-expiration"
"""During a move only: the `expiration` that the last hop gives back."""
MOVED_PRIORITY = "rabbit-setup-moved-priority"
"""During a move only: the `priority`, by which a holding queue would reorder."""

DUE = names.DELAY_HEADER_PREFIX + "due"
"""Milliseconds since 1970. The chain ignores it; a spool and `migrate` count the rest of a delay from it."""

VERSION = "rabbit-setup-version"
"""The version of a typed message."""
