"""What overlays say of names that the files lack."""

import re
from collections.abc import Iterator

from rabbit_setup._lint.context import Context
from rabbit_setup._lint.registry import Finding, rule
from rabbit_setup._model.text import closest, quoted

# Each costs a pass over the names beside it.
_MOST_COMPARED = 200


@rule("misspelt-in-overlay", "warning", needs_every_file=True, warns_in_plan=True)
def misspelt_in_overlay(context: Context) -> Iterator[Finding]:
    """An overlay names an object that the files lack, and they declare one of nearly that name."""
    for new in context.declared.new_in_overlays[:_MOST_COMPARED]:
        others = {name.lower(): name for name in new.beside if not _is_relative(new.name, name)}
        if near := closest(new.name.lower(), others):
            effect = "removes nothing" if new.is_removal else "declares a new one"
            message = f"The files have no {quoted(new.name)} under {new.section}, so this {effect}."
            yield Finding(None, message, f"Did you mean {quoted(others[near])}?", new.span)


def _is_relative(name: str, other: str) -> bool:
    """Such as `orders.3` beside `orders.2`, or `orders-eu` beside `orders`."""
    short, long = sorted((name, other), key=len)
    is_extended = len(long) - len(short) > 2 and (long.startswith(short) or long.endswith(short))
    return is_extended or re.sub(r"\d", "", name) == re.sub(r"\d", "", other)
