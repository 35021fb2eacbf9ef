"""Keep a copy over AMQP 0-9-1 from stripping a message that was published over AMQP 1.0.

RabbitMQ 4 converts such a message as it delivers it, and marks it in no way. Only some give themselves away.
"""

from rabbit_setup._amqp import header_names
from rabbit_setup._amqp.connection import Connection
from rabbit_setup._amqp.errors import DeniedError
from rabbit_setup._amqp.messages import Delivery
from rabbit_setup._model.plan import ALTERS_MESSAGES, AMQP_1_LOSSES
from rabbit_setup._model.text import quoted
from rabbit_setup._model.version import Since

_ENCODED_BODY = "amqp-1.0"
_ANNOTATION = "x-opt-"
_WHOLE_SECTION = "x-amqp-1.0-"


class AlterationError(DeniedError):
    """The message is left as it is."""


def require_whole_copy(source: Connection, queue: str, delivery: Delivery) -> None:
    headers = delivery.headers
    if delivery.properties.type != _ENCODED_BODY and not any(n.startswith(_ANNOTATION) for n in headers):
        return
    # A copy of ours has nothing left to lose. RabbitMQ 3 keeps the sections in headers, which a copy has too.
    if header_names.EXCHANGE in headers or any(name.startswith(_WHOLE_SECTION) for name in headers):
        return
    if int(str(source.server_properties["version"]).partition(".")[0]) >= Since.NATIVE_AMQP_1.major:
        raise AlterationError(
            f"{quoted(queue)} holds a message that was published over AMQP 1.0. "
            f"{AMQP_1_LOSSES.capitalize()}. "
            f"Let its consumers take such messages first, or add --allow {ALTERS_MESSAGES}."
        )
