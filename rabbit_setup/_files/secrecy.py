"""Which variables hold secrets."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from urllib.parse import unquote

from rabbit_setup._model.diagnostic import Diagnostic
from rabbit_setup._model.inputs import SHORTEST_SOUGHT, Inputs
from rabbit_setup._model.secret import redact
from rabbit_setup._model.text import quoted

MISPLACED_SECRET = "misplaced-secret"

_OWN_LOGIN = re.compile(r"RABBIT_SETUP_(?:FROM_)?(?:URL|AMQP_URL|PASSWORD|TOKEN|TOKEN_COMMAND|HTTP_HEADERS)")
_SECRET_NAME = re.compile(
    r"pass(?:word|wd|phrase)|secret(?!ar)|token(?!i[sz])|credential|(?:api|private|access|signing).?key"
    r"|(?<![a-z])(?:pass|pw|creds)(?![a-z])|.pwd|pwd.",
    re.IGNORECASE,
)
_PLAIN_ENDING = re.compile(
    r"[_.-](?:file|path|dir|user|username|name|queue|exchange|routing.?key|ttl)$", re.I
)
_URL_PASSWORD = re.compile(r"://[^:/@]*:(.+)@")


def is_named_like_a_secret(name: str) -> bool:
    return bool(_OWN_LOGIN.fullmatch(name) or (_SECRET_NAME.search(name) and not _PLAIN_ENDING.search(name)))


def passwords_in(url: str) -> list[str]:
    found = _URL_PASSWORD.search(url)
    return [found[1], unquote(found[1])] if found else []


def _own_logins() -> Iterator[str]:
    for name in filter(_OWN_LOGIN.fullmatch, os.environ):
        value = os.environ[name]
        if name.endswith("URL"):
            yield from passwords_in(value)
        elif name.endswith("HEADERS"):
            yield from (line.partition(":")[2].strip() for line in value.splitlines())
        else:
            yield value


def without_environment(found: Diagnostic, inputs: Inputs) -> Diagnostic:
    """A value that fits nowhere may be a secret that we cannot know of, so its variable is named instead."""
    if found.rule != "invalid-value":
        return found
    message, help = found.message, found.help
    for name in (use.name for use in inputs.uses if use.section == "variables"):
        value, reference = os.environ.get(name, ""), f"${{{name}}}"
        if value and (name, value) in inputs.shown:
            message, help = (text.replace(quoted(value), quoted(reference)) for text in (message, help))
            if len(value) >= SHORTEST_SOUGHT:
                message, help = (text.replace(value, reference) for text in (message, help))
    return replace(found, message=message, help=help)


class Secrecy:
    """It learns more as the files use variables and values as passwords."""

    def __init__(self) -> None:
        self.names: set[str] = set()
        self.passwords = set(_own_logins())
        self._holding: set[str] = set()
        self._logins = [login for login in self.passwords if len(login) >= SHORTEST_SOUGHT]

    def reason(self, name: str, value: str) -> str | None:
        if is_named_like_a_secret(name):
            return "is named like a secret"
        if name in self.names:
            return "is used as a password"
        if name in self._holding or redact(value) != value or any(login in value for login in self._logins):
            return "holds a password"
        return None

    def has_missed(self, inputs: Inputs) -> bool:
        """Whether a variable was let through before it was known for a secret. From now on it is known."""
        self._holding |= inputs.showing(self.passwords)
        return any(name in self.names or name in self._holding for name, _ in inputs.shown)
