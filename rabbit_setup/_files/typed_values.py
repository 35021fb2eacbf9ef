"""Give each value of a parsed file the type that its place in the schema needs."""

from collections.abc import Callable, Mapping
from typing import Any

from rabbit_setup._files import scalars
from rabbit_setup._files.parse import Node, Scalar, report_repeated
from rabbit_setup._files.problems import BadValueError, Problems
from rabbit_setup._files.schema_check import Shape
from rabbit_setup._files.variables import Variables
from rabbit_setup._kinds.parameter import is_password, is_secret_place, is_uri_place, place_within
from rabbit_setup._kinds.settings import (
    EXCHANGE_ARGUMENT_TYPES,
    PARAMETER_TYPES,
    POLICY_KEY_TYPES,
    QUEUE_ARGUMENT_TYPES,
)
from rabbit_setup._model.located import LocatedList, LocatedMap, Span
from rabbit_setup._model.text import quoted

# The tables whose keys belong to the broker, with the types of the keys that we know.
_TABLES: dict[str, Mapping[str, str]] = {
    "queue_arguments": QUEUE_ARGUMENT_TYPES,
    "exchange_arguments": EXCHANGE_ARGUMENT_TYPES,
    "policy_definition": POLICY_KEY_TYPES,
    "parameter": PARAMETER_TYPES,
    "global_parameter": {},
    "binding_arguments": {},
    "table": {},
}
_PARAMETERS = ("parameter", "global_parameter")
_FAULTY = object()


