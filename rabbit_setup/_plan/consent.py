"""`--allow HAZARD[=ADDRESS]`."""

from collections.abc import Iterable

from rabbit_setup._model.errors import UsageError
from rabbit_setup._model.plan import HAZARDS, Changeset, Step
from rabbit_setup._model.text import closest, listed, quoted

_MOST_ADDRESSES = 6


class Consent:
    def __init__(self, allow: Iterable[str]) -> None:
        self._allowed = [text.partition("=") for text in allow]
        for name, equals, address in self._allowed:
            if name not in HAZARDS:
                near = closest(name, HAZARDS)
                cure = f"Did you mean {near}?" if near else f"The hazards are {listed(HAZARDS, 9)}."
                raise UsageError(f"There is no hazard {quoted(name)}. {cure}")
            if equals and address.count("/") != 2:
                raise UsageError(f"{quoted(address)} is no address. Copy one from the plan: kind/vhost/name.")

    def allows(self, hazard: str, step: Step) -> bool:
        """A queue's address also covers its ladder, and the bindings that go with it."""
        keys = [key for key in (step.key, step.part_of, step.goes_with) if key]
        return any(
            name == hazard and (not equals or any(key.is_at(address) for key in keys))
            for name, equals, address in self._allowed
        )

    def missing(self, changeset: Changeset) -> list[tuple[Step, str, str]]:
        """Each step with a hazard that is not allowed, the hazard's name, and its reason."""
        return [
            (s, h.name, h.reason) for s in changeset.steps for h in s.hazards if not self.allows(h.name, s)
        ]

    def missing_flags(self, changeset: Changeset) -> list[str]:
        addresses: dict[str, dict[str, None]] = {}
        for step, name, _ in self.missing(changeset):
            addresses.setdefault(name, {})[changeset.address(step.goes_with or step.key)] = None
        return [
            f"--allow {name}{address and '='}{address}"
            for name, found in addresses.items()
            for address in (found if len(found) <= _MOST_ADDRESSES else [""])
        ]
