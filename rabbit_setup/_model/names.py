"""Names that we generate on the broker. They are permanent: live ladders and messages carry them."""

import re
from dataclasses import dataclass

from rabbit_setup._model.units import format_duration

MAX_NAME_BYTES = 255

# -1 means "unlimited" only on 4.x; on 3.13 it drops a message at its first requeue.
BROWSABLE_DELIVERY_LIMIT = 1_000_000_000

UNROUTABLE = "unroutable"
UNROUTABLE_POLICY = "rabbit-setup.unroutable"
DEAD_LETTER_POLICY_PREFIX = "rabbit-setup.dead-letter."
MOVE_PREFIX = "rabbit-setup.move."
DELAY_POLICY_PREFIX = "rabbit-setup.delay."

RESEND_TO_HEADER = "rabbit-setup-to"
RESEND_TO_QUEUE = "queue"
FAILURES_HEADER = "rabbit-setup-failures"
QUEUE_HEADER = "rabbit-setup-queue"
DELAY_HEADER_PREFIX = "rabbit-setup-delay-"
FIRST_STEP_HEADER = DELAY_HEADER_PREFIX + "first"

_WAIT_QUEUE = re.compile(r"(.+)\.retry\.([1-9][0-9]?)\.[0-9]+(?:ms|s|m|h|d)", re.DOTALL)
_STEP_EXCHANGE = re.compile(r"(.+)\.retry\.([1-9][0-9]?)", re.DOTALL)
_CHAIN_PART = re.compile(r"(.+)\.delay(?:\.(?:limit|longest|due|unroutable|([1-9][0-9]{0,9})s))?", re.DOTALL)


@dataclass(frozen=True, slots=True)
class LadderNames:
    """The objects that `retry` and `error_queue` generate around one queue. Steps count from 1."""

    queue: str

    @property
    def dead(self) -> str:
        return f"{self.queue}.dead"

    @property
    def dead_first(self) -> str:
        return f"{self.queue}.dead.first"

    @property
    def error(self) -> str:
        """Both the error queue and the fanout in front of it."""
        return f"{self.queue}.error"

    @property
    def resend(self) -> str:
        return f"{self.queue}.resend"

    @property
    def policy(self) -> str:
        return DEAD_LETTER_POLICY_PREFIX + self.queue

    def step_exchange(self, step: int) -> str:
        return f"{self.queue}.retry.{step}"

    def wait_queue(self, step: int, delay_ms: int) -> str:
        return f"{self.queue}.retry.{step}.{format_duration(delay_ms)}"


def resend_to_step(step: int) -> str:
    """The value of RESEND_TO_HEADER that sends a copy to a step's wait queue."""
    return f"retry.{step}"


def parse_wait_queue(name: str) -> tuple[str, int] | None:
    """The work queue and the step, if the name has the form of a wait queue's."""
    match = _WAIT_QUEUE.fullmatch(name)
    return (match[1], int(match[2])) if match else None


def parse_step_exchange(name: str) -> tuple[str, int] | None:
    """The work queue and the step, if the name has the form of a step exchange's."""
    match = _STEP_EXCHANGE.fullmatch(name)
    return (match[1], int(match[2])) if match else None


@dataclass(frozen=True, slots=True)
class ChainNames:
    """The objects that `max_delay` generates for one exchange. A step is named by its seconds."""

    exchange: str

    @property
    def gate(self) -> str:
        """Where delayed messages are published."""
        return f"{self.exchange}.delay"

    @property
    def limit(self) -> str:
        return f"{self.gate}.limit"

    @property
    def longest(self) -> str:
        return f"{self.gate}.longest"

    @property
    def due(self) -> str:
        return f"{self.gate}.due"

    @property
    def unroutable(self) -> str:
        return f"{self.gate}.unroutable"

    def step(self, seconds: int) -> str:
        """Both the queue and the exchange in front of it."""
        return f"{self.gate}.{seconds}s"


def parse_chain_part(name: str) -> tuple[str, int] | None:
    """The exchange, if the name has the form of a part of its chain; and the step's seconds, or 0."""
    match = _CHAIN_PART.fullmatch(name)
    return (match[1], int(match[2] or 0)) if match else None


def delayed_for(queue: str) -> str | None:
    """The exchange, if the queue is named like one in which its delayed messages wait."""
    part = parse_chain_part(queue)
    return part[0] if part and (part[1] or queue == ChainNames(part[0]).due) else None


def steps_in(seconds: int) -> list[int]:
    """The powers of two that add up to it, the largest first."""
    return [1 << bit for bit in reversed(range(seconds.bit_length())) if seconds >> bit & 1]


def step_header(seconds: int) -> dict[str, str]:
    """Asks for a stay in a step after the first."""
    return {f"{DELAY_HEADER_PREFIX}{seconds}": "yes"}


def delay_headers(seconds: int) -> dict[str, str]:
    """What a message needs to wait this long, at least 1 s."""
    first, *others = steps_in(seconds)
    return {FIRST_STEP_HEADER: str(first)} | dict(
        item for step in others for item in step_header(step).items()
    )
