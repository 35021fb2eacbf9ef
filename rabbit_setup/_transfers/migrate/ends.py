"""Make sure of who is at the two ends. A copied `cluster_name` gives two clusters one name."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rabbit_setup._amqp.errors import AccessRefusedError, DeniedError, LockedError, NoSuchObjectError
from rabbit_setup._amqp.requests import delete_queue, queue_counts, take_lock
from rabbit_setup._management.session import Session
from rabbit_setup._model.errors import BrokerError, RefusedError
from rabbit_setup._model.names import MOVE_PREFIX
from rabbit_setup._model.text import quoted
from rabbit_setup._routing.patterns import escape


def check_ends(old: Session, old_vhost: str, new: Session, new_vhost: str) -> None:
    """Connect to both, and refuse if they are one vhost, or if an AMQP address leads somewhere else."""
    try:
        old.amqp(old_vhost)
    except BrokerError as error:
        raise type(error)(str(error).replace("--amqp-url", "--from-amqp-url")) from None
    # A login that may only read is enough on the old side, and so is a vhost with no room for a queue.
    with suppress(DeniedError), _probe(old, old_vhost, "--from-amqp-url"):
        pass
    try:
        with _probe(new, new_vhost, "--amqp-url") as probe:
            if old_vhost == new_vhost and _has_queue(old, old_vhost, probe):
                raise RefusedError(
                    f"Both addresses lead to the vhost {quoted(new_vhost)} of one cluster, so each queue "
                    "would be moved to itself. Check --from, or name the old vhost with --from-vhost."
                )
    except AccessRefusedError:
        raise RefusedError(
            f"{quoted(new.cluster.login)} may not make the exchanges that lead into the new queues. "
            f"Add ^{escape(MOVE_PREFIX)} to its configure, write and read patterns."
        ) from None


@contextmanager
def _probe(session: Session, vhost: str, flag: str) -> Iterator[str]:
    """An exclusive queue, which goes with the process."""
    name = f"{MOVE_PREFIX}{secrets.token_hex(8)}.lock"
    take_lock(session.amqp(vhost), name)
    try:
        if not session.shows_queue(vhost, name):
            url = session.client.target.url
            raise RefusedError(
                f"The AMQP address leads to another cluster than {url}. Give the right {flag}."
            )
        yield name
    finally:
        delete_queue(session.amqp(vhost), name)


def _has_queue(session: Session, vhost: str, name: str) -> bool:
    try:
        queue_counts(session.amqp(vhost), name)
    except NoSuchObjectError:
        return False
    except AccessRefusedError:
        return session.shows_queue(vhost, name)
    except LockedError:
        pass
    return True
