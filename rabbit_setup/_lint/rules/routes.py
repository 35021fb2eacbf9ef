"""Where published messages go."""

from collections.abc import Iterator

from rabbit_setup._frameworks import FRAMEWORKS, messenger
from rabbit_setup._frameworks.base import Framework
from rabbit_setup._kinds.exchange import ALTERNATE, BUILT_IN_EXCHANGES
from rabbit_setup._lint.context import Context, named
from rabbit_setup._lint.registry import Finding, rule
from rabbit_setup._model.names import UNROUTABLE
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._model.text import listed, quoted
from rabbit_setup._model.topology import matches_glob
from rabbit_setup._routing.messages import RoutedMessage, route_message


@rule("route-mismatch", "error", needs_every_file=True)
def route_mismatch(context: Context) -> Iterator[Finding]:
    """A message listed under `routes` does not reach exactly the queues that it should."""
    for vhost in context.written("vhost"):
        for index, route in enumerate(context.declared.setting(vhost.key, "routes", ())):
            message = route_message(vhost.key, route)
            expected = [vhost.key.sibling("queue", queue) for queue in route["reaches"]]
            if (fault := _mismatch(context, message, expected)) and vhost.origin:
                lead = f"A message to {quoted(route['exchange'])} with the key {quoted(message.routing_key)}"
                yield Finding(None, f"{lead} {fault[0]}.", fault[1], vhost.origin.at("routes", index))


def _mismatch(context: Context, message: RoutedMessage, expected: list[Key]) -> tuple[str, str] | None:
    """What happens instead, and the cure."""

    def is_elsewhere(key: Key) -> bool:
        # While a plan creates one team's part, the queues of the others may not exist yet.
        return key not in context.declared.resources and context.is_left_to_others(key)

    if not context.find(message.exchange) and not is_elsewhere(message.exchange):
        return "is refused: there is no such exchange", context.suggest(message.exchange, "Declare it.")
    trace = context.router.trace(message)
    reached = {*trace.queues, *trace.possible_queues}
    missed = [queue for queue in expected if queue not in reached and not is_elsewhere(queue)]
    is_partial = any(map(is_elsewhere, expected))
    extra = [
        queue
        for queue in sorted(set(trace.queues) - set(expected))
        if queue in context.declared.resources and not (is_partial and queue.name == UNROUTABLE)
    ]
    faults = [
        f"{verb} {listed(quoted(queue.name) for queue in queues)}"
        for verb, queues in (("does not reach", missed), ("reaches" if missed else "also reaches", extra))
        if queues
    ]
    cure = "Correct the bindings or this expectation; `rabbit-setup route` shows the path."
    if missed and missed[0] not in context.resources:
        cure = context.suggest(missed[0], f"Declare the queue {quoted(missed[0].name)}.")
    return (", but ".join(faults), cure) if faults else None


@rule("broken-alternate-exchange", "warning", needs_every_file=True)
def broken_alternate_exchange(context: Context) -> Iterator[Finding]:
    """An alternate exchange is missing or routes nowhere."""
    for exchange in context.written("exchange"):
        alternate = context.router.alternate(exchange.key)
        if alternate is None or (not context.find(alternate) and context.may_be_elsewhere(alternate)):
            continue
        if not context.find(alternate):
            fault, cure = (
                "is not declared",
                context.suggest(alternate, "Declare it, or use unroutable: true.", but=exchange.key),
            )
        elif not context.router.leads_to_a_queue(alternate):
            fault, cure = "leads to no queue", "Bind a queue to it, or use unroutable: true."
        else:
            continue
        message = (
            f"The {named(exchange)} drops what it cannot route: "
            f"its alternate exchange {quoted(alternate.name)} {fault}."
        )
        is_own_key = context.declared.setting(exchange.key, "alternate_exchange") is not None
        yield Finding(
            exchange, message, cure, ("alternate_exchange",) if is_own_key else ("arguments", ALTERNATE)
        )


@rule("drops-unroutable", "warning", needs_every_file=True)
def drops_unroutable(context: Context) -> Iterator[Finding]:
    """An exchange drops, without a word, the messages that no binding matches."""
    # Messenger binds a delay queue before each publish to it.
    exempt = {*context.dead_letter_exchanges.values(), *messenger.delay_exchanges(context.resources)}
    dropping = [e for e in context.written("exchange") if e.key not in exempt and _can_drop(context, e)]
    broadcasts = _broadcasts_by_vhost(context, FRAMEWORKS)
    meant_to_drop = [glob for framework in FRAMEWORKS for glob in framework.broadcast_exchanges]
    for exchange in dropping:
        if not any(matches_glob(glob, exchange.key.name) for glob in meant_to_drop):
            message = (
                f"The {named(exchange)} drops a message that no binding matches, such as one with a typo."
            )
            value = "true"
            if globs := broadcasts.get(exchange.key.vhost_key):
                value = f"{{except: [{', '.join(map(quoted, globs))}]}}"
            yield Finding(
                exchange, message, f"Add unroutable: {value} to the vhost, or set alternate_exchange."
            )


def _broadcasts_by_vhost(context: Context, frameworks: list[Framework]) -> dict[Key, list[str]]:
    """Globs for the broadcast exchanges of the frameworks that are in use there."""
    found: dict[Key, list[str]] = {}
    for framework in frameworks:
        vhosts = {
            resource.key.vhost_key
            for glob in framework.telltale_names
            for resource in context.written("queue", "exchange")
            if matches_glob(glob, resource.key.name)
        }
        for vhost in vhosts:
            found.setdefault(vhost, []).extend(framework.broadcast_exchanges)
    return found


def _can_drop(context: Context, exchange: Resource) -> bool:
    key, router = exchange.key, context.router
    if exchange["type"] not in ("direct", "topic", "headers") or key.name in BUILT_IN_EXCHANGES:
        return False
    # An alternate exchange keeps what matches nothing. An exchange bound to another is meant to filter.
    if router.alternate(key) or router.bindings_to(key):
        return False
    unroutable = context.declared.setting(key.vhost_key, UNROUTABLE)
    if isinstance(unroutable, dict) and any(
        matches_glob(glob, key.name) for glob in unroutable.get("except", ())
    ):
        return False
    return not (
        exchange["type"] == "topic" and any(b["routing_key"] == "#" for b in router.bindings_from(key))
    )
