"""How to reach one cluster, as the files or the command line say it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from rabbit_setup._model.secret import Secret

DEFAULT_CONNECTION = "default"
LOGINS = frozenset({"password", "token", "token_command"})
HEADER_PREFIX = "headers."
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_OWN_HEADERS = ("authorization", "content-length", "content-type", "transfer-encoding")


@dataclass(frozen=True)
class ConnectionSettings:
    """Every value is a Secret, so that a variable may stay unset until the broker is needed."""

    name: str = DEFAULT_CONNECTION
    settings: Mapping[str, Secret] = field(default_factory=dict)
    """By the file's keys: url, host, port, user, password, token, ca_file, cert_file, key_file, amqp_url.

    Each of its HTTP headers is a setting too, as `headers.name`, in lower case.
    """
    folders: Mapping[str, str] = field(default_factory=dict)
    """What each `…_file` setting is relative to."""


def header_name_fault(name: str) -> tuple[str, str] | None:
    """What is wrong, and its cure. A name that is not valid is not repeated: it may be a misplaced secret."""
    if not _HEADER_NAME.fullmatch(name):
        return (
            "An HTTP header's name has a space, or another character that no name has.",
            "Write NAME: VALUE.",
        )
    if name.lower() in _OWN_HEADERS:
        cure = "Give the broker's login as a password or a token, and the proxy's in another header."
        return f"The HTTP header {name} is needed for the broker itself.", cure
    return None
