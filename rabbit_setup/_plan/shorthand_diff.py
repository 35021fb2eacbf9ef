"""A plan's changes to shorthands, in the words of the file. They are read as an export would read them."""

from collections.abc import Collection, Mapping
from typing import Any

from rabbit_setup._generated.roles import Role
from rabbit_setup._generated.shorthand_finder import find_folds
from rabbit_setup._model.names import UNROUTABLE_POLICY
from rabbit_setup._model.plan import Field
from rabbit_setup._model.resource import Key, Resources
from rabbit_setup._model.version import NEWEST
from rabbit_setup._plan.transition import Transition

_PERMISSION_WORDS = ("consume", "publish")


def shorthand_changes(transition: Transition) -> dict[Key, tuple[Field, ...]]:
    """By queue, vhost or permission. One that no shorthand describes exactly is left out."""
    hosts = {step.host for step in transition.steps if step.host}
    hosts |= {step.key for step in transition.steps if step.key.kind == "permission" and step.after}
    if not hosts:
        return {}
    old, new = (
        _shorthands(transition.snapshot.resources, hosts),
        _shorthands(transition.after.resources, hosts),
    )
    # These keep a shorthand, so one that cannot be read must not pass for one that goes.
    keeping = {step.part_of for step in transition.steps if step.shorthand}
    at_work = _at_work(transition)
    changes = {}
    for host in hosts:
        was, now = old.get(host, {}), new.get(host, {})
        if not was and host in at_work:
            continue  # it is there, though damaged, so it must not pass for a new one
        if now or (host.kind != "permission" and host not in keeping):
            words = [word for word in {**was, **now} if was.get(word) != now.get(word)]
            # A permission's patterns also change with the queues that it names.
            words = words or list(now if host.kind == "permission" else ())
            changes[host] = tuple(Field((word,), was.get(word), now.get(word)) for word in words)
    return {host: fields for host, fields in changes.items() if fields}


def _at_work(transition: Transition) -> set[Key]:
    """The hosts whose generated objects take messages before the change."""
    policies = (key for key in transition.snapshot.resources if key.kind == "policy")
    vhosts = {key.vhost_key for key in policies if key.name == UNROUTABLE_POLICY}
    return vhosts | {part.owner for part in transition.parts.values() if part.role is Role.ROUTE}


def _shorthands(resources: Resources, hosts: Collection[Key]) -> dict[Key, Mapping[str, Any]]:
    vhosts = {host.vhost_key for host in hosts}
    near = {key: resource for key, resource in resources.items() if key.vhost_key in vhosts}
    found = {fold.host: fold.shorthand for fold in find_folds(near, NEWEST, ())}
    for key in (key for key in hosts if key.kind == "permission" and key in resources):
        if (origin := resources[key].origin) and origin.body is not None:
            found[key] = {w: sorted(set(origin.body[w])) for w in _PERMISSION_WORDS if origin.body.get(w)}
    return found
