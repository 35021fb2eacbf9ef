"""Whether a queue that the user named holds dead letters, or work that has not failed."""

from collections.abc import Iterator

from rabbit_setup._errors.settle import SettleRequest
from rabbit_setup._errors.sources import ParkingQueue
from rabbit_setup._frameworks import FRAMEWORKS
from rabbit_setup._model.errors import RefusedError
from rabbit_setup._model.resource import Key
from rabbit_setup._model.text import quoted
from rabbit_setup._routing import deaths
from rabbit_setup._routing.messages import RoutedMessage
from rabbit_setup._routing.router import Router


def require_dead_letters(source: ParkingQueue, request: SettleRequest) -> None:
    if source.role == "dead-letter" and not request.any_queue and (doubt := _doubt_about(source)):
        raise RefusedError(
            f"Nothing was {request.action}ed: {source} may hold work that has not failed, since {doubt}. "
            "If you mean this queue, add --any-queue."
        )


def require_consent_to_look(source: ParkingQueue) -> None:
    if source.role == "dead-letter" and (doubt := _doubt_about(source)):
        raise RefusedError(
            f"{source} may hold work that has not failed, since {doubt}. A look marks messages as "
            "redelivered, which some consumers take for a failure. To accept that, add --work-queue. "
            "If failures end up there, name it under error_queue, or add --any-queue."
        )


def _doubt_about(source: ParkingQueue) -> str | None:
    """It reads no message to decide, since that would mark work as redelivered."""
    source.require_queue()
    if source.named_by:
        return None
    router, here = source.router, source.key
    onward = [end for end in _dead_letter_ends(router, here) if end != here]
    if onward and deaths.is_wait_queue(router, here):
        return f"its messages expire and go on to {quoted(onward[0].name)}"
    others = (key for key in router.resources if key[:3] == here[:3] and key != here)
    feeders = [queue for queue in others if here in _dead_letter_ends(router, queue)]
    if not feeders:
        # Some frameworks publish to their error queue themselves.
        is_put_aside = any(here.name.endswith(framework.unread_queue_suffixes) for framework in FRAMEWORKS)
        is_proven = not onward and (deaths.has_error_name(here) or is_put_aside)
        return None if is_proven else "nothing dead-letters into it"
    if all(deaths.is_wait_queue(router, queue) for queue in feeders) and not deaths.has_error_name(here):
        return f"{quoted(feeders[0].name)}, which dead-letters into it, has a TTL as a wait queue does"
    return None


def _dead_letter_ends(router: Router, queue: Key) -> Iterator[Key]:
    if deaths.DEAD_LETTER_EXCHANGE not in router.settings(queue):
        return
    by_name = RoutedMessage(queue.sibling("exchange", ""), queue.name)
    for message in (*deaths.arrivals(router, queue), by_name):
        if sent := deaths.dead_letter(router, queue, message, "rejected"):
            trace = router.trace(sent)
            yield from (*trace.queues, *trace.possible_queues)
