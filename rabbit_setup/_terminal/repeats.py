"""Findings that differ only in their names and places, told once."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from rabbit_setup._model.diagnostic import Diagnostic
from rabbit_setup._model.text import printable

_FEWEST = 4
_MOST_NAMED = 10
_NAME = re.compile(r'"[^"]*"')


def grouped(diagnostics: Iterable[Diagnostic]) -> list[list[Diagnostic]]:
    """In the order of their first members. One with no place stays alone: only its words tell it apart."""
    groups = defaultdict(list)
    for index, d in enumerate(diagnostics):
        groups[(d.rule, d.severity, _NAME.sub("", d.message), d.help) if d.path else index].append((index, d))
    told = [
        part
        for group in groups.values()
        for part in ([group] if len(group) >= _FEWEST else [[member] for member in group])
    ]
    return [[d for _, d in group] for group in sorted(told, key=lambda group: group[0][0])]


def other_places(group: Sequence[Diagnostic]) -> str:
    """Such as `4 times in all. Also at a.yml:7 ("orders"), 9 ("mail"), 12 ("jobs").`"""
    first, *others = group
    usual = _NAME.findall(first.message)
    named: set[str] = set()
    by_path: dict[str, dict[str, None]] = defaultdict(dict)
    for other in others:
        pairs = zip(_NAME.findall(other.message), usual, strict=False)
        names = " ".join(dict.fromkeys(name for name, in_first in pairs if name != in_first))
        is_named = bool(names) and (names in named or len(named) < _MOST_NAMED)
        named.update([names] if is_named else ())
        by_path[other.path or ""][f"{other.line} ({names})" if is_named else str(other.line)] = None
    places = "; ".join(f"{path}:{', '.join(lines)}" for path, lines in by_path.items())
    return printable(f"{len(group):,} times in all. Also at {places}.")
