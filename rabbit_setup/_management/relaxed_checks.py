"""Whether the broker lets a quorum queue be declared as classic. No list shows that setting."""

from rabbit_setup._kinds.queue import CLASSIC, QUEUE, TYPE_ARGUMENT, is_quorum
from rabbit_setup._kinds.settings import QUEUE_ARGUMENTS
from rabbit_setup._management.session import Session
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.snapshot import Snapshot


def has_relaxed_checks(session: Session, snapshot: Snapshot) -> bool:
    """Declare a quorum queue that exists as classic, which changes nothing. False if there is none."""
    from rabbit_setup._amqp.channel import Channel

    queues = (
        r
        for r in snapshot.resources.values()
        if is_quorum(r) and not r.is_absent and not QUEUE.is_brokers_own(r)
    )
    if (queue := next(queues, None)) is None:
        return False
    arguments = {
        name: value
        for name, value in queue["arguments"].items()
        if name in QUEUE_ARGUMENTS and CLASSIC in QUEUE_ARGUMENTS[name].argument_on
    }
    try:
        with Channel(session.amqp(queue.key.vhost)) as channel:
            channel.call("queue_declare", queue=queue.key.name, passive=True)
            channel.call(
                "queue_declare",
                queue=queue.key.name,
                durable=True,
                arguments={**arguments, TYPE_ARGUMENT: CLASSIC},
            )
    except BrokerError:
        return False
    return True
