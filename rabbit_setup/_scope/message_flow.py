"""How an object with a name of the team's own can take, inject, block or refuse another team's messages."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple
from urllib.parse import unquote

from rabbit_setup._files.allowance import address_of, allows
from rabbit_setup._generated.ladder import has_routing_name
from rabbit_setup._kinds.binding import destination_of, source_of
from rabbit_setup._kinds.exchange import ALTERNATE, BUILT_IN_TYPES, DELAYED_MESSAGE, JMS_TOPIC, RECENT_HISTORY
from rabbit_setup._kinds.links import End, link_ends, link_places, link_uris
from rabbit_setup._kinds.parameter import OTHER_KINDS_COMPONENTS, SHOVEL, UPSTREAM, UPSTREAM_SET
from rabbit_setup._model.diagnostic import Severity
from rabbit_setup._model.inputs import Use
from rabbit_setup._model.names import MOVE_PREFIX
from rabbit_setup._model.resource import Attributes, Key, Resource, split_name
from rabbit_setup._model.text import listed, quoted
from rabbit_setup._routing.deaths import DEAD_LETTER_EXCHANGE, DEAD_LETTER_KEY
from rabbit_setup._routing.limits import LENGTH_LIMITS
from rabbit_setup._routing.patterns import matches_or_gives_up
from rabbit_setup._routing.policies import POLICY_KINDS
from rabbit_setup._routing.reach import exchanges_before, refuses_when_full
from rabbit_setup._routing.router import Router
from rabbit_setup._scope.team_scope import TeamScope

_COPYING_TYPES = (*BUILT_IN_TYPES, JMS_TOPIC, RECENT_HISTORY)
"""One more binding takes nothing from the others."""
_CARRY_EVERYONES = ("amq.rabbitmq.trace", MOVE_PREFIX)
_WEIGHT = re.compile(r"\s*[+-]?\d+\s*")
_NO_HOST = re.compile(r"amqps?://(?:[^/?#@]*@)?(?:/[^?#@]*)?")
_DEAD_LETTERING = (DEAD_LETTER_EXCHANGE, DEAD_LETTER_KEY)


class Fault(NamedTuple):
    path: tuple[str, ...]
    harm: str
    cure: str
    """The team's own."""
    severity: Severity = "error"


