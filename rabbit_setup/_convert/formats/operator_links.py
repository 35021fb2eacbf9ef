"""The settings of the operator's Federation and Shovel resources, by the broker's keys."""

import re
from collections.abc import Iterable
from typing import Any

from rabbit_setup._convert.formats.fields import Fields
from rabbit_setup._files.scalars import READERS
from rabbit_setup._kinds.settings import PARAMETER_TYPES

_UPSTREAM = (
    *("prefetch-count", "ackMode", "expires", "messageTTL", "maxHops", "reconnectDelay", "trustUserId"),
    *("exchange", "queue", "queueType", "resourceCleanupMode"),
)
_EITHER_END = ("Protocol", "Queue", "QueueArgs", "Exchange", "ExchangeKey", "Address")
_SHOVEL = (
    *("ackMode", "prefetchCount", "reconnectDelay", "addForwardHeaders", "deleteAfter"),
    *(end + field for end in ("src", "dest") for field in _EITHER_END),
    *("srcDeleteAfter", "srcPrefetchCount", "srcConsumerArgs"),
    *("destAddForwardHeaders", "destAddTimestampHeader", "destMessageAnnotations"),
    *("destProperties", "destPublishProperties", "destApplicationProperties"),
)


def upstream_settings(spec: Fields) -> dict[str, Any]:
    """The operator sends the first two even where they are not given."""
    return {"reconnect-delay": 0, "trust-user-id": False, **_settings(spec, _UPSTREAM)}


def shovel_settings(spec: Fields) -> dict[str, Any]:
    return _settings(spec, _SHOVEL)


def _settings(spec: Fields, fields: Iterable[str]) -> dict[str, Any]:
    """The operator does not send what is zero, false or empty."""
    keys = {field: re.sub("(?<=[a-z])(?=[A-Z])", "-", field).lower() for field in fields if spec.has(field)}
    return {key: value for field, key in keys.items() if (value := _value(spec, field, key))}


def _value(spec: Fields, field: str, key: str) -> Any:
    if key in PARAMETER_TYPES:
        return spec.read(field, READERS[PARAMETER_TYPES[key]])
    value = spec.value(field)
    is_count = key.endswith("delete-after") and re.fullmatch("[0-9]{1,18}", str(value))
    return int(value) if is_count else value
