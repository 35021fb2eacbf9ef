"""What Messenger and RabbitMqBundle have in common: a DSN, and objects that the application declares."""

import re
from typing import Any, NamedTuple

from rabbit_setup._convert.formats import objects
from rabbit_setup._convert.formats.fields import Fields, UnreadableError
from rabbit_setup._convert.formats.symfony.configuration import VARIABLE
from rabbit_setup._convert.inventory import ASSUMED, NOT_CARRIED, Inventory
from rabbit_setup._kinds import is_built_in
from rabbit_setup._kinds.binding import make_binding
from rabbit_setup._model.connection import DEFAULT_CONNECTION
from rabbit_setup._model.located import Span
from rabbit_setup._model.resource import Key, Origin
from rabbit_setup._model.text import quoted

_DSN = re.compile(
    r"(?:(?P<scheme>[\w+.-]+|\$\{[^{}]*\})://(?:[^/?#]*@)?)?(?P<host>(?:\$\{[^{}]*\}|[^/?#])*)"
    r"(?P<path>[^?#]*)\??(?P<query>[^#]*)"
)
_HOST = re.compile(r"(?:\[[\w:]*\]|[^:]*)(?::[0-9]*)?")


class Dsn(NamedTuple):
    """Without its login."""

    host: str
    path: str
    query: str
    hidden_by: str
    """The variable that stands for its start, if one does."""


def amqp_dsn(text: str, span: Span) -> Dsn | None:
    """None if it is that of another kind of transport."""
    parts = _DSN.match(text.strip())
    assert parts
    variable = VARIABLE.match(text.strip())
    if not variable and parts["scheme"] not in ("amqp", "amqps"):
        return None
    # Such a character in a password would make the rest of the password a name.
    rest = text.strip()[parts.end("host") :]
    if "@" in rest.partition("=")[0] or not _HOST.fullmatch(VARIABLE.sub("0", parts["host"])):
        cure = 'Percent-encode any "/", "?", "#" and "@" in its login and path.'
        raise UnreadableError(span, "This DSN cannot be read.", cure)
    hidden_by = variable[1] if variable and not parts["scheme"] else ""
    return Dsn("" if hidden_by else parts["host"], parts["path"], parts["query"], hidden_by)


class Application:
    def __init__(self, inventory: Inventory, vhost: str | None) -> None:
        self.inventory, self.notes = inventory, inventory.notes
        self.assumed_vhost = vhost or "/"
        self._host = ""

    def vhost(self, name: str, host: str, span: Span) -> Key:
        host = host.partition(":")[0]
        self._host = self._host or host
        if host and host != self._host:
            message = "This is another host than the first, and the result has both as one broker."
            self.notes.warning(NOT_CARRIED, span, message, "If they differ, give each its connection.")
        key = objects.vhost_key(DEFAULT_CONNECTION, name)
        self.inventory.add(objects.declared(key, Origin(span)))
        return key

    def assume(self, dsn: Dsn, span: Span, assumption: str) -> None:
        name = dsn.hidden_by
        message = f"{name} hides this DSN, which is taken for RabbitMQ{assumption}."
        self.notes.warning(ASSUMED, span, message, f"If that is wrong, add --var {name}=DSN.")

    def declare(self, key: Key, fields: Fields, **body: Any) -> None:
        if key.name and not is_built_in(key):
            self.inventory.add(objects.declared(key, fields.origin, **body))
            if key not in self.inventory.marks:
                self.inventory.apps.add(key)

    def bind(self, source: str, destination: Key, keys: list[str], arguments: Any, span: Span) -> None:
        """The default exchange takes no binding."""
        for key in keys if source else ():
            self.inventory.add(make_binding(source, destination, key, arguments, Origin(span)))

    def report_foreign_exchanges(self) -> None:
        for key, binding in self.inventory.resources.items():
            source = key.sibling("exchange", binding["source"]) if key.kind == "binding" else None
            if source and source not in self.inventory.resources and not is_built_in(source):
                message = f"The exchange {quoted(source.name)} is bound to, but something else declares it."
                span = binding.origin.span if binding.origin else None
                self.notes.warning(NOT_CARRIED, span, message, "Add it to the result, with its type.")
