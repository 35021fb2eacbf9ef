"""What a set of files declares."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from rabbit_setup._model.connection import ConnectionSettings
from rabbit_setup._model.diagnostic import Diagnostic
from rabbit_setup._model.errors import UsageError
from rabbit_setup._model.inputs import Inputs
from rabbit_setup._model.located import Span
from rabbit_setup._model.names import LadderNames
from rabbit_setup._model.resource import Key, Origin, Resource, Resources
from rabbit_setup._model.text import listed, quoted
from rabbit_setup._model.version import Version

EVERY_SECTION = "*"


def matches_glob(glob: str, name: str) -> bool:
    """Only `*` and `?` are special: brackets are common in names. `fnmatch` never backtracks over a star."""
    from fnmatch import fnmatchcase

    return fnmatchcase(name, glob.replace("[", "[[]"))


@dataclass(frozen=True)
class Scope:
    """`owns` and `ignore`, as globs by section. `all` is `{"*": ["*"]}`."""

    owns: Mapping[str, list[str]] = field(default_factory=dict)
    ignore: Mapping[str, list[str]] = field(default_factory=dict)

    def ignores(self, section: str, name: str) -> bool:
        return _is_listed(self.ignore, section, name)

    def also_ignoring(self, more: Mapping[str, list[str]]) -> "Scope":
        sections = {*self.ignore, *more}
        return Scope(self.owns, {s: [*self.ignore.get(s, ()), *more.get(s, ())] for s in sections})

    def covers(self, section: str, name: str) -> bool:
        return _is_listed(self.owns, section, name) and not self.ignores(section, name)


def _is_listed(globs: Mapping[str, list[str]], section: str, name: str) -> bool:
    return EVERY_SECTION in globs or any(matches_glob(glob, name) for glob in globs.get(section, ()))


@dataclass(frozen=True)
class Ladder:
    """What `retry` or `error_queue` asked for on one queue."""

    delays: tuple[int, ...]
    """Milliseconds. Empty for `error_queue: true`."""
    via_policy: bool
    origin: Origin

    @property
    def keyword(self) -> str:
        """The key of a file that asks for such a ladder."""
        return "retry" if self.delays else "error_queue"


@dataclass(frozen=True)
class Source:
    """The bytes of one file."""

    data: bytes = field(repr=False)

    @cached_property
    def lines(self) -> list[str]:
        """Split where YAML counts a new line. They may hold secrets."""
        text = self.data.decode(json.detect_encoding(self.data), errors="replace")
        return re.split("\r\n|[\r\n\x85\u2028\u2029]", text)


@dataclass(frozen=True)
class NewName:
    """A name that an overlay gives and the files do not."""

    section: str
    name: str
    span: Span
    is_removal: bool
    beside: Sequence[str]
    """The names in its section that the overlay does not mention."""


@dataclass(frozen=True, eq=False, repr=False)
class Declared:
    """Resources, and all else that the files say.

    What is no broker object (`alerts`, `workers`, `routes`, `consume`) is in its resource's `origin.body`.
    """

    resources: Resources
    connections: Mapping[str, ConnectionSettings] = field(default_factory=dict)
    """The connections in use."""
    root_scope: Scope = field(default_factory=Scope)
    scopes: Mapping[Key, Scope] = field(default_factory=dict)
    """By vhost."""
    ladders: Mapping[Key, Ladder] = field(default_factory=dict)
    """By work queue."""
    rabbitmq: Version | None = None
    root: Origin = field(default_factory=lambda: Origin(Span("", 1, 1)))
    """The merged document, for `budgets` and the like."""
    sources: Mapping[str, Source] = field(default_factory=dict)
    overlays: Sequence[str] = ()
    """Which of the sources are overlays, in their order."""
    new_in_overlays: Sequence[NewName] = ()
    diagnostics: tuple[Diagnostic, ...] = ()
    """What loading found. With errors among them, the faulty parts are left out of `resources`."""
    is_whole: bool = True
    """False if a file could not be read at all, so that what seems missing may be declared there."""
    is_narrowed_from_several: bool = False
    inputs: Inputs = field(default_factory=Inputs)

    @property
    def has_several_connections(self) -> bool:
        """Addresses then name their connection, even in a run that is narrowed to one."""
        return len(self.connections) > 1 or self.is_narrowed_from_several

    def of_kind(self, kind: str) -> Iterator[Resource]:
        return (resource for key, resource in self.resources.items() if key.kind == kind)

    def setting(self, key: Key, name: str, default: Any = None) -> Any:
        """A key of a declared object's entry in the file, such as a queue's `alerts`."""
        origin = self.resources[key].origin
        return origin.body.get(name, default) if origin and origin.body else default

    @cached_property
    def renames(self) -> dict[Key, Key]:
        """By each queue that is named under `renamed_from`, its new name."""
        sources = ((queue.key, self.setting(queue.key, "renamed_from")) for queue in self.of_kind("queue"))
        found = {new.sibling("queue", name): new for new, name in sources if name is not None}
        return {old: new for old, new in found.items() if old not in self.resources}

    @cached_property
    def shorthands(self) -> dict[Key, str]:
        """By each queue, exchange and vhost that generates queues, the line that asks for them."""
        origins = (queue.origin for queue in self.of_kind("queue"))
        return {origin.generated_by: origin.shorthand for origin in origins if origin and origin.generated_by}

    @property
    def chains(self) -> list[Key]:
        """The exchanges that have `max_delay`."""
        return [owner for owner in self.shorthands if owner.kind == "exchange"]

    def error_queue(self, queue: Key) -> Key | None:
        """Where its failures end up: the one that is generated for it, or the one that it names."""
        name = LadderNames(queue.name).error if queue in self.ladders else self.setting(queue, "error_queue")
        return queue.sibling("queue", name) if isinstance(name, str) else None

    @cached_property
    def named_error_queues(self) -> dict[Key, list[Key]]:
        """By each queue that is named under `error_queue`, the queues that name it."""
        found: dict[Key, list[Key]] = {}
        for queue in self.of_kind("queue"):
            if queue.key not in self.ladders and (named := self.error_queue(queue.key)):
                found.setdefault(named, []).append(queue.key)
        return found

    def is_apps(self, key: Key) -> bool:
        """Whether it is `declared_by: app`."""
        return key in self.resources and self.resources[key].is_apps

    def names_type(self, key: Key) -> bool:
        """Whether its own entry gives its type, which then is no default."""
        return bool(self.setting(key, "type")) or "x-queue-type" in self.setting(key, "arguments", ())

    def of_connection(self, connection: str) -> "Declared":
        """One cluster's part of a run over all of them."""
        return replace(self.narrowed(connection), root_scope=self.root_scope)

    def narrowed(
        self, connection: str | None = None, vhost: str | None = None, *, may_be_empty: bool = False
    ) -> "Declared":
        """Only one connection, or only one vhost with the users that have permissions in it."""
        if connection is None and vhost is None:
            return self
        if connection is not None and connection not in self.connections and not may_be_empty:
            known = listed(map(quoted, self.connections))
            raise UsageError(f"The files use no connection {quoted(connection)}. They use {known}.")
        kept = {key: r for key, r in self.resources.items() if connection in (None, key.connection)}
        if vhost is not None:
            users = {(k.connection, k.name) for k in kept if k.kind == "permission" and k.vhost == vhost}
            known = listed(dict.fromkeys(quoted(key.name) for key in kept if key.kind == "vhost"))
            kept = {
                key: resource
                for key, resource in kept.items()
                if key.vhost == vhost or (key.kind == "user" and (key.connection, key.name) in users)
            }
            if not kept and not may_be_empty:
                raise UsageError(
                    f"The files declare no vhost {quoted(vhost)}. They declare {known or 'none'}."
                )
        # The connections that this run does not look at may lead to the same cluster.
        elsewhere = {
            f"{kind}s": [key.name for key in self.resources if key.kind == kind and key not in kept]
            for kind in ("user", "vhost")
        }
        in_use = {key.connection for key in kept} | {connection}
        root = self.root_scope if vhost is None else Scope(ignore=self.root_scope.ignore)
        return replace(
            self,
            resources=kept,
            is_narrowed_from_several=self.has_several_connections,
            connections={name: value for name, value in self.connections.items() if name in in_use},
            root_scope=root.also_ignoring(elsewhere),
            scopes={key: scope for key, scope in self.scopes.items() if key in kept},
            ladders={key: ladder for key, ladder in self.ladders.items() if key in kept},
        )


class Topology:
    """What `load` returns. Pass it to `lint`, `route` or `Broker.plan`. Equal if the objects are equal."""

    def __init__(self, declared: Declared) -> None:
        self._declared = declared

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Topology) and self._declared.resources == other._declared.resources

    def __repr__(self) -> str:
        return f"<Topology of {len(self._declared.resources)} objects>"
