"""Definitions JSON: of a cluster or of one vhost, exported by any version since 3.0 or written by hand."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from rabbit_setup._convert.formats import objects
from rabbit_setup._convert.formats.fields import Fields, UnreadableError, entry_or_note
from rabbit_setup._convert.inventory import NOT_CARRIED, Inventory
from rabbit_setup._files.parse import Node
from rabbit_setup._kinds import KINDS
from rabbit_setup._kinds.binding import destination_of, make_binding
from rabbit_setup._kinds.binding_hash import with_voids
from rabbit_setup._kinds.queue import TYPE_ARGUMENT
from rabbit_setup._kinds.user import ALGORITHM_PREFIX, user_key
from rabbit_setup._kinds.vhost import PROTECTED
from rabbit_setup._model.connection import DEFAULT_CONNECTION
from rabbit_setup._model.located import LocatedList, LocatedMap, Span
from rabbit_setup._model.resource import Key, Origin, Resource
from rabbit_setup._model.secret import Secret
from rabbit_setup._model.text import listed, quoted
from rabbit_setup._model.version import OLDEST, Since, parse_version

_VERSION_KEYS = ("rabbit_version", "rabbitmq_version")
_ABOUT_THE_FILE = (
    *("product_name", "product_version", "rabbitmq_definition_format"),
    *("original_cluster_name", "explanation", "$schema"),
)
SECTIONS = (
    *("vhosts", "users", "global_parameters", "permissions", "topic_permissions"),
    *("parameters", "policies", "exchanges", "queues", "bindings"),
)
_UNSET = ("", "undefined")
_UNKNOWN_KEY = "a topology has no place for it"


def is_definitions(root: Node) -> bool:
    return isinstance(root, LocatedMap) and (
        any(key in root for key in _VERSION_KEYS)
        or any(isinstance(root.get(section), LocatedList) for section in SECTIONS)
    )


def read_definitions(root: Node, span: Span, inventory: Inventory, vhost: str | None) -> None:
    """`vhost` takes the objects that name none."""
    with entry_or_note(inventory.notes):
        _DefinitionsReader(Fields(root, span, inventory.notes), inventory, vhost).read()


class _DefinitionsReader:
    def __init__(self, root: Fields, inventory: Inventory, vhost: str | None) -> None:
        self._root, self._inventory = root, inventory
        self._version = max(
            filter(None, (parse_version(root.text(key, "")) for key in _VERSION_KEYS)), default=None
        )
        original = root.text("original_vhost_name", "")
        self._own_vhost = vhost or original

    def read(self) -> None:
        root, inventory = self._root, self._inventory
        if self._version:
            inventory.rabbitmq = max(self._version, inventory.rabbitmq or OLDEST)
        if root.has("original_vhost_name") or root.has("metadata"):
            with entry_or_note(inventory.notes):
                self._describe_vhost(self._vhost_of(root), root)
        readers: dict[str, Callable[[Fields], None]] = {name: getattr(self, f"_{name}") for name in SECTIONS}
        for section, read_row in readers.items():
            with entry_or_note(inventory.notes):
                for node, span in root.items(section):
                    with entry_or_note(inventory.notes):
                        row = Fields(node, span, inventory.notes)
                        read_row(row)
                        row.report_unread(_UNKNOWN_KEY)
        root.skip(*_ABOUT_THE_FILE)
        root.report_unread(_UNKNOWN_KEY)

    def _add(self, resource: Resource) -> None:
        if KINDS[resource.key.kind].is_overwritten_by_import:
            self._inventory.overwrite(resource)
        else:
            self._inventory.add(resource)

    def _note(self, span: Span, message: str, cure: str) -> None:
        self._inventory.notes.warning(NOT_CARRIED, span, message, cure)

    def _note_missing(self, row: Fields, keys: tuple[str, ...], meaning: str) -> None:
        if missing := [key for key in keys if not row.has(key)]:
            message = (
                f"The broker would refuse this entry: it lacks {listed(missing)}. It is read as {meaning}."
            )
            self._note(row.span, message, "Check that this is meant.")

    def _vhost_of(self, row: Fields) -> Key:
        if not (row.has("vhost") or self._own_vhost):
            self._own_vhost = "/"
            message = 'The file names no vhost for this, so it and others like it go into "/".'
            self._note(row.span, message, "To choose another, use convert --vhost.")
        return objects.vhost_key(DEFAULT_CONNECTION, row.text("vhost", self._own_vhost))

    def _key(self, kind: str, row: Fields) -> Key:
        return self._vhost_of(row).sibling(kind, row.text("name"))

    def _vhosts(self, row: Fields) -> None:
        self._describe_vhost(objects.vhost_key(DEFAULT_CONNECTION, row.text("name")), row)

    def _describe_vhost(self, key: Key, row: Fields) -> None:
        body: dict[str, Any] = {}
        # Versions differ in which of the two places they fill. On import the broker prefers `metadata`.
        for place in (row, row.child("metadata")):
            texts = {name: place.text(name, "") for name in ("description", "default_queue_type")}
            body |= {name: text for name, text in texts.items() if text not in _UNSET}
            body |= {"tags": tags} if (tags := place.tags("tags")) else {}
            body |= {PROTECTED: True} if place.flag(PROTECTED) else {}
            if place.flag("tracing"):
                cure = "Set it with rabbitmqctl. A broker that has it keeps it."
                self._note(place.at("tracing"), f"tracing is left out: {_UNKNOWN_KEY}.", cure)
        # Limits are a parameter to the broker, which a later entry for the vhost leaves as it is.
        earlier = self._inventory.resources.get(key)
        limits = row.limits("limits") or (earlier and earlier.attributes.get("limits"))
        body |= {"limits": limits} if limits else {}
        if earlier and earlier.attributes.keys() <= {"limits"}:
            del self._inventory.resources[key]
        self._add(objects.declared(key, row.origin, **body))

    def _limit_vhost(self, key: Key, row: Fields) -> None:
        if limits := row.limits("value"):
            vhost = self._inventory.resources.get(key) or objects.declared(key, row.origin)
            attributes = {**vhost.attributes, "limits": {**vhost.attributes.get("limits", {}), **limits}}
            self._inventory.resources[key] = replace(vhost, attributes=attributes)

    def _users(self, row: Fields) -> None:
        is_old = self._version is not None and self._version < Since.SHA256_PASSWORDS
        algorithm = row.text("hashing_algorithm", "md5" if is_old else "sha256")
        # The flag is older than tags, and counts only without them.
        is_administrator = not row.has("tags") and row.flag("administrator")
        body: dict[str, Any] = {"tags": ["administrator"] if is_administrator else row.tags("tags")}
        if row.has("password") and row.has("password_hash"):
            kept = "password_hash" if row.text("password_hash") else "password"
            message = f"The broker would refuse a user with both password and password_hash. {kept} is kept."
            self._note(row.at("password"), message, "Check that this is meant.")
        if password_hash := row.text("password_hash", ""):
            if not algorithm.startswith(ALGORITHM_PREFIX) and row.has("hashing_algorithm"):
                message = f"After an import this user could not log in: {quoted(algorithm)} names no module."
                self._note(row.at("hashing_algorithm"), message, f"It is read as {ALGORITHM_PREFIX}….")
            body |= {"password_hash": Secret(password_hash), "hashing_algorithm": algorithm}
        elif row.has("password"):
            body["password"] = Secret(row.text("password"))
        body |= {"limits": limits} if (limits := row.limits("limits")) else {}
        self._add(objects.declared(user_key(DEFAULT_CONNECTION, row.text("name")), row.origin, **body))
        by_vhost = row.child("permissions")
        for vhost in by_vhost.node:
            self._permit(
                objects.vhost_key(DEFAULT_CONNECTION, vhost), row.text("name"), by_vhost.child(vhost)
            )

    def _global_parameters(self, row: Fields) -> None:
        entry = {"name": row.text("name"), "value": row.value("value")}
        self._add(objects.as_listed("global_parameter", DEFAULT_CONNECTION, entry, _value_origin(row)))

    def _permissions(self, row: Fields) -> None:
        self._permit(self._vhost_of(row), row.text("user"), row)

    def _permit(self, vhost: Key, user: str, row: Fields) -> None:
        self._note_missing(row, ("configure", "write", "read"), "permitting nothing")
        self._add(objects.permission(vhost, user, row))

    def _topic_permissions(self, row: Fields) -> None:
        self._note_missing(row, ("write", "read"), "permitting nothing")
        self._add(objects.topic_permission(self._vhost_of(row), row.text("user"), row))

    def _parameters(self, row: Fields) -> None:
        vhost, component, name = self._vhost_of(row), row.text("component"), row.text("name")
        if component == "vhost-limits":
            self._limit_vhost(vhost, row)
        elif component in ("policy", "operator_policy"):
            value = row.child("value")
            policy = objects.policy(vhost.sibling(component, name), value, value.text("apply-to", "all"))
            self._add(replace(policy, origin=_value_origin(row)))
        else:
            self._add(objects.parameter(vhost, component, name, row.value("value"), _value_origin(row)))

    def _policies(self, row: Fields) -> None:
        self._add(objects.policy(self._key("policy", row), row, row.text("apply-to", "all")))

    def _exchanges(self, row: Fields) -> None:
        self._note_missing(row, ("type",), "direct")
        body = {"type": row.text("type", "direct"), "internal": row.flag("internal"), **_lifetime(row)}
        self._add(objects.declared(self._key("exchange", row), row.origin, **body))

    def _queues(self, row: Fields) -> None:
        body = _lifetime(row)
        arguments = body["arguments"]
        if not isinstance(arguments.get(TYPE_ARGUMENT, ""), str):
            raise UnreadableError(
                row.at("arguments"), f"{TYPE_ARGUMENT} must be text.", "Write one such as quorum."
            )
        if arguments.get(TYPE_ARGUMENT) in _UNSET:
            del arguments[TYPE_ARGUMENT]
        # Recent versions repeat the type here, but an import goes by the argument alone.
        if row.text("type", "classic") != arguments.get(TYPE_ARGUMENT, "classic") and row.has("type"):
            message = "type is left out: the broker ignores it on import."
            self._note(row.at("type"), message, f"If it is meant, set {TYPE_ARGUMENT}.")
        self._add(objects.declared(self._key("queue", row), row.origin, **body))

    def _bindings(self, row: Fields) -> None:
        binding = objects.binding(self._vhost_of(row), row, "destination_type", "routing_key")
        arguments = with_voids(binding["arguments"], row.text("properties_key", ""))
        if arguments != binding["arguments"]:
            message = '"undefined" is read as null, which asks only for the header: the broker exports it so.'
            self._note(row.at("arguments"), message, "If the text is meant, write it back.")
        destination = destination_of(binding)
        self._add(
            make_binding(binding["source"], destination, binding["routing_key"], arguments, binding.origin)
        )


def _lifetime(row: Fields) -> dict[str, Any]:
    """On import, unlike on a declare, an object is durable unless it says otherwise."""
    return {
        "durable": row.flag("durable", True),
        "auto_delete": row.flag("auto_delete"),
        "arguments": row.table("arguments"),
    }


def _value_origin(row: Fields) -> Origin:
    value = row.get("value")
    return Origin(row.at("name"), value if isinstance(value, LocatedMap) else None)
