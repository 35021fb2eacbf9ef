"""The bindings whose removal leaves messages with nowhere to go."""

from collections.abc import Iterator
from itertools import islice

from rabbit_setup._kinds.binding import destination_of, source_of
from rabbit_setup._model.names import UNROUTABLE
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._routing.messages import RoutedMessage, examples
from rabbit_setup._routing.router import Router

_MAX_EXAMPLES = 100


def stranded_message(binding: Resource, before: Router, after: Router) -> RoutedMessage | None:
    """A message that the binding took to a queue, and that now finds none."""
    for message in _distinct_examples(binding, before):
        if _is_delivered(message, before) and not _is_delivered(message, after):
            return message
    return None


def queues_cut_off(binding: Resource, before: Router, after: Router) -> list[Key]:
    """Those that stay, and no longer get a message that the binding let through."""
    lost: set[Key] = set()
    for message in _distinct_examples(binding, before):
        lost |= set(before.reachable(message)) - set(after.reachable(message))
    return sorted(queue for queue in lost if queue in after.resources and queue.name != UNROUTABLE)


def _distinct_examples(binding: Resource, router: Router) -> list[RoutedMessage]:
    found = islice(_examples_through(binding, router), _MAX_EXAMPLES)
    return list({(each.routing_key, repr(each.headers)): each for each in found}.values())


def _is_delivered(message: RoutedMessage, router: Router) -> bool:
    return any(queue.name != UNROUTABLE for queue in router.reachable(message))


def _examples_through(binding: Resource, router: Router) -> Iterator[RoutedMessage]:
    """What passes a binding to an exchange depends on the bindings behind it too."""
    source = source_of(binding)
    own = examples(binding, router.type_of(source))
    yield from own
    exchanges, seen = [destination_of(binding)], {source, destination_of(binding)}
    for exchange in exchanges:
        for later in router.bindings_from(exchange):
            if destination_of(later) not in seen:
                seen.add(destination_of(later))
                exchanges.append(destination_of(later))
            for example in examples(later, router.type_of(exchange)):
                for first in own[:1]:
                    key = example.routing_key or first.routing_key
                    yield RoutedMessage(source, key, {**first.headers, **example.headers})
