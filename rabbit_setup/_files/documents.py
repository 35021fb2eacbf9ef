"""The outside of one parsed document: free keys, variables, and the wrapper of the original PHP tool."""

from dataclasses import dataclass

from rabbit_setup._files.parse import Node, Scalar, is_null
from rabbit_setup._files.problems import Problems
from rabbit_setup._files.schema_check import topology_shape
from rabbit_setup._files.typed_values import ValueReader
from rabbit_setup._files.variable_maps import variable_texts
from rabbit_setup._files.variables import Variables
from rabbit_setup._kinds.parameter import UPSTREAM
from rabbit_setup._model.located import LocatedMap, Span

_PHP_UPSTREAM_DEFAULTS = {
    "max-hops": 1,
    "prefetch-count": 1000,
    "reconnect-delay": 5,
    "ack-mode": "on-confirm",
    "trust-user-id": False,
}


@dataclass(frozen=True)
class Document:
    root: LocatedMap
    is_wrapped: bool
    is_overlay: bool

    def variables(self, problems: Problems) -> LocatedMap:
        """As typed. None for one that is null."""
        span = self.root.spans.get("variables", self.root.span)
        return variable_texts(self.root.get("variables", Scalar("")), span, "variables", problems)

    def read(self, variables: Variables, problems: Problems) -> LocatedMap:
        own = LocatedMap(self.root.span)
        for key, value in self.root.items():
            if key != "variables" and not key.startswith("x-"):
                own.put(key, value, self.root.spans[key])
        if self.is_wrapped:
            _unset_php_blanks(own)
        typed = ValueReader(variables, problems, keeps_null=self.is_overlay).document(own, topology_shape())
        if self.is_wrapped and not self.is_overlay:
            _add_php_defaults(typed)
        return typed


def open_document(node: Node, span: Span, is_overlay: bool, problems: Problems) -> Document | None:
    if not isinstance(node, LocatedMap):
        if not is_null(node):
            message = "A topology file is a map, with keys such as vhosts and users."
            problems.error("invalid-value", span, message, "Run `rabbit-setup init` for an example.")
        return None
    keys = [key for key in node if not key.startswith("x-")]
    if len(keys) == 1 and keys[0] not in topology_shape()["properties"]:
        inner = node[keys[0]]
        if isinstance(inner, LocatedMap) and ("vhosts" in inner or "connections" in inner):
            return Document(inner, True, is_overlay)
    return Document(node, False, is_overlay)


def says_nothing(node: Node) -> bool:
    """Null, or a map of sections that are all empty."""
    parts = node.values() if isinstance(node, LocatedMap) else [node]
    return all(part.is_null if isinstance(part, Scalar) else not part for part in parts)


def _upstreams(document: LocatedMap) -> list[LocatedMap]:
    """Of a document as it was parsed, or as it was read."""
    nodes = [document]
    for key in ("vhosts", None, "parameters", UPSTREAM, None):
        inner = (value for node in nodes for name, value in node.items() if key in (None, name))
        nodes = [value for value in inner if isinstance(value, LocatedMap)]
    return nodes


def _unset_php_blanks(document: LocatedMap) -> None:
    """That tool sends no limit for whatever PHP takes for false."""
    for upstream in _upstreams(document):
        for key in ("expires", "message-ttl"):
            if isinstance(value := upstream.get(key), Scalar) and value.text.lower() in ("", "0", "false"):
                upstream[key] = Scalar("")


def _add_php_defaults(document: LocatedMap) -> None:
    for upstream in _upstreams(document):
        for key, value in _PHP_UPSTREAM_DEFAULTS.items():
            if key not in upstream:
                upstream.put(key, value, upstream.span)
