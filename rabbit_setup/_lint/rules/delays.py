"""Delayed messages: what would hold up those of `max_delay`, and the plugin that it stands in for."""

from collections.abc import Iterator

from rabbit_setup._generated.chain import dead_ends, policy_key
from rabbit_setup._kinds.exchange import DELAYED_MESSAGE
from rabbit_setup._lint.context import Context, named
from rabbit_setup._lint.registry import Finding, rule
from rabbit_setup._model.diagnostic import Severity
from rabbit_setup._model.text import quoted


@rule("delays-can-block", "error", warns_in_plan=True)
def delays_can_block(context: Context) -> Iterator[Finding]:
    """A delayed message could reach no queue when it is due, and stay in the way of others."""
    for key in context.declared.chains:
        for end in filter(None, map(context.find, dead_ends(context.router, key))):
            ours, rival = policy_key(end.key), context.policies.winner(end)
            message = (
                f"The {named(end)} has no alternate exchange, so a delayed message that it cannot route "
                f"would hold up the others of {quoted(key.name)}."
            )
            cure = "Give it one, such as with unroutable: true on the vhost."
            if rival and rival.key != ours and end.origin:
                cure += f" Or declare the policy {quoted(rival.key.name)} in the files."
            severity: Severity | None = None if end.origin else "warning"
            yield Finding(context.resources[key], message, cure, ("max_delay",), severity, also=(ours,))


@rule("delayed-message-plugin", "warning")
def delayed_message_plugin(context: Context) -> Iterator[Finding]:
    """An exchange needs the delayed-message plugin, which is archived."""
    for exchange in context.written("exchange"):
        if exchange["type"] == DELAYED_MESSAGE:
            message = (
                f"The {named(exchange)} needs the delayed-message plugin, which is archived "
                "and does not run on RabbitMQ 4.3."
            )
            cure = "Move to an exchange with max_delay, as the manual's guide to delays shows."
            yield Finding(exchange, message, cure, ("type",))
