"""RabbitMQ versions. Behaviour is told apart by major and minor number only."""

import re
from typing import NamedTuple

from rabbit_setup._model.errors import UsageError


class Version(NamedTuple):
    major: int
    minor: int

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"


OLDEST = Version(3, 10)
NEWEST = Version(4, 3)


class Since:
    """The version that brought each feature or change. Ask `version >= Since.LADDERS`.

    The version that first took a policy key or a parameter key stands with that key, in `_kinds/settings.py`.
    """

    SHA256_PASSWORDS = Version(3, 6)
    DEFAULT_QUEUE_TYPE = Version(3, 11)
    APPLY_TO_QUEUE_TYPE = Version(3, 12)

    LADDERS = LAST_DEATH_HEADERS = Version(3, 13)
    BULK_IMPORT = Version(3, 13)
    STREAM_FILTERS = Version(3, 13)
    IN_MEMORY_KEYS_SKIP_CLASSIC = Version(3, 13)

    DEFAULT_DELIVERY_LIMIT = Version(4, 0)
    NEGATIVE_LIMIT_IS_NONE = Version(4, 0)
    CLASSIC_LEADER_LOCATOR = Version(4, 0)
    TOPIC_PERMISSION_GOES_WITH_EXCHANGE = Version(4, 0)
    LOCAL_RANDOM_EXCHANGE = Version(4, 0)
    TYPE_FILLED_IN = Version(4, 0)
    """A declaration with no type gets `classic` even in a vhost with no default."""
    NO_GLOBAL_PREFETCH_IN_LISTS = Version(4, 0)
    COMMIT_FAILS_FOR_A_DELETED_QUEUE = Version(4, 0)
    NATIVE_AMQP_1 = Version(4, 0)
    NO_MIRRORING = Version(4, 0)

    LEADER_HEALTH_CHECK = Version(4, 1)
    PUBLISH_METRIC_PER_QUEUE = Version(4, 1)
    """4.0 has it, but its labels are broken until 4.0.3."""
    LARGER_FIRST_FRAME = Version(4, 1)
    DELETION_PROTECTION = Version(4, 1)
    LOCAL_SHOVELS = Version(4, 2)
    PROTECTED_USERS = Version(4, 2)
    SIZE_LIMITS_IN_SOME_RELEASES = Version(4, 2)

    SIZE_LIMITS = Version(4, 3)
    TOPIC_PERMISSION_NEEDS_EXCHANGE = Version(4, 3)
    NEWER_ARGUMENTS_CHECKED_BY_TYPE = Version(4, 3)
    ONLY_QUORUM_TIMES_CONSUMERS = Version(4, 3)
    ANY_QUEUE_MODE = Version(4, 3)
    NO_TRANSIENT_QUEUES = Version(4, 3)
    NO_MASTER_LOCATOR = Version(4, 3)
    NO_QUEUE_VERSION_1 = Version(4, 3)
    QUORUM_COUNTS_PROPERTIES = Version(4, 3)


def parse_version(text: str) -> Version | None:
    """Reads `4`, `3.13`, `4.2.5` and `3.13.0+376.g1bc0d89`."""
    match = re.fullmatch(r"v?([0-9]{1,3})(?:\.([0-9]{1,3})(?:[.+-].*)?)?", text.strip())
    return Version(int(match[1]), int(match[2] or 0)) if match else None


def version_option(text: str | None) -> Version | None:
    version = parse_version(text or "")
    if text is not None and version is None:
        raise UsageError("Give the RabbitMQ version as numbers, such as 4.2 or 3.13.")
    return version