class MessageFlow:
    """One state of a cluster, as far as it is known."""

    def __init__(self, scope: TeamScope, router: Router, is_own: Callable[[Key], bool]) -> None:
        self._scope = scope
        self._router = router
        self._is_own = is_own

    def of_written(self, resource: Resource) -> Iterator[Fault]:
        key = resource.key
        if key.kind == "binding":
            yield from self._subscribing(source_of(resource), resource["routing_key"])
        elif key.kind == "exchange":
            yield from self._sending_on(key, resource["arguments"])
        elif key.kind in POLICY_KINDS:
            yield from self._sending_on(key, resource["definition"])
            for upstream in filter(lambda other: _federates(resource, other), self._near(key, "parameter")):
                queues = (end for end in link_ends(upstream) if end.key.kind == "queue")
                yield from (fault for end in queues for fault in self._of_end(end, {}))
        elif key.kind == "parameter":
            yield from self._of_link(resource)

    def of_queue(self, queue: Resource) -> Iterator[Fault]:
        """Arguments, policies and bindings act together. What only others' policies set is their choice."""
        router, key = self._router, queue.key
        policies = (router.policies.winner(queue, kind) for kind in POLICY_KINDS)
        chosen = {name.removeprefix("x-") for name in queue["arguments"]}
        chosen |= {name for p in policies if p and self._is_own(p.key) for name in p["definition"]}
        settings = router.settings(key)
        if chosen & {*_DEAD_LETTERING}:
            yield from self._sending_on(key, settings)
        if chosen & {"overflow", *LENGTH_LIMITS} and refuses_when_full(settings):
            for exchange in (e for e in exchanges_before(router, key) if not self._is_own(e)):
                harm = f"would, when it is full, refuse what others publish to {quoted(exchange.name)}"
                yield Fault((), harm, "Set its overflow to drop-head, or remove its length limit")

    def of_removed(self, key: Key) -> Iterator[Fault]:
        """For a queue or an exchange that goes, or an exchange that will route in another way."""
        router = self._router
        users = [destination_of(binding) for binding in router.bindings_from(key)]
        for other in (*self._near(key, "queue"), *self._near(key, "exchange")):
            if not self._is_own(other.key) and key in _onward(other.key, router.settings(other.key)):
                users.append(other.key)
        if others := [f"{user.kind} {quoted(user.name)}" for user in users if not self._is_own(user)]:
            harm = f"would no longer carry the messages of {listed(dict.fromkeys(others), 3)}"
            yield Fault((), f"{harm}, outside the scope", "Keep it as it is until their team has left it")

    def _near(self, key: Key, kind: str) -> list[Resource]:
        return self._router.of_kind(key.vhost_key, kind)

    def _may(self, right: str, key: Key) -> bool:
        return self._is_own(key) or self._scope.covers(key.vhost, f"may_{right}", key.name or "amq.default")

    def _subscribing(self, exchange: Key, routing_key: str) -> Iterator[Fault]:
        if self._may("read", exchange):
            return
        found, name = self._router.find(exchange), quoted(exchange.name)
        cure = "Subscribe to an exchange that copies its messages"
        if exchange.name.startswith(_CARRY_EVERYONES) or (not found and has_routing_name(exchange.name)):
            yield Fault((), f"would take other teams' messages from {name}", cure)
        elif found:
            is_delayed = found["type"] == DELAYED_MESSAGE
            if (
                found["arguments"].get("x-delayed-type") if is_delayed else found["type"]
            ) not in _COPYING_TYPES:
                harm = f"would take a share of the messages of {name}, whose type is {quoted(found['type'])}"
                yield Fault((), harm, cure)
        elif _WEIGHT.fullmatch(routing_key):
            harm = f"has a weight as its key, so it may take a share of the messages of {name}"
            yield Fault((), harm, f"Have {name} listed under may_read if it is no hash exchange")
        elif not self._may("write", exchange):
            harm = f"may take a share of the messages of {name}, whose type only the broker can tell"
            yield Fault((), harm, f"Have {name} listed under may_read if it is shared", "warning")

    def _sending_on(self, key: Key, settings: Attributes) -> Iterator[Fault]:
        for target in _onward(key, settings):
            yield from self._sending(target)

    def _sending(self, target: Key) -> Iterator[Fault]:
        through = target.sibling("exchange", "") if target.kind == "queue" else target
        if not (self._is_own(target) or self._may("write", through)):
            what = f"{target.kind} {quoted(target.name)}" if target.name else "any queue, by its name"
            harm = f"would send messages to {what}, which is outside the scope"
            yield Fault((), harm, "Name one of your own, or an exchange that is under may_write")

    def _of_link(self, link: Resource) -> Iterator[Fault]:
        key, value, component = link.key, link["value"], split_name(link.key.name)[0]
        if component in OTHER_KINDS_COMPONENTS:
            yield Fault((), "is a policy or a limit in another form", "Declare it in its own section")
        if component == UPSTREAM_SET and isinstance(value, list):
            for entry in (entry for entry in value if isinstance(entry, dict)):
                for kind in (kind for kind in ("queue", "exchange") if kind in entry):
                    yield from self._of_end(End(key.sibling(kind, str(entry[kind])), True, True), {})
        for _, uri in link_uris(link):
            yield from self._connecting(uri)
        for end in link_ends(link):
            yield from self._of_end(end, value)
        for prefix, vhost, is_local in link_places(link):
            if not (is_local or self._scope.lists(vhost)) or self._scope.covers(vhost, "vhosts", vhost):
                continue
            is_named = any(prefix + kind in value for kind in ("queue", "exchange"))
            # An upstream that names nothing takes the names of the team's own objects.
            if prefix + "address" in value or not (
                is_named or (component != SHOVEL and self._scope.lists(vhost))
            ):
                harm = f"may reach any queue or exchange in {quoted(vhost)}"
                yield Fault((), harm, f"Name your own with {prefix}queue or {prefix}exchange")
            if isinstance(arguments := value.get(prefix + "queue-args"), dict):
                settings = {name.removeprefix("x-"): given for name, given in arguments.items()}
                yield from self._sending_on(key._replace(vhost=vhost), settings)
                if refuses_when_full(settings):
                    yield Fault((), "declares a queue that refuses messages", "Declare it under `queues`")
        for policy in self._near(key, "policy"):
            if not self._is_own(policy.key) and _federates(policy, link):
                harm = f"would feed what the policy {quoted(policy.key.name)} federates, outside the scope"
                yield Fault((), harm, "Have that policy name its upstreams")

    def _connecting(self, uri: str) -> Iterator[Fault]:
        place, _, options = uri.partition("?")
        if _NO_HOST.fullmatch(place) or "${" in place.rpartition("@")[2] or uri.startswith("(unset"):
            return  # nothing is written while a variable is unset, so a later run will judge it
        # An option such as `keyfile` logs in with the broker's own certificate.
        address = address_of(uri if "file=" in unquote(options) else place)
        if not allows(self._scope.allowance, Use("addresses", address)):
            harm = f"would make the broker connect to {quoted(address)}, which is not under addresses"
            yield Fault((), harm, "Leave out the host if it is this broker")

    def _of_end(self, end: End, value: Attributes) -> Iterator[Fault]:
        """A URI with a host may lead back here, so it counts in any vhost that the scope or the run knows."""
        key = end.key
        if not (end.is_local or self._scope.lists(key.vhost) or key in self._router.resources):
            return
        if key.kind == "exchange" and not end.is_source:
            by_name = not key.name and value.get("dest-exchange-key")
            yield from self._sending(key.sibling("queue", str(by_name)) if by_name else key)
        elif key.kind == "exchange" and self._scope.lists(key.vhost):
            yield from self._subscribing(key, str(value.get("src-exchange-key", "")))
        elif not self._is_own(key):
            yield Fault((), f"uses {key.address()}, which is outside the scope", f"Use your own {key.kind}")


def _onward(key: Key, settings: Attributes) -> Iterator[Key]:
    """Where dead letters and unrouted messages go. The default exchange stands for any queue."""
    exchange, name = (settings.get(setting) for setting in _DEAD_LETTERING)
    if isinstance(exchange, str) and key.kind != "exchange":
        is_by_name = not exchange and name is not None
        yield key.sibling("queue", str(name)) if is_by_name else key.sibling("exchange", exchange)
    if settings.get(ALTERNATE) and key.kind != "queue":
        yield key.sibling("exchange", str(settings[ALTERNATE]))


def _federates(policy: Resource, upstream: Resource) -> bool:
    (component, name), definition = split_name(upstream.key.name), policy["definition"]
    pattern = definition.get(f"{UPSTREAM}-pattern")
    return definition.get(component) == name or (
        component == UPSTREAM
        and (
            definition.get(UPSTREAM_SET) == "all"
            or (isinstance(pattern, str) and matches_or_gives_up(pattern, name))
        )
    )
