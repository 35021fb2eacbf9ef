"""The broker's regular expressions: PCRE, unanchored, over bytes."""

import re
import warnings
from collections.abc import Iterable
from functools import lru_cache

from rabbit_setup._routing.backtracking import careful_search

_POSIX_CLASSES = {
    "alnum": "a-zA-Z0-9",
    "alpha": "a-zA-Z",
    "digit": "0-9",
    "lower": "a-z",
    "upper": "A-Z",
    "space": r"\s",
    "word": r"\w",
    "xdigit": "0-9a-fA-F",
}
_PCRE_ONLY = re.compile(r"\\Q(?P<literal>.*?)(?:\\E|\Z)|\\.|\[:(?P<posix>\w+):\]|\(\?<(?![=!])", re.DOTALL)
# What Python says of the faults that PCRE refuses too.
_SHARED_FAULTS = (
    *("nothing to repeat", "multiple repeat", "missing ), unterminated", "unbalanced parenthesis"),
    *("unterminated character set", "bad escape (end of pattern)", "min repeat greater"),
)
_MAX_COMPILED_BYTES = 65_528


def escape(text: str) -> str:
    """A pattern that matches the text and reads like it."""
    return re.sub(r"[\\^$.|?*+()\[\]{}]", r"\\\g<0>", text)


def exactly(names: Iterable[str]) -> str:
    """The pattern that matches these names and no other."""
    choices = sorted(set(map(escape, names)))
    return f"^({'|'.join(choices)})$" if len(choices) > 1 else f"^{''.join(choices)}$"


def only_match(pattern: str) -> str | None:
    """The name, if the pattern is `exactly` one."""
    name = re.sub(r"\\(.)", r"\1", pattern[1:-1])
    return name if exactly([name]) == pattern else None


def from_glob(glob: str) -> str:
    return escape(glob).replace(r"\*", ".*").replace(r"\?", ".")


def _in_python(match: re.Match[str]) -> str:
    if match["literal"] is not None:
        return escape(match["literal"])
    if match["posix"]:
        # Python would misread a class that is left as it is; this escape makes it refuse.
        return _POSIX_CLASSES.get(match["posix"], r"\p")
    return {r"\z": r"\Z", "(?<": "(?P<"}.get(match[0], match[0])


@lru_cache(maxsize=4096)
def _compile(pattern: str) -> re.Pattern[bytes] | str:
    """The expression, or why Python cannot read it."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return re.compile(_PCRE_ONLY.sub(_in_python, pattern).encode())
    except (re.error, RecursionError, OverflowError) as error:
        return getattr(error, "msg", "")


def compiled(pattern: str) -> re.Pattern[bytes] | None:
    """None if Python cannot read it. The broker may still take it."""
    expression = _compile(pattern)
    return None if isinstance(expression, str) else expression


def syntax_fault(pattern: str) -> str | None:
    """Why the broker would refuse the pattern, where that is certain."""
    fault = _compile(pattern)
    is_shared = isinstance(fault, str) and fault.startswith(_SHARED_FAULTS) and "(*" not in pattern
    return str(fault) if is_shared else None


def is_too_long(pattern: str) -> bool:
    """PCRE spends two bytes on a literal one and three on an alternative, out of 64 KiB."""
    return 2 * (len(pattern.encode()) - pattern.count("\\")) + pattern.count("|") > _MAX_COMPILED_BYTES


def matches(pattern: str, name: str) -> bool:
    """False also where the pattern cannot be read; ask `compiled` to tell the two apart."""
    expression = compiled(pattern)
    if expression is None:
        return False
    search = careful_search(expression.pattern) or expression.search
    return bool(search(name.encode()))


def permits(pattern: str, name: str) -> bool:
    """In a permission, unlike a policy, the empty pattern matches nothing."""
    return bool(pattern) and matches(pattern, name or "amq.default")
