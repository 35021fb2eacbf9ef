"""The objects that a hosting provider, the Kubernetes operator or a shipped plugin keeps on a broker."""

import re
from dataclasses import replace

from rabbit_setup._model.resource import Key, Resource, Resources, split_name
from rabbit_setup._model.snapshot import Cluster
from rabbit_setup._model.version import Since

_PERMISSIONS = ("permission", "topic_permission")
# Amazon MQ's, and the administrator that the Kubernetes operator makes up.
_USER = re.compile(r".*-AWS-OWNED-DO-NOT-DELETE|default_user_[\w-]{19}")
_NAMES = {
    "policy": re.compile(r"AWS-DEFAULT-.*POLICY.*|.*-AWS-OWNED-DO-NOT-DELETE"),
    "operator_policy": re.compile(r"default_operator_policy_AWS_managed"),
    **dict.fromkeys(("user", *_PERMISSIONS), _USER),
}
# MQTT's sessions and delayed wills, STOMP's subscriptions, and the shards of the sharding plugin.
_PLUGIN_QUEUE = re.compile(
    r"mqtt-subscription-.*qos[01]|mqtt-will-.+|stomp-subscription-[\w-]{22}|sharding: .+ - .+@.+ - \d+",
    re.DOTALL,
)


def is_plugins_queue(name: str) -> bool:
    return bool(_PLUGIN_QUEUE.fullmatch(name))


def _name(key: Key) -> str:
    return split_name(key.name)[0] if key.kind == "topic_permission" else key.name


def is_providers(live: Resource) -> bool:
    names = _NAMES.get(live.key.kind)
    return bool(names and ("provider" in live.facts or names.fullmatch(_name(live.key))))


def is_protected(user: Resource) -> bool:
    """The management API neither changes nor deletes such a user. It does change its permissions."""
    return "protected" in user.attributes.get("tags", ())


def with_providers_marked(live: Resources, cluster: Cluster) -> Resources:
    """What a broker has locked is the provider's, whatever its name."""
    can_protect = cluster.version >= Since.PROTECTED_USERS
    users = {key.name for key, r in live.items() if key.kind == "user" and can_protect and is_protected(r)}
    marked = {
        key: replace(resource, facts={**resource.facts, "provider": True})
        for key, resource in live.items()
        if (key.kind in ("user", *_PERMISSIONS) and _name(key) in users)
        or (key.kind == "operator_policy" and cluster.locks_operator_policies)
    }
    return {**live, **marked} if marked else live
