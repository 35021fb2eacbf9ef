"""A topology as the definitions JSON that a broker loads at boot."""

import base64
import hashlib
import json
from collections.abc import Iterator
from typing import Any

from rabbit_setup._convert.inventory import NOT_CARRIED, place_of
from rabbit_setup._convert.secrets import is_confidential
from rabbit_setup._kinds import KINDS
from rabbit_setup._kinds.exchange import BUILT_IN_EXCHANGES
from rabbit_setup._kinds.queue import TYPE_ARGUMENT
from rabbit_setup._kinds.user import USER
from rabbit_setup._load.problems import Problems
from rabbit_setup._model.resource import Key, Resource, secrets_in, split_name
from rabbit_setup._model.text import listed, quoted
from rabbit_setup._model.topology import Declared
from rabbit_setup._model.version import NEWEST

_SALT_BYTES = 4
_SECTIONS = (
    *("vhosts", "users", "permissions", "topic_permissions", "global_parameters"),
    *("parameters", "policies", "exchanges", "queues", "bindings"),
)

Rows = Iterator[tuple[str, dict[str, Any]]]


def definitions_text(declared: Declared) -> str:
    """For one connection, and a topology in which `check_bootable` found no error."""
    sections: dict[str, list[Any]] = {section: [] for section in _SECTIONS}
    for key in sorted(declared.resources):
        if not _is_built_in(key):
            for section, row in _rows(declared.resources[key]):
                sections[section].append(row)
    version = {"rabbit_version": f"{declared.rabbitmq}.0"} if declared.rabbitmq else {}
    return (
        json.dumps(version | sections, indent=2, ensure_ascii=False, default=lambda secret: secret.value)
        + "\n"
    )


def check_bootable(declared: Declared, *, with_secrets: bool) -> Problems:
    """The broker starts empty, and does not boot if it cannot load all of the file."""
    problems = Problems()
    for key, resource in declared.resources.items():
        kind, span = KINDS[key.kind], place_of(resource)
        what, secrets = kind.describe(resource), list(secrets_in(dict(resource.attributes)))
        if unset := [name for secret in secrets for name in secret.unset]:
            problems.error(
                "unset-variable",
                span,
                f"The {what} needs {listed(unset)}.",
                "Set it: a new broker has no value to keep.",
            )
        elif kind is not USER and not with_secrets and any(map(is_confidential, secrets)):
            message = f"The {what} has a secret, which definitions hold in clear."
            problems.error(NOT_CARRIED, span, message, "Add --with-secrets, or remove it with --overlay.")
        for needed in kind.needs(resource):
            # Before 4.3, a topic permission may name a missing exchange.
            is_lenient = (declared.rabbitmq or NEWEST) < (4, 3) and key.kind == "topic_permission"
            is_optional = _is_built_in(needed) or (is_lenient and needed.kind == "exchange")
            if needed not in declared.resources and not is_optional:
                message = f"A broker will not boot: the {what} needs the {needed.kind} {quoted(needed.name)}."
                problems.error(NOT_CARRIED, span, message, "Declare it, or add the file that does.")
    if not any("administrator" in user.attributes.get("tags", ()) for user in declared.of_kind("user")):
        message = "No user is an administrator, and a broker that boots from definitions creates no guest."
        problems.warning(NOT_CARRIED, None, message, "To manage it, declare one, in an --overlay if need be.")
    return problems


def _is_built_in(key: Key) -> bool:
    return key.kind == "exchange" and (key.name in BUILT_IN_EXCHANGES or key.name.startswith("amq.rabbitmq."))


def _rows(resource: Resource) -> Rows:
    key, attributes = resource.key, dict(resource.attributes)
    section, named = KINDS[key.kind].section, {"vhost": key.vhost, "name": key.name}
    match key.kind:
        case "vhost":
            if limits := attributes.pop("limits", None):
                yield "parameters", named | {"component": "vhost-limits", "name": "limits", "value": limits}
            # RabbitMQ 3 reads these beside the name, and RabbitMQ 4 under `metadata`.
            yield (
                section,
                {"name": key.name, **attributes, "metadata": {"description": "", "tags": [], **attributes}},
            )
        case "user":
            if password := attributes.pop("password", None):
                attributes["password_hash"] = _hashed(password.value, key.name)
            yield section, {"name": key.name, **USER.defaults, **attributes}
        case "global_parameter":
            yield section, {"name": key.name, **attributes}
        case "permission":
            yield section, {"vhost": key.vhost, "user": key.name, **attributes}
        case "topic_permission":
            user, exchange = split_name(key.name)
            yield section, {"vhost": key.vhost, "user": user, "exchange": exchange, **attributes}
        case "parameter":
            component, name = split_name(key.name)
            yield section, named | {"component": component, "name": name, **attributes}
        case "policy":
            yield section, named | _policy(attributes)
        case "operator_policy":
            yield "parameters", named | {"component": key.kind, "value": _policy(attributes)}
        case "queue":
            typed = {TYPE_ARGUMENT: attributes.pop("type")} if "type" in attributes else {}
            yield section, named | attributes | {"arguments": {**attributes["arguments"], **typed}}
        case "exchange":
            yield section, named | attributes
        case _:
            yield section, {"vhost": key.vhost, **attributes}


def _policy(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name.replace("_", "-"): value for name, value in attributes.items()}


def _hashed(password: str, user: str) -> str:
    """The salt comes from the user's name, so that the same files always give the same text."""
    salt = hashlib.sha256(user.encode()).digest()[:_SALT_BYTES]
    return base64.b64encode(salt + hashlib.sha256(salt + password.encode()).digest()).decode()
