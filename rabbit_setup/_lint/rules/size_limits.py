"""Limits on size that patch releases of RabbitMQ 4.2 and 4.3 brought in."""

from collections.abc import Iterator

from rabbit_setup._kinds.binding import source_of
from rabbit_setup._lint.context import Context, named
from rabbit_setup._lint.registry import Finding, rule
from rabbit_setup._model.diagnostic import Severity
from rabbit_setup._model.resource import Resource
from rabbit_setup._model.version import Since
from rabbit_setup._routing.messages import words

_PATTERN_BYTES = 1024
_TAGS = 32
_HASHES = 2
_UPSTREAM_PATTERN = "federation-upstream-pattern"


@rule("over-broker-limit", "error", warns_in_plan=True)
def over_broker_limit(context: Context) -> Iterator[Finding]:
    """A pattern, a user's tags or a binding key is larger than recent brokers take."""
    if context.version < Since.SIZE_LIMITS_IN_SOME_RELEASES:
        return
    severity: Severity | None = None if context.version >= Since.SIZE_LIMITS else "warning"
    refuse = f"Recent releases of RabbitMQ {context.version} refuse"
    for resource, pattern, at in _patterns(context):
        if (size := len(pattern.encode())) > _PATTERN_BYTES:
            message = f"{refuse} the {named(resource)}: {at[-1]} has {size:,} bytes, over {_PATTERN_BYTES:,}."
            cure = "Match the names by a prefix that they share, or divide them."
            yield Finding(resource, message, cure, at, severity)
    for user in context.written("user"):
        if len(user.attributes.get("tags", ())) > _TAGS:
            yield Finding(
                user, f"{refuse} the {named(user)}.", f"Keep at most {_TAGS} tags.", ("tags",), severity
            )
    for binding in context.written("binding") if context.version >= Since.SIZE_LIMITS else ():
        if words(binding["routing_key"]).count("#") > _HASHES:
            source = context.find(source_of(binding))
            if source and source["type"] == "topic":
                cure = f"Use # at most {_HASHES} times."
                yield Finding(binding, f"{refuse} the {named(binding)}.", cure, ("routing_key",))


def _patterns(context: Context) -> Iterator[tuple[Resource, str, tuple[str, ...]]]:
    for resource, field in context.patterns():
        yield resource, resource[field], (field,)
        if isinstance(upstreams := resource.attributes.get("definition", {}).get(_UPSTREAM_PATTERN), str):
            yield resource, upstreams, ("definition", _UPSTREAM_PATTERN)
