"""`--allow HAZARD[=ADDRESS]`."""

from collections.abc import Iterable, Sequence

from rabbit_setup._model.errors import RefusedError, UsageError
from rabbit_setup._model.plan import HAZARDS, Changeset, Hazard, Step
from rabbit_setup._model.resource import Key
from rabbit_setup._model.text import closest, counted, listed, quoted
from rabbit_setup._plan.stamps import stamp_of_step

_MOST_ADDRESSES = 6
_MOST_HAZARDS = 20


class Consent:
    def __init__(
        self, allow: Iterable[str], approvals: Sequence[tuple[str, str]] | None = None, stamp: str = ""
    ) -> None:
        """`approvals` are an allow file's values, each with the stamp of the one change that it serves."""
        self._allow, self._approvals, self._stamp = list(allow), approvals, stamp
        self._allowed = [text.partition("=") for text in self._allow]
        for name, equals, address in self._allowed:
            if name not in HAZARDS:
                near = closest(name, HAZARDS)
                cure = f"Did you mean {near}?" if near else f"The hazards are {listed(HAZARDS, 9)}."
                raise UsageError(f"There is no hazard {quoted(name)}. {cure}")
            if equals and address.count("/") != 2:
                raise UsageError(f"{quoted(address)} is no address. Copy one from the plan: kind/vhost/name.")

    def about(self, changeset: Changeset) -> "Consent":
        return Consent(self._allow, self._approvals, changeset.stamp)

    def _in_force(self, step: Step | None) -> list[tuple[str, str, str]]:
        if not (self._approvals and self._stamp):
            return self._allowed
        stamp = stamp_of_step(self._stamp, step)
        return [*self._allowed, *(text.partition("=") for text, given in self._approvals if given == stamp)]

    def allows(self, hazard: str, step: Step) -> bool:
        """A queue's address also covers its ladder, and the bindings that go with it."""
        keys = [key for key in (step.key, step.part_of, step.goes_with) if key]
        return any(
            name == hazard and (not equals or any(key.is_at(address) for key in keys))
            for name, equals, address in self._in_force(step)
        )

    def names(self, hazard: str, key: Key) -> bool:
        """Whether it is allowed by this very address."""
        return any(
            name == hazard and equals and key.is_at(address) for name, equals, address in self._in_force(None)
        )

    def lacks(self, hazard: Hazard, step: Step) -> bool:
        is_needed = hazard.only_with is None or self.allows(hazard.only_with, step)
        return is_needed and not self.allows(hazard.name, step)

    def check(self, changeset: Changeset) -> None:
        """Raises RefusedError, which lists each hazard that is not allowed and the flags that would."""
        bound = self.about(changeset)
        missing = [(s, hazard) for s in changeset.steps for hazard in s.hazards if bound.lacks(hazard, s)]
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
            if hazard.only_with and not bound.allows(hazard.only_with, step)
        ):
            lines.append(f"If consumers are to stay attached, you must allow these too: {listed(optional)}.")
        lines += ["To accept, add:", f"  {flags}"]
        if self._approvals is not None and changeset.stamp:
            lines.append(
                "A line of the allow file serves only the change that it was written for. This one needs:"
            )
            lines += dict.fromkeys(f"  {approval(changeset, step, hazard)}" for step, hazard in missing)
        raise RefusedError("\n".join([heading, *lines]))


def approval(changeset: Changeset, step: Step, hazard: Hazard) -> str:
    """The line for an allow file."""
    address = changeset.address(step.goes_with or step.key)
    return f"{hazard.name}={address} for {stamp_of_step(changeset.stamp, step)}"
