"""The resources of RabbitMQ's messaging topology operator, as the objects that it creates."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from rabbit_setup._convert.formats import objects
from rabbit_setup._convert.formats.fields import Fields, UnreadableError, entry_or_note, read_scalar
from rabbit_setup._convert.formats.manifests import Manifest
from rabbit_setup._convert.inventory import NOT_CARRIED, Inventory
from rabbit_setup._convert.secrets import UNKNOWN
from rabbit_setup._files.scalars import READERS
from rabbit_setup._kinds.binding import make_binding
from rabbit_setup._kinds.parameter import SHOVEL, UPSTREAM
from rabbit_setup._kinds.settings import PARAMETER_TYPES
from rabbit_setup._kinds.user import user_key
from rabbit_setup._model.connection import DEFAULT_CONNECTION
from rabbit_setup._model.errors import UsageError
from rabbit_setup._model.located import Span
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._model.secret import Secret
from rabbit_setup._model.text import listed, quoted

_UPSTREAM_FIELDS = (
    *("prefetch-count", "ackMode", "expires", "messageTTL", "maxHops", "reconnectDelay", "trustUserId"),
    *("exchange", "queue", "queueType", "resourceCleanupMode"),
)
_EITHER_END = ("Protocol", "Queue", "QueueArgs", "Exchange", "ExchangeKey", "Address")
_SHOVEL_FIELDS = (
    *("ackMode", "prefetchCount", "reconnectDelay", "addForwardHeaders", "deleteAfter"),
    *(end + field for end in ("src", "dest") for field in _EITHER_END),
    *("srcDeleteAfter", "srcPrefetchCount", "srcConsumerArgs"),
    *("destAddForwardHeaders", "destAddTimestampHeader", "destMessageAnnotations"),
    *("destProperties", "destPublishProperties", "destApplicationProperties"),
)


def upstream_settings(spec: Fields) -> dict[str, Any]:
    """The operator sends the first two even where they are not given."""
    return {"reconnect-delay": 0, "trust-user-id": False, **_link_settings(spec, _UPSTREAM_FIELDS)}


def shovel_settings(spec: Fields) -> dict[str, Any]:
    return _link_settings(spec, _SHOVEL_FIELDS)


def _link_settings(spec: Fields, fields: Iterable[str]) -> dict[str, Any]:
    """The operator does not send what is zero, false or empty."""
    keys = {field: re.sub("(?<=[a-z])(?=[A-Z])", "-", field).lower() for field in fields if spec.has(field)}
    return {key: value for field, key in keys.items() if (value := _link_value(spec, field, key))}


def _link_value(spec: Fields, field: str, key: str) -> Any:
    if key in PARAMETER_TYPES:
        return spec.read(field, READERS[PARAMETER_TYPES[key]])
    value = spec.value(field)
    is_count = key.endswith("delete-after") and re.fullmatch("[0-9]{1,18}", str(value))
    return int(value) if is_count else value


_GROUP = "rabbitmq.com"
_MAX_PARTITIONS = 10_000


def is_operators(manifest: Manifest) -> bool:
    return manifest.group == _GROUP and manifest.kind in _KINDS


def read_operator(
    manifests: list[Manifest], used: Iterable[Manifest], inventory: Inventory, connection: str | None
) -> None:
    """Each cluster that they refer to is a connection. `connection` chooses one.

    `used` are those that need no note, since something else was taken from them.
    """
    reader = _OperatorReader(manifests, inventory)
    reader.used.update(used)
    placed: list[tuple[Manifest, str]] = []
    for manifest in manifests:
        with entry_or_note(inventory.notes):
            if is_operators(manifest):
                placed.append((manifest, manifest.cluster() or DEFAULT_CONNECTION))
    clusters = sorted({cluster for _, cluster in placed})
    if connection is not None and connection not in clusters:
        known = listed(map(quoted, clusters), 20) or "none"
        raise UsageError(f"No manifest is for {quoted(connection)}. They are for {known}.")
    inventory.connections = clusters if connection is None and len(clusters) > 1 else []
    # Users first: a permission may refer to one by the name of its manifest.
    for manifest, cluster in sorted(placed, key=lambda pair: pair[0].kind != "User"):
        reader.used.add(manifest)
        if connection in (None, cluster):
            with entry_or_note(inventory.notes):
                reader.read(manifest, cluster if inventory.connections else DEFAULT_CONNECTION)
    for manifest in manifests:
        if manifest not in reader.used:
            message = (
                f"The {manifest.kind} {quoted(manifest.name)} is left out: a topology has no place for it."
            )
            inventory.notes.warning(NOT_CARRIED, manifest.body.at("kind"), message, "Keep it in Kubernetes.")


class _OperatorReader:
    def __init__(self, manifests: list[Manifest], inventory: Inventory) -> None:
        self._inventory = inventory
        self._secrets = {(m.namespace, m.name): m for m in manifests if (m.group, m.kind) == ("", "Secret")}
        self._user_names: dict[tuple[str, str], str] = {}
        self._partitions = 0
        self.used: set[Manifest] = set()

    def read(self, manifest: Manifest, connection: str) -> None:
        written = manifest.body.child("spec")
        spec = Fields(
            self._inventory.placeholders.respelt(written.node, written.span), written.span, written.notes
        )
        spec.skip("rabbitmqClusterReference")
        vhost = objects.vhost_key(connection, spec.text("vhost", "") or "/")
        for resource in list(_KINDS[manifest.kind](self, manifest, spec, vhost)):
            self._inventory.add(resource)
        for fields in (spec, written.child("rabbitmqClusterReference")):
            fields.report_unread("a topology has no place for it")

    def _secret(self, manifest: Manifest, spec: Fields, reference: str, key: str) -> str | None:
        """None unless the Secret is among the manifests."""
        secret = self._secrets.get((manifest.namespace, spec.child(reference).text("name", "")))
        if secret is None:
            return None
        self.used.add(secret)
        value = secret.secret_value(key)
        return value and self._inventory.placeholders.text(value, secret.body.span, key)

    def vhost(self, manifest: Manifest, spec: Fields, vhost: Key) -> Iterator[Resource]:
        body = {
            "tags": spec.tags("tags"),
            "default_queue_type": spec.text("defaultQueueType", ""),
            "limits": _limits(spec, "queues"),
        }
        key = objects.vhost_key(vhost.connection, spec.text("name"))
        yield objects.declared(key, spec.origin, **{name: value for name, value in body.items() if value})

    def user(self, manifest: Manifest, spec: Fields, vhost: Key) -> Iterator[Resource]:
        name, password, password_hash = (
            self._secret(manifest, spec, "importCredentialsSecret", key)
            for key in ("username", "password", "passwordHash")
        )
        name = (
            name
            or manifest.body.child("status").text("username", "")
            or self._guess(manifest.name, spec.span)
        )
        self._user_names[manifest.namespace, manifest.name] = name
        body: dict[str, Any] = {"tags": spec.tags("tags")}
        if password_hash is None:
            body["password"] = Secret(password) if password else UNKNOWN
        elif password_hash:
            body |= {"password_hash": Secret(password_hash), "hashing_algorithm": "sha512"}
        body |= {"limits": limits} if (limits := _limits(spec, "channels")) else {}
        yield objects.declared(user_key(vhost.connection, name), spec.origin, **body)

    def _guess(self, manifest_name: str, span: Span) -> str:
        message = (
            f"The name of this user is in a Secret that is not here, so it is called {quoted(manifest_name)}."
        )
        cure = "Rename it in the result, or convert the User and its Secret too."
        self._inventory.notes.warning(NOT_CARRIED, span, message, cure)
        return manifest_name

    def _permitted(self, manifest: Manifest, spec: Fields) -> str:
        if not spec.has("userReference"):
            return spec.text("user")
        name = spec.child("userReference").text("name")
        return self._user_names.get((manifest.namespace, name)) or self._guess(name, spec.at("userReference"))

    def permission(self, manifest: Manifest, spec: Fields, vhost: Key) -> Iterator[Resource]:
        yield objects.permission(vhost, self._permitted(manifest, spec), spec.child("permissions"))

    def topic_permission(self, manifest: Manifest, spec: Fields, vhost: Key) -> Iterator[Resource]:
        yield objects.topic_permission(vhost, self._permitted(manifest, spec), spec.child("permissions"))

    def exchange(self, manifest: Manifest, spec: Fields, vhost: Key) -> Iterator[Resource]:
        key = vhost.sibling("exchange", spec.text("name"))
        yield objects.declared(
            key, spec.origin, type=spec.text("type", "") or "direct", **_lifetime(spec, False)
        )

    def queue(self, manifest: Manifest, spec: Fields, vhost: Key) -> Iterator[Resource]:
        key = vhost.sibling("queue", spec.text("name"))
        yield objects.declared(key, spec.origin, type=spec.text("type", ""), **_lifetime(spec, True))

    def binding(self, manifest: Manifest, spec: Fields, vhost: Key) -> Iterator[Resource]:
        yield objects.binding(vhost, spec, "destinationType", "routingKey")

    def policy(self, manifest: Manifest, spec: Fields, vhost: Key) -> Iterator[Resource]:
        kind, apply_to = ("policy", "all") if manifest.kind == "Policy" else ("operator_policy", "queues")
        yield objects.policy(vhost.sibling(kind, spec.text("name")), spec, spec.text("applyTo", apply_to))

    def federation(self, manifest: Manifest, spec: Fields, vhost: Key) -> Iterator[Resource]:
        value = upstream_settings(spec) | {"uri": self._uris(manifest, spec, "uri")}
        yield objects.parameter(vhost, UPSTREAM, spec.text("name"), value, spec.origin)

    def shovel(self, manifest: Manifest, spec: Fields, vhost: Key) -> Iterator[Resource]:
        uris = {f"{end}-uri": self._uris(manifest, spec, f"{end}Uri") for end in ("src", "dest")}
        yield objects.parameter(vhost, SHOVEL, spec.text("name"), shovel_settings(spec) | uris, spec.origin)

    def _uris(self, manifest: Manifest, spec: Fields, key: str) -> list[str] | list[Secret]:
        uris = self._secret(manifest, spec, "uriSecret", key)
        return uris.split(",") if uris else [UNKNOWN]

    def super_stream(self, manifest: Manifest, spec: Fields, vhost: Key) -> Iterator[Resource]:
        if spec.text("name", manifest.name) != manifest.name:
            message = f"This name is left out: the operator calls the super stream {quoted(manifest.name)}."
            self._inventory.notes.warning(
                NOT_CARRIED, spec.at("name"), message, "Check it against the broker."
            )
        partitions = spec.integer("partitions", 3)
        if self._partitions + partitions > _MAX_PARTITIONS:
            message = f"The super streams have more than {_MAX_PARTITIONS:,} partitions in all."
            raise UnreadableError(spec.at("partitions"), message, "Convert fewer at a time.")
        self._partitions += max(partitions, 0)
        keys = [read_scalar(node, span, str) for node, span in spec.items("routingKeys")]
        yield objects.declared(vhost.sibling("exchange", manifest.name), spec.origin)
        for order, key in enumerate(keys or map(str, range(partitions))):
            stream = vhost.sibling("queue", f"{manifest.name}-{key}")
            yield objects.declared(stream, spec.origin, type="stream")
            yield make_binding(manifest.name, stream, key, {"x-stream-partition-order": order}, spec.origin)


_KINDS: dict[str, Callable[[_OperatorReader, Manifest, Fields, Key], Iterator[Resource]]] = {
    "Vhost": _OperatorReader.vhost,
    "User": _OperatorReader.user,
    "Permission": _OperatorReader.permission,
    "TopicPermission": _OperatorReader.topic_permission,
    "Exchange": _OperatorReader.exchange,
    "Queue": _OperatorReader.queue,
    "Binding": _OperatorReader.binding,
    "Policy": _OperatorReader.policy,
    "OperatorPolicy": _OperatorReader.policy,
    "Federation": _OperatorReader.federation,
    "Shovel": _OperatorReader.shovel,
    "SuperStream": _OperatorReader.super_stream,
}


def _lifetime(spec: Fields, is_durable: bool) -> dict[str, Any]:
    return {
        "durable": spec.flag("durable", is_durable),
        "auto_delete": spec.flag("autoDelete"),
        "arguments": spec.table("arguments"),
    }


def _limits(spec: Fields, second: str) -> dict[str, int]:
    limits = spec.child("limits")
    return {f"max-{name}": limits.integer(name) for name in ("connections", second) if limits.has(name)}
