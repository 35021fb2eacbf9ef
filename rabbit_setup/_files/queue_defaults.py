"""`queue_defaults`, which serve the queues of their own file and vhost."""

from rabbit_setup._files.merge import overlaid
from rabbit_setup._files.problems import Problems
from rabbit_setup._files.schema_check import validate, vhost_shape
from rabbit_setup._kinds.queue import TYPE_ARGUMENT
from rabbit_setup._model.located import LocatedMap

_KEY = "queue_defaults"


class QueueDefaults:
    """An overlay's defaults are laid over those of every file, and serve the queues that it adds."""

    def __init__(self, overlays: list[LocatedMap], problems: Problems) -> None:
        self._problems = problems
        self._of_overlays: dict[str, list[LocatedMap | None]] = {}
        self._served: set[tuple[str, str]] = set()
        for overlay in overlays:
            for name, vhost in (overlay.get("vhosts") or {}).items():
                if vhost and _KEY in vhost:
                    self._of_overlays.setdefault(name, []).append(vhost.pop(_KEY))

    def apply(self, document: LocatedMap, *, only_new: bool = False) -> None:
        for name, vhost in document.get("vhosts", {}).items():
            defaults = vhost.pop(_KEY, None)
            for overlay in self._of_overlays.get(name, ()):
                defaults = overlaid(defaults, overlay) if overlay is not None else None
            if defaults:
                validate(defaults, vhost_shape()["properties"][_KEY], self._problems, is_partial=True)
            queues = vhost.get("queues", {})
            for queue_name, queue in queues.items():
                if defaults and not (only_new and (name, queue_name) in self._served):
                    queues[queue_name] = _with_defaults(queue_name, queue, defaults)
                self._served.add((name, queue_name))


def _with_defaults(name: str, queue: LocatedMap, defaults: LocatedMap) -> LocatedMap:
    overruled = set()
    if queue.get("error_queue", True) is not True:
        overruled.add("retry")
    if queue.get("retry") or defaults.get("error_queue") == name:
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
