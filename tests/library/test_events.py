import asyncio
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum
from typing import Any, Literal
from uuid import UUID

import pytest

from rabbit_setup import (
    AsyncPublisher,
    AsyncWorker,
    Dispatcher,
    Event,
    Message,
    Park,
    Publisher,
    PublishError,
    UsageError,
    Worker,
    WorkerError,
)


class Colour(Enum):
    RED = "red"


@dataclass
class Part:
    size: float
    parts: "list[Part]" = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Everything(Event, exchange="in", routing_key="q", type="all.kinds"):
    part: Part | None = None
    when: datetime | None = None
    day: date | None = None
    key: UUID | None = None
    price: Decimal | None = None
    colour: Colour = Colour.RED
    mode: Literal[1, "auto"] = 1
    counts: dict[str, int] = field(default_factory=dict)
    tags: tuple[str, ...] = ()
    extra: Any = None


def note_upgrade(fields, version):
    return {**fields, "upgrades": [*fields.get("upgrades", []), version]}


@dataclass
class Versioned(Event, exchange="in", routing_key="q", version=3, upgrade=note_upgrade):
    id: int
    upgrades: list[int] = field(default_factory=list)


@dataclass
class NoUpgrade(Event, exchange="in", routing_key="q", version=2):
    pass


FULL = Everything(
    Part(1.5, [Part(2)]),
    datetime(2030, 1, 2, 3, 4, 5, 6, UTC),
    date(2030, 1, 2),
    UUID(int=7),
    Decimal("1.10"),
    Colour.RED,
    "auto",
    {"a": 1},
    ("x",),
    [None],
)


def decoded(message):
    handlers = Dispatcher()
    for kind in (Everything, Versioned, NoUpgrade):
        handlers.on(kind)(lambda event, _: event)
    return handlers(message)


def message(body, type, version=None):
    return Message(body, type=type, headers={} if version is None else {"rabbit-setup-version": version})


def test_a_message_built_for_a_test_is_like_a_sent_one():
    built = Message(FULL, attempt=2)
    assert (built.exchange, built.routing_key, built.type, built.attempt) == ("in", "q", "all.kinds", 2)
    assert built.json()["price"] == "1.10"
    assert decoded(built) == FULL


@pytest.mark.parametrize(("version", "upgrades"), [(None, [1, 2]), (2, [2]), ("2", [2]), (3, [])])
def test_an_older_version_is_upgraded_step_by_step(version, upgrades):
    assert decoded(message({"id": 1, "unknown": 0}, "Versioned", version)) == Versioned(1, upgrades)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (({}, None), "has no type"),
        (({}, "Other"), 'has the type "Other"'),
        (({"id": 1}, "Versioned", 4), "is version 4, and the worker knows 3"),
        (({"id": 1}, "Versioned", 0), "not a whole number from 1"),
        (({}, "NoUpgrade", 1), "no upgrade function"),
        (("{", "Versioned"), "not JSON"),
        (("[" * 100_000, "Versioned"), "not JSON"),
        (([], "Versioned"), "not a JSON object"),
        (({}, "Versioned"), "Versioned.id is missing"),
        (({"id": True}, "Versioned"), "Versioned.id should be a whole number, and is true or false"),
        (
            ({"part": {"size": 1, "parts": [{"size": "1"}]}}, "all.kinds"),
            "part.parts[0].size should be a number",
        ),
        (({"price": "cheap"}, "all.kinds"), "price is not a valid Decimal"),
        (({"mode": True}, "all.kinds"), "mode should be one of 1, 'auto'"),
    ],
)
def test_what_does_not_fit_is_parked_with_the_reason(arguments, reason):
    with pytest.raises(Park) as parked:
        decoded(message(*arguments))
    assert reason in str(parked.value)


def test_mistakes_show_at_the_sender(dead_url):
    @dataclass
    class Undeclared(Versioned):
        pass

    with Publisher(dead_url) as publisher:
        with pytest.raises(PublishError, match="id should be a whole number"):
            publisher.send(Versioned("1"))
        with pytest.raises(UsageError, match="Declare Undeclared as"):
            publisher.send(Undeclared(1))


def test_each_type_has_its_own_policy(deploy):
    project, calls = deploy({"q": {"retry": ["50ms", "60ms", "70ms"]}}), []
    handlers = Dispatcher()

    def fail(event, message):
        calls.append((type(event), message.attempt))
        raise KeyError

    handlers.on(Versioned, retry_on=(KeyError,), max_attempts=2)(fail)
    handlers.on(Everything)(fail)
    handlers.on(NoUpgrade, stop_on=(KeyError,))(fail)
    with Publisher(project.app_url, timeout=60) as publisher:
        publisher.send(FULL)
        publisher.publish("in", "q", {}, type="Other")
        publisher.send(Versioned(1))
        Worker(project.app_url, "q", handlers, max_messages=4, time_limit=120).run()
        publisher.send(NoUpgrade())
        with pytest.raises(WorkerError):
            Worker(project.app_url, "q", handlers, time_limit=120).run()

    assert calls == [(Everything, 1), (Versioned, 1), (Versioned, 2), (NoUpgrade, 1)]
    parked = [properties for _, properties, _ in project.take("q.error", 3)]
    assert [properties.type for properties in parked] == ["all.kinds", "Other", "Versioned"]
    assert 'has the type "Other"' in parked[1].headers["rabbit-setup-exception-text"]


def test_async_and_in_an_envelope(deploy):
    project, received = deploy({"q": {"error_queue": True}}), []
    handlers = Dispatcher()

    @handlers.on(Everything)
    async def receive(event, message):
        received.append(event)

    async def main():
        async with AsyncPublisher(project.app_url, timeout=60, envelope=True) as publisher:
            await publisher.send(FULL)
        await AsyncWorker(project.app_url, "q", handlers, max_messages=1, time_limit=120).run()

    asyncio.run(main())
    assert received == [FULL]
