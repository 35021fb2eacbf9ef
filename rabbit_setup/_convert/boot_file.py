"""A topology as the definitions JSON that a broker loads at boot."""

import json
from typing import Any

from rabbit_setup._convert.inventory import NOT_CARRIED, place_of
from rabbit_setup._convert.secrets import is_confidential
from rabbit_setup._files.problems import Problems
from rabbit_setup._kinds import KINDS, is_built_in
from rabbit_setup._kinds.binding import has_void_value
from rabbit_setup._kinds.user import USER
from rabbit_setup._model.resource import Key, secrets_in
from rabbit_setup._model.text import listed, quoted
from rabbit_setup._model.topology import Declared
from rabbit_setup._model.version import NEWEST

_SECTIONS = (
    *("vhosts", "users", "permissions", "topic_permissions", "global_parameters"),
    *("parameters", "policies", "exchanges", "queues", "bindings"),
)


def definitions_text(declared: Declared) -> str:
    """For one connection, and a topology in which `check_bootable` found no error."""
    sections: dict[str, list[Any]] = {section: [] for section in _SECTIONS}
    for key in sorted(declared.resources):
        if not _comes_with_broker(key):
            for section, row in KINDS[key.kind].to_definitions(declared.resources[key]):
                sections.setdefault(section, []).append(row)
    version = {"rabbit_version": f"{declared.rabbitmq}.0"} if declared.rabbitmq else {}
    return (
        json.dumps(version | sections, indent=2, ensure_ascii=False, default=lambda secret: secret.value)
        + "\n"
    )


def check_bootable(declared: Declared, *, with_secrets: bool) -> Problems:
    """The broker starts empty, and does not boot if it cannot load all of the file."""
    problems, version = Problems(), declared.rabbitmq or NEWEST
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
        if has_void_value(resource):
            message = f"A broker will not boot: definitions cannot hold the null in the {what}."
            problems.error(NOT_CARRIED, span, message, "Leave it out of these files, and add it with apply.")
        for needed in kind.must_exist_first(resource, version):
            if needed not in declared.resources and not _comes_with_broker(needed):
                message = f"A broker will not boot: the {what} needs the {needed.kind} {quoted(needed.name)}."
                problems.error(NOT_CARRIED, span, message, "Declare it, or add the file that does.")
    if not any("administrator" in user.attributes.get("tags", ()) for user in declared.of_kind("user")):
        message = "No user is an administrator, and a broker that boots from definitions creates no guest."
        problems.warning(NOT_CARRIED, None, message, "To manage it, declare one, in an --overlay if need be.")
    return problems


def _comes_with_broker(key: Key) -> bool:
    return is_built_in(key) or (key.kind == "exchange" and key.name.startswith("amq.rabbitmq."))
