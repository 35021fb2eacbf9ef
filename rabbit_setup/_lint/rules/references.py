"""Names that lead to nothing."""

from collections.abc import Iterator

from rabbit_setup._kinds import KINDS
from rabbit_setup._kinds.binding import source_of
from rabbit_setup._kinds.user import user_key
from rabbit_setup._lint.context import Context, named
from rabbit_setup._lint.registry import Finding, rule
from rabbit_setup._model.resource import Key, Resource, split_name
from rabbit_setup._model.text import quoted
from rabbit_setup._model.version import Since


@rule("unknown-exchange", "error", needs_every_file=True)
def unknown_exchange(context: Context) -> Iterator[Finding]:
    """A binding or a permission names an exchange that does not exist."""
    for binding in context.written("binding"):
        yield from _dangling(
            context, binding, source_of(binding), "the broker refuses this binding", "exchange"
        )
    yield from _dangling_in_permissions(context, "publish", "exchange")
    if context.version < Since.TOPIC_PERMISSION_NEEDS_EXCHANGE:
        return
    for permission in context.written("topic_permission"):
        exchange = permission.key.sibling("exchange", split_name(permission.key.name)[1])
        yield from _dangling(context, permission, exchange, "the broker refuses this topic permission")


@rule("unknown-queue", "error", needs_every_file=True)
def unknown_queue(context: Context) -> Iterator[Finding]:
    """A `consume` list names a queue that does not exist."""
    return _dangling_in_permissions(context, "consume", "queue")


def _dangling_in_permissions(context: Context, verb: str, kind: str) -> Iterator[Finding]:
    for permission in context.written("permission"):
        harm = f"{quoted(permission.key.name)} has nothing to {verb} there"
        for index, name in enumerate(context.declared.setting(permission.key, verb, ())):
            if (kind, name) != ("exchange", "amq.default"):
                yield from _dangling(
                    context, permission, permission.key.sibling(kind, name), harm, verb, index
                )


def _dangling(context: Context, subject: Resource, key: Key, harm: str, *at: str | int) -> Iterator[Finding]:
    # The broker and its plugins make exchanges such as amq.rabbitmq.log, which no file can declare.
    if context.find(key) or (key.name.startswith("amq.rabbitmq.") and not context.in_plan):
        return
    what = f"{key.kind} {quoted(key.name)}"
    if context.may_be_elsewhere(key):
        message = f"These files declare no {what}. Unless others do, {harm}."
        yield Finding(
            subject, message, context.suggest(key, "Lint all of the vhost's files together."), at, "warning"
        )
    else:
        message = f"There is no {what} in the vhost {quoted(key.vhost)}, so {harm}."
        yield Finding(subject, message, context.suggest(key, f"Declare it under {key.kind}s."), at)


@rule("unknown-user", "error", needs_every_file=True)
def unknown_user(context: Context) -> Iterator[Finding]:
    """A permission is for a user that does not exist."""
    # A login that may not read users sees none, and a plan refuses it files that declare any.
    seen = {user.key.connection for user in context.every("user")}
    for permission in context.written("permission", "topic_permission"):
        name = KINDS[permission.key.kind].user_of(permission.key)
        assert name is not None
        key = user_key(permission.key.connection, name)
        if key in context.resources or (name == "guest" and not context.in_plan):
            continue
        is_certain = key.connection in seen if context.in_plan else context.scope(key).covers("users", name)
        cure = context.suggest(key, "Declare it under users. With no settings, it keeps what it has.")
        if is_certain:
            message = f"There is no user {quoted(name)}, so the broker refuses the {named(permission)}."
            yield Finding(permission, message, cure)
        else:
            message = f"The user {quoted(name)} is not declared. Unless it exists, the broker refuses this."
            yield Finding(permission, message, cure, severity="warning")
