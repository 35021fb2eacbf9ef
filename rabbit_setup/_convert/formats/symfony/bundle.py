"""RabbitMqBundle's producers and consumers, as the objects that `rabbitmq:setup-fabric` declares."""

from typing import Any
from urllib.parse import parse_qsl, unquote_plus

from rabbit_setup._convert.formats.fields import Fields, UnreadableError, entry_or_note, read_scalar
from rabbit_setup._convert.formats.symfony.application import Application, amqp_dsn
from rabbit_setup._convert.formats.symfony.configuration import BUNDLE, VARIABLE, Configuration, merged
from rabbit_setup._convert.inventory import NOT_CARRIED
from rabbit_setup._files import scalars
from rabbit_setup._files.parse import Node, Scalar, is_null
from rabbit_setup._model.resource import Key
from rabbit_setup._model.text import did_you_mean, quoted

_CONSUMERS = ("consumers", "batch_consumers", "multiple_consumers", "dynamic_consumers", "anon_consumers")
_INTEGER_TYPES = frozenset("bBUusIiLl")
_UNKNOWN = "the bundle has no such option"


def read_bundle(configuration: Configuration, application: Application) -> None:
    layers = list(configuration.layers(BUNDLE))
    if not layers:
        return
    node: Node | None = None
    for layer in layers:
        node = merged(node, layer.node)
    root = Fields(node, layers[0].span, application.notes)
    bundle = _Bundle(root.child("connections"), application)
    for section in ("producers", *_CONSUMERS, "rpc_servers"):
        with entry_or_note(root.notes):
            for name in root.child(section).node:
                with entry_or_note(root.notes):
                    bundle.client(section, name, root.child(section).child(name))
    for item, span in (item for layer in layers for item in layer.items("bindings")):
        with entry_or_note(root.notes):
            bundle.binding(Fields(item, span, root.notes))


class _Bundle:
    def __init__(self, connections: Fields, application: Application) -> None:
        self._connections, self._application = connections, application
        self._vhosts: dict[str, Key] = {}

    def _vhost(self, client: Fields) -> Key:
        name = client.text("connection", "default")
        if name not in self._connections.node:
            vhost = quoted(self._application.assumed_vhost)
            message = f"There is no connection {quoted(name)}, so its vhost is taken to be {vhost}."
            cure = did_you_mean(name, list(self._connections.node), "Name the file that has it too.")
            client.notes.warning(NOT_CARRIED, client.at("connection"), message, cure)
        if name not in self._vhosts:
            self._vhosts[name] = self._connect(self._connections.child(name))
        return self._vhosts[name]

    def _connect(self, fields: Fields) -> Key:
        if hosts := fields.items("hosts"):
            fields = Fields(*hosts[0], fields.notes)
        vhost, host = fields.text("vhost", self._application.assumed_vhost), fields.text("host", "")
        if dsn := amqp_dsn(fields.text("url", ""), fields.at("url")):
            in_path = unquote_plus(dsn.path.lstrip("/"))
            vhost, host = dict(parse_qsl(dsn.query)).get("vhost") or in_path or vhost, dsn.host
            if dsn.hidden_by and not in_path:
                self._application.assume(dsn, fields.at("url"), f", with the vhost {quoted(vhost)}")
        return self._application.vhost(vhost, host, fields.span)

    def client(self, section: str, name: str, fields: Fields) -> None:
        vhost = self._vhost(fields)
        is_rpc = section == "rpc_servers"
        # Symfony turns the dashes of a key into underscores, unless it has both.
        own = "" if not is_rpc else name if "_" in name else name.replace("-", "_")
        options = fields.child("exchange_options")
        exchange = options.text("name", own)
        body = _declaration(options, respells=not is_rpc)
        body |= {"type": options.text("type", "direct"), "internal": options.flag("internal")}
        if options.flag("declare", True) & (not options.flag("passive")):
            self._application.declare(vhost.sibling("exchange", exchange), options, **body)
        options.report_unread(_UNKNOWN)

        options = fields.child("queue_options")
        if options.flag("declare", True):
            queue = vhost.sibling("queue", options.text("name", own and f"{own}-queue"))
            self._queue(queue, options, exchange, respells=section in _CONSUMERS)
        for label in fields.child("queues").node:
            options = fields.child("queues").child(label)
            self._queue(vhost.sibling("queue", options.text("name")), options, exchange, respells=False)
        for provider in filter(fields.has, ("queues_provider", "queue_options_provider")):
            message = "The queues that this service provides are left out: only PHP can name them."
            fields.notes.warning(NOT_CARRIED, fields.at(provider), message, "Add them, or ignore them.")

    def _queue(self, key: Key, options: Fields, exchange: str, *, respells: bool) -> None:
        if not key.name or options.flag("exclusive"):
            return
        body = _declaration(options, respells=respells)
        if not options.flag("passive"):
            self._application.declare(key, options, **body)
        spelling = "routing_key" if options.has("routing_key") else "routing_keys"
        node, span = options.get(spelling), options.at(spelling)
        items = [(node, span)] if isinstance(node, Scalar) else options.items(spelling)
        keys = ["" if is_null(item) else read_scalar(item, at, str) for item, at in items]
        # The bundle sends the queue's arguments with each binding too.
        self._application.bind(exchange, key, keys or [""], body["arguments"], span)
        options.skip("callback", "declare")
        options.report_unread(_UNKNOWN)

    def binding(self, fields: Fields) -> None:
        kind = "exchange" if fields.flag("destination_is_exchange") else "queue"
        destination = self._vhost(fields).sibling(kind, fields.text("destination"))
        keys = [fields.text("routing_key", "")]
        self._application.bind(fields.text("exchange"), destination, keys, _arguments(fields), fields.span)


def _declaration(options: Fields, *, respells: bool) -> dict[str, Any]:
    """In some places, the bundle turns the underscores of an argument's name into dashes."""
    options.skip("nowait", "ticket")
    arguments = {k.replace("_", "-") if respells else k: v for k, v in _arguments(options).items()}
    lifetime = {"durable": options.flag("durable", True), "auto_delete": options.flag("auto_delete")}
    return {**lifetime, "arguments": arguments}


def _arguments(options: Fields) -> dict[str, Any]:
    """Each is a type and a value, as in ['I', 20000]. The oldest form is "name:value:type,…"."""
    if not isinstance(options.get("arguments"), Scalar):
        return {name: _typed(value, options) for name, value in options.table("arguments").items()}
    pairs = [pair.split(":") for pair in options.text("arguments").split(",")]
    if min(map(len, pairs)) < 2:
        raise UnreadableError(options.at("arguments"), "This must be a map.", "Write x-expires: [I, 1000].")
    return {name: _typed([(rest or ["S"])[0], value], options) for name, value, *rest in pairs}


def _typed(pair: Any, options: Fields) -> Any:
    if not (isinstance(pair, list) and len(pair) == 2 and isinstance(pair[0], str) and len(pair[0]) == 1):
        return pair
    letter, value = pair
    if isinstance(value, dict):
        return {name: _typed(item, options) for name, item in value.items()}
    if isinstance(value, list) or VARIABLE.search(str(value)):
        return value
    text, span = Scalar("" if value is None else str(value)), options.at("arguments")
    if letter == "t":
        return read_scalar(text, span, scalars.flag)
    if letter in _INTEGER_TYPES:
        return read_scalar(text, span, scalars.integer)
    return text.text if letter == "S" else value
