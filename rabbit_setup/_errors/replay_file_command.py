"""`errors replay --from-file`."""

from dataclasses import replace
from pathlib import Path

import typer

from rabbit_setup._errors.export_lines import read_lines
from rabbit_setup._errors.file_replay import Sent, checked, send
from rabbit_setup._errors.settle import SettleRequest
from rabbit_setup._management.options import BrokerOptions
from rabbit_setup._model.errors import UsageError
from rabbit_setup._model.names import LadderNames
from rabbit_setup._model.text import counted, listed, printable, quoted
from rabbit_setup._terminal.file_options import FileOptions
from rabbit_setup._terminal.output import EXIT_FAILED, EXIT_PARTLY_APPLIED, confirm, print_json, say
from rabbit_setup._terminal.progress import progress_bar


def replay_file(
    path: Path,
    request: SettleRequest,
    queue: str | None,
    files: FileOptions,
    broker: BrokerOptions,
    *,
    dry_run: bool,
    asks: bool,
    output_format: str,
) -> int:
    lines = list(read_lines(path))
    chosen = [
        line
        for line in lines
        if files.vhost in (None, line.vhost)
        and (not queue or line.queue in (queue, LadderNames(queue).error))
    ]
    declared = files.load_if_any()
    if declared and len(declared.connections) > 1:
        names = listed(map(quoted, declared.connections))
        raise UsageError(f"An export does not name its cluster. Choose among {names} with --connection.")
    with broker.sessions(declared.connections if declared else None) as sessions:
        (session,) = sessions.values()
        entries = checked(path, chosen, session, request)
        edited = sum(bool(entry.line.edited_headers or entry.line.edited_properties) for entry in entries)

        def in_words(verb: str, count: int) -> str:
            edits = f" {edited:,} of those chosen had edits of headers or properties." if edited else ""
            return f"{verb} {count:,} of {counted(len(lines), 'message')} from {printable(str(path))}.{edits}"

        if asks and entries and not dry_run:
            say(in_words("Would replay", len(entries)))
            if not confirm("Replay them?"):
                raise typer.Abort
        with progress_bar() as report:
            sent = Sent(len(entries)) if dry_run else send(entries, replace(request, on_progress=report))
    if output_format == "json":
        counts = {"total": len(lines), "taken": sent.count, "edited": edited}
        file = {"path": str(path), **counts, "unsent_lines": list(sent.unsent_lines), "error": sent.failure}
        print_json({"action": request.action, "dry_run": dry_run, "file": file})
    else:
        print(in_words("Would replay" if dry_run else "Replayed", sent.count))
        if sent.failure:
            print(f"  Not confirmed: line {listed(map(str, sent.unsent_lines))}. {sent.failure}")
        if sent.count and not dry_run:
            print("  Their originals, if still parked, stay there until you discard them.")
    return 0 if not sent.failure else EXIT_PARTLY_APPLIED if sent.count else EXIT_FAILED
