"""What `scale` prints."""

from rabbit_setup._model.resource import Key
from rabbit_setup._model.text import counted, printable, quoted
from rabbit_setup._monitoring.scaling import Scaling


def scaling_text(queue: Key, scaling: Scaling, dry_run: bool) -> str:
    running = counted(scaling.running, "worker")
    sentences = [
        f"{quoted(queue.name)}: {scaling.ready:,} ready, {running} running, {scaling.wanted:,} wanted."
    ]
    if scaling.is_busy:
        sentences.append("Another run is starting workers.")
    elif scaling.limited_by:
        sentences.append(f"The budget {quoted(scaling.limited_by)} has room for {scaling.to_start:,} more.")
    sentences.append(f"{'Would start' if dry_run else 'Started'} {scaling.to_start or 'none'}.")
    if scaling.failures:
        sentences.append(f"{len(scaling.failures)} failed at once, with exit code {scaling.failures[0]}.")
    if scaling.log:
        sentences.append(f"Output: {printable(str(scaling.log))}")
    return " ".join(sentences)


def scaling_json(queue: Key, scaling: Scaling, dry_run: bool) -> dict[str, object]:
    return {
        "connection": queue.connection,
        "vhost": queue.vhost,
        "queue": queue.name,
        "dry_run": dry_run,
        **{name: getattr(scaling, name) for name in ("ready", "running", "wanted", "limited_by", "pids")},
        "started": scaling.to_start,
        "failed": len(scaling.failures),
        "busy": scaling.is_busy,
        "log": scaling.log and str(scaling.log),
    }
