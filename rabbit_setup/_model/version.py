"""RabbitMQ versions. Behaviour is told apart by major and minor number only."""

import re
from typing import NamedTuple


class Version(NamedTuple):
    major: int
    minor: int

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"


OLDEST = Version(3, 10)
NEWEST = Version(4, 3)
LADDERS_SINCE = Version(3, 13)


def parse_version(text: str) -> Version | None:
    """Reads `4`, `3.13`, `4.2.5` and `3.13.0+376.g1bc0d89`."""
    match = re.fullmatch(r"v?([0-9]{1,3})(?:\.([0-9]{1,3})(?:[.+-].*)?)?", text.strip())
    return Version(int(match[1]), int(match[2] or 0)) if match else None
