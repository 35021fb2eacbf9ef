"""A full queue that refuses messages which other queues take."""

from collections.abc import Iterator
from functools import cache

from rabbit_setup._lint.context import Context, named
from rabbit_setup._lint.registry import Finding, rule
from rabbit_setup._model.resource import Key
from rabbit_setup._model.text import quoted
from rabbit_setup._routing.matchers import MATCHERS
from rabbit_setup._routing.messages import examples
from rabbit_setup._routing.reach import exchanges_before, refuses_when_full


@rule("refuses-shared-messages", "warning")
def refuses_shared_messages(context: Context) -> Iterator[Finding]:
    """A queue with reject-publish nacks messages that other queues take, and those get each resend."""
    router = context.router

    @cache
    def sharing(exchange: Key) -> set[Key]:
        kind = router.type_of(exchange)
        bindings = router.bindings_from(exchange) if kind in MATCHERS else ()
        messages = {(m.routing_key, repr(m.headers)): m for b in bindings for m in examples(b, kind)}
        reached = (router.trace(message).queues for message in messages.values())
        return {queue for queues in reached if len(queues) > 1 for queue in queues}

    for queue in context.written("queue"):
        if not refuses_when_full(router.settings(queue.key)):
            continue
        for exchange in exchanges_before(router, queue.key):
            is_others = not context.find(exchange) and context.may_be_elsewhere(exchange)
            if is_others or queue.key in sharing(exchange):
                message = (
                    f"When the {named(queue)} is full, publishers to {quoted(exchange.name)} get a nack for "
                    "messages that other queues may take. Those get a copy of each resend."
                )
                cure = "Set overflow to drop-head, and add error_queue: true to keep what is dropped."
                yield Finding(queue, message, cure)
                break
