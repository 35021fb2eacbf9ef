"""The nodes and edges of a topology's picture, in no particular syntax."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from rabbit_setup._kinds import is_destination
from rabbit_setup._kinds.binding import destination_of, source_of
from rabbit_setup._model.names import UNROUTABLE
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._model.text import listed
from rabbit_setup._model.units import format_duration
from rabbit_setup._routing.deaths import DEAD_LETTER_EXCHANGE, DEAD_LETTER_KEY
from rabbit_setup._routing.messages import conditions
from rabbit_setup._routing.router import Router


class Edge(NamedTuple):
    source: Key
    target: Key
    label: str
    is_fallback: bool = False
    """The way of dead letters, or of messages that no binding matches."""
    change: str = ""


@dataclass(frozen=True)
class Graph:
    nodes: dict[Key, list[str]]
    """The lines of each one's label."""
    edges: list[Edge]

    def only(self, keys: Collection[Key]) -> "Graph":
        edges = [edge for edge in self.edges if edge.source in keys and edge.target in keys]
        return Graph({key: label for key, label in self.nodes.items() if key in keys}, edges)

    def around(self, centre: Collection[Key]) -> "Graph":
        """The exchanges that feed these nodes, and all up to the next queues that they feed."""
        inbound, outbound = defaultdict(list), defaultdict(list)
        for edge in self.edges:
            outbound[edge.source].append(edge.target)
            inbound[edge.target].append(edge.source)
        return self.only(_spread(centre, inbound) | _spread(centre, outbound))


def _spread(start: Collection[Key], neighbours: dict[Key, list[Key]]) -> set[Key]:
    found, pending = set(start), list(start)
    for key in pending:
        for neighbour in neighbours.get(key, ()):
            if neighbour not in found:
                found.add(neighbour)
                pending += [neighbour] if neighbour.kind == "exchange" else []
    return found


def graph_of(router: Router, *, full: bool = False) -> Graph:
    """Unless `full`, a ladder is one line in its queue's label, and `unroutable` is one node."""
    resources = router.resources.values()
    lines = {r.generated_by: r.origin.shorthand for r in resources if r.origin and r.generated_by}
    shown = [
        r
        for r in resources
        if full or not r.generated_by or (r.key.kind, r.key.name) == ("queue", UNROUTABLE)
    ]
    nodes = {
        r.key: _label(router, r, "" if full else lines.get(r.key, "")) for r in shown if is_destination(r.key)
    }
    edges = list(binding_edges(r for r in shown if r.key.kind == "binding"))
    for edge in (edge for key in nodes for edge in _fallbacks(router, key)):
        target = router.find(edge.target)
        if full or not (target and target.generated_by):
            edges.append(edge)
        elif edge.target.name == UNROUTABLE:
            edges.append(edge._replace(target=edge.target.sibling("queue", UNROUTABLE)))
    for key in (key for edge in edges for key in (edge.source, edge.target) if key not in nodes):
        nodes[key] = [key.name or "(default)", router.type_of(key) or "not declared"]
    return Graph(nodes, edges)


def _label(router: Router, resource: Resource, shorthand: str) -> list[str]:
    ttl = router.settings(resource.key).get("message-ttl") if resource.key.kind == "queue" else None
    details = [
        resource.attributes.get("type", ""),
        f"ttl {format_duration(ttl)}" if isinstance(ttl, int) else "",
        shorthand,
    ]
    return [resource.key.name, *filter(None, [", ".join(filter(None, details))])]


def binding_edges(bindings: Iterable[Resource], change: str = "") -> Iterator[Edge]:
    """One edge for all the bindings between two ends."""
    labels: dict[tuple[Key, Key], list[str]] = defaultdict(list)
    for binding in bindings:
        headers = " ".join(f"{name}={value}" for name, value in conditions(binding).items())
        labels[source_of(binding), destination_of(binding)].append(headers or binding["routing_key"])
    for (source, target), texts in labels.items():
        yield Edge(source, target, listed(filter(None, texts), 3), change=change)


def _fallbacks(router: Router, key: Key) -> Iterator[Edge]:
    if key.kind == "exchange":
        if alternate := router.alternate(key):
            yield Edge(key, alternate, "no match", is_fallback=True)
        return
    settings = router.settings(key)
    name, named_queue = (
        settings.get(DEAD_LETTER_EXCHANGE),
        key.sibling("queue", str(settings.get(DEAD_LETTER_KEY))),
    )
    if isinstance(name, str):
        is_by_name = not name and named_queue in router.resources
        yield Edge(
            key,
            named_queue if is_by_name else key.sibling("exchange", name),
            "dead letters",
            is_fallback=True,
        )
