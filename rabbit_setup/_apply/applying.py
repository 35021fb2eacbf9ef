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
from rabbit_setup._model.snapshot import Snapshot
from rabbit_setup._plan.broker_facts import BrokerFacts
from rabbit_setup._plan.consent import Consent
from rabbit_setup._plan.planner import ClusterPlan, changeset_of, plan_cluster
from rabbit_setup._plan.plans import Plan
from rabbit_setup._plan.staleness import Repeat


@dataclass
class Attempt:
    """How far an apply came, for a caller that must know even if it raises."""

    changeset: Changeset = field(default_factory=Changeset)
    journal: Journal | None = None


def checked(plan: Plan, sessions: Mapping[str, Session]) -> Changeset:
    """The plan as its brokers are now, with today's hazards added. It may refuse."""
    with _closing_amqp(sessions):
        plans = _check(plan, sessions)
    now = changeset_of(list(plans.values()), several_connections=plan._changeset.several_connections)
    urls = {name: session.client.target.url for name, session in sessions.items()}
    return replace(plan._changeset, steps=now.steps, shorthands=now.shorthands, urls=urls)


def apply_plan(
    plan: Plan,
    sessions: Mapping[str, Session],
    consent: Consent,
    wait: float = 0,
    progress: Progress = no_progress,
    attempt: Attempt | None = None,
) -> Journal:
    attempt, consent = attempt or Attempt(), consent.about(plan._changeset)
    with _closing_amqp(sessions), ExitStack() as locks:
        plans = _check(plan, sessions)
        changeset = attempt.changeset = _with_steps(plan._changeset, plans)
        consent.check(changeset)
        journal = attempt.journal = Journal(len(changeset.steps), progress)
        executors = {name: Executor(sessions[name], p, consent, journal) for name, p in plans.items()}
        try:
            for executor in executors.values():
                locks.callback(executor.release)
                executor.prepare(wait)
        except RolledBackError as error:
            raise RefusedError(f"{error} Nothing was written.") from None
        if wait:
            # Queues fill while their consumers leave.
            again = {name: _repeat(plan, sessions[name], p.transition.snapshot) for name, p in plans.items()}
            attempt.changeset = _with_steps(changeset, again)
            consent.check(attempt.changeset)
        for name, executor in executors.items():
            try:
                executor.run(wait)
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


def _check(plan: Plan, sessions: Mapping[str, Session]) -> dict[str, ClusterPlan]:
    planned, plans = plan._changeset, {}
    _refuse_for([found for found in planned.diagnostics if found.severity == "error"])
    if not planned.clusters:
        raise UsageError("A comparison of two topologies cannot be applied. Plan against the broker.")
    for name in planned.clusters:
        keys = [step.key for step in planned.steps] + [r.key for r in planned.cleanup if plan._scope]
        keys += [key for r in planned.renames if plan._scope for key in (r.old, r.new)]
        snapshot = sessions[name].snapshot({key.vhost for key in keys if key.connection == name} - {""})
        plans[name] = _repeat(plan, sessions[name], snapshot)
        _refuse_for(plans[name].diagnostics)
    return plans


def _repeat(plan: Plan, session: Session, snapshot: Snapshot) -> ClusterPlan:
    return plan_cluster(
        Repeat(plan._changeset, plan._is_unchanged), snapshot, BrokerFacts(session), plan._scope
    )


def _with_steps(changeset: Changeset, plans: Mapping[str, ClusterPlan]) -> Changeset:
    return replace(changeset, steps=tuple(step for plan in plans.values() for step in plan.steps))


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
