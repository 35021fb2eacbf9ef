"""What a deployment fills in before the broker sees its file, such as `${VHOST}` or `{{ password }}`."""

import re

from rabbit_setup._files.parse import Node, Scalar, report_repeated
from rabbit_setup._files.problems import Problems
from rabbit_setup._kinds.parameter import is_password
from rabbit_setup._model.located import LocatedList, LocatedMap, Span
from rabbit_setup._model.text import quoted

PLACEHOLDER = "placeholder"
"""The rule of a note about one that cannot become a variable."""
VARIABLE = "variable"
"""The rule of a note about one that has."""

_ANY = re.compile(
    r"\$\$\{|\$\{[^{}]++\}|\$?\{\{(?>(?:(?!\{\{|\}\}).)+)\}\}|[{<]%(?>(?:(?![{<]%|%[}>]).)+)%[}>]"
    r"|\$\([A-Za-z_][\w.]{0,200}\)|#\{[A-Za-z_][\w.]{0,200}\}#?"
    # Without brackets, only capitals tell one from a password or a pattern. $SYS is a topic of MQTT.
    r"|(?<![^\s:/@._-])\$(?!SYS\b)[A-Z][A-Z0-9_]{1,200}(?![^\s:/@.-])|\A__[A-Z][A-Z0-9_]{0,200}__\Z",
    re.ASCII,
)
_SIMPLE = re.compile(
    r"(?:[$#]?\{\{?-?|\$\(|\$|<%=|__)\s*@?(?:\.Values\.|\.Env\.|\.)?(?P<name>[A-Za-z_][\w.-]*?)"
    r"(?P<default>:-[\w .,:/@*+=-]*)?(?:\s*-?\}\}?#?|\)|\s*-?%>|__|)",
    re.ASCII,
)
_LONGEST = 250
_SIGN = re.compile(r"[${]|<%|__")


def placeholder_near(text: str, offset: int) -> str | None:
    """The one that covers this place in the text, without any default that it has."""
    for match in _ANY.finditer(text, max(0, offset - _LONGEST), offset + _LONGEST):
        if match.start() <= offset < match.end():
            return _shown(match[0])
    return None


def _shown(placeholder: str) -> str:
    """What follows a quote or a colon in it may be a secret."""
    return quoted(re.sub(r"""["':].*""", "…", placeholder[:_LONGEST], flags=re.DOTALL))


class Placeholders:
    """Gives each the spelling of a variable. It stays plain text until the result is written."""

    def __init__(self, notes: Problems) -> None:
        self._notes = notes
        self._references: set[str] = set()

    def is_bare(self, text: str | None) -> bool:
        """Whether the text is one variable with no default, and so holds no secret."""
        return text in self._references and ":-" not in (text or "")

    def is_variable(self, value: object) -> bool:
        return isinstance(value, str) and value in self._references

    def as_variables(self, escaped: str) -> str:
        """A text for a topology file, with the escape taken from each placeholder."""
        if not self._references:
            return escaped
        return re.sub(r"\$(\$\{[^{}]*\})", lambda m: m[1] if m[1] in self._references else m[0], escaped)

    def respelt(self, node: Node, span: Span, key: str = "") -> Node:
        if isinstance(node, Scalar):
            text = self.text(node.text, span, key)
            return node if text == node.text else Scalar(text, is_plain=False)
        if isinstance(node, LocatedList):
            items = LocatedList(node.span)
            for item, at in zip(node, node.spans, strict=True):
                items.put(self.respelt(item, at, key), at)
            return items
        entries = LocatedMap(node.span)
        for written, value in node.items():
            at = node.spans[written]
            if (name := self.text(written, at)) in entries:
                report_repeated(name, at, entries.spans[name], self._notes)
            entries.put(name, self.respelt(value, at, name), at)
        return entries

    def text(self, text: str, span: Span, key: str = "") -> str:
        if not _SIGN.search(text):
            return text
        is_secret = is_password(key.lower().removesuffix("hash").rstrip("_"))
        if is_secret and _ANY.search(text) and not _ANY.fullmatch(text):
            message = "Part of this password looks like a placeholder, and is kept as text."
            self._notes.warning(PLACEHOLDER, span, message, "If it is one, fill it in first.")
            return text
        is_prose = " " in _ANY.sub("", text)
        return _ANY.sub(lambda match: self._reference(match[0], span, is_prose), text)

    def _reference(self, placeholder: str, span: Span, is_prose: bool) -> str:
        if placeholder == "$${":
            return "${"
        simple = _SIMPLE.fullmatch(placeholder) if len(placeholder) <= _LONGEST else None
        if is_prose and not (simple and simple["name"].isupper()):
            message = f"{_shown(placeholder)} stands among words, and is kept as text."
            self._notes.warning(PLACEHOLDER, span, message, "If it is a placeholder, fill it in first.")
            return placeholder
        if not simple:
            message = (
                f"The placeholder {_shown(placeholder)} is more than a name, so no variable can replace it."
            )
            self._notes.error(PLACEHOLDER, span, message, "Fill in the template first, or write ${NAME}.")
            return placeholder
        name = re.sub("[.-]", "_", simple["name"])
        reference = f"${{{name}{simple['default'] or ''}}}"
        self.remember(reference, name, placeholder, span)
        return reference

    def remember(self, reference: str, name: str, placeholder: str, span: Span) -> None:
        if reference not in self._references:
            self._references.add(reference)
            message = f"The placeholder {_shown(placeholder)} becomes the variable {name}."
            self._notes.warning(VARIABLE, span, message, "Set it in the environment or with --var.")
