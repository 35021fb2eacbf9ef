"""What the rules of an audit look at."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import cast

from rabbit_setup._audit.activity import Activity
from rabbit_setup._frameworks import FRAMEWORKS
from rabbit_setup._lint.context import Context
from rabbit_setup._lint.registry import Check, Finding, rule
from rabbit_setup._model.clients import Client, Consumer
from rabbit_setup._model.diagnostic import Severity
from rabbit_setup._model.names import MOVE_PREFIX
from rabbit_setup._model.resource import Key
from rabbit_setup._model.topology import Declared
from rabbit_setup._model.version import Version
from rabbit_setup._routing import deaths


class AuditContext(Context):
    """`declared` is the broker's export."""

    def __init__(self, declared: Declared, version: Version, activity: Activity) -> None:
        super().__init__(declared, version)
        self.activity = activity

    def consumers(self) -> Iterator[tuple[Key, Consumer]]:
        """Without those of exclusive and server-named queues, which hold replies and the like."""
        for vhost, clients in self.activity.clients.items():
            for name, consumer in clients.subscriptions:
                if (queue := vhost.sibling("queue", name)) in self.resources:
                    yield queue, consumer

    def counts_every_publish(self, key: Key) -> bool:
        """In its vhost. Some protocols are not counted."""
        clients = self.activity.clients.get(key.vhost_key)
        return self.activity.traffic is not None and not (clients and clients.why_uncounted)

    def needs_no_consumer(self, queue: Key) -> bool:
        is_put_aside = any(queue.name.endswith(framework.unread_queue_suffixes) for framework in FRAMEWORKS)
        return is_put_aside or deaths.has_error_name(queue) or self.keeps_messages(queue)

    def keeps_messages(self, queue: Key) -> bool:
        """Whether the topology shows that it is for messages that failed, matched no binding, or wait."""
        if queue not in self.resources:
            return queue.name.startswith(MOVE_PREFIX)
        if self.resources[queue].generated_by or queue in self.error_queues:
            return True
        if queue not in self._work_queues and deaths.is_wait_queue(self.router, queue):
            return True
        return any(
            queue.sibling("exchange", b["source"]) in self.alternates for b in self.router.bindings_to(queue)
        )

    @cached_property
    def alternates(self) -> set[Key | None]:
        return {self.router.alternate(exchange.key) for exchange in self.every("exchange")}

    @cached_property
    def _work_queues(self) -> set[Key]:
        """Those that have an error queue. With a TTL, one looks like a wait queue."""
        return set(self.declared.ladders).union(*self.error_queues.values())


AuditCheck = Callable[[AuditContext], Iterable[Finding]]


def audit_rule(id: str, severity: Severity) -> Callable[[AuditCheck], Check]:
    """docs/reference/audit.md needs a row for it, and `report.py` a place in its order."""
    return lambda check: rule(id, severity, needs_broker=True)(cast(Check, check))


def about(keys: Key | Iterable[Key], evidence: str, cure: str, severity: Severity | None = None) -> Finding:
    """A finding about objects that an export may lack."""
    return Finding(
        None, evidence, cure, severity=severity, also=(keys,) if isinstance(keys, Key) else (*keys,)
    )


def connection_key(vhost: Key, client: Client) -> Key:
    return vhost.sibling("connection", client.name or client.address)
