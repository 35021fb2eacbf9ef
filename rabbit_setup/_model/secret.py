"""Values that must never be printed or saved."""

import re
from dataclasses import dataclass, field

MASK = "***"
HIDDEN = "(secret)"
"""Stands for a whole secret, in output and in saved plans."""

# Greedy up to the last "@", since people leave "@" and "/" unescaped in passwords. A URL that was
# taken for a path has one slash left.
_URI_PASSWORD = re.compile(r"(://?[^:/@\s]{0,256}:)\S{1,4096}@")
_QUERY_SECRET = re.compile(r"([?&][\w-]{0,32}(?:password|secret|token)=)[^&\s]+", re.IGNORECASE)
_WHOLE_URI_PASSWORD = re.compile(r"\A(\s*(?:[\w+.-]+://)?[^:/]*:)(?!//).+@", re.DOTALL)


def redact(text: str) -> str:
    """The text with the password of every URI in it masked."""
    return _QUERY_SECRET.sub(rf"\1{MASK}", _URI_PASSWORD.sub(rf"\1{MASK}@", text))


def redact_uri(uri: str) -> str:
    """One URI with its password masked, even if the password holds spaces or the scheme is missing."""
    return _QUERY_SECRET.sub(rf"\1{MASK}", _WHOLE_URI_PASSWORD.sub(rf"\1{MASK}@", uri))


@dataclass(frozen=True, slots=True, repr=False)
class Secret:
    """A password, a hash, or a URI that may hold one. It prints masked."""

    value: str | None
    """None while a variable that it needs is unset."""
    reference: str | None = field(default=None, compare=False)
    """Text with `${…}` that gives the value again and is safe to save. None if there is no such text."""
    unset: tuple[str, ...] = field(default=(), compare=False)
    """The variables that are missing."""
    is_uri: bool = field(default=False, compare=False)
    file: str | None = field(default=None, compare=False)
    """The file that it is read from, which is as safe to save as a reference."""

    def __str__(self) -> str:
        if self.value is None:
            return f"(unset: {', '.join(self.unset)})"
        return redact(redact_uri(self.value)) if self.is_uri and "://" in self.value else HIDDEN

    def __repr__(self) -> str:
        return f"Secret({self})"
