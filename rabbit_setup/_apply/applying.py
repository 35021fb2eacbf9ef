"""Apply a plan: check every cluster first, and only then write to any."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace

from rabbit_setup._apply.executor import Executor
from rabbit_setup._management.journal import Journal, RolledBackError
from rabbit_setup._management.session import Session
from rabbit_setup._model.diagnostic import Diagnostic
from rabbit_setup._model.errors import BrokerError, PartialApplyError, RefusedError, UsageError
from rabbit_setup._model.plan import Changeset, Progress, no_progress
from rabbit_setup._plan.assessing import assess, lasting_obstacles, present_obstacles
from rabbit_setup._plan.consent import Consent
from rabbit_setup._plan.plans import Plan
from rabbit_setup._plan.shorthand_diff import shorthand_changes
from rabbit_setup._plan.staleness import check_is_same_cluster, refreshed
from rabbit_setup._plan.transition import Transition
from rabbit_setup._scope.check import plan_beyond_scope


@dataclass
class Attempt:
    """How far an apply came, for a caller that must know even if it raises."""

    changeset: Changeset = field(default_factory=Changeset)
    journal: Journal | None = None


def checked(plan: Plan, sessions: Mapping[str, Session]) -> Changeset:
    """The plan as its brokers are now, with today's hazards added. It may refuse."""
    with _closing_amqp(sessions):
        transitions = _check(plan, sessions)
    lines = {key: fields for o in transitions.values() for key, fields in shorthand_changes(o).items()}
    return replace(_with_steps(plan._changeset, transitions), shorthands=lines)


def apply_plan(
    plan: Plan,
    sessions: Mapping[str, Session],
    consent: Consent,
    wait: float = 0,
    progress: Progress = no_progress,
    attempt: Attempt | None = None,
) -> Journal:
    attempt = attempt or Attempt()
    with _closing_amqp(sessions), ExitStack() as locks:
        transitions = _check(plan, sessions)
        changeset = attempt.changeset = _with_steps(plan._changeset, transitions)
        consent.check(changeset)
        journal = attempt.journal = Journal(len(changeset.steps), progress)
        executors = {name: Executor(sessions[name], o, consent, journal) for name, o in transitions.items()}
        try:
            for executor in executors.values():
                locks.callback(executor.replacer.release)
                executor.replacer.prepare(wait)
        except RolledBackError as error:
            raise RefusedError(f"{error} Nothing was written.") from None
        if wait:
            # Queues fill while their consumers leave.
            again = {
                name: assess(sessions[name], o.snapshot, o.steps, None) for name, o in transitions.items()
            }
            attempt.changeset = _with_steps(changeset, again)
            consent.check(attempt.changeset)
        for name, executor in executors.items():
            try:
                retired = [part.key for part in changeset.cleanup if part.key.connection == name]
                executor.run(
                    retired, [rename for rename in changeset.renames if rename.old.connection == name]
                )
            except (BrokerError, KeyboardInterrupt) as error:
                # Moves may still be running, and keep their locks until their connections close.
                locks.pop_all()
                journal.stopping.set()
                journal.written.set()
                reason = str(error) or "Interrupted."
                if any(step.method == "move" and step.key not in journal.done for step in changeset.steps):
                    reason += (
                        " A queue that is half replaced gives its consumers nothing until you apply again."
                    )
                raise _failure(changeset, journal, {name: reason}) from None
            if journal.failed:
                raise _failure(changeset, journal, {})
        return journal


@contextmanager
def _closing_amqp(sessions: Mapping[str, Session]) -> Iterator[None]:
    try:
        yield
    finally:
        for session in sessions.values():
            session.close_amqp()


def _check(plan: Plan, sessions: Mapping[str, Session]) -> dict[str, Transition]:
    planned, transitions = plan._changeset, {}
    if not planned.clusters:
        raise UsageError("A comparison of two topologies cannot be applied. Plan against the broker.")
    _refuse_for([found for found in planned.diagnostics if found.severity == "error"])
    for name, mark in planned.clusters.items():
        session = sessions[name]
        steps = [step for step in planned.steps if step.key.connection == name]
        cleanup = [part for part in planned.cleanup if part.key.connection == name] if plan._scope else []
        snapshot = session.snapshot(({s.key.vhost for s in steps} | {r.key.vhost for r in cleanup}) - {""})
        check_is_same_cluster(mark, snapshot)
        transition = assess(session, snapshot, refreshed(steps, snapshot, plan._is_unchanged), None)
        _refuse_for(
            plan_beyond_scope(
                plan._scope, transition.steps, snapshot.resources, transition.after.resources, cleanup
            )
        )
        _refuse_for([*lasting_obstacles(session, transition), *present_obstacles(session, transition)])
        transitions[name] = transition
    return transitions


def _with_steps(changeset: Changeset, transitions: Mapping[str, Transition]) -> Changeset:
    return replace(
        changeset, steps=tuple(step for transition in transitions.values() for step in transition.steps)
    )


def _refuse_for(errors: list[Diagnostic]) -> None:
    if errors:
        raise RefusedError("\n".join(["The plan cannot be applied. Nothing was written.", *map(str, errors)]))


def _failure(
    changeset: Changeset, journal: Journal, general: dict[str, str]
) -> RefusedError | PartialApplyError:
    address = changeset.address
    failed = {address(key): reason for key, reason in list(journal.failed.items())} | general
    if not journal.written.is_set():
        reasons = (f"  {where}: {reason}" for where, reason in failed.items())
        return RefusedError("\n".join(["Refused. Every object, binding and message is as it was.", *reasons]))
    settled = {*journal.done, *journal.failed}
    not_done = [address(step.key) for step in changeset.steps if step.key not in settled]
    return PartialApplyError(map(address, list(journal.done)), failed, not_done)
