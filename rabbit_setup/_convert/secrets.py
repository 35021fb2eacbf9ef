"""Put `${VARIABLE}` in the place of each secret."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from rabbit_setup._convert.inventory import Inventory
from rabbit_setup._files.problems import BadValueError
from rabbit_setup._files.variables import Variables, escape
from rabbit_setup._kinds import KINDS
from rabbit_setup._model.connection import DEFAULT_CONNECTION
from rabbit_setup._model.resource import Resource, secrets_in, split_name
from rabbit_setup._model.secret import MASK, Secret, redact, redact_uri
from rabbit_setup._model.text import printable, quoted

# Without it, a user named "db" would get whatever DB_PASSWORD happens to hold.
_PREFIX = "MQ"

UNKNOWN = Secret(None)
"""A secret that the input only refers to."""
_MayStay = Callable[[str | None], bool]


class SecretVariables(dict[str, str]):
    """What each variable stands for, by its name."""

    def reference(self, words: list[str], meaning: str, before: str = "", after: str = "") -> Secret:
        joined = "_".join([_PREFIX, *words])
        name = re.sub("[^A-Za-z0-9]+", "_", joined).strip("_").upper()
        if not joined.isascii() or self.get(name, meaning) != meaning:
            name += "_" + hashlib.sha256(meaning.encode()).hexdigest()[:6].upper()
        self[name] = meaning
        return Secret(None, f"{escape(before)}${{{name}}}{escape(after)}", (name,))


def hide_secrets(inventory: Inventory, *, keeps_known: bool) -> SecretVariables:
    """With `keeps_known`, only the secrets whose value the input lacks become variables."""
    variables = SecretVariables()

    def may_stay(value: str | None) -> bool:
        return value is not None and (keeps_known or inventory.placeholders.is_bare(value))

    for key, resource in sorted(inventory.resources.items()):
        if key.kind == "user":
            attributes = _user_attributes(resource, variables, may_stay)
        elif KINDS[key.kind].holds_secrets and any(secrets_in(resource["value"])):
            attributes = {"value": _Parameter(resource, variables, may_stay).hidden(resource["value"], [])}
        else:
            continue
        inventory.resources[key] = replace(resource, attributes=attributes)
    return variables


def _user_attributes(user: Resource, variables: SecretVariables, may_stay: _MayStay) -> dict[str, Any]:
    """People know passwords and not hashes, and a plan checks a password against the stored hash."""
    secret = user.attributes.get("password") or user.attributes.get("password_hash") or Secret("")
    if secret.value and may_stay(secret.value):
        return dict(user.attributes)
    rest = {name: value for name, value in user.attributes.items() if name in ("tags", "limits")}
    if secret.value == "":
        return rest
    meaning = f"the password of the user {quoted(user.key.name)}"
    return {"password": variables.reference([user.key.name, "password"], meaning), **rest}


class _Parameter:
    def __init__(self, parameter: Resource, variables: SecretVariables, may_stay: _MayStay) -> None:
        key = parameter.key
        self._words = [key.vhost, split_name(key.name)[-1] if key.vhost else key.name]
        self._what = KINDS[key.kind].describe(parameter) + (f" in {quoted(key.vhost)}" if key.vhost else "")
        if key.connection != DEFAULT_CONNECTION:
            self._words.insert(0, key.connection)
            self._what += f" on {quoted(key.connection)}"
        self._variables = variables
        self._may_stay = may_stay

    def hidden(self, value: Any, path: list[str]) -> Any:
        if isinstance(value, dict):
            return {name: self.hidden(item, [*path, name]) for name, item in sorted(value.items())}
        if isinstance(value, list):
            is_alone = len(value) == 1
            return [
                self.hidden(item, path if is_alone else [*path, str(n)]) for n, item in enumerate(value, 1)
            ]
        if not isinstance(value, Secret) or self._may_stay(value.value):
            return value
        words, meaning = [*self._words, *path], f"{printable('.'.join(path)) or 'the value'} of {self._what}"
        if value.value is not None and not is_confidential(value):
            return value
        if value.value and value.is_uri and self._may_stay(_split_at_password(value.value)[1]):
            return value
        if value.value and value.is_uri and (around := _around_password(value.value)):
            return self._variables.reference([*words, "password"], f"the password in {meaning}", *around)
        return self._variables.reference(words, meaning)


def is_confidential(secret: Secret) -> bool:
    """False if there is nothing to hide, as in a URI with no password."""
    value = secret.value or ""
    return bool(value) and (not secret.is_uri or redact(redact_uri(value)) != value)


def _split_at_password(uri: str) -> tuple[str, str, str]:
    before, _, after = redact(redact_uri(uri)).partition(MASK)
    return before, uri[len(before) : len(uri) - len(after)], after


def _around_password(uri: str) -> tuple[str, str] | None:
    """The rest of the URI, if filling in the password alone gives the same URI again."""
    before, password, after = _split_at_password(uri)
    template = f"{escape(before)}${{password}}{escape(after)}"
    try:
        return (before, after) if Variables({"password": password}).uri(template).value == uri else None
    except BadValueError:
        return None
