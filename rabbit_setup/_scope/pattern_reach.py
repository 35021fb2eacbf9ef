"""Whether every name that a regular expression can match is also matched by some globs.

A pattern is simplified to a few outlines: plain text with marks for "any character" and "any text".
Together they match all that the pattern does, and perhaps more.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass, field

from rabbit_setup._model.names import MAX_NAME_BYTES
from rabbit_setup._model.topology import matches_glob

# Lone surrogates, which no name holds.
_ONE, _MANY, _START, _END = "\ud800", "\ud801", "\ud802", "\ud803"
_MOST_OUTLINES = 1_000
_TOKEN = re.compile(
    r"""
      (?P<unknown> \\[^\WdDwWsS_] | \((?=\*|\?[^:=!]) )
    | \[\\?(?P<bracketed> [._/-] )\]
    | (?P<one> \\[dDwWsS] | \. | \[\^?+\]?+(?>(?:\\[^Qc]|\[:\^?\w+:\]|[^\]\\])*)\] )
    | (?P<open> \((?:\?[:=!])? )
    | (?P<repeat> (?:[*+?]|\{[\d,\ ]+\})[?+]? )
    | \\?(?P<plain> .)
    """,
    re.VERBOSE | re.DOTALL,
)


@dataclass
class _Parentheses:
    is_lookahead: bool = False
    branches: list[list[list[str]]] = field(default_factory=lambda: [[]])
    """Each is a sequence of parts, and each part a choice of outlines."""

    def outlines(self) -> list[str]:
        return [""] if self.is_lookahead else [text for parts in self.branches for text in _joined(parts)]


def _joined(parts: list[list[str]]) -> list[str]:
    texts = [""]
    for choices in parts:
        is_too_many = len(texts) > 1 < len(choices) and len(texts) * len(choices) > _MOST_OUTLINES
        texts = [text + choice for text in texts for choice in ([_MANY] if is_too_many else choices)]
    return texts


def _outlines(pattern: str) -> list[str]:
    groups = [_Parentheses()]
    for token in _TOKEN.finditer(pattern):
        text, parts = token[0], groups[-1].branches[-1]
        if token["unknown"] or text == "[" or (text == ")" and len(groups) == 1):
            return [_MANY]
        if token["open"]:
            groups.append(_Parentheses(is_lookahead=text[-1] in "=!"))
        elif text == ")":
            choices = groups.pop().outlines()
            groups[-1].branches[-1].append(choices)
        elif text == "|":
            groups[-1].branches.append([])
        elif token["repeat"]:
            parts[-1:] = [[*parts[-1], ""] if parts and text[0] == "?" else [_MANY]]
        else:
            parts.append([{"^": _START, "$": _END}.get(text, token["plain"] or token["bracketed"] or _ONE)])
    return groups[0].outlines() if len(groups) == 1 else [_MANY]


def beyond(pattern: str, globs: Collection[str]) -> str | None:
    """Names that the pattern may match and no glob does, written as a glob. None if there are none."""
    if "*" in globs:
        return None
    for outline in _outlines(pattern):
        head, tail = ("" if outline.startswith(_START) else _MANY), ("" if outline.endswith(_END) else _MANY)
        text = re.sub(f"{_MANY}+", _MANY, head + re.sub(f"[{_START}{_END}]", "", outline) + tail)
        # Only a star matches more characters than a name can have.
        sample = text.replace(_MANY, _ONE * (MAX_NAME_BYTES + 1))
        if text and not any(matches_glob(glob, sample) for glob in globs):
            return text.replace(_MANY, "*").replace(_ONE, "?")
    return None


def glob_beyond(glob: str, globs: Collection[str]) -> bool:
    """Whether the glob may match a name that none of the others does."""
    sample = glob.replace("*", _ONE * (MAX_NAME_BYTES + 1)).replace("?", _ONE)
    return glob not in globs and not any(matches_glob(other, sample) for other in globs)
