"""A plan's steps by the entries that people wrote: what a shorthand generates stands with its entry."""

from collections import Counter
from dataclasses import dataclass, field

from rabbit_setup._kinds import KINDS
from rabbit_setup._model.plan import Action, Changeset, Field, PlannedStep
from rabbit_setup._model.resource import Key

SYMBOLS: dict[Action, str] = {"create": "+", "update": "~", "replace": "-/+", "rename": "->", "delete": "-"}
LEVELS = {name: level for level, name in enumerate(KINDS)}


@dataclass
class PlanEntry:
    key: Key
    shorthands: tuple[Field, ...]
    step: PlannedStep | None = None
    """None if only generated objects change."""
    generated: list[PlannedStep] = field(default_factory=list)

    @property
    def action(self) -> Action:
        return self.step.action if self.step else "update"

    @property
    def only_follows(self) -> bool:
        """A permission's patterns change with the ladder of a queue that it consumes."""
        return bool(self.shorthands) and all(line.before == line.after for line in self.shorthands)


def entries_of(changeset: Changeset) -> list[PlanEntry]:
    """By place, then by kind and name."""
    entries: dict[Key, PlanEntry] = {}
    for step in changeset.steps:
        key = step.host or step.key
        entry = entries.setdefault(key, PlanEntry(key, changeset.shorthands.get(key, ())))
        if step.host:
            entry.generated.append(step)
        else:
            entry.step = step
    return [entries[key] for key in sorted(entries, key=by_place)]


def by_place(key: Key) -> tuple[str, str, int, str]:
    return key.connection, key.vhost, LEVELS[key.kind], key.name


def totals_of(entries: list[PlanEntry]) -> str:
    """`2 to create, 1 to delete`."""
    written = [entry for entry in entries if not entry.only_follows]
    counts = Counter(entry.action for entry in written or entries)
    return ", ".join(f"{counts[action]:,} to {action}" for action in SYMBOLS if action in counts)
