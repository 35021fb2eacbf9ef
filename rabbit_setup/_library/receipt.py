"""What a publisher returns for a message that is safe."""

from dataclasses import dataclass
from typing import Literal

Status = Literal["confirmed", "spooled"]


@dataclass(frozen=True, slots=True)
class Receipt:
    """The message is safe: with a broker, or on disk until one is back."""

    status: Status
    message_id: str
