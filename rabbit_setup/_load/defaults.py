"""`queue_defaults`, which serve the queues of their own file and vhost."""

from rabbit_setup._kinds.queue import TYPE_ARGUMENT
from rabbit_setup._load.merge import overlaid
from rabbit_setup._load.problems import Problems
from rabbit_setup._load.shape import validate, vhost_shape
from rabbit_setup._model.located import LocatedMap

_KEY = "queue_defaults"


def take_overlay_defaults(overlays: list[LocatedMap]) -> dict[str, list[LocatedMap | None]]:
    """By vhost. An overlay's defaults are laid over those of every file; None removes them."""
    found: dict[str, list[LocatedMap | None]] = {}
    for overlay in overlays:
        for name, vhost in (overlay.get("vhosts") or {}).items():
            if vhost and _KEY in vhost:
                found.setdefault(name, []).append(vhost.pop(_KEY))
    return found


def apply_defaults(
    document: LocatedMap, from_overlays: dict[str, list[LocatedMap | None]], problems: Problems
) -> None:
    for name, vhost in document.get("vhosts", {}).items():
        defaults = vhost.pop(_KEY, None)
        for overlay in from_overlays.get(name, ()):
            defaults = overlaid(defaults, overlay) if overlay is not None else None
        if defaults:
            validate(defaults, vhost_shape()["properties"][_KEY], problems, is_partial=True)
            queues = vhost.get("queues", {})
            for queue_name, queue in queues.items():
                queues[queue_name] = _with_defaults(queue, defaults)


def _with_defaults(queue: LocatedMap, defaults: LocatedMap) -> LocatedMap:
    overruled = set()
    if queue.get("error_queue") is False:
        overruled.add("retry")
    if queue.get("retry"):
        overruled.add("error_queue")
    if TYPE_ARGUMENT in queue.get("arguments", {}):
        overruled.add("type")
    result = queue.copy()
    for key, value in defaults.items():
        if key in ("arguments", "alerts", "workers") and key in queue:
            result[key] = overlaid(value, queue[key])
        elif key not in queue and key not in overruled:
            result.put(key, value, defaults.spans[key])
    return result
