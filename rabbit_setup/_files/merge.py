"""Add files up, and lay overlays over the result."""

from collections.abc import Iterator
from typing import Any

from rabbit_setup._files.problems import Problems
from rabbit_setup._kinds import KINDS
from rabbit_setup._kinds.binding import BINDING
from rabbit_setup._model.located import LocatedList, LocatedMap
from rabbit_setup._model.resource import canonical
from rabbit_setup._model.text import quoted
from rabbit_setup._model.topology import NewName

# How a key that several files give is combined. A dict holds the rule for each of its entries, with "*"
# for any name. Where there is no rule, the files must give equal values.
_NAMED: dict[str, Any] = {"*": None}
_SCOPE = "scope"
_JOIN = "join"
_SECTIONS = {
    kind: _NAMED if kind.name_parts == 1 else {"*": _NAMED} for kind in KINDS.values() if kind is not BINDING
}
_VHOST = {
    **{kind.section: how for kind, how in _SECTIONS.items() if kind.in_vhost},
    "limits": _NAMED,
    "routes": _JOIN,
    "owns": _SCOPE,
    "ignore": _SCOPE,
}
ROOT = {
    **{kind.section: how for kind, how in _SECTIONS.items() if not kind.in_vhost},
    **dict.fromkeys(("connections", "budgets"), _NAMED),
    "vhosts": {"*": _VHOST},
    "owns": _SCOPE,
    "ignore": _SCOPE,
}
_WITH_BINDINGS = {kind.section for kind in KINDS.values() if kind.is_destination}
_DEFAULTS = {kind.section: kind.defaults for kind in KINDS.values() if kind.in_vhost}


def add(
    total: LocatedMap, more: LocatedMap, how: dict[str, Any], problems: Problems, section: str = ""
) -> None:
    for key, value in more.items():
        rule = how.get(key, how.get("*"))
        if key not in total:
            total.put(key, value, more.spans[key])
        elif rule == _SCOPE and "all" in (value, total[key]):
            total[key] = "all"
        elif rule == _SCOPE:
            add(total[key], value, {"*": _JOIN}, problems)
        elif rule == _JOIN and isinstance(value, LocatedList):
            total[key].extend(value)
            total[key].spans.extend(value.spans)
        elif isinstance(rule, dict):
            add(total[key], value, rule, problems, key)
        elif _meaning(total[key], section) != _meaning(value, section):
            message = f"{quoted(key)} is declared differently at {total.spans[key]}."
            cure = "Declare it once, or make the two agree. For one environment's differences, use --overlay."
            problems.error("conflicting-declaration", more.spans[key], message, cure)


def _meaning(value: Any, section: str) -> str:
    """The same for two entries that differ only in defaults written out, or in the order of a set."""
    if isinstance(value, LocatedList) and all(isinstance(item, str) for item in value):
        return canonical(sorted(value))
    if not isinstance(value, LocatedMap):
        return canonical(value)
    bindings = {
        canonical([binding.get("exchange"), key, binding.get("arguments", {})])
        for binding in (value.get("bindings") or () if section in _WITH_BINDINGS else ())
        for key in binding.get("routing_key", [""])
    }
    return canonical([{**_DEFAULTS.get(section, {}), **value, "bindings": None}, sorted(bindings)])


def new_names(
    base: LocatedMap, overlay: LocatedMap, how: dict[str, Any], section: str = ""
) -> Iterator[NewName]:
    beside = [name for name in base if name not in overlay]
    for key, value in overlay.items():
        rule = how.get(key, how.get("*"))
        if key not in base and "*" in how:
            yield NewName(section, key, overlay.spans[key], value is None, beside)
        elif isinstance(rule, dict) and isinstance(value, LocatedMap) and key in base:
            yield from new_names(base[key], value, rule, section if "*" in how else key)


def overlaid(base: Any, overlay: LocatedMap) -> LocatedMap:
    """Maps merge, other values are replaced, and null removes. `base` is left as it was."""
    result = base.copy() if isinstance(base, LocatedMap) else LocatedMap(overlay.span)
    for key, value in overlay.items():
        if isinstance(value, LocatedMap):
            result.put(key, overlaid(result.get(key), value), result.spans.get(key, overlay.spans[key]))
        elif value is not None:
            result.put(key, value, overlay.spans[key])
        else:
            result.pop(key, None)
            result.spans.pop(key, None)
    return result
