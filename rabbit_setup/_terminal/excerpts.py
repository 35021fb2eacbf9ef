"""The line of a file that a finding points at, without its secrets."""

import re
from collections.abc import Iterator, Mapping

from rabbit_setup._model.diagnostic import Diagnostic
from rabbit_setup._model.secret import MASK, redact
from rabbit_setup._model.text import closest, printable
from rabbit_setup._model.topology import Source

_WIDTH = 120
_SEARCHED = 2_000
_WORD = re.compile(r"[A-Za-z_-]+")
_SECRET_WORD = re.compile(
    r"^connections$|variables|for.each|pass|pwd|secret|token|credential|api.?key|hash(?![a-z-])",
    re.IGNORECASE,
)
_ONLY_VARIABLES = re.compile(r"""["']?\s*:\s*["']?(?:\$\{[\w.-]+\})*["']?\s*(?=$|[,}])""")
_LOGIN_IN_URI = re.compile(r"(://[^:/@]{0,256}:|\w:(?![\s/]))\S.{0,2000}@")


def _is_secret_key(word: str) -> bool:
    """A finding is often about a misspelt key, so near misses count."""
    return bool(_SECRET_WORD.search(word) or closest(word.lower(), ("password", "token")))


def _masked(line: str) -> str:
    line = redact(_LOGIN_IN_URI.sub(rf"\1{MASK}@", line))
    for word in _WORD.finditer(line):
        is_key = line[word.end() : word.end() + 1] in (":", " ", '"', "'", "=")
        if is_key and _is_secret_key(word[0]) and not _ONLY_VARIABLES.match(line, word.end()):
            return f"{line[: word.end() + 1]} {MASK}"
    return line


def _keys_above(lines: list[str], index: int) -> Iterator[str]:
    """Those that the line is indented under, from the nearest."""
    indent = len(lines[index]) - len(lines[index].lstrip())
    for line in reversed(lines[max(0, index - 200) : index]):
        if line.strip()[:1] not in ("", "#") and (own := len(line) - len(line.lstrip())) < indent:
            indent = own
            yield line.strip().partition(":")[0][:60].strip("\"' ")


def _continues_a_secret(lines: list[str], index: int) -> bool:
    """Whether the line is under a secret's key or `variables`, or gives a user a value that is no map.

    Anywhere in `connections`, it may be an HTTP header, which can have any name.
    """
    keys = list(_keys_above(lines, index)) or [""]
    return (
        "connections" in keys or _is_secret_key(keys[0]) or (keys[0] == "users" and "{" not in lines[index])
    )


def excerpt(diagnostic: Diagnostic, sources: Mapping[str, Source]) -> tuple[str, int] | None:
    """The text to show and the offset of the place in it."""
    source = sources.get(diagnostic.path or "")
    if source is None or diagnostic.line is None or diagnostic.line > len(source.lines):
        return None
    line, offset = source.lines[diagnostic.line - 1], (diagnostic.column or 1) - 1
    if len(line) > _SEARCHED:
        return None
    if _continues_a_secret(source.lines, diagnostic.line - 1):
        shown = re.sub(r"(?<=:).+|^(\s*)[^\s:][^:]*$", rf"\1 {MASK}", line)
    else:
        shown = _masked(line)
    start = max(0, min(offset, len(shown)) - _WIDTH + 20)
    before = printable(shown[start:offset].replace("\t", " "))
    return before + printable(shown[offset : start + _WIDTH].replace("\t", " ")), len(before)
