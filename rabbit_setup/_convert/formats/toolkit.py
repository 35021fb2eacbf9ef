"""The YAML of odolbeau/rabbit-mq-admin-toolkit, as the objects that its versions 4 and 5 create.

Swarrot's consumers publish to these names, so none of them becomes a shorthand of ours.
"""

from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

from rabbit_setup._convert.formats import objects
from rabbit_setup._convert.formats.fields import Fields, entry_or_note, read_scalar
from rabbit_setup._convert.inventory import NOT_CARRIED, Inventory
from rabbit_setup._files import scalars
from rabbit_setup._files.parse import Node, Scalar
from rabbit_setup._files.problems import BadValueError
from rabbit_setup._files.schema_check import topology_shape
from rabbit_setup._kinds.binding import make_binding
from rabbit_setup._kinds.exchange import ALTERNATE
from rabbit_setup._kinds.settings import LONGEST_TTL_MS
from rabbit_setup._model.connection import DEFAULT_CONNECTION
from rabbit_setup._model.located import LocatedMap, Span
from rabbit_setup._model.resource import Origin
from rabbit_setup._model.text import quoted

_SECTIONS = {"parameters", "exchanges", "queues", "permissions"}
_UNROUTABLE, _DEAD, _RETRY, _DELAY = "unroutable", "dl", "retry", "delay"
_IGNORED = "the toolkit makes nothing of it"


def is_toolkit(root: Node) -> bool:
    if not isinstance(root, LocatedMap) or not root:
        return False
    name, body = next(iter(root.items()))
    is_ours = (name.startswith("x-") and "vhosts" in root) or name in topology_shape()["properties"]
    return (
        not is_ours
        and isinstance(body, LocatedMap)
        and "vhosts" not in body
        and bool(_SECTIONS & body.keys())
    )


def read_toolkit(root: Node, span: Span, inventory: Inventory, vhost: str | None) -> None:
    """`vhost` replaces the file's, as the toolkit's own --vhost does."""
    with entry_or_note(inventory.notes):
        document = Fields(root, span, inventory.notes)
        name = next(iter(document.node))
        # The toolkit puts the name into URLs as it is, so "%2f" has been a way to write "/".
        _ToolkitReader(document.child(name), vhost or unquote(name), inventory).read()
        document.report_unread(_IGNORED)


