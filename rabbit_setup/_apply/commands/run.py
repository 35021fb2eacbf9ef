"""One `apply` or `destroy`: showing the plan, asking, writing, and reporting the result."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from datetime import UTC, datetime

import typer

from rabbit_setup._apply.applying import Attempt, apply_plan, checked
from rabbit_setup._management.options import BrokerOptions
from rabbit_setup._management.session import Session
from rabbit_setup._model.connection import ConnectionSettings
from rabbit_setup._model.diagnostic import has_errors
from rabbit_setup._model.errors import PartialApplyError, RefusedError, UsageError
from rabbit_setup._model.plan import Changeset
from rabbit_setup._model.secret import redact
from rabbit_setup._model.text import counted, listed
from rabbit_setup._plan.allow_options import AllowOptions
from rabbit_setup._plan.consent import Consent
from rabbit_setup._plan.options import RunOptions, check_link, show_diagnostics, show_plan, with_overrides
from rabbit_setup._plan.output.text import destinations
from rabbit_setup._plan.planning import Goal, make_plan
from rabbit_setup._plan.plans import Plan
from rabbit_setup._scope.team_scope import allowance_of, load_scope
from rabbit_setup._terminal.file_options import FileOptions
from rabbit_setup._terminal.output import EXIT_FAILED, EXIT_PARTLY_APPLIED, confirm, print_json, say
from rabbit_setup._terminal.progress import progress_bar

_MOST_LISTED = 20


class ApplyCommand:
    def __init__(
        self, options: RunOptions, allowed: AllowOptions, broker: BrokerOptions, wait: float = 0
    ) -> None:
        self._options, self._broker, self._wait = options, broker, wait
        self._allowed, self._consent = allowed, Consent(())
        self._attempt = Attempt()
        self._sessions: Mapping[str, Session] = {}
        self._error: str | None = None

    def recorded(self, command: str, work: Callable[[], int]) -> int:
        """With --format json, standard output gets the record and nothing else, however the work ends."""
        if self._options.output_format != "json":
            self._read_consent()
            with _sigterm_as_interrupt():
                return work()
        from rabbit_setup._apply.record import record_json

        started, code = _now(), EXIT_FAILED
        try:
            with redirect_stdout(sys.stderr), _sigterm_as_interrupt():
                self._read_consent()
                code = work()
        except (Exception, KeyboardInterrupt) as error:
            reason = "The files have errors." if isinstance(error, typer.Exit) else str(error)
            self._error = reason or ("Interrupted." if isinstance(error, KeyboardInterrupt) else repr(error))
            raise
        finally:
            changeset, journal = self._attempt.changeset, self._attempt.journal
            has_written = journal is not None and journal.written.is_set()
            head = {
                "command": command,
                "result": "applied" if code == 0 else "partly-applied" if has_written else "refused",
                "error": self._error and redact(self._error),
                "started_at": started,
                "finished_at": _now(),
            }
            print_json(head | record_json(changeset, journal, self._sessions, self._consent))
        return code

    def _read_consent(self) -> None:
        check_link(self._allowed.allow_file, allowance_of(load_scope(self._options.scope)))
        self._consent = self._allowed.consent()

    def of_files(self, files: FileOptions, goal: Goal) -> int:
        goal = replace(goal, scope=load_scope(self._options.scope))
        opened = self._broker.with_files(files, Session.read_objects, allowance_of(goal.scope))
        with opened as (declared, self._sessions):
            with progress_bar() as report:
                changeset = make_plan(declared, self._sessions, goal, report)
            changeset = self._attempt.changeset = with_overrides(
                changeset, declared.connections, self._broker
            )
            show_plan(changeset, full=self._options.full)
            show_diagnostics(changeset, declared.sources)
            if has_errors(changeset.diagnostics):
                self._error = "The plan cannot be applied. Nothing was written."
                say(self._error)
                return EXIT_FAILED
            self._consent.check(changeset)
            if not changeset.steps and not (changeset.cleanup and (self._options.yes or sys.stdin.isatty())):
                return 0
            self._ask(changeset)
            return self._carry_out(Plan(changeset, scope=goal.scope))

    def of_saved(self, plan: Plan) -> int:
        if None in plan._connections.values() and not self._broker.overrides().keys() & {
            "url",
            "host",
            "port",
        }:
            raise UsageError(
                "This plan was made with the broker's address on the command line. Give it again."
            )
        plan._changeset = with_overrides(plan._changeset, plan._connections, self._broker)
        self._attempt.changeset = plan._changeset
        connections = {name: given or ConnectionSettings(name) for name, given in plan._connections.items()}
        with self._broker.sessions(connections) as self._sessions:
            changeset = self._attempt.changeset = checked(plan, self._sessions)
            show_plan(changeset, full=self._options.full)
            self._consent.check(changeset)
            if changeset.steps or changeset.cleanup:
                self._ask(changeset)
            return self._carry_out(plan)

    def _ask(self, changeset: Changeset) -> None:
        if not self._options.yes and not confirm(
            f"This writes to {' and '.join(destinations(changeset))}. Apply this plan?"
        ):
            raise RefusedError("Not applied. Nothing was written.")

    def _carry_out(self, plan: Plan) -> int:
        try:
            with progress_bar() as report:
                journal = apply_plan(plan, self._sessions, self._consent, self._wait, report, self._attempt)
        except PartialApplyError as error:
            self._error = str(error)
            for note in self._attempt.journal.notes if self._attempt.journal else ():
                say(note)
            _report_partial(error, self._options.full)
            return EXIT_PARTLY_APPLIED
        for note in journal.notes:
            say(note)
        if journal.done:
            print(f"Applied {counted(len(journal.done), 'change')} and read the result back.")
        if journal.cleaned:
            print(f"Cleaned up {listed(map(plan._changeset.address, journal.cleaned), _MOST_LISTED)}.")
        return 0


@contextmanager
def _sigterm_as_interrupt() -> Iterator[None]:
    """That is how CI cancels a job, and a cancelled run must say what is half done."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def _report_partial(error: PartialApplyError, full: bool) -> None:
    failed = [f"{address}: {reason}" for address, reason in error.failed.items()]
    for heading, lines in (("Done", error.done), ("Not done", error.not_done), ("Failed", failed)):
        shown = lines if full else lines[:_MOST_LISTED]
        rest = [f"and {len(lines) - len(shown):,} more"] if len(shown) < len(lines) else []
        say("\n  ".join([f"{heading}: {len(lines):,}", *shown, *rest]))
    say("Partly applied. Remove the cause and run apply again: it finishes the rest.")
