"""`workers` on a queue, and the `budgets` that workers share."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from rabbit_setup._model.resource import Key
from rabbit_setup._model.text import quoted
from rabbit_setup._model.topology import Declared


@dataclass(frozen=True)
class Workers:
    max: int
    min: int = 0
    messages_per_worker: int = 100
    uses: Mapping[str, int] = field(default_factory=dict)

    def wanted(self, ready: int) -> int:
        return min(self.max, max(self.min, -(-ready // self.messages_per_worker)))


@dataclass(frozen=True)
class Budget:
    name: str
    limit: int
    reserved: int
    users: Mapping[Key, Workers]
    """By queue."""

    @property
    def peak(self) -> int:
        return self.reserved + sum(workers.max * workers.uses[self.name] for workers in self.users.values())

    def sum_text(self) -> str:
        """Such as `70 reserved + 5 x 1 ("thumbnails") = 75`."""
        terms = [f"{w.max} x {w.uses[self.name]} ({quoted(queue.name)})" for queue, w in self.users.items()]
        return f"{' + '.join([f'{self.reserved} reserved', *terms])} = {self.peak}"


def declared_workers(declared: Declared) -> dict[Key, Workers]:
    return {
        key: Workers(**body["workers"])
        for key, resource in declared.resources.items()
        if key.kind == "queue"
        and resource.origin
        and (body := resource.origin.body)
        and "max" in body.get("workers", ())
    }


def declared_budgets(declared: Declared) -> dict[str, Budget]:
    budgets = declared.root.body.get("budgets", {}) if declared.root.body else {}
    workers = declared_workers(declared) if budgets else {}
    return {
        name: Budget(
            name,
            body["limit"],
            body.get("reserved", 0),
            {q: w for q, w in workers.items() if w.uses.get(name)},
        )
        for name, body in budgets.items()
        if "limit" in body
    }
