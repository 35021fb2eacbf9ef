"""Messenger's AMQP transports, as the objects that `messenger:setup-transports` declares."""

import re
from typing import Any
from urllib.parse import parse_qsl, unquote_plus

from rabbit_setup._convert.formats.fields import Fields, entry_or_note, read_scalar
from rabbit_setup._convert.formats.symfony.application import Application, Dsn, amqp_dsn
from rabbit_setup._convert.formats.symfony.configuration import FLAGS, VARIABLE, Configuration, merged
from rabbit_setup._convert.inventory import ASSUMED, NOT_CARRIED
from rabbit_setup._files import scalars
from rabbit_setup._files.parse import MAX_DEPTH, Node, Scalar, is_null
from rabbit_setup._model.located import LocatedList, LocatedMap
from rabbit_setup._model.resource import Key
from rabbit_setup._model.text import did_you_mean, quoted

_USUAL_VARIABLE, _USUAL_NAME = "MESSENGER_TRANSPORT_DSN", "messages"
_OTHER_KINDS = re.compile("doctrine|database|redis|valkey|sqs|kafka|beanstalk", re.IGNORECASE)
_OPTIONS_OF_OTHER_KINDS = re.compile(
    "(queue|table|tube)_name|use_notify|check_delayed_interval|redeliver_timeout|stream|group|topic|region"
)
_CONNECTION_OPTIONS = re.compile(
    r"port|user|login|password|auto_setup|retry|persistent|heartbeat|\w+_(max|timeout)|(ca)?cert|key|verify"
    "|sasl_method|connection_name|prefetch_count"
)
_INTEGER_ARGUMENTS = re.compile("x-(delay|delivery-limit|expires|max-(length(-bytes)?|priority)|message-ttl)")


def read_messenger(configuration: Configuration, application: Application) -> None:
    transports, failure_transport = _transports(configuration)
    dsns = _amqp_dsns(transports)
    hiding = {dsn.hidden_by for dsn in dsns.values() if dsn.hidden_by}
    queues: dict[str, list[Key]] = {}
    for name, dsn in dsns.items():
        hidden_name = _USUAL_NAME
        # Several DSNs would hardly all end in the same name.
        if len(hiding) > 1 and dsn.hidden_by not in ("", _USUAL_VARIABLE):
            variable, span = dsn.hidden_by, transports[name].at("dsn")
            hidden_name = configuration.variable(f"{variable}_NAME", f"%env({variable})%", span)
        with entry_or_note(application.notes):
            queues[name] = _Transport(transports[name], dsn, hidden_name, application).declare()
    for name, keys in queues.items():
        with entry_or_note(application.notes):
            failures = transports[name].text("failure_transport", failure_transport)
            if failures and failures not in transports:
                message = f"The failure transport {quoted(failures)} is not among the transports."
                cure = did_you_mean(failures, list(transports), "Name the file that has it too.")
                application.notes.warning(
                    NOT_CARRIED, transports[name].at("failure_transport"), message, cure
                )
            has_retries = transports[name].child("retry_strategy").text("max_retries", "") != "0"
            for key in keys:
                _mark(key, queues.get(failures, []), has_retries or bool(failures), application)


def _mark(queue: Key, failure_queues: list[Key], has_retries: bool, application: Application) -> None:
    """A queue may belong to several transports."""
    off = {"framework_retries": False}
    marks = application.inventory.marks.setdefault(queue, {"framework": "symfony-messenger", **off})
    application.inventory.apps.discard(queue)
    if has_retries:
        marks.pop("framework_retries", None)
    if len(failure_queues) == 1 and queue != failure_queues[0] and queue.vhost == failure_queues[0].vhost:
        marks.setdefault("error_queue", failure_queues[0].name)


def _transports(configuration: Configuration) -> tuple[dict[str, Fields], str]:
    """By name, and the failure transport of those that name none."""
    transports: dict[str, Fields] = {}
    failure_transport = ""
    for layer in configuration.layers("framework", "messenger"):
        failure_transport = layer.text("failure_transport", failure_transport)
        section = layer.child("transports")
        for name, node in section.node.items():
            span, body = section.at(name), node
            if isinstance(node, Scalar) and not node.is_null:
                body = LocatedMap(span)
                body.put("dsn", node, span)
            if name in transports and not is_null(body):
                body = merged(transports[name].node, body, levels=2)
            with entry_or_note(layer.notes):
                transports[name] = Fields(body, span, layer.notes)
    return transports, failure_transport


def _amqp_dsns(transports: dict[str, Fields]) -> dict[str, Dsn]:
    """Options of another kind are often left from the recipe, so they count only beside a clear AMQP DSN."""
    dsns, clear = {}, set()
    for name, transport in transports.items():
        with entry_or_note(transport.notes):
            if not (dsn := amqp_dsn(transport.text("dsn"), transport.at("dsn"))):
                continue
            options = _options(transport, dsn).node
            dsns[name] = dsn
            is_other = _OTHER_KINDS.search(dsn.hidden_by) or any(
                map(_OPTIONS_OF_OTHER_KINDS.fullmatch, options)
            )
            if not (dsn.hidden_by and is_other) or options.keys() & {"exchange", "queues"}:
                clear.add(dsn.hidden_by)
    for name, dsn in list(dsns.items()):
        if dsn.hidden_by not in clear and (clear or _OTHER_KINDS.search(dsn.hidden_by)):
            del dsns[name]
            message = f"{dsn.hidden_by} hides this DSN, whose name or options are not those of RabbitMQ."
            cure = f"To convert it all the same, add --var {dsn.hidden_by}=DSN."
            transports[name].notes.warning(ASSUMED, transports[name].at("dsn"), message, cure)
    return dsns