class ValueReader:
    """A value that is unset or faulty is left out. In an overlay, unset is kept as None: it removes."""

    def __init__(self, variables: Variables, problems: Problems, *, keeps_null: bool = False) -> None:
        self._variables = variables
        self._problems = problems
        self._keeps_null = keeps_null
        self._secret_readers = {
            "secret": variables.secret,
            "deferred": variables.deferred,
            "uri": variables.uri,
        }

    def document(self, node: LocatedMap, shape: Shape) -> LocatedMap:
        return self._map(node, shape)

    def _guarded(self, span: Span, read: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return read(*arguments)
        except BadValueError as error:
            self._problems.error(error.rule, span, error.message, error.help)
            return _FAULTY

    def _value(self, node: Node, shape: Shape, key: str, span: Span) -> Any:
        how = shape.get("x-read")
        if type(node) is Scalar and node.is_null:
            return _null(node, how, key)
        if how in _TABLES:
            if how not in _PARAMETERS and type(node) is not LocatedMap:
                raise _wrong_form(key, node, shape)
            # A global parameter's name can mark its value as secret. A shovel's name cannot.
            place = key if how == "global_parameter" else ""
            table = self._free(node, _TABLES[how], place, span, how in _PARAMETERS)
            if how == "binding_arguments" and isinstance(node, LocatedMap):
                self._keep_voids(node, table)
            return table
        if type(node) is Scalar and how:
            value = self._scalar(node, how)
            if "x-one-or-list" not in shape:
                return value
            items = LocatedList(span)
            items.put(value, span)
            return items
        if type(node) is LocatedMap and "additionalProperties" in shape:
            return self._map(node, shape)
        if type(node) is LocatedList and "items" in shape:
            return self._list(node, lambda item, at: self._item(item, shape["items"], key, at))
        raise _wrong_form(key, node, shape)

    def _keep_voids(self, node: LocatedMap, table: LocatedMap) -> None:
        """In a binding, null asks for a header with any value."""
        for written, child in node.items():
            if isinstance(child, Scalar) and child.is_null and written != "x-match":
                span = node.spans[written]
                name = self._name(written, span)
                if name is not _FAULTY and self._guarded(span, _null, child, "routing_key", name) is None:
                    table.put(name, None, span)

    def _scalar(self, node: Scalar, how: str) -> Any:
        if how in self._secret_readers:
            return self._secret_readers[how](node.text)
        return scalars.READERS[how](self._variables.fill(node.text))

    def _item(self, node: Node, shape: Shape, key: str, span: Span) -> Any:
        value = self._value(node, shape, f"An entry of {key}", span)
        if value is None and shape.get("x-read") != "routing_key":
            raise BadValueError(f"An entry of {key} is empty.", "Fill it in, quote it or remove it.")
        return "" if value is None else value

    def _list(self, node: LocatedList, read: Callable[[Node, Span], Any]) -> Any:
        # An overlay replaces a list whole, so there is nothing to remove inside one.
        keeps_null, self._keeps_null = self._keeps_null, False
        items = LocatedList(node.span)
        for item, span in zip(node, node.spans, strict=True):
            if (value := self._guarded(span, read, item, span)) is not _FAULTY:
                items.put(value, span)
        self._keeps_null = keeps_null
        return _FAULTY if node and not items else items

    def _map(self, node: LocatedMap, shape: Shape) -> LocatedMap:
        properties = shape.get("properties")
        entries = LocatedMap(node.span)
        for written, child in node.items():
            span = node.spans[written]
            key = self._name(written, span) if properties is None else _own_key(written, properties)
            if key is _FAULTY or not self._is_new(key, span, entries):
                continue
            inner = shape["additionalProperties"] if properties is None else properties.get(key)
            is_header = properties is None and inner.get("x-read") == "secret" and ":" in written
            if (is_header or (inner is None and "password" in (properties or ()))) and child == Scalar(""):
                # It may be a password, or the rest of one after a comma, so the message leaves it out.
                cure = "Put a space after a key's colon, and quote a value that holds a comma."
                self._problems.error("unknown-key", span, "This is not a key with a value.", cure)
                continue
            if inner is None:
                entries.put(key, "", span)  # for the validator to report
                continue
            value = self._guarded(span, self._value, child, inner, key, span)
            is_named_object = properties is None and "properties" in inner
            if is_named_object and (value is _FAULTY or (value is None and not self._keeps_null)):
                value = LocatedMap(span)
            self._store(entries, key, value, span)
        return entries

    def _name(self, written: str, span: Span) -> Any:
        return self._guarded(span, self._variables.fill, written) if "${" in written else written

    def _is_new(self, key: str, span: Span, entries: LocatedMap) -> bool:
        if key in entries.spans:
            report_repeated(key, span, entries.spans[key], self._problems)
        return key not in entries.spans

    def _store(self, entries: LocatedMap, key: str, value: Any, span: Span) -> None:
        if value is _FAULTY:
            entries.spans[key] = span  # so that it is not reported again as missing
        elif value is not None or self._keeps_null:
            entries.put(key, value, span)

    def _free(self, node: Node, types: Mapping[str, str], key: str, span: Span, has_secrets: bool) -> Any:
        """A value that the schema leaves open, such as `arguments`. Only its top keys have known types."""
        if isinstance(node, LocatedList):
            return self._list(node, lambda item, at: self._free(item, types, key, at, has_secrets))
        if isinstance(node, Scalar):
            return self._free_scalar(node, "any", key, span, has_secrets)
        entries = LocatedMap(node.span)
        for written, child in node.items():
            at = node.spans[written]
            name = self._name(written, at)
            if name is _FAULTY or not self._is_new(name, at, entries):
                continue
            how, place = types.get(name, "any"), place_within(key, name)
            if isinstance(child, Scalar):
                value = self._guarded(
                    at, self._free_scalar, child, how, place if how == "any" else name, at, has_secrets
                )
            else:
                value = self._free(child, {}, place, at, has_secrets)
            self._store(entries, name, value, at)
        return entries

    def _free_scalar(self, node: Scalar, how: str, key: str, span: Span, has_secrets: bool) -> Any:
        if node.is_null:
            return _null(node, "routing_key" if key.endswith("-key") else how, key)
        if how != "any":
            return self._scalar(node, how)
        is_text = not node.is_plain or is_password(key) or isinstance(scalars.untyped(node.text), str)
        if has_secrets and is_text and is_secret_place(key, node.text):
            return self._scalar(node, "uri" if is_uri_place(key, node.text) else "secret")
        if has_secrets and is_text and is_uri_place(key, self._variables.peek(node.text)):
            return self._scalar(node, "uri")
        text = self._variables.fill(node.text)
        if not node.is_plain:
            return text
        if scalars.is_ambiguous(text):
            message = f"{quoted(text)} is read as text here; some YAML tools read it as another type."
            cure = "Quote it if it is text. Otherwise write true, false or a plain number."
            self._problems.warning("ambiguous-value", span, message, cure)
        return scalars.untyped(text)


def _own_key(written: str, properties: Mapping[str, Any]) -> str:
    """A hyphen and an underscore are the same in our own keys."""
    if written in properties:
        return written
    return next(
        (k for k in (written.replace("-", "_"), written.replace("_", "-")) if k in properties), written
    )


def _null(node: Scalar, how: str | None, key: str) -> None:
    if node.swallowed and how in ("routing_key", "secret"):
        message = f'{key} is empty, because YAML does not read an unquoted "{node.swallowed}" as text.'
        raise BadValueError(message, f'Quote the value, as in "{node.swallowed}", or write null for none.')


def _wrong_form(key: str, node: Node, shape: Shape) -> BadValueError:
    found = {Scalar: "a single value", LocatedList: "a list", LocatedMap: "a map"}[type(node)]
    is_table = shape.get("x-read") in _TABLES
    forms = {
        "a single value": "x-read" in shape and not is_table,
        "a list": "items" in shape,
        "a map": "additionalProperties" in shape or is_table,
    }
    wanted = " or ".join(form for form, allowed in forms.items() if allowed)
    cures = {
        "a list": 'Start each entry with "- ".',
        "a map": "Write name: value pairs, with a space after each colon.",
    }
    cure = cures.get(wanted, 'Check the indentation, and quote a value that starts with "[" or "{".')
    return BadValueError(f"{key if key.isprintable() else quoted(key)} must be {wanted}, not {found}.", cure)
