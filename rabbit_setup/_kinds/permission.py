"""A user's permissions in a vhost, and on its topic exchanges."""

from collections.abc import Iterable

from rabbit_setup._kinds.base import Definitions, Kind, Request, Row
from rabbit_setup._kinds.user import user_key
from rabbit_setup._model.resource import Attributes, Key, Resource, join_name, split_name
from rabbit_setup._model.text import quoted
from rabbit_setup._model.version import Since, Version

FULL_ACCESS = {"configure": ".*", "write": ".*", "read": ".*"}


class PermissionKind(Kind):
    """Named after its user."""

    name = "permission"
    order = 40
    section = endpoint = "permissions"
    lists_by_vhost = False
    read_tag = "administrator"
    defaults: Attributes = {"configure": "", "write": "", "read": ""}
    pattern_fields = tuple(defaults)

    def from_wire(self, connection: str, row: Row) -> Resource:
        return Resource(Key(connection, self.name, row["vhost"], row["user"]), self.from_file(row))

    def write(self, wanted: Resource, live: Resource | None) -> list[Request]:
        return [Request("PUT", self.path(wanted.key), wanted.attributes)]

    def to_definitions(self, resource: Resource) -> Definitions:
        yield self.section, {"vhost": resource.key.vhost, "user": resource.key.name, **resource.attributes}

    def needs(self, resource: Resource) -> Iterable[Key]:
        return [user_key(resource.key.connection, resource.key.name)]

    def user_of(self, key: Key) -> str:
        return key.name

    def describe(self, resource: Resource) -> str:
        return f"permission of {quoted(resource.key.name)}"


class TopicPermissionKind(Kind):
    """Named `user~exchange`."""

    name = "topic_permission"
    order = 60
    section = "topic_permissions"
    endpoint = "topic-permissions"
    name_parts = 2
    lists_by_vhost = False
    read_tag = "administrator"
    defaults: Attributes = {"write": "", "read": ""}
    pattern_fields = tuple(defaults)

    def from_wire(self, connection: str, row: Row) -> Resource:
        name = join_name(row["user"], row["exchange"])
        return Resource(Key(connection, self.name, row["vhost"], name), self.from_file(row))

    def path(self, key: Key) -> tuple[str, ...]:
        return (self.endpoint, key.vhost, *split_name(key.name))

    def write(self, wanted: Resource, live: Resource | None) -> list[Request]:
        *path, exchange = self.path(wanted.key)
        return [Request("PUT", tuple(path), {"exchange": exchange, **wanted.attributes})]

    def to_file(self, resource: Resource) -> Attributes:
        """The file requires both patterns."""
        return dict(resource.attributes)

    def to_definitions(self, resource: Resource) -> Definitions:
        user, exchange = self.names(resource.key)
        yield (
            self.section,
            {"vhost": resource.key.vhost, "user": user, "exchange": exchange, **resource.attributes},
        )

    def needs(self, resource: Resource) -> Iterable[Key]:
        user, exchange = split_name(resource.key.name)
        return [user_key(resource.key.connection, user), resource.key.sibling("exchange", exchange)]

    def must_exist_first(self, resource: Resource, version: Version) -> Iterable[Key]:
        user, exchange = self.needs(resource)
        return [user, exchange] if version >= Since.TOPIC_PERMISSION_NEEDS_EXCHANGE else [user]

    def is_deleted_with(self, resource: Resource, version: Version) -> Iterable[Key]:
        user, exchange = self.needs(resource)
        return [user, exchange] if version >= Since.TOPIC_PERMISSION_GOES_WITH_EXCHANGE else [user]

    def user_of(self, key: Key) -> str:
        return split_name(key.name)[0]

    def name_in_scope(self, resource: Resource) -> tuple[str, str]:
        return self.section, self.user_of(resource.key)

    def describe(self, resource: Resource) -> str:
        user, exchange = split_name(resource.key.name)
        return f"topic permission of {quoted(user)} on {quoted(exchange)}"


PERMISSION = PermissionKind()
TOPIC_PERMISSION = TopicPermissionKind()
