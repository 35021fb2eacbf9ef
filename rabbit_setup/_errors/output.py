"""What the `errors` commands print."""

from collections.abc import Sequence
from datetime import datetime

from rabbit_setup._amqp.subscription import MAX_PREFETCH
from rabbit_setup._errors.browse import Coverage
from rabbit_setup._errors.export_record import as_json
from rabbit_setup._errors.settle import QueueOutcome
from rabbit_setup._errors.sources import ParkingQueue
from rabbit_setup._errors.summary import GroupTotal, Summary
from rabbit_setup._model.text import counted
from rabbit_setup._model.units import format_age
from rabbit_setup._terminal.tables import markdown_table, markdown_text, text_table

_CELL_CHARACTERS = 120


def caveats(coverages: Sequence[Coverage]) -> list[str]:
    """A sentence for each queue that was not read whole."""
    return [
        f"Not read: {c.failure}"
        if c.failure
        else f"Partial: only the first {c.examined:,} of {c.total:,} messages in {c.source} were read."
        for c in coverages
        if c.is_partial
    ]


def summary_text(summary: Summary, coverages: Sequence[Coverage], now: datetime) -> str:
    rows = _summary_rows(summary, coverages, now)
    table = [text_table(rows, _numeric(rows)), ""] if len(rows) > 1 else []
    return "\n".join([*table, _totals(coverages), *caveats(coverages)])


def summary_markdown(summary: Summary, coverages: Sequence[Coverage], now: datetime) -> str:
    rows = _summary_rows(summary, coverages, now)
    table = [markdown_table(rows, _numeric(rows))] if len(rows) > 1 else []
    notes = [f"**{markdown_text(caveat)}**" for caveat in caveats(coverages)]
    return "\n\n".join([f"## Parked messages, {now:%Y-%m-%d %H:%M} UTC", _totals(coverages), *notes, *table])


def summary_json(summary: Summary, coverages: Sequence[Coverage], now: datetime) -> dict[str, object]:
    keys = [column.key for column in summary.columns]
    queues = [
        {
            **coverage_json(coverage),
            "groups": [
                as_json({**dict(zip(keys, kind, strict=True)), **vars(group), "oldest_age": _age(group, now)})
                for kind, group in summary.of(coverage.source)
            ],
        }
        for coverage in coverages
    ]
    return {"partial": any(coverage.is_partial for coverage in coverages), "queues": queues}


def coverage_json(coverage: Coverage) -> dict[str, object]:
    counts = {"total": coverage.total, "examined": coverage.examined, "matched": coverage.matched}
    return {**_place(coverage.source), **counts, "partial": coverage.is_partial, "error": coverage.failure}


def _place(source: ParkingQueue) -> dict[str, str]:
    return {"connection": source.key.connection, "vhost": source.key.vhost, "queue": source.key.name}


def _age(group: GroupTotal, now: datetime) -> int | None:
    return max(0, int((now - group.oldest).total_seconds())) if group.oldest else None


def _summary_rows(summary: Summary, coverages: Sequence[Coverage], now: datetime) -> list[list[str]]:
    rows = [["Vhost", "Queue", *(column.title for column in summary.columns), "Count", "Oldest"]]
    has_connections = len({coverage.source.key.connection for coverage in coverages}) > 1
    for coverage in coverages:
        key = coverage.source.key
        vhost = f"{key.connection}:{key.vhost}" if has_connections else key.vhost
        for kind, group in summary.of(coverage.source):
            oldest = "?" if (age := _age(group, now)) is None else format_age(age)
            rows.append([vhost, key.name, *map(_cell, kind), f"{group.count:,}", oldest])
    return rows


def _cell(value: str | None) -> str:
    return f"{value[:_CELL_CHARACTERS]}…" if value and len(value) > _CELL_CHARACTERS else value or "-"


def _numeric(rows: list[list[str]]) -> range:
    return range(len(rows[0]) - 2, len(rows[0]))


def _totals(coverages: Sequence[Coverage]) -> str:
    total = sum(coverage.total or 0 for coverage in coverages)
    matched = sum(coverage.matched for coverage in coverages)
    at_least = "At least " if any(coverage.total is None for coverage in coverages) else ""
    queues = counted(len(coverages), "queue")
    holding = sum(coverage.total != 0 for coverage in coverages)
    where = f"{holding:,} of {queues}" if 0 < holding < len(coverages) else queues
    held = f"{at_least}{counted(total, 'parked message')} in {where}"
    return f"{held}." if matched == total else f"{held}; {matched:,} listed."


def outcomes_text(outcomes: Sequence[QueueOutcome], verb: str) -> str:
    """`verb` is such as "Replayed" or "Would discard". Empty queues are left out."""
    return "\n".join(_outcome(o, verb) for o in outcomes if o.total != 0 or o.failure) or "Nothing is parked."


def _outcome(outcome: QueueOutcome, verb: str) -> str:
    if outcome.failure and not (outcome.taken or outcome.rotated):
        return f"Failed: {outcome.failure}"
    bound = "at least " if outcome.failure or outcome.is_partial else "up to " if outcome.may_spare else ""
    lines = [
        f"{verb} {bound}{outcome.taken:,} of {counted(outcome.total or 0, 'message')} from {outcome.source}."
    ]
    if homeless := outcome.stranded - outcome.obstacles.total():
        lines.append(
            f"Left {homeless:,} whose queue or exchange is unknown or no longer exists. "
            "--to names a queue for them."
        )
    lines += [f"Left {count:,}, since for each {why}." for why, count in outcome.obstacles.items()]
    lines += [f"For {count:,} of them, {why}." for why, count in outcome.caveats.items()]
    if outcome.spared or outcome.may_spare:
        which = f"Left {outcome.spared:,}" if outcome.spared else "It leaves any"
        lines.append(f"{which} with no sign of having failed in another queue. --any-queue takes those too.")
    if outcome.redirected and not outcome.failure:
        lines.append(
            f"{outcome.redirected:,} of them go to the queue of --to, which is not where they failed."
        )
    if outcome.rotated:
        others = counted(outcome.rotated, "other message")
        lines.append(f"Rotated the queue: {others} went to its back as copies, in their order.")
    if outcome.is_partial:
        lines.append(f"Partial: only the first {MAX_PREFETCH:,} can be seen. The real run rotates the queue.")
    if outcome.failure:
        lines.append(f"The rest are still parked, because of this: {outcome.failure}")
    return "\n  ".join(lines)


def outcome_json(outcome: QueueOutcome) -> dict[str, object]:
    counts = {
        name: getattr(outcome, name)
        for name in ("total", "taken", "stranded", "spared", "redirected", "rotated")
    }
    return {
        **_place(outcome.source),
        **counts,
        "caveats": dict(outcome.caveats),
        "partial": outcome.is_partial,
        "error": outcome.failure,
    }
