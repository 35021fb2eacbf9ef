"""The resources of a topology as they are gathered, each with a usable name and declared once."""

from rabbit_setup._files.problems import Problems
from rabbit_setup._kinds import KINDS
from rabbit_setup._model.located import Span
from rabbit_setup._model.names import MAX_NAME_BYTES, MOVE_PREFIX
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._model.text import quoted


def name_fault(name: str) -> str | None:
    """Why the management API cannot work with this name."""
    if name in ("", ".", ".."):
        return "cannot be part of a URL"
    if "\n" in name or "\r" in name:
        return "has a line break, which the broker would remove"
    if len(name.encode()) > MAX_NAME_BYTES:
        return f"is longer than {MAX_NAME_BYTES} bytes"
    if name.startswith(MOVE_PREFIX):
        return "is reserved for the replacement of queues"
    return None


class Declarations:
    def __init__(self, problems: Problems) -> None:
        self.problems = problems
        self.resources: dict[Key, Resource] = {}

    def accepts_name(self, name: str, span: Span) -> bool:
        fault = name_fault(name)
        if fault:
            self.problems.error(
                "invalid-name", span, f"The name {quoted(name[:60])} {fault}.", "Choose another."
            )
        return fault is None

    def add(self, resource: Resource) -> None:
        """Declared resources come first, so that a collision is reported at the shorthand's line."""
        earlier = self.resources.setdefault(resource.key, resource)
        if earlier is resource or resource.key.kind == "binding":
            return
        assert resource.origin and earlier.origin
        what = KINDS[resource.key.kind].describe(resource)
        if resource.generated_by:
            message = f"This line generates {what}, which is also declared at {earlier.origin.span}."
            self.problems.error(
                "name-collision", resource.origin.span, message, "Rename or remove one of the two."
            )
        else:
            message = f"The {what} is also declared at {earlier.origin.span}."
            self.problems.error(
                "conflicting-declaration", resource.origin.span, message, "Declare it under one key."
            )
