"""Which confirmed messages are gone, and the only losses that do not count against the product."""

from rabbit_setup._routing.limits import tightened
from rabbit_setup._transfers.engine.actions import Carry, Do
from tests.transfers.simulation.applying import settings
from tests.transfers.simulation.worlds import BINDS_WITH_A_BACKLOG

_BY_NAME = ("name", "dead letter")
_LIMITS = ("max-length", "max-length-bytes", "message-ttl", "refused")


class LossError(AssertionError):
    pass


def check_losses(story):
    broker = story.broker
    present = {message.number for queue in broker.queues.values() for message in queue.messages}
    missing = broker.confirmed.keys() - present - set(broker.handled)
    last_drops = {drop.message.number: drop for drop in broker.drops}
    assert missing <= last_drops.keys(), "The model has mislaid a message."
    if story.may_lose:
        return
    drops = [last_drops[number] for number in sorted(missing)]
    if ours := [drop for drop in drops if not any(excuse(story, drop) for excuse in _EXCUSES)]:
        raise LossError(f"Lost by {ours[0].cause}: {[drop.message.number for drop in ours]}")


def _would_drop_anyway(story, drop):
    """The queue never had a consumer, and the setting is no tighter than it was."""
    old, cause = settings(story.scenario.old), drop.cause.replace("refused", "max-length")
    limited = [settings(s) for s in story.applied if s.name == drop.queue and cause in settings(s)]
    is_as_before = limited and not any(cause in tightened(old, each) for each in limited)
    return story.scenario.consumers == "none" and is_as_before


def _filled_later_by_a_hidden_publisher(story, drop):
    """After a success, a queue that never had a consumer reaches its new limit.

    Nothing showed it receiving. A time limit may drop only what came once the bindings were on their way.
    """
    scenario = story.scenario
    is_hidden = scenario.pace == "rare" or (scenario.way, scenario.statistics) == ("transaction", "late")
    is_later = any(
        o == "done" and drop.time > end for o, (_, end) in zip(story.outcomes, story.spans, strict=True)
    )
    came_at = story.broker.confirmed[drop.message.number]
    came_later = any(what[-1] is Do.BIND and at <= came_at for at, what in story.broker.log)
    is_by_limit = drop.cause.startswith("max-length") or (drop.cause == "message-ttl" and came_later)
    return scenario.consumers == "none" and is_hidden and is_later and is_by_limit


def _crashed_while_young(_, drop):
    """The broker loses what a quorum queue was sent by name in its first two seconds."""
    return drop.cause == "crash" and drop.message.way in _BY_NAME


def _filled_with_nobody_in_sight(story, drop):
    """A queue with a delivery limit may be filled while the broker shows no consumer. Some then fail."""
    scenario = story.scenario
    is_hidden = scenario.consumers == "polling" and (
        scenario.statistics == "absent" or scenario.change != "replace"
    )
    return drop.cause == "delivery-limit" and (is_hidden or not drop.message.found_consumer)


def _harmed_by_failing_workers(story, drop):
    """Workers that fail on copies cost messages in two cases.

    There are no statistics to show it. Or a new message shares the queue with the copies: it came by name, or
    through a binding that stood before this run had a copy to try.
    """
    scenario = story.scenario
    if "copies" not in scenario.habit or drop.cause not in (*_LIMITS, "delivery-limit"):
        return False
    if scenario.statistics == "absent" and drop.cause in _LIMITS:
        return True
    if drop.message.way == "exchange":
        is_old_queue = not any(what[-1] is Do.SWAP for _, what in story.broker.log)
        return (is_old_queue and scenario.change == "replace") or _was_bound_untried(story, drop.time)
    return drop.message.way in _BY_NAME


def _was_bound_untried(story, time):
    began = max(start for start, _ in story.spans if start <= time)
    for at, what in story.broker.log:
        if at >= began and what[-1] == BINDS_WITH_A_BACKLOG:
            return False
        if at >= began and (what[-1] is Do.BIND or isinstance(what[-1], Carry)):
            return what[-1] is Do.BIND or what[1] == "bound"
    return False


def _unguarded_between_runs(story, drop):
    """After an unfinished run, nobody keeps a queue within its limits against what is sent by name."""
    starts = [*(start for start, _ in story.spans[1:]), float("inf")]
    is_between = any(
        outcome in ("killed", "stuck") and end - 0.1 <= drop.time <= next_start + 0.1
        for outcome, (_, end), next_start in zip(story.outcomes, story.spans, starts, strict=True)
    )
    has_expired = any(what[-1] == "expires" for _, what in story.broker.log)
    needs_catch = drop.cause in ("absent", "deleted") and drop.message.way == "name" and not has_expired
    return is_between and story.scenario.way in _BY_NAME and not needs_catch


def _committed_as_the_run_was_killed(story, drop):
    """A transaction can commit between our last look and the delete. Then only the run has its message."""
    is_killed_then = any(
        outcome == "killed" and 0 <= end - drop.time < 0.1
        for outcome, (_, end) in zip(story.outcomes, story.spans, strict=True)
    )
    has_just_come = drop.time - story.broker.confirmed[drop.message.number] < 0.1
    return (
        story.scenario.way == "transaction" and drop.cause == "deleted" and is_killed_then and has_just_come
    )


_EXCUSES = (
    _would_drop_anyway,
    _filled_later_by_a_hidden_publisher,
    _crashed_while_young,
    _filled_with_nobody_in_sight,
    _harmed_by_failing_workers,
    _unguarded_between_runs,
    _committed_as_the_run_was_killed,
)
