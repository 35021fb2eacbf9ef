"""`Plan`, and the ways to get one without a broker: `compare` and `load_plan`."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rabbit_setup._files.allowance import claim, connection_uses, uses_beyond
from rabbit_setup._model.connection import ConnectionSettings
from rabbit_setup._model.diagnostic import Diagnostic, has_errors
from rabbit_setup._model.errors import RefusedError, UsageError
from rabbit_setup._model.inputs import Inputs
from rabbit_setup._model.plan import Action, Changeset, Step
from rabbit_setup._model.resource import Resource
from rabbit_setup._model.secret import Secret
from rabbit_setup._model.text import quoted
from rabbit_setup._model.topology import Topology
from rabbit_setup._scope.team_scope import TeamScope, allowance_of, load_scope

if TYPE_CHECKING:
    from rabbit_setup._plan.saved import SavedPlan


@dataclass(frozen=True)
class Change:
    """One entry of `Plan.changes`."""

    action: Action
    address: str
    connection: str
    kind: str
    vhost: str | None
    name: str
    fields: tuple[str, ...]
    """The paths that differ, such as `arguments.x-message-ttl`."""
    hazards: tuple[str, ...]
    reasons: Mapping[str, str] = field(default_factory=dict, hash=False)
    """By hazard, what is at risk."""


class Plan:
    """What `Broker.plan` returns and `Broker.apply` takes."""

    def __init__(
        self,
        changeset: Changeset,
        connections: Mapping[str, ConnectionSettings | None] | None = None,
        saved: "SavedPlan | None" = None,
        scope: TeamScope | None = None,
        inputs: Inputs | None = None,
    ) -> None:
        self._changeset = changeset
        self._connections = connections or dict.fromkeys(changeset.clusters)
        """None where the address did not come from the files, and must be given again."""
        self._saved = saved
        self._scope = scope
        self._inputs = inputs or Inputs()

    @property
    def changes(self) -> tuple[Change, ...]:
        """Empty if the broker equals the files."""
        return tuple(
            Change(
                action=step.action,
                address=self._changeset.address(step.key),
                connection=step.key.connection,
                kind=step.key.kind,
                vhost=step.key.vhost or None,
                name=step.key.name,
                fields=tuple(".".join(difference.path) for difference in step.fields),
                hazards=tuple(dict.fromkeys(hazard.name for hazard in step.hazards)),
                reasons={
                    hazard.name: "; ".join(
                        other.reason for other in step.hazards if other.name == hazard.name
                    )
                    for hazard in step.hazards
                },
            )
            for step in self._changeset.steps
        )

    @property
    def unmanaged(self) -> tuple[str, ...]:
        """The addresses of undeclared objects in declared vhosts."""
        return tuple(map(self._changeset.address, self._changeset.unmanaged))

    @property
    def cleanup(self) -> tuple[str, ...]:
        """The addresses of retired wait queues and their exchanges."""
        return tuple(self._changeset.address(resource.key) for resource in self._changeset.cleanup)

    @property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        """Warnings, and the errors for which `apply` would refuse."""
        return self._changeset.diagnostics

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it for `load_plan` or `apply --plan`. The file names its secrets, and holds none."""
        from rabbit_setup._plan.saved import dump

        if not self._changeset.clusters or self._saved:
            raise UsageError("Only a plan that was just made against a broker can be saved.")
        if has_errors(self.diagnostics):
            raise RefusedError("The plan has errors, so it cannot be applied and was not saved.")
        Path(path).write_text(dump(self._changeset, self._connections))

    def _within(self, scope: TeamScope | None) -> "Plan":
        if beyond := uses_beyond(allowance_of(scope), self._inputs):
            raise RefusedError(f"{beyond[0].rule}: {beyond[0].message} {beyond[0].help} Nothing was written.")
        return Plan(self._changeset, self._connections, self._saved, scope or self._scope, self._inputs)

    def _is_unchanged(self, step: Step, live: Resource | None) -> bool:
        return self._saved.is_unchanged(step, live) if self._saved else step.before == live

    def __repr__(self) -> str:
        return f"<Plan of {len(self._changeset.steps)} changes>"


def compare(old: Topology, new: Topology) -> Plan:
    """What applying `new`, with pruning, would do to a broker that equals `old`. It cannot be applied."""
    from rabbit_setup._plan.against import plan_against

    return Plan(plan_against(old._declared, new._declared))


def load_plan(
    path: str | os.PathLike[str],
    *,
    variables: Mapping[str, str] | None = None,
    scope: str | os.PathLike[str] | None = None,
) -> Plan:
    """Open a saved plan. Its secrets are looked up in `variables`, the environment and its password files.

    `scope` is the path of a scope file. No variable or file that it leaves out is read.
    """
    from rabbit_setup._plan.saved import MAX_BYTES

    try:
        with Path(path).open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"The saved plan {quoted(str(path))} cannot be read: {error.strerror}.") from None
    limit = load_scope(scope)
    inputs = Inputs(allowance_of(limit))
    saved = parse_saved_plan(data, {k: str(v) for k, v in (variables or {}).items()}, inputs)
    return Plan(saved.changeset, saved.connections, saved, limit, inputs)


def parse_saved_plan(data: bytes, given: Mapping[str, str], inputs: Inputs | None = None) -> "SavedPlan":
    from rabbit_setup._files.problems import BadValueError
    from rabbit_setup._files.root_sections import read_password_file
    from rabbit_setup._files.variables import Variables
    from rabbit_setup._plan import saved

    variables = Variables(given, inputs=inputs)

    def read_secret(entry: Mapping[str, Any]) -> Secret:
        if "file" in entry:
            return read_password_file(entry["file"], variables)
        return (variables.uri if entry["is_uri"] else variables.secret)(entry["reference"])

    try:
        plan = saved.load(data, read_secret)
        for connection in filter(None, plan.connections.values()):
            for _, use in connection_uses(connection):
                claim(variables.inputs, use)
    except BadValueError as error:
        raise RefusedError(
            f"The saved plan cannot be used ({error.rule}). {error.message} {error.help}"
        ) from None
    return plan