def _options(transport: Fields, dsn: Dsn) -> Fields:
    """The DSN's query, in PHP's form `a[b][]=c`, wins over `options`."""
    span = transport.at("dsn")
    query = LocatedMap(span)
    for name, value in parse_qsl(dsn.query, keep_blank_values=True):
        *path, last = name.replace("]", "").split("[", MAX_DEPTH)
        table = query
        for key in path:
            if not isinstance(table.get(key), LocatedMap):
                table.put(key, LocatedMap(span), span)
            table = table[key]
        table.put(last or str(len(table)), Scalar(value, is_plain=False), span)
    return Fields(merged(transport.child("options").node, query), transport.at("options"), transport.notes)


class _Transport:
    def __init__(self, transport: Fields, dsn: Dsn, hidden_name: str, application: Application) -> None:
        self._application = application
        self._options = options = _options(transport, dsn)
        span = transport.at("dsn")
        parts = dsn.path.strip("/").split("/") if dsn.path else []
        # One part after a variable is the name, since the variable then ends with the vhost.
        is_vhost_hidden = dsn.hidden_by and len(parts) < 2
        if is_vhost_hidden:
            vhost, self._name = application.assumed_vhost, parts[0] if parts else hidden_name
        else:
            vhost = unquote_plus(parts[0]) if parts and parts[0] else application.assumed_vhost
            self._name = parts[1] if len(parts) > 1 else _USUAL_NAME
        self._vhost = application.vhost(options.text("vhost", vhost), options.text("host", dsn.host), span)
        if dsn.hidden_by:
            assumed = (
                f", with the vhost {quoted(vhost)}" if is_vhost_hidden and not options.has("vhost") else ""
            )
            if not parts and not (options.has("queues") and options.child("exchange").has("name")):
                assumed += f", and to end in {quoted(self._name)}"
            application.assume(dsn, span, assumed)

    def declare(self) -> list[Key]:
        """Returns its queues."""
        options = self._options
        exchange = self._exchange(options.child("exchange"))
        self._delays(options.child("delay"))
        queues = []
        for name, fields in self._queues():
            with entry_or_note(options.notes):
                queues += self._queue(self._vhost.sibling("queue", name), fields, exchange)
        options.skip(*filter(_CONNECTION_OPTIONS.fullmatch, options.node))
        options.report_unread("Messenger's AMQP transport has no such option")
        return queues

    def _exchange(self, fields: Fields) -> str:
        key = self._vhost.sibling("exchange", fields.text("name", self._name))
        flags = _flags(fields)
        body = {"type": fields.text("type", "fanout"), "arguments": fields.table("arguments")}
        if not flags["PASSIVE"]:
            self._application.declare(key, fields, **body, **_lifetime(flags), internal=flags["INTERNAL"])
        fields.skip("default_publish_routing_key")
        sources = fields.child("bindings")
        for source in sources.node:
            self._bind(source, key, sources.child(source))
        return key.name

    def _delays(self, fields: Fields) -> None:
        key = self._vhost.sibling("exchange", fields.text("exchange_name", "delays"))
        self._application.declare(key, fields, type="direct")
        if not fields.text("queue_name_pattern", "delay_").startswith("delay_"):
            message = "This pattern is left out: a topology file does not name delay queues."
            cure = "See that the permissions of Messenger's users cover them."
            fields.notes.warning(NOT_CARRIED, fields.at("queue_name_pattern"), message, cure)
        fields.skip(*fields.node)

    def _queues(self) -> list[tuple[str, Fields]]:
        options = self._options
        node = options.get("queues")
        if node is None:
            # The name in the DSN, even where `options` gives the exchange another.
            return [(self._name, Fields(None, options.span, options.notes))]
        if isinstance(node, Scalar) and not options.flag("queues"):
            return []
        queues = options.child("queues")
        queues.skip(*queues.node)
        return [
            (name, queues.child(name) if isinstance(body, LocatedMap) else Fields(None, span, options.notes))
            for name, body in queues.node.items()
            for span in [queues.at(name)]
        ]

    def _queue(self, key: Key, fields: Fields, exchange: str) -> list[Key]:
        flags = _flags(fields)
        if flags["EXCLUSIVE"] or not key.name:
            fields.skip(*fields.node)
            return []
        arguments = fields.table("arguments")
        for name in filter(_INTEGER_ARGUMENTS.fullmatch, arguments):
            if not VARIABLE.search(str(arguments[name])):
                node = Scalar(str(arguments[name]))
                arguments[name] = read_scalar(node, fields.origin.at("arguments", name), scalars.integer)
        self._bind(exchange, key, fields)
        if flags["PASSIVE"]:
            return []
        self._application.declare(key, fields, arguments=arguments, **_lifetime(flags))
        return [key]

    def _bind(self, source: str, destination: Key, fields: Fields) -> None:
        node, span = fields.get("binding_keys"), fields.at("binding_keys")
        items: list[Node] = [Scalar("")]
        if isinstance(node, LocatedMap):
            items = list(node.values())
        elif node is not None:
            items = node if isinstance(node, LocatedList) else [n for n, _ in fields.items("binding_keys")]
        keys = ["" if is_null(item) else read_scalar(item, span, str) for item in items]
        self._application.bind(source, destination, keys, fields.table("binding_arguments"), span)


def _flags(fields: Fields) -> dict[str, bool]:
    flags = fields.integer("flags", FLAGS["DURABLE"])
    return {name: bool(flags & bit) for name, bit in FLAGS.items()}


def _lifetime(flags: dict[str, bool]) -> dict[str, Any]:
    return {"durable": flags["DURABLE"], "auto_delete": flags["AUTODELETE"]}
