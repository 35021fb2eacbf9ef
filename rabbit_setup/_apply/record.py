"""What an `apply` or a `destroy` did, as JSON."""

from collections.abc import Mapping

from rabbit_setup._management.journal import Journal
from rabbit_setup._management.session import Session
from rabbit_setup._model.plan import Changeset
from rabbit_setup._model.secret import redact
from rabbit_setup._plan.consent import Consent
from rabbit_setup._plan.output.as_json import change_json, identity
from rabbit_setup._terminal.diagnostics import diagnostic_json


def _broker(connection: str, session: Session) -> dict[str, object]:
    cluster = session.known_cluster
    return {
        "connection": connection,
        "url": session.client.target.url,
        "cluster": cluster and cluster.name,
        "rabbitmq": cluster and str(cluster.version),
        "login": cluster and cluster.login,
    }


def record_json(
    changeset: Changeset, journal: Journal | None, sessions: Mapping[str, Session], consent: Consent
) -> dict[str, object]:
    """`journal` is None if the run ended before it began to write."""
    # After an interrupt, other threads may still be at work.
    done, failed = (dict(journal.done), dict(journal.failed)) if journal else ({}, {})
    changes = {step.key: change_json(changeset, step) for step in changeset.steps}
    return {
        "brokers": [_broker(name, session) for name, session in sessions.items()],
        "overridden": changeset.overridden,
        "hazards": [
            {
                "name": hazard.name,
                "address": changeset.address(step.key),
                "reason": hazard.reason,
                "allowed": consent.about(changeset).allows(hazard.name, step),
            }
            for step in changeset.steps
            for hazard in step.hazards
        ],
        "done": [changes[key] for key in done if key in changes and key not in failed],
        "failed": [
            {**(changes.get(key) or identity(changeset, key)), "reason": redact(reason)}
            for key, reason in failed.items()
        ],
        "not_done": [change for key, change in changes.items() if key not in done and key not in failed],
        "cleaned": [identity(changeset, key) for key in (journal.cleaned if journal else ())],
        "notes": journal.notes if journal else [],
        "diagnostics": list(map(diagnostic_json, changeset.diagnostics)),
    }
