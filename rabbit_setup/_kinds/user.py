"""Users, and how a password is compared with the hash that the broker stores."""

import base64
import binascii
import hashlib
import hmac
from collections.abc import Collection

from rabbit_setup._kinds.base import Definitions, Kind, Request, Row, limit_requests, tag_list
from rabbit_setup._model.resource import Attributes, Key, Resource
from rabbit_setup._model.secret import Secret

ALGORITHM_PREFIX = "rabbit_password_hashing_"
DEFAULT_ALGORITHM = f"{ALGORITHM_PREFIX}sha256"
_SALT_BYTES = 4


def password_matches(password: str, stored_hash: str, algorithm: str) -> bool:
    """The stored hash is base64 of a salt followed by digest(salt + password)."""
    digest_name = algorithm.removeprefix(ALGORITHM_PREFIX)
    if digest_name not in ("sha256", "sha512", "md5"):
        return False
    try:
        stored = base64.b64decode(stored_hash)
    except binascii.Error:
        return False
    digest = hashlib.new(digest_name, stored[:_SALT_BYTES] + password.encode()).digest()
    return hmac.compare_digest(digest, stored[_SALT_BYTES:])


def _hashed(password: str, user: str) -> str:
    """The salt comes from the user's name, so that the same files always give the same text."""
    salt = hashlib.sha256(user.encode()).digest()[:_SALT_BYTES]
    return base64.b64encode(salt + hashlib.sha256(salt + password.encode()).digest()).decode()


def user_key(connection: str, name: str) -> Key:
    return Key(connection, "user", "", name)


class UserKind(Kind):
    name = "user"
    order = 20
    section = endpoint = "users"
    in_vhost = lists_by_vhost = False
    read_tag = "administrator"
    holds_secrets = keeps_omitted = True
    defaults: Attributes = {
        "password_hash": Secret(""),
        "hashing_algorithm": DEFAULT_ALGORITHM,
        "tags": [],
        "limits": {},
    }

    def from_wire(self, connection: str, row: Row) -> Resource:
        attributes = {
            "password_hash": Secret(row.get("password_hash") or ""),
            "hashing_algorithm": row.get("hashing_algorithm") or DEFAULT_ALGORITHM,
            "tags": tag_list(row.get("tags")),
            "limits": dict(row.get("limits") or {}),
        }
        return Resource(user_key(connection, row["name"]), attributes)

    def from_file(self, body: Attributes) -> Attributes:
        attributes = {name: body[name] for name in ("password", "password_hash", "limits") if name in body}
        if "password_hash" in body:
            algorithm = body.get("hashing_algorithm", DEFAULT_ALGORITHM)
            attributes["hashing_algorithm"] = ALGORITHM_PREFIX + algorithm.removeprefix(ALGORITHM_PREFIX)
        return attributes | ({"tags": tag_list(body["tags"])} if "tags" in body else {})

    def comparable(self, wanted: Resource, live: Resource) -> tuple[Attributes, Attributes]:
        before, after = (dict(side) for side in super().comparable(wanted, live))
        password, stored = after.get("password"), live.attributes.get("password_hash")
        if password is not None and stored is not None:
            is_current = password.value is None or password_matches(
                password.value, stored.value or "", live["hashing_algorithm"]
            )
            before["password"] = password if is_current else str(stored) if stored.value else None
        for name in ("password", "password_hash"):
            if name in after and after[name].value is None:
                before[name] = after[name]
        if "password_hash" in after and after["password_hash"].value is None:
            before["hashing_algorithm"] = after["hashing_algorithm"]
        return before, after

    def write(self, wanted: Resource, live: Resource | None) -> list[Request]:
        current = live.attributes if live else self.defaults
        before, after = self.comparable(wanted, live) if live else ({}, wanted.attributes)
        differs = {name for name in after if before.get(name) != after[name]}
        # A PUT without a password or a hash erases the password.
        if "password" in differs:
            credential = {"password": wanted["password"]}
        else:
            source = wanted.attributes if differs & {"password_hash", "hashing_algorithm"} else current
            credential = {name: source[name] for name in ("password_hash", "hashing_algorithm")}
        tags = ",".join(wanted.attributes.get("tags", current["tags"]))
        put = Request("PUT", self.path(wanted.key), credential | {"tags": tags})
        limits = limit_requests(("user-limits", wanted.key.name), after.get("limits"), current["limits"])
        if live is None:
            return [put, *limits]
        # The PUT goes last: it may change the login that sends these requests.
        return [*limits, put] if differs - {"limits"} else limits

    def needed_for_update(self, wanted: Resource, changed: Collection[str]) -> Attributes:
        """A password that stays is left out, so that it need not be at hand or in a variable."""
        if any(name.startswith(("password", "hashing")) for name in changed):
            return wanted.attributes
        return {name: wanted[name] for name in ("tags", "limits") if name in wanted.attributes}

    def user_of(self, key: Key) -> str:
        return key.name

    def to_definitions(self, resource: Resource) -> Definitions:
        attributes = dict(resource.attributes)
        if password := attributes.pop("password", None):
            attributes["password_hash"] = _hashed(password.value, resource.key.name)
        yield self.section, {"name": resource.key.name, **self.defaults, **attributes}


USER = UserKind()
