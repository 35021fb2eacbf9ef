"""Read the maps of another tool's file, and account for every key in them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from rabbit_setup._convert.inventory import NOT_CARRIED
from rabbit_setup._files import scalars
from rabbit_setup._files.parse import Node, Scalar, is_null
from rabbit_setup._files.problems import BadValueError, Problems
from rabbit_setup._kinds.base import tag_list
from rabbit_setup._model.located import LocatedList, LocatedMap, Span
from rabbit_setup._model.resource import Origin
from rabbit_setup._model.text import did_you_mean, quoted

Value = TypeVar("Value")


class UnreadableError(Exception):
    """The entry that is being read cannot be made sense of."""

    def __init__(self, span: Span, message: str, help: str) -> None:
        self.span, self.message, self.help = span, message, help


class Fields:
    """One map. A null value counts as absent."""

    def __init__(self, node: Node | None, span: Span, notes: Problems) -> None:
        # PHP and Erlang both write an empty map as an empty list.
        if node is None or is_null(node) or node == []:
            node = LocatedMap(span)
        if not isinstance(node, LocatedMap):
            raise UnreadableError(span, "This must be a map.", "Write keys with values.")
        self.node, self.span, self.notes = node, span, notes
        self._asked: set[str] = set()
        self._children: dict[str, Fields] = {}

    @property
    def origin(self) -> Origin:
        return Origin(self.at("name"), self.node)

    def at(self, key: str) -> Span:
        return self.node.spans.get(key, self.span)

    def skip(self, *keys: str) -> None:
        """These say nothing about any object."""
        self._asked.update(keys)

    def get(self, key: str) -> Node | None:
        self._asked.add(key)
        node = self.node.get(key)
        return None if node is None or is_null(node) else node

    def has(self, key: str) -> bool:
        return self.get(key) is not None

    def read(self, key: str, reader: Callable[[str], Value], default: Value | None = None) -> Value:
        """With no default, the key is required."""
        node = self.get(key)
        if node is not None:
            return read_scalar(node, self.at(key), reader)
        if default is None:
            raise UnreadableError(self.span, f"{quoted(key)} is missing here.", f"Add {key}.")
        return default

    def text(self, key: str, default: str | None = None) -> str:
        return self.read(key, str, default)

    def flag(self, key: str, default: bool = False) -> bool:
        return self.read(key, scalars.flag, default)

    def integer(self, key: str, default: int | None = None) -> int:
        return self.read(key, scalars.integer, default)

    def items(self, key: str) -> list[tuple[Node, Span]]:
        node = self.get(key)
        if isinstance(node, LocatedList):
            return list(zip(node, node.spans, strict=True))
        if node:
            raise UnreadableError(self.at(key), f"{key} must be a list.", "Put its entries in [ ].")
        return []

    def tags(self, key: str) -> list[str]:
        if isinstance(self.get(key), Scalar):
            return tag_list(self.text(key))
        return tag_list(read_scalar(node, span, str) for node, span in self.items(key))

    def value(self, key: str) -> Any:
        """A value of the broker's, of any type."""
        node = self.get(key)
        return None if node is None else self._plain(node, self.at(key))

    def table(self, key: str) -> dict[str, Any]:
        inner = Fields(self.get(key), self.at(key), self.notes)
        return {name: inner.value(name) for name in inner.node}

    def limits(self, key: str) -> dict[str, int]:
        inner = self.child(key)
        return {name: inner.integer(name) for name in inner.node if inner.has(name)}

    def child(self, key: str) -> "Fields":
        """A map within this one, whose keys are accounted for together with these."""
        if key not in self._children:
            self._children[key] = Fields(self.get(key), self.at(key), self.notes)
        return self._children[key]

    def _plain(self, node: Node, span: Span) -> Any:
        if isinstance(node, LocatedMap):
            return {name: self._plain(item, node.spans[name]) for name, item in node.items()}
        if isinstance(node, LocatedList):
            return [self._plain(item, at) for item, at in zip(node, node.spans, strict=True)]
        if node.is_null or not node.is_plain:
            return None if node.is_null else node.text
        if scalars.is_ambiguous(node.text):
            message = "This value is read as text; some YAML tools read it as another type."
            self.notes.warning("ambiguous-value", span, message, "Check it against the broker.")
        return read_scalar(node, span, scalars.untyped)

    def report_unread(self, reason: str) -> None:
        absent = sorted(self._asked - self.node.keys())
        for key in self.node:
            if key not in self._asked and not is_null(self.node[key]):
                cure = did_you_mean(key, absent, "Check that you can do without it.")
                self.notes.warning(NOT_CARRIED, self.at(key), f"{quoted(key)} is left out: {reason}.", cure)
        for child in self._children.values():
            child.report_unread(reason)


def read_scalar(node: Node, span: Span, reader: Callable[[str], Value]) -> Value:
    if not isinstance(node, Scalar):
        raise UnreadableError(span, "This must be a single value.", "Write it without brackets, or quote it.")
    try:
        return reader(node.text)
    except BadValueError as error:
        raise UnreadableError(span, error.message, error.help) from None


@contextmanager
def entry_or_note(notes: Problems) -> Iterator[None]:
    """An entry that cannot be read costs only itself."""
    try:
        yield
    except UnreadableError as error:
        notes.error("invalid-value", error.span, f"{error.message} The entry is left out.", error.help)
