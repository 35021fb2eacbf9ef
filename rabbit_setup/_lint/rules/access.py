"""Passwords, users and permissions."""

import base64
from collections import defaultdict
from collections.abc import Iterator

from rabbit_setup._kinds.exchange import BUILT_IN_EXCHANGES
from rabbit_setup._kinds.permission import FULL_ACCESS
from rabbit_setup._kinds.user import ALGORITHM_PREFIX, user_key
from rabbit_setup._lint.context import Context, named
from rabbit_setup._lint.registry import Finding, rule
from rabbit_setup._model.resource import Key, Resource, secrets_in
from rabbit_setup._model.secret import Secret
from rabbit_setup._model.text import closest, listed, quoted
from rabbit_setup._routing import patterns

_GUEST = "guest"
_MANY_VHOSTS = 3
_EVERYTHING = (".*", "^.*", "^.*$", ".+")
_NOTHING = ("", "^$")
# A hash is a salt of four bytes, followed by the digest.
_ALGORITHM_OF_LENGTH = {4 + 16: "md5", 4 + 32: "sha256", 4 + 64: "sha512"}
_TAGS = ("administrator", "monitoring", "policymaker", "management", "impersonator")


def _is_written(secret: Secret) -> bool:
    """The broker's default login is no secret."""
    is_default = secret.value == _GUEST or f"://{_GUEST}:{_GUEST}@" in (secret.value or "")
    return bool(secret.value) and secret.reference is None and secret.file is None and not is_default


@rule("password-in-file", "warning")
def password_in_file(context: Context) -> Iterator[Finding]:
    """A password or a token is written in the file."""
    harm, cure = (
        "is readable by everyone who can read this file.",
        'Write "${VARIABLE}" in its place, and change it.',
    )
    for user in context.written("user"):
        if "password" in user.attributes and _is_written(user["password"]):
            yield Finding(user, f"The password of the {named(user)} {harm}", cure, ("password",))
    for parameter in context.written("parameter", "global_parameter"):
        value = parameter["value"]
        for key, item in value.items() if isinstance(value, dict) else [("", value)]:
            if any(map(_is_written, secrets_in(item))):
                yield Finding(parameter, f"A secret of the {named(parameter)} {harm}", cure, (key,))
    root = context.declared.root
    for name, settings in (root.body.get("connections", {}) if root.body else {}).items():
        for key, secret in settings.items():
            if isinstance(secret, Secret) and _is_written(secret):
                message = f"A secret of the connection {quoted(name)} {harm}"
                yield Finding(None, message, cure, root.at("connections", name, key))


@rule("impossible-login", "warning", warns_in_plan=True)
def impossible_login(context: Context) -> Iterator[Finding]:
    """No password can match a user's hash, or the password is empty."""
    for user in context.written("user"):
        if user.attributes.get("password") == Secret(""):
            message = f"The broker lets nobody in with the empty password of the {named(user)}."
            cure = 'Give it one, or write password_hash: "" if it logs in by other means.'
            yield Finding(user, message, cure, ("password",))
        stored = user.attributes.get("password_hash", Secret("")).value
        if not stored:
            continue
        algorithm, fitting = user["hashing_algorithm"].removeprefix(ALGORITHM_PREFIX), _algorithm_of(stored)
        if algorithm != fitting:
            message = (
                f"No password can match the hash of the {named(user)}: it is no salted {algorithm} hash."
            )
            cure = (
                f"Its length fits {fitting}: set hashing_algorithm to that."
                if fitting
                else "Give the password itself as password, or make a hash with rabbitmqctl hash_password."
            )
            yield Finding(user, message, cure, ("password_hash",))


def _algorithm_of(password_hash: str) -> str | None:
    try:
        return _ALGORITHM_OF_LENGTH.get(len(base64.b64decode("".join(password_hash.split()), validate=True)))
    except ValueError:
        return None


@rule("unknown-tag", "warning")
def unknown_tag(context: Context) -> Iterator[Finding]:
    """A user's tag is nearly one of the broker's, and so grants nothing."""
    for user in context.written("user"):
        tags = user.attributes.get("tags", ())
        for tag in tags:
            word = "administrator" if tag.lower() == "admin" else tag.lower().partition(" ")[0]
            if (near := closest(word, _TAGS, 0.8)) and near not in tags:
                message = f"The tag {quoted(tag)} of the {named(user)} grants nothing."
                cure = "Put commas between tags." if " " in tag else f"Did you mean {quoted(near)}?"
                yield Finding(user, message, cure, ("tags",))


@rule("guest-user", "warning")
def guest_user(context: Context) -> Iterator[Finding]:
    """The files keep or use `guest`, whose password everyone knows."""
    for resource in context.written("user", "permission"):
        is_declared_too = (
            resource.key.kind != "user" and user_key(resource.key.connection, _GUEST) in context.resources
        )
        if resource.key.name == _GUEST and not is_declared_too:
            message = '"guest" is the login that everyone knows, and by default it works only from localhost.'
            yield Finding(resource, message, "Give each service a user of its own.")


@rule("broad-permissions", "warning")
def broad_permissions(context: Context) -> Iterator[Finding]:
    """One user, who is no administrator, may do everything in many vhosts."""
    full: dict[Key, list[Resource]] = defaultdict(list)
    for permission in context.written("permission"):
        if all(permission[right] in _EVERYTHING for right in FULL_ACCESS):
            full[user_key(permission.key.connection, permission.key.name)].append(permission)
    for key, permissions in full.items():
        user = context.find(key)
        if len(permissions) >= _MANY_VHOSTS and not (
            user and "administrator" in user.attributes.get("tags", ())
        ):
            vhosts = listed(quoted(permission.key.vhost) for permission in permissions)
            message = (
                f"{quoted(key.name)} may do everything in {vhosts}, so one leaked password opens them all."
            )
            cure = "Use a user per service and vhost, with consume and publish."
            yield Finding(user or permissions[0], message, cure)


@rule("unused-permission", "warning", needs_every_file=True)
def unused_permission(context: Context) -> Iterator[Finding]:
    """A permission's patterns cover no queue or exchange."""
    names: dict[Key, list[str]] = defaultdict(list)
    for resource in (*context.every("queue"), *context.every("exchange")):
        names[resource.key.vhost_key].append(resource.key.name)
    for permission in context.written("permission"):
        declared = names.get(permission.key.vhost_key)
        rights = [r for r in FULL_ACCESS if context.declared.setting(permission.key, r, "") not in _NOTHING]
        if not (declared and rights):
            continue
        known = [*declared, *BUILT_IN_EXCHANGES, "amq.gen-a"]
        idle = [right for right in rights if not _may_cover(permission[right], known)]
        # A user that may configure can declare what its other patterns name.
        if idle and (idle == rights or "configure" not in rights):
            message = f"The {named(permission)} covers no declared queue or exchange with {listed(idle)}."
            yield Finding(permission, message, "Check the pattern, or use consume and publish.", (idle[0],))


def _may_cover(pattern: str, names: list[str]) -> bool:
    return patterns.compiled(pattern) is None or any(patterns.permits(pattern, name) for name in names)
