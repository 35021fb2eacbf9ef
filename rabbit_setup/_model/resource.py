"""One object on a broker or in the files. Both sides have this form, so they can be compared."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from rabbit_setup._model.located import LocatedMap, Span, locate
from rabbit_setup._model.secret import Secret

Attributes = Mapping[str, Any]


class Key(NamedTuple):
    """An object's identity. `vhost` is empty for users and global parameters; a vhost is its own."""

    connection: str
    kind: str
    vhost: str
    name: str

    def address(self, with_connection: bool = False) -> str:
        address = f"{self.kind}/{quote(self.vhost, safe='')}/{quote(self.name, safe='')}"
        return f"{quote(self.connection, safe='')}:{address}" if with_connection else address

    def sibling(self, kind: str, name: str) -> "Key":
        """Another object in the same vhost."""
        return Key(self.connection, kind, self.vhost, name)

    @property
    def vhost_key(self) -> "Key":
        return Key(self.connection, "vhost", self.vhost, self.vhost)

    def is_at(self, address: str) -> bool:
        """Whether an address that a user typed names this object. Its connection may be left out."""
        head, *rest = address.split("/")
        connection, _, kind = head.rpartition(":")
        parts = [unquote(part) for part in rest]
        return (
            kind == self.kind
            and parts == [self.vhost, self.name]
            and unquote(connection) in ("", self.connection)
        )


def join_name(*parts: str) -> str:
    """The name of an object that several values identify, such as a binding."""
    return "~".join([part.replace("%", "%25").replace("~", "%7E") for part in parts])


def split_name(name: str) -> list[str]:
    return [unquote(part) for part in name.split("~")]


@dataclass(frozen=True, slots=True)
class Origin:
    """Where a resource was declared."""

    span: Span
    body: LocatedMap | None = None
    """The entry as it stands in the file, shorthands included."""
    generated_by: Key | None = None
    """The queue, exchange or vhost whose shorthand asked for this resource."""
    shorthand: str = ""
    """That line, such as `retry: [1s, 5s]`."""

    @property
    def is_apps(self) -> bool:
        """`framework` implies it, unless `declared_by` says otherwise."""
        body: Attributes = self.body or {}
        return bool(body.get("declared_by", "app" if "framework" in body else "files") == "app")

    def at(self, *path: str | int) -> Span:
        """The place of one field, such as `at("arguments", "x-expires")`."""
        return locate(self.body, path, self.span)


@dataclass(frozen=True, slots=True, eq=False)
class Resource:
    key: Key
    attributes: Attributes
    """A declared resource lacks the attributes that keep their live value."""
    origin: Origin | None = None
    facts: Attributes = field(default_factory=dict)
    """What the broker says about it that no file can set."""

    def __getitem__(self, attribute: str) -> Any:
        return self.attributes[attribute]

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Resource) and self.key == other.key and same(self.attributes, other.attributes)
        )

    def __hash__(self) -> int:
        return hash(self.key)

    @property
    def is_apps(self) -> bool:
        """Whether the files say that an application declares it."""
        return bool(self.origin and self.origin.is_apps)

    @property
    def is_absent(self) -> bool:
        """A replacement has deleted it, and is yet to put it back."""
        return "absent" in self.facts

    @property
    def generated_by(self) -> Key | None:
        return self.origin.generated_by if self.origin else None


Resources = Mapping[Key, Resource]

_encode = json.JSONEncoder(sort_keys=True, separators=(",", ":"), default=lambda secret: secret.value).encode


def canonical(value: object) -> str:
    """One text per value, telling 1, 1.0 and True apart as the broker does. It reveals secrets."""
    return _encode(value)


def same(left: object, right: object) -> bool:
    return left == right and (left == {} or _encode(left) == _encode(right))


def secrets_in(value: object) -> Iterator[Secret]:
    if isinstance(value, Secret):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from secrets_in(item)