class _ToolkitReader:
    def __init__(self, body: Fields, vhost: str, inventory: Inventory) -> None:
        self._body, self._inventory = body, inventory
        self._vhost = objects.vhost_key(DEFAULT_CONNECTION, vhost)
        self._switches = body.child("parameters")
        self._with_dl = _is_on(self._switches, "with_dl", False)
        self._with_unroutable = _is_on(self._switches, "with_unroutable", False)

    def read(self) -> None:
        self._inventory.add(objects.declared(self._vhost, Origin(self._body.span)))
        origin = Origin(self._switches.span)
        if self._with_dl or self._with_unroutable:
            self._add("exchange", _UNROUTABLE, origin, type="fanout")
            self._add("queue", _UNROUTABLE, origin)
            self._bind(_UNROUTABLE, _UNROUTABLE, "", origin)
        if self._with_dl:
            self._add_shared_exchange(_DEAD, origin)
        self._each("exchanges", self._exchange)
        self._each("queues", self._queue)
        self._each("permissions", self._permission)

    def _each(self, section: str, read_entry: Callable[[str, Fields], None]) -> None:
        with entry_or_note(self._inventory.notes):
            entries = self._body.child(section)
            for name in entries.node:
                with entry_or_note(self._inventory.notes):
                    fields = Fields(entries.get(name), entries.at(name), self._inventory.notes)
                    read_entry(name, fields)
                    fields.report_unread(_IGNORED)

    def _add(self, kind: str, name: str, origin: Origin, **body: Any) -> None:
        self._inventory.add(objects.declared(self._vhost.sibling(kind, name), origin, **body))

    def _bind(self, exchange: str, queue: str, key: str, origin: Origin, arguments: Any = None) -> None:
        self._inventory.add(
            make_binding(exchange, self._vhost.sibling("queue", queue), key, arguments, origin)
        )

    def _add_shared_exchange(self, name: str, origin: Origin) -> None:
        arguments = {} if name == _DELAY else {ALTERNATE: _UNROUTABLE}
        self._add("exchange", name, origin, type="topic" if name == _RETRY else "direct", arguments=arguments)

    def _add_wait_queue(self, name: str, ttl: int, exchange: str, queue: str, origin: Origin) -> None:
        self._add("queue", name, origin, arguments={"x-message-ttl": ttl, **_dead_letters(exchange, queue)})

    def _permission(self, user: str, fields: Fields) -> None:
        self._inventory.add(objects.permission(self._vhost, user, fields))

    def _exchange(self, name: str, fields: Fields) -> None:
        is_caught = _is_on(fields, "with_unroutable", self._with_unroutable)
        body = _declaration(fields, {ALTERNATE: _UNROUTABLE} if is_caught else {})
        self._add(
            "exchange",
            name,
            fields.origin,
            type=fields.text("type", "direct"),
            internal=fields.flag("internal"),
            **body,
        )

    def _queue(self, name: str, fields: Fields) -> None:
        origin = fields.origin
        retries = [read_scalar(node, span, _seconds) for node, span in fields.items("retries")]
        delay = fields.integer("delay") if fields.has("delay") else None
        bindings = fields.items("bindings")
        with_dl = _is_on(fields, "with_dl", self._with_dl) or fields.has("retries")
        self._add(
            "queue", name, origin, **_declaration(fields, _dead_letters(_DEAD, name) if with_dl else {})
        )
        if with_dl:
            self._add_shared_exchange(_DEAD, origin)
            self._add("queue", f"{name}_dl", origin)
            self._bind(_DEAD, f"{name}_dl", name, origin)
        if fields.has("retries"):
            self._retries(name, retries, Origin(fields.at("retries")))
        entrance = name if delay is None else f"{name}_delay_{delay}"
        if delay is not None:
            self._add_shared_exchange(_DELAY, origin)
            self._add_wait_queue(entrance, delay, _DELAY, name, origin)
            self._bind(_DELAY, name, name, origin)
        for node, span in bindings:
            with entry_or_note(self._inventory.notes):
                self._binding(entrance, node, span)

    def _retries(self, queue: str, delays: list[float], origin: Origin) -> None:
        """A wait queue is named by its seconds, and its routing key by the attempt."""
        self._add_shared_exchange(_RETRY, origin)
        for attempt, seconds in enumerate(delays, 1):
            wait = f"{queue}_retry_{seconds}"
            self._add_wait_queue(wait, round(seconds * 1000), _RETRY, queue, origin)
            self._bind(_RETRY, wait, f"{queue}_retry_{attempt}", origin)
            self._bind(_RETRY, queue, queue, origin)

    def _binding(self, queue: str, node: Node, span: Span) -> None:
        if isinstance(node, Scalar) and ":" in node.text:
            exchange, key, *rest = node.text.split(":")
            if rest:
                message = f"What follows the second colon is left out: {_IGNORED}."
                self._inventory.notes.warning(NOT_CARRIED, span, message, "Check the routing key.")
            self._bind(exchange, queue, key, Origin(span))
            return
        fields = Fields(node, span, self._inventory.notes)
        if getattr(fields.node.get("routing_key"), "swallowed", ""):
            message = "YAML takes the rest of this line for a comment, so the toolkit binds the empty key."
            self._inventory.notes.warning(
                "ambiguous-value", fields.at("routing_key"), message, 'Quote a "#" that is meant.'
            )
        matches = fields.table("matches")
        arguments = matches and matches | {"x-match": fields.text("x-match", "all")}
        self._bind(fields.text("exchange"), queue, fields.text("routing_key", ""), fields.origin, arguments)
        fields.report_unread(_IGNORED)


def _dead_letters(exchange: str, queue: str) -> dict[str, str]:
    return {"x-dead-letter-exchange": exchange, "x-dead-letter-routing-key": queue}


def _declaration(fields: Fields, imposed: dict[str, str]) -> dict[str, Any]:
    """The toolkit passes these to the broker, for which an object is transient unless it says otherwise."""
    arguments = fields.table("arguments")
    for key, value in imposed.items():
        if arguments.get(key, value) != value:
            message = f"This {key} is left out: the toolkit replaces it with {quoted(value)}."
            fields.notes.warning(
                NOT_CARRIED, fields.origin.at("arguments", key), message, "Check which is meant."
            )
    return {
        "durable": fields.flag("durable"),
        "auto_delete": fields.flag("auto_delete"),
        "arguments": arguments | imposed,
    }


def _is_on(fields: Fields, key: str, default: bool) -> bool:
    """As PHP sees it: any text but "0" and "" is true, and its YAML reader takes `no` and `off` for text."""
    node = fields.get(key)
    if not isinstance(node, Scalar):
        return fields.flag(key, default)
    if node.text in ("", "0") or (node.is_plain and node.text.lower() == "false"):
        return False
    if node.text.lower() not in ("true", "yes", "on", "y", "1"):
        message = f"The toolkit reads this {key} as true, and so does the conversion."
        fields.notes.warning(
            "ambiguous-value", fields.at(key), message, "Write false, without quotes, to turn it off."
        )
    return True


def _seconds(text: str) -> float:
    seconds = scalars.number(text)
    if not 0 <= seconds * 1000 <= LONGEST_TTL_MS:
        raise BadValueError("No queue can wait this long.", "Write the seconds, such as 25.")
    return int(seconds) if seconds.is_integer() else seconds
