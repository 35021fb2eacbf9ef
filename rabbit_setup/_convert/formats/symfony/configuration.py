"""Symfony's YAML as its container sees it in production: files added up, and parameters filled in."""

import re
from collections.abc import Iterator, Mapping, Sequence

from rabbit_setup._convert.formats.fields import Fields, UnreadableError
from rabbit_setup._convert.inventory import NOT_NEEDED, Inventory
from rabbit_setup._files.parse import ALIAS_BUDGET, MAX_DEPTH, Node, Scalar, is_null
from rabbit_setup._model.located import LocatedList, LocatedMap, Span
from rabbit_setup._model.resource import canonical

BUNDLE = "old_sound_rabbit_mq"
LOOKS_LIKE_SYMFONY = re.compile(rf"""\s*["']?(?:framework|{BUNDLE}|parameters|when@\w+)["']?\s*:""")
VARIABLE = re.compile(r"\$\{(\w+)[^{}]*\}")
FLAGS = {"NOPARAM": 0, "DURABLE": 2, "PASSIVE": 4, "EXCLUSIVE": 8, "AUTODELETE": 16, "INTERNAL": 32}

_PRODUCTION = "when@prod"
_PARAMETER = re.compile(r"%%|%(env\([\w:.\\-]+\)|[A-Za-z_][\w.-]*)%", re.ASCII)
_KEEP_THE_VALUE = {"string", "int", "float", "bool", "trim", "resolve"}
_CONSTANTS = {f"AMQP_{name}": str(value) for name, value in FLAGS.items()} | {
    f"AMQP_EX_TYPE_{name.upper()}": name for name in ("direct", "fanout", "topic", "headers")
}
# A default that is more than a name may be a DSN, with its password.
_PLAIN_DEFAULT = re.compile(r"[\w./-]+")


def is_symfony(root: Node) -> bool:
    return isinstance(root, LocatedMap) and any(
        key in ("framework", BUNDLE) or key.startswith("when@") or _are_parameters(key, root) for key in root
    )


def _are_parameters(key: str, root: LocatedMap) -> bool:
    """Definitions have a list of that name."""
    is_alone = root.keys() <= {"imports", "parameters", "services"}
    return key == "parameters" and is_alone and not isinstance(root[key], LocatedList)


def merged(base: Node | None, over: Node, levels: int = MAX_DEPTH) -> Node:
    """Maps add up, down to this many levels. To PHP, a list is a map by position."""
    if isinstance(base, LocatedList) and isinstance(over, LocatedMap):
        items, base = base, LocatedMap(base.span)
        for position, item in enumerate(items):
            base.put(str(position), item, items.spans[position])
    if not (isinstance(base, LocatedMap) and isinstance(over, LocatedMap) and levels):
        return over
    result = base.copy()
    for key, value in over.items():
        result.put(key, merged(base.get(key), value, levels - 1), over.spans[key])
    return result


class Configuration:
    def __init__(
        self, documents: Sequence[tuple[Node, Span]], inventory: Inventory, given: Mapping[str, str]
    ) -> None:
        self._inventory, self._given = inventory, given
        self._layers = [Fields(root, span, inventory.notes) for root, span in documents]
        self._layers += [layer.child(_PRODUCTION) for layer in self._layers]
        self._parameters: dict[str, Node] = {}
        for layer in self._layers:
            self._parameters |= layer.child("parameters").node
        self._variables: dict[str, tuple[str, Span]] = {}
        self._spent = 0

    def layers(self, *path: str) -> Iterator[Fields]:
        """What each file has at this path, in the order in which they count."""
        for layer in self._layers:
            for key in path:
                layer = layer.child(key)
            if layer.node:
                yield Fields(self._filled(layer.node, layer.span, 0), layer.span, layer.notes)

    def variable(self, name: str, written: str, span: Span, default: str = "") -> str:
        name = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")
        if name in self._given:
            return self._given[name]
        reference = f"${{{name}:-{default}}}" if _PLAIN_DEFAULT.fullmatch(default) else f"${{{name}}}"
        self._variables.setdefault(reference, (written, span))
        return reference

    def report(self) -> None:
        """Only of the variables that reach the result: the others are logins and tuning."""
        inventory = self._inventory
        result = canonical([[key, each.attributes] for key, each in inventory.resources.items()])
        for found in VARIABLE.finditer(result):
            if found[0] in self._variables:
                inventory.placeholders.remember(found[0], found[1], *self._variables[found[0]])
        for layer in self._layers:
            for key in layer.node:
                if key.startswith("when@") and key not in (_PRODUCTION, "when@test"):
                    message = f"{key} is passed over: the result is that of production."
                    inventory.notes.warning(NOT_NEEDED, layer.at(key), message, "An overlay can hold it.")

    def _filled(self, node: Node, span: Span, depth: int) -> Node:
        self._spent += 1 + len(node.text if isinstance(node, Scalar) else "") // 10
        if depth > MAX_DEPTH or self._spent > ALIAS_BUDGET:
            message = "A parameter refers to itself, or the parameters expand too far."
            raise UnreadableError(span, message, "Give it a plain value.")
        if isinstance(node, LocatedList):
            items = LocatedList(node.span)
            for item, at in zip(node, node.spans, strict=True):
                items.put(self._filled(item, at, depth + 1), at)
            return items
        if isinstance(node, LocatedMap):
            entries = LocatedMap(node.span)
            for key, value in node.items():
                at = node.spans[key]
                entries.put(self._text(Scalar(key), at, depth + 1), self._filled(value, at, depth + 1), at)
            return entries
        return self._scalar(node, span, depth)

    def _scalar(self, node: Scalar, span: Span, depth: int) -> Node:
        if node.text.startswith(("!php/const ", "!php/enum ")):
            name = node.text.partition(" ")[2].rpartition("\\")[2].removesuffix("->value")
            if name in _CONSTANTS:
                return Scalar(_CONSTANTS[name])
            return Scalar(self.variable(name, name, span), is_plain=False)
        if (whole := _PARAMETER.fullmatch(node.text)) and self._is_known(whole[1] or ""):
            return self._filled(self._parameters[whole[1]], span, depth + 1)
        text = _PARAMETER.sub(lambda found: self._parameter(found[1], span, depth), node.text)
        is_typed = node.text.startswith(("%env(int:", "%env(bool:", "%env(float:"))
        return node if text == node.text else Scalar(text, is_plain=is_typed)

    def _is_known(self, name: str) -> bool:
        return name in self._parameters and not name.startswith("env(")

    def _text(self, node: Node, span: Span, depth: int) -> str:
        filled = self._filled(node, span, depth)
        return filled.text if isinstance(filled, Scalar) else ""

    def _parameter(self, name: str | None, span: Span, depth: int) -> str:
        if name is None:
            return "%"
        if self._is_known(name):
            return self._text(self._parameters[name], span, depth + 1)
        if not name.startswith("env("):
            return self.variable(name, f"%{name}%", span)
        words = name[len("env(") : -1].split(":")
        fallback = f"env({words[-1]})"
        if "default" in words[:-2]:
            at = words.index("default")
            fallback = fallback if fallback in self._parameters else words[at + 1]
            del words[at : at + 2]
        node = self._parameters.get(fallback)
        default = "" if node is None or is_null(node) else self._text(node, span, depth + 1)
        # A processor such as `key` or `base64` makes another value, which gets a name of its own.
        changes = [word for word in words[:-1] if word not in _KEEP_THE_VALUE]
        variable = "_".join([words[-1], *reversed(changes)])
        return self.variable(variable, f"%env({words[-1]})%", span, "" if changes else default)
