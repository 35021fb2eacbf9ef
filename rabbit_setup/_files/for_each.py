"""Which copies a `for_each` asks for, once other files and overlays have had their say."""

from rabbit_setup._files.parse import Node, Scalar, report_repeated
from rabbit_setup._files.problems import Problems
from rabbit_setup._files.variable_maps import variable_texts
from rabbit_setup._model.located import LocatedList, LocatedMap, Span
from rabbit_setup._model.text import quoted

KEYS = ("for_each", "for-each")

Copies = dict[str, dict[str, str]]
"""By `${each}`, the copy's other variables."""


def for_each_key(entry: Node) -> str | None:
    return next((key for key in KEYS if key in entry), None) if isinstance(entry, LocatedMap) else None


def copies_of(entries: list[tuple[Node, bool]], problems: Problems) -> list[Copies]:
    """For entries of one written name, each with whether it is an overlay's. Empty if none has `for_each`."""
    own: dict[int, Copies] = {}
    shared: Copies | None = None
    is_overlaid = False
    for index, (entry, is_overlay) in enumerate(entries):
        if not isinstance(entry, LocatedMap) or not (key := for_each_key(entry)):
            continue
        if key != KEYS[1] and KEYS[1] in entry:
            report_repeated(key, entry.spans[KEYS[1]], entry.spans[key], problems)
        node, span = entry[key], entry.spans[key]
        if not is_overlay:
            own[index] = _read(node, span, None, problems)
            shared = {} if shared is None else shared
            for each, variables in own[index].items():
                shared[each] = variables | shared.get(each, {})
            continue
        if any(copies.keys() != (shared or {}).keys() for copies in own.values()) and not is_overlaid:
            message = "The files give this name different for_each lists, so an overlay cannot change them."
            problems.error("conflicting-declaration", span, message, "Keep for_each in one of the files.")
        own = {i: _read(node, span, copies, Problems()) for i, copies in own.items()}
        shared, is_overlaid = _read(node, span, shared or {}, problems), True
    return [] if shared is None else [own.get(index, shared) for index in range(len(entries))]


def _read(node: Node, span: Span, under: Copies | None, problems: Problems) -> Copies:
    """`under` is what an overlay is laid over: its list replaces that, and its map merges."""
    if isinstance(node, LocatedList):
        return {each: (under or {}).get(each, {}) for each in _listed(node, problems)}
    if isinstance(node, Scalar):
        cure = "Write [acme, globex], or [] for no copy. A variable cannot hold a list; an overlay can."
        problems.error("invalid-value", span, "for_each must be a list or a map.", cure)
        return {}
    copies = dict(under or {})
    for each, body in node.items():
        if under is not None and isinstance(body, Scalar) and body.is_null:
            if copies.pop(each, None) is None:
                message = f"In an overlay null removes a copy, and there is no {quoted(each)}."
                problems.error("invalid-value", node.spans[each], message, "To add one, give it {}.")
        else:
            texts = copies.get(each, {}) | variable_texts(body, node.spans[each], "A copy", problems)
            copies[each] = {name: text for name, text in texts.items() if text is not None}
    return copies


def _listed(items: LocatedList, problems: Problems) -> dict[str, Span]:
    names: dict[str, Span] = {}
    for item, span in zip(items, items.spans, strict=True):
        if not isinstance(item, Scalar) or item.is_null:
            cure = "Give a name. For variables, make for_each a map: {acme: {limit: 5}}."
            problems.error("invalid-value", span, "An entry of for_each must be a single value.", cure)
        elif item.text in names:
            report_repeated(item.text, span, names[item.text], problems)
        else:
            names[item.text] = span
    return names
