r"""Search with a pattern such as `^(\w+\.?)+$`, on which `re` takes exponential time to fail.

The broker gives up on such a search, but `re` would hang. Here each part of the pattern takes a set of
positions in the name to the set where it can end, so no path is tried twice.
"""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from re import _compiler, _parser  # type: ignore[attr-defined]
from typing import Any

_MANY_REPEATS = 5
_REPEATS = ("MAX_REPEAT", "MIN_REPEAT")
# These depend on the path that was taken, which a set of positions does not remember.
_UNSUPPORTED = {"GROUPREF", "GROUPREF_EXISTS", "ATOMIC_GROUP", "POSSESSIVE_REPEAT"}

Advance = Callable[[bytes, set[int]], set[int]]


@lru_cache(maxsize=4096)
def careful_search(pattern: bytes) -> Callable[[bytes], set[int]] | None:
    """A search whose result is true for a match. None where `re` is safe, or is the only way."""
    if not re.search(rb"\)[*+{]", pattern) and pattern.count(b"*") + pattern.count(b"+") < _MANY_REPEATS:
        return None
    parts = _parser.parse(pattern)
    if _UNSUPPORTED.intersection(_operators(parts)):
        return None
    advance = _sequence(parts, parts.state.flags)
    return lambda name: advance(name, set(range(len(name) + 1)))


def _operators(node: Any) -> Iterator[str]:
    if isinstance(node, tuple | list | _parser.SubPattern):
        for child in node:
            yield from _operators(child)
    else:
        yield str(node)


def _sequence(parts: Any, flags: int) -> Advance:
    steps = [_part(operator, value, parts.state, flags) for operator, value in parts]

    def advance(name: bytes, positions: set[int]) -> set[int]:
        for step in steps:
            positions = positions and step(name, positions)
        return positions

    return advance


def _part(operator: Any, value: Any, state: Any, flags: int) -> Advance:
    if str(operator) in _REPEATS:
        least, most, body = value
        return _repeat(_sequence(body, flags), least, most)
    if str(operator) == "SUBPATTERN":
        _, added, removed, body = value
        return _sequence(body, (flags | added) & ~removed)
    if str(operator) == "BRANCH":
        branches = [_sequence(branch, flags) for branch in value[1]]
        return lambda name, positions: set().union(*(branch(name, positions) for branch in branches))
    # One character, an anchor or a look-around.
    match = _compiler.compile(_parser.SubPattern(state, [(operator, value)]), flags).match
    return lambda name, positions: {found.end() for start in positions if (found := match(name, start))}


def _repeat(body: Advance, least: int, most: int) -> Advance:
    def advance(name: bytes, positions: set[int]) -> set[int]:
        for _ in range(min(least, len(name) + 1)):
            positions = body(name, positions)
        reached, rounds = set(positions), least
        while positions and rounds < most:
            positions = body(name, positions) - reached
            reached |= positions
            rounds += 1
        return reached

    return advance
