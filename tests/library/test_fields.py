"""What an event's fields may be, and what a type checker sees."""

import json
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import ClassVar, NewType

import pytest
from pydantic import BaseModel, Field, SecretStr, field_serializer

from rabbit_setup import Dispatcher, Event, Message, Park, PublishError, RecordingPublisher, UsageError
from tests.library.fixtures.events_1 import EVENTS, Order
from tests.support.commands import ROOT

UserId = NewType("UserId", int)
WRITTEN_BY_0_1 = json.loads((Path(__file__).with_name("fixtures") / "events-1.json").read_text())


class Address(BaseModel):
    post_code: str = Field(alias="postCode", min_length=3)
    since: datetime | None = None


class Moved(Event, BaseModel, exchange="in", version=2, upgrade=lambda old, _: {"to": old}):
    to: Address


@dataclass
class Shared(Event, exchange="in"):
    users: Sequence[UserId]
    tags: set[str]
    address: Address | None = None
    ratio: float = 0


def read(kind, message):
    handlers = Dispatcher()
    handlers.on(kind)(lambda event, _: event)
    return handlers(message)


@pytest.mark.parametrize(("event", "body"), list(zip(EVENTS, WRITTEN_BY_0_1, strict=True)))
def test_events_are_read_and_written_as_the_first_release_did(event, body):
    assert read(Order, Message(body, type="Order")) == event
    # That release reads times with `fromisoformat`, for which Z is +00:00.
    assert Message(event).json() == json.loads(body.replace("+00:00", "Z"))


def test_a_model_is_a_body_an_event_or_a_field():
    address = Address(postCode="AB1", since=datetime(2030, 1, 2, tzinfo=UTC))
    assert Message([address]).json() == [{"postCode": "AB1", "since": "2030-01-02T00:00:00Z"}]
    for event in (Moved(to=address), Shared([UserId(1)], {"a"}, address)):
        assert read(type(event), Message(event)) == event
    assert read(Moved, Message(address, type="Moved")) == Moved(to=address)
    with pytest.raises(Park, match=r"Moved\.to\.postCode: String should have at least 3"):
        read(Moved, Message({"postCode": "x"}, type="Moved"))
    with pytest.raises(UsageError, match="several"):
        RecordingPublisher().publish_many("in", "q", address)


@pytest.mark.parametrize("event", [Shared([object()], set()), Shared([], set(), ratio=float("nan"))])
def test_a_value_with_no_json_form_is_refused_by_the_sender(event):
    with pytest.raises(PublishError):
        RecordingPublisher().send(event)


@pytest.mark.parametrize(
    "kind", [socket.socket, list[socket.socket], Callable[[], int], "socket.socket | None"]
)
def test_a_type_with_no_json_form_fails_where_the_class_is_defined(kind):
    with pytest.raises(UsageError, match=r"Bad\.value is declared as"):

        @dataclass
        class Bad(Event, exchange="in"):
            value: kind


def test_what_is_not_sent_may_be_of_any_type():
    @dataclass
    class Cached(Event, exchange="in"):
        shared: ClassVar[socket.socket]
        own: socket.socket | None = field(init=False, default=None)

    assert Message(Cached()).json() == {}


USER_CODE = """
from dataclasses import dataclass
from rabbit_setup import AsyncWorker, Chain, Dispatcher, Event, Message, Publisher, RecordingPublisher, Worker

@dataclass
class Paid(Event, exchange="x"): ...
@dataclass
class Sent(Event, exchange="x"): ...

def paid(event: Paid, message: Message) -> None: ...
async def either(event: Paid | Sent, message: Message) -> None: ...
def plain(message: Message) -> None: ...
async def awaited(message: Message) -> None: ...

handlers = Dispatcher()
handlers.on(Paid)(paid)
handlers.on(Sent)(either)
handlers.on(Sent)(paid)  # wrong
publisher: Publisher = RecordingPublisher()
Worker("url", "q", plain)
Worker(lambda: "url", "q", handlers)
Worker("url", "q", Chain({"q": plain}))
Worker("url", "q", lambda message: publisher.publish("x", "", message.body))
Worker("url", "q", awaited)  # wrong
AsyncWorker("url", "q", awaited)
"""


def test_mypy_finds_the_wrong_handlers_and_no_others():
    command = [sys.executable, "-m", "mypy", "--strict", "--config-file", "", "--follow-imports", "silent"]
    found = subprocess.run([*command, "-c", USER_CODE], cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert [int(line.split(":")[1]) for line in found.stdout.splitlines() if ": error:" in line] == [
        number for number, line in enumerate(USER_CODE.splitlines(), 1) if line.endswith("# wrong")
    ], found.stdout + found.stderr


class Login(BaseModel):
    token: SecretStr


class Revealed(Login):
    @field_serializer("token")
    def reveal(self, token):
        return token.get_secret_value()


class WrittenOtherwise(BaseModel):
    cents: int = Field(0, serialization_alias="amount")


class ReadOtherwise(BaseModel):
    cents: int = Field(0, validation_alias="amount")


class ReadEitherWay(ReadOtherwise, populate_by_name=True):
    pass


def carrying(kind, value):
    @dataclass
    class Carrier(Event, exchange="x"):
        part: kind

    return Carrier(value)


@pytest.mark.parametrize(
    ("kind", "value", "refusal"),
    [
        (SecretStr, SecretStr("hunter2"), r"Carrier\.part is a secret"),
        (list[Login], [Login(token="hunter2")], r"part\[0\]\.token is a secret"),
        (dict[str, Login], {"a": Login(token="hunter2")}, "token is a secret"),
        (WrittenOtherwise, WrittenOtherwise(cents=5), "cents is written under one name"),
        (ReadOtherwise, ReadOtherwise(amount=5), "cents is written under one name"),
    ],
)
def test_a_value_that_would_not_arrive_is_refused(kind, value, refusal):
    with pytest.raises(PublishError, match=refusal):
        RecordingPublisher().send(carrying(kind, value))


@pytest.mark.parametrize("value", [Revealed(token="hunter2"), ReadEitherWay(amount=5)])
def test_secrets_and_aliases_that_do_arrive_are_sent(value):
    publisher, event = RecordingPublisher(), carrying(type(value), value)
    publisher.send(event)
    assert publisher.events(type(event)) == [event]
