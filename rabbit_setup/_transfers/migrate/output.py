"""`migrate` as text and as JSON."""

from collections.abc import Iterable
from itertools import groupby

from rabbit_setup._model.clients import named
from rabbit_setup._model.counts import MISSING
from rabbit_setup._model.text import counted, listed, quoted
from rabbit_setup._terminal.tables import text_table
from rabbit_setup._transfers.migrate.report import MigrationReport, QueueReport


def preview_text(report: MigrationReport) -> str:
    """Empty queues that have a place to go are only counted."""
    shown = [queue for queue in report.queues if queue.counts.messages != 0 or not queue.target]
    rows = [(q, [_number(q.counts.ready if q.target else 0), _number(_staying(q))]) for q in shown]
    carried = [queue.counts.ready for queue in report.queues if queue.target]
    totals = f"To move: {counted(sum(filter(None, carried)), 'message')}"
    totals += f", from {sum(map(bool, carried)):,} of {counted(len(carried), 'queue')}."
    return "\n".join([*_tables(("To move", "Staying"), rows), totals, *_users(report)])


def result_text(report: MigrationReport) -> str:
    shown = [queue for queue in report.queues if queue.moved or not queue.is_empty]
    rows = [(queue, [_number(queue.moved), _number(_remaining(queue))]) for queue in shown]
    totals = f"Moved {counted(sum(queue.moved for queue in shown), 'message')}."
    unfinished = [queue for queue in shown if not queue.is_empty]
    for words, is_known in (("Messages remain in", True), ("Not proved empty:", False)):
        if names := [quoted(q.source.name) for q in unfinished if bool(q.counts.messages) == is_known]:
            totals += f" {words} {listed(names)}."
    if all(queue.is_done for queue in report.queues):
        totals += " Nothing remains."
    return "\n".join([*_tables(("Moved", "Remaining"), rows), totals, *_users(report)])


def _tables(heading: tuple[str, str], rows: list[tuple[QueueReport, list[str]]]) -> list[str]:
    tables = []
    for vhost, group in groupby(rows, lambda row: row[0].source.vhost):
        body = [[queue.source.name, *numbers, _remark(queue)] for queue, numbers in group]
        tables.append(f"Old vhost {quoted(vhost)}\n{text_table([('Queue', *heading, ''), *body], (1, 2))}\n")
    return tables


def _remark(queue: QueueReport) -> str:
    counts, target = queue.counts, queue.target
    remarks = [queue.reason]
    if target and target.name != queue.source.name:
        remarks.append(f"To {quoted(target.name)}.")
    if target and not queue.is_empty:
        held = {
            "unacknowledged": counts.unacknowledged if counts.consumers or counts.messages else 0,
            "delayed by the broker": counts.delayed,
            "kept as dead letters": counts.kept_dead_letters,
        }
        remarks += (f"{number:,} {what}." for what, number in held.items() if number)
    return " ".join(filter(None, remarks))


def feeding_text(queues: Iterable[QueueReport]) -> str:
    return "\n".join(
        f"The old {quoted(queue.source.name)} may still be fed by {listed(queue.fed_by, 3)}."
        for queue in queues
        if queue.fed_by
    )


def _users(report: MigrationReport) -> list[str]:
    clients = f"Still connected to the old side: {named(report.clients)}." if report.clients else ""
    return list(filter(None, [feeding_text(report.queues), clients]))


def _staying(queue: QueueReport) -> int | None:
    counts = queue.counts
    if counts.messages is None or not queue.target:
        return counts.messages
    return max(0, counts.messages - (counts.ready or 0))


def _remaining(queue: QueueReport) -> int | None:
    """A zero that is not proved is unknown."""
    return 0 if queue.is_empty else queue.counts.messages or None


def _number(value: int | None) -> str:
    return "?" if value is None else f"{value:,}"


def report_json(report: MigrationReport, *, is_preview: bool) -> dict[str, object]:
    queues = [
        {
            "vhost": queue.source.vhost,
            "queue": queue.source.name,
            "to": queue.target and {"vhost": queue.target.vhost, "queue": queue.target.name},
            "moved": queue.moved,
            "remaining": queue.counts.messages if is_preview else _remaining(queue),
            "ready": 0 if queue.counts is MISSING else queue.counts.ready,
            "unacknowledged": queue.counts.unacknowledged,
            "reason": queue.reason,
            "fed_by": list(queue.fed_by),
        }
        for queue in report.queues
    ]
    clients = [
        {"name": client.name, "user": client.user, "address": client.address}
        for client in report.clients or ()
    ]
    return {"dry_run": is_preview, "queues": queues, "clients": None if report.clients is None else clients}
