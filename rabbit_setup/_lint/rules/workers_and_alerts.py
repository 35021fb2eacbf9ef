"""`budgets`, `workers` and `alerts`."""

from collections.abc import Iterator

from rabbit_setup._kinds.queue import STREAM
from rabbit_setup._lint.context import Context
from rabbit_setup._lint.registry import Finding, rule
from rabbit_setup._model.text import did_you_mean, quoted
from rabbit_setup._model.workers import Budget, declared_budgets, declared_workers

_COMFORTABLE_PERCENT = 70


def _budget_finding(context: Context, budget: Budget, cure: str) -> Finding:
    share = f"{budget.peak / budget.limit:.0%} of its limit of {budget.limit}"
    message = f"At its peak, the budget {quoted(budget.name)} needs {budget.sum_text()}, which is {share}."
    return Finding(None, message, cure, at=context.declared.root.at("budgets", budget.name))


@rule("budget-exceeded", "error")
def budget_exceeded(context: Context) -> Iterator[Finding]:
    """Workers at their maximum need more than a budget has."""
    if context.in_plan:
        return  # the broker's objects are not at fault, so an apply may go on
    for budget in declared_budgets(context.declared).values():
        if budget.peak > budget.limit:
            cure = (
                f"Free {budget.peak - budget.limit}: lower a queue's workers.max or uses, or raise the limit."
            )
            yield _budget_finding(context, budget, cure)


@rule("budget-nearly-spent", "warning")
def budget_nearly_spent(context: Context) -> Iterator[Finding]:
    """Workers at their maximum take a budget past 70%."""
    for budget in declared_budgets(context.declared).values():
        if budget.limit * _COMFORTABLE_PERCENT < budget.peak * 100 <= budget.limit * 100:
            cure = (
                "Leave room for deploys, when old and new workers overlap: lower a max, or raise the limit."
            )
            yield _budget_finding(context, budget, cure)


@rule("unknown-budget", "error", needs_every_file=True)
def unknown_budget(context: Context) -> Iterator[Finding]:
    """Workers use a budget that is not declared."""
    budgets = declared_budgets(context.declared)
    for queue, workers in declared_workers(context.declared).items():
        for name in workers.uses:
            if name not in budgets:
                message = f"There is no budget {quoted(name)}, so nothing limits its use."
                cure = did_you_mean(name, budgets, "Declare it under budgets, with its limit.")
                yield Finding(context.resources[queue], message, cure, at=("workers", "uses", name))


@rule("invalid-workers", "error")
def invalid_workers(context: Context) -> Iterator[Finding]:
    """`workers` cannot be followed."""
    for key, workers in declared_workers(context.declared).items():
        queue = context.resources[key]
        if workers.min > workers.max:
            message = f"min is {workers.min}, above the max of {workers.max}."
            yield Finding(queue, message, "Lower min, or raise max.", at=("workers", "min"))
        elif queue.attributes.get("type") == STREAM and workers.min < workers.max:
            message = "A stream keeps what has been read, so its length is no backlog to scale by."
            yield Finding(queue, message, "Remove workers, or set min to max.", at=("workers",))


@rule("alert-without-error-queue", "warning")
def alert_without_error_queue(context: Context) -> Iterator[Finding]:
    """An alert watches the error queue of a queue that has none."""
    for queue in context.written("queue"):
        for alert in context.declared.setting(queue.key, "alerts", ()):
            if alert in ("max_errors", "max_error_age") and not context.declared.error_queue(queue.key):
                message = f"{quoted(queue.key.name)} has no error queue, so {alert} would always be UNKNOWN."
                cure = "Add error_queue: true, or name your own dead-letter queue there."
                yield Finding(queue, message, cure, at=("alerts", alert))
