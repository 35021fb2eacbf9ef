"""Connections, and what stands at the root of the file: users and global parameters."""

from collections import defaultdict
from pathlib import Path

from rabbit_setup._files.allowance import claim, connection_uses, file_use
from rabbit_setup._files.declarations import Declarations
from rabbit_setup._files.problems import Problems
from rabbit_setup._files.variables import Variables
from rabbit_setup._kinds.parameter import GLOBAL_PARAMETER
from rabbit_setup._kinds.user import USER, user_key
from rabbit_setup._model.connection import (
    DEFAULT_CONNECTION,
    HEADER_PREFIX,
    ConnectionSettings,
    header_name_fault,
)
from rabbit_setup._model.inputs import Inputs
from rabbit_setup._model.located import LocatedMap, Span
from rabbit_setup._model.resource import Key, Origin, Resource
from rabbit_setup._model.secret import Secret
from rabbit_setup._model.text import did_you_mean, listed, quoted

_PASSWORD_FORMS = ("password", "password_file", "password_hash")
_MAX_PASSWORD_CHARACTERS = 65_536


class Connections:
    def __init__(self, document: LocatedMap, problems: Problems, inputs: Inputs) -> None:
        self._problems, self._inputs = problems, inputs
        self._declared = {
            name: self._read(name, body) for name, body in document.get("connections", {}).items()
        }
        self.in_use: dict[str, ConnectionSettings] = {}

    def _read(self, name: str, body: LocatedMap) -> ConnectionSettings:
        for left, right in (("url", "host"), ("url", "port"), ("token", "password")):
            if left in body and right in body:
                message = f"A connection has {left} or {right}, not both."
                self._problems.error("invalid-value", body.spans[right], message, "Remove one.")
        for header in body.get("headers", {}):
            if fault := header_name_fault(header):
                self._problems.error("invalid-value", body.spans["headers"], *fault)
        folders = {key: str(Path(body.spans[key].path).parent) for key in body if key.endswith("_file")}
        headers = {HEADER_PREFIX + header.lower(): value for header, value in body.get("headers", {}).items()}
        connection = ConnectionSettings(
            name, {key: body[key] for key in body if key != "headers"} | headers, folders
        )
        for key, use in connection_uses(connection):
            with self._problems.at(body.spans[key]):
                claim(self._inputs, use)
        return connection

    def of(self, body: LocatedMap, span: Span) -> list[str]:
        """The connections that an entry names, or else the default one."""
        if "connection" not in body:
            if len(self._declared) > 1 and DEFAULT_CONNECTION not in self._declared:
                cure = f"Add connection, with one of {listed(self._declared)}."
                self._problems.error(
                    "missing-key", span, "There are several connections and no default.", cure
                )
            return [self.use_default()]
        names = list(dict.fromkeys(body["connection"]))
        for name in names:
            if name not in self._declared and name != DEFAULT_CONNECTION:
                cure = did_you_mean(name, self._declared, "Declare it under connections.")
                message = f"There is no connection {quoted(name)}."
                self._problems.error("unknown-connection", body.spans["connection"], message, cure)
            self._use(name)
        return names

    def use_default(self) -> str:
        return self._use(next(iter(self._declared)) if len(self._declared) == 1 else DEFAULT_CONNECTION)

    def _use(self, name: str) -> str:
        self.in_use[name] = self._declared.get(name) or ConnectionSettings(name)
        return name


def declare_users(
    document: LocatedMap, connections: Connections, found: Declarations, variables: Variables
) -> None:
    permitted: dict[str, dict[str, None]] = defaultdict(dict)
    for key in found.resources:
        if key.kind == "permission":
            permitted[key.name][key.connection] = None
    users = document.get("users", {})
    for name, body in users.items():
        span = users.spans[name]
        if not found.accepts_name(name, span):
            continue
        forms = [form for form in _PASSWORD_FORMS if form in body]
        if len(forms) > 1:
            message = f"A user has {forms[0]} or {forms[1]}, not both."
            found.problems.error("invalid-value", body.spans[forms[1]], message, "Remove one.")
        settings = dict(body)
        if "password_file" in body:
            folder = Path(body.spans["password_file"].path).parent
            with found.problems.at(body.spans["password_file"]):
                settings["password"] = read_password_file(str(folder / body["password_file"]), variables)
        is_placed = "connection" not in body and name in permitted
        for connection in permitted[name] if is_placed else connections.of(body, span):
            found.add(Resource(user_key(connection, name), USER.from_file(settings), Origin(span, body)))


def read_password_file(path: str, variables: Variables) -> Secret:
    """A file that is missing, unreadable or empty is like a variable that is unset."""
    claim(variables.inputs, file_use(path))
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            password = file.read(_MAX_PASSWORD_CHARACTERS).rstrip("\n")
    except (OSError, ValueError):
        password = ""
    variables.secrecy.passwords.add(password)
    return Secret(password or None, unset=() if password else (f"the UTF-8 file {quoted(path)}",), file=path)


def declare_global_parameters(document: LocatedMap, connections: Connections, found: Declarations) -> None:
    parameters = document.get("global_parameters", {})
    for name, value in parameters.items():
        span = parameters.spans[name]
        if found.accepts_name(name, span):
            origin = Origin(span, value if isinstance(value, LocatedMap) else None)
            for connection in connections.in_use:
                key = Key(connection, GLOBAL_PARAMETER.name, "", name)
                found.add(Resource(key, GLOBAL_PARAMETER.from_file(value), origin))
