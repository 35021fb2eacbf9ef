"""The queue arguments and policy keys that RabbitMQ knows. An argument is `x-` and the policy key."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal

from rabbit_setup._kinds.queue import CLASSIC, QUEUE_TYPES, QUORUM, STREAM
from rabbit_setup._model.version import OLDEST, Since, Version

ValueType = Literal["duration", "size", "integer", "flag", "text", "age", "any"]

_V3_13, _V4, _V4_3 = Version(3, 13), Version(4, 0), Version(4, 3)
LONGEST_TTL_MS = 315_360_000_000
_NOT_STREAM = (CLASSIC, QUORUM)


@dataclass(frozen=True)
class Setting:
    type: ValueType
    argument_on: tuple[str, ...] = QUEUE_TYPES
    """The queue types that take it as an argument. Empty if it is a policy key only."""
    policy_since: Version | None = OLDEST
    """None if it is an argument only."""
    operator_since: Version | None = None
    disqualifies: tuple[str, ...] = ()
    """The queue types that a policy with this key skips altogether."""
    choices: tuple[str, ...] = ()
    minimum: int | None = 0
    maximum: int | None = None


def _mirroring(value_type: ValueType, *choices: str, operator: bool = False) -> Setting:
    return Setting(
        value_type,
        (),
        operator_since=_V3_13 if operator else None,
        disqualifies=(QUORUM, STREAM),
        choices=choices,
    )


def _in_memory(value_type: ValueType) -> Setting:
    return Setting(value_type, (QUORUM,), operator_since=OLDEST, disqualifies=(CLASSIC, STREAM))


def _delayed_retry(value_type: ValueType, *choices: str) -> Setting:
    return Setting(value_type, policy_since=_V4_3, operator_since=_V4_3, choices=choices, minimum=1)


SETTINGS: dict[str, Setting] = {
    "message-ttl": Setting(
        "duration", _NOT_STREAM, operator_since=OLDEST, disqualifies=(STREAM,), maximum=LONGEST_TTL_MS
    ),
    "expires": Setting(
        "duration",
        _NOT_STREAM,
        operator_since=OLDEST,
        disqualifies=(STREAM,),
        minimum=1,
        maximum=LONGEST_TTL_MS,
    ),
    "max-length": Setting("integer", _NOT_STREAM, operator_since=OLDEST, disqualifies=(STREAM,)),
    "max-length-bytes": Setting("size", operator_since=OLDEST),
    "overflow": Setting(
        "text",
        _NOT_STREAM,
        operator_since=_V3_13,
        disqualifies=(STREAM,),
        choices=("drop-head", "reject-publish", "reject-publish-dlx"),
    ),
    "dead-letter-exchange": Setting("text", _NOT_STREAM, disqualifies=(STREAM,)),
    "dead-letter-routing-key": Setting("text", _NOT_STREAM, disqualifies=(STREAM,)),
    "dead-letter-strategy": Setting(
        "text", (QUORUM,), disqualifies=(CLASSIC, STREAM), choices=("at-most-once", "at-least-once")
    ),
    "delivery-limit": Setting(
        "integer", (QUORUM,), operator_since=OLDEST, disqualifies=(CLASSIC, STREAM), minimum=None
    ),
    "max-in-memory-length": _in_memory("integer"),
    "max-in-memory-bytes": _in_memory("size"),
    "queue-mode": Setting("text", (CLASSIC,), disqualifies=(QUORUM, STREAM), choices=("default", "lazy")),
    "queue-version": Setting("integer", (CLASSIC,), operator_since=_V3_13, minimum=1, maximum=2),
    "queue-master-locator": Setting(
        "text",
        (CLASSIC,),
        operator_since=_V4,
        disqualifies=(QUORUM, STREAM),
        choices=("min-masters", "client-local", "random", "balanced"),
    ),
    "queue-leader-locator": Setting("text", choices=("client-local", "balanced", "random", "least-leaders")),
    "max-age": Setting("age", (STREAM,), disqualifies=_NOT_STREAM),
    "stream-max-segment-size-bytes": Setting(
        "size", (STREAM,), disqualifies=_NOT_STREAM, maximum=3_000_000_000
    ),
    "stream-filter-size-bytes": Setting("size", policy_since=_V3_13, minimum=16, maximum=255),
    "initial-cluster-size": Setting("integer", (STREAM,), disqualifies=_NOT_STREAM, minimum=1),
    "consumer-timeout": Setting("duration", policy_since=Version(3, 12)),
    "consumer-disconnected-timeout": Setting("duration", policy_since=_V4_3),
    "delayed-retry-type": _delayed_retry("text", "disabled", "all", "failed", "returned"),
    "delayed-retry-min": _delayed_retry("duration"),
    "delayed-retry-max": _delayed_retry("duration"),
    "queue-type": Setting("text", policy_since=None, choices=QUEUE_TYPES),
    "max-priority": Setting("integer", (CLASSIC,), policy_since=None, maximum=255),
    "single-active-consumer": Setting("flag", _NOT_STREAM, policy_since=None),
    "quorum-initial-group-size": Setting("integer", (QUORUM,), policy_since=None, minimum=1),
    "quorum-target-group-size": Setting("integer", policy_since=None, minimum=1),
    "target-group-size": Setting(
        "integer", (), policy_since=_V3_13, operator_since=_V3_13, disqualifies=(CLASSIC, STREAM), minimum=1
    ),
    "alternate-exchange": Setting("text", ()),
    "federation-upstream": Setting("text", ()),
    "federation-upstream-set": Setting("text", ()),
    "federation-upstream-pattern": Setting("text", ()),
    "ha-mode": _mirroring("text", "all", "exactly", "nodes", operator=True),
    "ha-params": _mirroring("any", operator=True),
    "ha-sync-mode": _mirroring("text", "manual", "automatic", operator=True),
    "ha-sync-batch-size": _mirroring("integer"),
    "ha-promote-on-shutdown": _mirroring("text", "when-synced", "always"),
    "ha-promote-on-failure": _mirroring("text", "when-synced", "always"),
}

QUEUE_ARGUMENTS = {f"x-{key}": setting for key, setting in SETTINGS.items() if setting.argument_on}
POLICY_KEYS = {key: setting for key, setting in SETTINGS.items() if setting.policy_since}
# The sharding plugin's policy keys, which are for exchanges.
SHARDING_KEYS = {"shards-per-node": Setting("integer", ()), "routing-key": Setting("text", ())}
QUEUE_ARGUMENT_TYPES = {key: setting.type for key, setting in QUEUE_ARGUMENTS.items()}
POLICY_KEY_TYPES = {key: setting.type for key, setting in (POLICY_KEYS | SHARDING_KEYS).items()}
# All that the broker compares under relaxed checks, when a client declares a quorum queue as classic.
RELAXED_ARGUMENTS = (
    *("x-dead-letter-exchange", "x-dead-letter-routing-key", "x-expires", "x-message-ttl"),
    *("x-max-length", "x-max-length-bytes", "x-single-active-consumer"),
)

EXCHANGE_ARGUMENT_TYPES: dict[str, ValueType] = dict.fromkeys(
    ("alternate-exchange", "hash-header", "hash-property", "x-delayed-type"), "text"
)
EXCHANGE_ARGUMENT_TYPES["x-recent-history-length"] = "integer"

# Of shovels and federation upstreams. `reconnect-delay` is in seconds, so it takes no unit.
PARAMETER_TYPES: dict[str, ValueType] = {
    "expires": "duration",
    "message-ttl": "duration",
    "max-hops": "integer",
    "prefetch-count": "integer",
    "src-prefetch-count": "integer",
    "reconnect-delay": "integer",
    "trust-user-id": "flag",
    "add-forward-headers": "flag",
    "dest-add-forward-headers": "flag",
    "dest-add-timestamp-header": "flag",
    "src-predeclared": "flag",
    "dest-predeclared": "flag",
    "upstream": "text",
    "exchange": "text",
    "queue": "text",
    "consumer-tag": "text",
    "src-queue": "text",
    "src-exchange": "text",
    "src-exchange-key": "text",
    "src-address": "text",
    "dest-queue": "text",
    "dest-exchange": "text",
    "dest-exchange-key": "text",
    "dest-address": "text",
}
PARAMETER_CHOICES = {
    "ack-mode": ("on-confirm", "on-publish", "no-ack"),
    "src-protocol": ("amqp091", "amqp10", "local"),
    "dest-protocol": ("amqp091", "amqp10", "local"),
    "queue-type": _NOT_STREAM,
}
PARAMETER_KEYS_SINCE = {"queue-type": _V3_13, "src-predeclared": _V4, "dest-predeclared": _V4}
UPSTREAM_KEYS = (
    *("uri", "exchange", "queue", "consumer-tag", "prefetch-count", "reconnect-delay", "max-hops", "expires"),
    *("message-ttl", "trust-user-id", "ack-mode", "resource-cleanup-mode", "ha-policy", "queue-type"),
    *("bind-nowait", "channel-use-mode"),
)
_AT_EACH_END = (
    "uri",
    "protocol",
    "address",
    "queue",
    "queue-args",
    "exchange",
    "exchange-key",
    "predeclared",
)
_OLD_AND_DEST = ("add-forward-headers", "add-timestamp-header", "publish-properties")
SHOVEL_KEYS = (
    *(f"{end}-{key}" for end in ("src", "dest") for key in _AT_EACH_END),
    *(f"{prefix}{key}" for prefix in ("", "src-") for key in ("prefetch-count", "delete-after")),
    *(f"{prefix}{key}" for prefix in ("", "dest-") for key in _OLD_AND_DEST),
    *("ack-mode", "reconnect-delay", "src-consumer-args", "src-consumer-name", "src-delete-after-duration"),
    *("dest-properties", "dest-application-properties", "dest-message-annotations"),
)


@lru_cache(maxsize=1024)
def checked_argument(name: str, version: Version) -> Setting | None:
    """What this version demands of a queue argument. None if it stores any value on any type."""
    setting = QUEUE_ARGUMENTS.get(name)
    if setting is None or name == "x-quorum-target-group-size":
        return None
    if name.startswith(("x-consumer-", "x-delayed-retry-")):
        return Setting("any", (QUORUM,)) if version >= Since.NEWER_ARGUMENTS_CHECKED_BY_TYPE else None
    if name == "x-stream-filter-size-bytes" and version < Since.STREAM_FILTERS:
        return None
    if name == "x-stream-filter-size-bytes" and version >= Since.NEWER_ARGUMENTS_CHECKED_BY_TYPE:
        return replace(setting, argument_on=(STREAM,))
    if name == "x-queue-mode" and version >= Since.ANY_QUEUE_MODE:
        return replace(setting, choices=())
    if name == "x-queue-leader-locator" and version < Since.CLASSIC_LEADER_LOCATOR:
        return replace(setting, argument_on=(QUORUM, STREAM))
    if name == "x-queue-master-locator":
        return replace(
            setting, choices=() if version >= Since.CLASSIC_LEADER_LOCATOR else setting.choices[:-1]
        )
    return setting


def checked_policy_key(name: str, version: Version) -> Setting | None:
    """What this version demands of a policy key's value."""
    setting = POLICY_KEYS.get(name)
    if setting is None:
        return SHARDING_KEYS.get(name)
    if name == "queue-master-locator" and version < Since.CLASSIC_LEADER_LOCATOR:
        return replace(setting, choices=setting.choices[:-1])
    if name == "initial-cluster-size" or (
        name == "delivery-limit" and version < Since.NEGATIVE_LIMIT_IS_NONE
    ):
        return replace(setting, minimum=0)
    return replace(setting, maximum=None) if setting.type == "duration" else setting


def disqualifies(key: str, queue_type: str, version: Version) -> bool:
    """Whether a policy that has this key skips every queue of this type."""
    if queue_type == CLASSIC and key == "queue-leader-locator":
        return version < Since.CLASSIC_LEADER_LOCATOR
    if queue_type == CLASSIC and key.startswith("max-in-memory-"):
        return version >= Since.IN_MEMORY_KEYS_SKIP_CLASSIC
    return key in SETTINGS and queue_type in SETTINGS[key].disqualifies
