"""What a plan is made for: to match the files, to destroy them, to review them, or to repeat a plan."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from rabbit_setup._model.diagnostic import Diagnostic
from rabbit_setup._model.plan import Declaration, Effect, Hazard, Method, Rename, Step
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._model.snapshot import Snapshot
from rabbit_setup._model.topology import Declared
from rabbit_setup._plan.transition import Transition


@dataclass
class Remarks:
    """What only the files can tell about a step. A saved plan carries it, since it has no files."""

    hazards: list[Hazard] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    effects: list[Effect] = field(default_factory=list)
    app_declares: Declaration | None = None
    method: Method | None = None
    """What an earlier plan promised."""


@dataclass
class Comparison:
    """How one cluster differs from what is wanted, before any queue is counted."""

    steps: list[Step]
    remarks: dict[Key, Remarks] = field(default_factory=lambda: defaultdict(Remarks))
    declared: Declared | None = None
    """The files that the steps come from, if they are at hand."""
    unmanaged: list[Key] = field(default_factory=list)
    cleanup: list[Resource] = field(default_factory=list)
    renames: list[Rename] = field(default_factory=list)
    not_compared: dict[Key, tuple[str, ...]] = field(default_factory=dict)
    skipped: dict[Key, str] = field(default_factory=dict)
    diagnostics: list[Diagnostic] = field(default_factory=list)


class Intent(ABC):
    @abstractmethod
    def compare(self, snapshot: Snapshot) -> Comparison: ...

    def findings(self, transition: Transition) -> Iterable[Diagnostic]:
        """About the cluster as the steps leave it."""
        return ()
