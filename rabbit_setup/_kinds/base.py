"""What every kind of object knows about itself."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from rabbit_setup._kinds.providers import is_providers
from rabbit_setup._model.resource import Attributes, Key, Resource, split_name
from rabbit_setup._model.text import quoted
from rabbit_setup._model.version import Version

Row = Mapping[str, Any]
Definitions = Iterator[tuple[str, Row]]
"""Rows of the broker's definitions JSON, each with its section."""


@dataclass(frozen=True, slots=True)
class Request:
    """A call of the management API. The body may hold Secrets, which are revealed as it is sent."""

    method: str
    path: tuple[str, ...]
    body: Any = field(default=None, repr=False)
    query: str = ""


class Kind(ABC):
    name: str
    section: str
    """Its key in the file, and in `owns`."""
    endpoint: str
    order: int
    """Lower ones are created first, and deleted last."""
    name_parts = 1
    """How many names are joined in its key. In the file, they are nested."""
    in_vhost = True
    """False for what stands at the root of the file."""
    lists_by_vhost = True
    """False if the broker's only list is the one of the whole cluster."""
    list_query = ""
    read_tag = "management"
    write_tag = "administrator"
    is_immutable = False
    one_at_a_time = False
    """Parallel writes in one vhost would lose data."""
    is_destination = False
    """Messages reach it: bindings end at it, policies apply to it, and permissions name it."""
    onward_setting = ""
    """For a destination, the setting that names the exchange which gets what it gives up."""
    is_ownable = True
    """`owns` can cover it, so that it is pruned."""
    holds_secrets = False
    keeps_omitted = False
    """What the files leave out keeps its live value."""
    is_overwritten_by_import = True
    """False if importing definitions leaves one that exists as it is."""
    defaults: Attributes = {}
    pattern_fields: tuple[str, ...] = ()
    """The attributes that hold regular expressions."""

    @abstractmethod
    def from_wire(self, connection: str, row: Row) -> Resource | None:
        """A row of the list endpoint as a resource. None if the row is another kind's."""

    @abstractmethod
    def write(self, wanted: Resource, live: Resource | None) -> list[Request]:
        """The requests that create the object or bring it up to date. Each is safe to repeat."""

    def delete(self, live: Resource) -> list[Request]:
        return [Request("DELETE", self.path(live.key))]

    def path(self, key: Key) -> tuple[str, ...]:
        return (self.endpoint, key.vhost, key.name) if self.in_vhost else (self.endpoint, key.name)

    def from_file(self, body: Attributes) -> Attributes:
        """The attributes of a valid entry of the file."""
        return {name: body.get(name, default) for name, default in self.defaults.items()}

    def needed_for_update(self, wanted: Resource, changed: Collection[str]) -> Attributes:
        """The attributes that a saved plan must hold to write those that have `changed`."""
        return wanted.attributes

    def to_file(self, resource: Resource) -> Any:
        """The entry of the file, without what is default."""
        return {
            k: v for k, v in resource.attributes.items() if k not in self.defaults or v != self.defaults[k]
        }

    def place_in_file(self, key: Key) -> tuple[str, ...]:
        """The keys that lead to the entry, from its vhost or else from the root."""
        return (self.section, *self.names(key))

    def names(self, key: Key) -> list[str]:
        """The names that the key is made of. Raises ValueError if it is no key of this kind."""
        names = split_name(key.name) if self.name_parts > 1 else [key.name]
        if len(names) != self.name_parts:
            raise ValueError(key)
        return names

    def to_definitions(self, resource: Resource) -> Definitions:
        place = {"vhost": resource.key.vhost} if self.in_vhost else {}
        yield self.section, {**place, "name": resource.key.name, **resource.attributes}

    def comparable(self, wanted: Resource, live: Resource) -> tuple[Attributes, Attributes]:
        """The live and the wanted attributes, in forms that are equal if nothing needs writing."""
        return {name: live.attributes.get(name) for name in wanted.attributes}, wanted.attributes

    def needs(self, resource: Resource) -> Iterable[Key]:
        """The objects, besides its vhost, that must exist first and whose deletion takes it along."""
        return ()

    def must_exist_first(self, resource: Resource, version: Version) -> Iterable[Key]:
        """Those of `needs` without which this version refuses it."""
        return self.needs(resource)

    def is_deleted_with(self, resource: Resource, version: Version) -> Iterable[Key]:
        """Those of `needs` whose deletion takes it along on this version."""
        return self.needs(resource)

    def subject(self, resource: Resource) -> Key:
        """The object that it is written under and owned with: itself, or a binding's destination."""
        return resource.key

    def user_of(self, key: Key) -> str | None:
        """The user that it is, or grants something to."""
        return None

    def plugin_for(self, resource: Resource) -> str | None:
        """The plugin without which the broker refuses it."""
        return None

    def is_built_in(self, key: Key) -> bool:
        """Every vhost comes with it."""
        return False

    def rights_to_delete(self, resource: Resource) -> Iterable[tuple[str, str]]:
        return [pair for pair in self.rights_to_create(resource) if pair[0] == "configure"]

    def rights_to_create(self, resource: Resource) -> Iterable[tuple[str, str]]:
        """What a user's permission in the vhost must allow, as pairs of a right and a name."""
        return ()

    def is_brokers_own(self, live: Resource) -> bool:
        """Made by the broker, its provider, a plugin or a connection: never drift, exported or pruned."""
        return is_providers(live)

    def name_in_scope(self, resource: Resource) -> tuple[str, str]:
        """The section and the name that `owns` and `ignore` are matched against."""
        return self.section, resource.key.name

    def describe(self, resource: Resource) -> str:
        return f"{self.name.replace('_', ' ')} {quoted(resource.key.name)}"


def tag_list(tags: str | Iterable[str] | None) -> list[str]:
    """Tags come as a list or a comma string, and mean a set."""
    items = tags.split(",") if isinstance(tags, str) else tags or ()
    return sorted({tag.strip() for tag in items} - {""})


def limit_requests(path: tuple[str, ...], wanted: Attributes | None, live: Attributes) -> list[Request]:
    """One request per limit that differs. Sent in parallel, one of them would be lost."""
    if wanted is None:
        return []
    return [
        *(Request("PUT", (*path, name), {"value": n}) for name, n in wanted.items() if live.get(name) != n),
        *(Request("DELETE", (*path, name)) for name in live if name not in wanted),
    ]
