"""Mistakes in an application's own code. None of these needs a broker."""

import logging
from dataclasses import dataclass
from functools import wraps
from types import MappingProxyType

import pytest

from rabbit_setup import Chain, Dispatcher, Event, Message, Publisher, RabbitSetupError, Worker, log_handled
from rabbit_setup._library.publishing.spool import Spool
from tests.support.project import command


def test_a_logged_traceback_has_no_password(caplog):
    password = "hunter" + "2"
    try:
        raise ValueError(f"cannot reach postgresql://app:{password}@db/media")
    except ValueError:
        logging.getLogger("rabbit_setup").exception("failed")
    assert "Traceback" in caplog.text
    assert "@db/media" in caplog.text
    assert password not in caplog.text


def test_a_module_that_fails_to_load_prints_no_password(tmp_path, monkeypatch, dead_url):
    (tmp_path / "bad_dsn.py").write_text("raise ValueError('bad postgresql://app:hunter2@db/media')")
    monkeypatch.syspath_prepend(tmp_path)
    result = command("work", "bad_dsn:handle", "--queue", "q", "--amqp-url", dead_url)
    assert result.code == 1
    errors = result.err
    assert "@db/media" in errors
    assert "hunter2" not in errors


def test_bodies_taken_before_their_source_fails_are_kept(tmp_path, dead_url):
    def rows():
        yield from range(300)
        raise LookupError("the cursor is gone")

    with Publisher(dead_url, spool=tmp_path) as publisher, pytest.raises(LookupError):
        publisher.publish_many("in", "q", rows())
    assert [int(entry.message.body) for entry in Spool(tmp_path).entries()] == list(range(300))


@pytest.mark.parametrize("body", [bytearray(b"ab"), memoryview(b"ab"), MappingProxyType({"a": 1})])
def test_one_body_is_not_split_into_many(body, tmp_path, dead_url):
    with Publisher(dead_url, spool=tmp_path) as publisher, pytest.raises(RabbitSetupError, match="several"):
        publisher.publish_many("in", "q", body)


def test_processors_from_an_iterator_are_not_dropped(dead_url):
    worker = Worker(dead_url, "q", print, processors=filter(None, [log_handled, None]))
    assert worker._settings.processors == (log_handled,)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"park_to": ("", "q"), "max_attempts": 3}, "own queue"),
        ({"processors": log_handled}, "list"),
        ({"concurrency": 2.0}, "concurrency must be a whole number"),
        ({"prefetch": 2.5}, "prefetch must be a whole number"),
        ({"max_messages": 5.0}, "max_messages must be a whole number"),
    ],
)
def test_bad_worker_options_are_refused_at_once(options, cause, dead_url):
    with pytest.raises(RabbitSetupError, match=cause):
        Worker(dead_url, "q", print, **options)


def test_a_function_that_would_fail_on_every_message_is_refused_at_once(dead_url):
    @dataclass
    class Ping(Event, exchange="in"):
        pass

    def for_pika(channel, method, properties, body): ...

    for use in (
        lambda: Worker(dead_url, "q", for_pika),
        lambda: Worker(dead_url, "q", print, processors=[for_pika]),
        lambda: Chain({"q": for_pika}),
    ):
        with pytest.raises(RabbitSetupError, match=r"for_pika must take \(message\): missing .* 'method'"):
            use()
    with pytest.raises(RabbitSetupError, match=r"must take \(event, message\)"):
        Dispatcher().on(Ping)(lambda event: None)


def test_a_decorator_may_supply_a_handlers_other_arguments():
    def handle(session, message):
        return session

    chain = Chain({"q": wraps(handle)(lambda message: handle("session", message))})
    assert chain(Message(queue="q")) == "session"


def test_a_missing_url_or_queue_is_named(dead_url):
    with pytest.raises(RabbitSetupError, match="AMQP URL"):
        Publisher([dead_url, None])
    for queues in (None, [5]):
        with pytest.raises(RabbitSetupError, match="Name one queue"):
            Worker(dead_url, queues, print)


def test_on_fallback_is_checked_before_any_outage(dead_url):
    with pytest.raises(RabbitSetupError, match="on_fallback must be a function"):
        Publisher(dead_url, on_fallback="ops@example.com")
