"""`--allow HAZARD[=ADDRESS]`."""

from collections.abc import Iterable

from rabbit_setup._model.errors import RefusedError, UsageError
from rabbit_setup._model.plan import HAZARDS, Changeset, Hazard, Step
from rabbit_setup._model.resource import Key
from rabbit_setup._model.text import closest, counted, listed, quoted

_MOST_ADDRESSES = 6
_MOST_HAZARDS = 20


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

    def names(self, hazard: str, key: Key) -> bool:
        """Whether it is allowed by this very address."""
        return any(
            name == hazard and equals and key.is_at(address) for name, equals, address in self._allowed
        )

    def lacks(self, hazard: Hazard, step: Step) -> bool:
        is_needed = hazard.only_with is None or self.allows(hazard.only_with, step)
        return is_needed and not self.allows(hazard.name, step)

    def check(self, changeset: Changeset) -> None:
        """Raises RefusedError, which lists each hazard that is not allowed and the flags that would."""
        missing = [(s, hazard) for s in changeset.steps for hazard in s.hazards if self.lacks(hazard, s)]
        if not missing:
            return
        lines = [
            f"  {hazard.name}: {changeset.address(step.key)}: {hazard.reason}" for step, hazard in missing
        ]
        if len(lines) > _MOST_HAZARDS:
            lines[_MOST_HAZARDS:] = [f"  and {len(lines) - _MOST_HAZARDS:,} more"]
        addresses: dict[str, dict[str, None]] = {}
        for step, hazard in missing:
            addresses.setdefault(hazard.name, {})[changeset.address(step.goes_with or step.key)] = None
        flags = " ".join(
            f"--allow {name}{address and '='}{address}"
            for name, found in addresses.items()
            for address in (found if len(found) <= _MOST_ADDRESSES else [""])
        )
        heading = (
            f"The plan has {counted(len(missing), 'hazard')} that you have not allowed. Nothing was written."
        )
        if optional := dict.fromkeys(
            hazard.name
            for step, _ in missing
            for hazard in step.hazards
            if hazard.only_with and not self.allows(hazard.only_with, step)
        ):
            lines.append(f"If consumers are to stay attached, you must allow these too: {listed(optional)}.")
        raise RefusedError("\n".join([heading, *lines, "To accept, add:", f"  {flags}"]))
