"""Uses of `renamed_from` that cannot be carried out."""

from collections.abc import Iterator
from itertools import accumulate

from rabbit_setup._lint.context import Context
from rabbit_setup._lint.registry import Finding, rule
from rabbit_setup._model.names import MAX_NAME_BYTES
from rabbit_setup._model.resource import Key
from rabbit_setup._model.text import quoted

_AT = ("renamed_from",)


@rule("invalid-rename", "error")
def invalid_rename(context: Context) -> Iterator[Finding]:
    """A queue is renamed from one that is still declared, or that another queue is renamed from too."""
    declared = context.declared
    sources = {
        queue.key: queue.key.sibling("queue", name)
        for queue in context.written("queue")
        if (name := declared.setting(queue.key, "renamed_from")) is not None
    }
    takers: dict[Key, Key] = {}
    for new, old in sources.items():
        other, name = takers.setdefault(old, new), quoted(old.name)
        if not 0 < len(old.name.encode()) <= MAX_NAME_BYTES:
            message, cure = "No queue can have this name.", "Give the old queue's name, or remove the key."
        elif _leads_back(new, sources):
            message, cure = (
                f"The renames of {name} go round in a cycle.",
                "Rename in one direction, and apply.",
            )
        elif old in declared.resources:
            message, cure = f"{name} is renamed here, but is still declared.", "Remove its own entry."
        elif other != new:
            message, cure = (
                f"{name} is also renamed to {quoted(other.name)}.",
                "Its messages can go to only one.",
            )
        else:
            continue
        # No subject: a plan would turn the error into a warning if its subject were unchanged.
        origin = context.resources[new].origin
        yield Finding(None, message, cure, origin.at(*_AT) if origin else ())


def _leads_back(start: Key, sources: dict[Key, Key]) -> bool:
    """Longer cycles are reported all the same, since each of their sources is still declared."""
    path = accumulate(range(10), lambda key, _: sources.get(key, key.vhost_key), initial=sources[start])
    return start in path
