"""Places in which a message could be dropped or forgotten."""

import hashlib
import sqlite3
from functools import partial

import pytest
from pydantic import BaseModel, SecretBytes, SecretStr, field_serializer

from rabbit_setup import (
    Idempotent,
    Message,
    Park,
    Publisher,
    PublishError,
    RecordingPublisher,
    Retry,
    Worker,
)
from rabbit_setup._library.errors import AlreadyHandled
from tests.library.workers import raising, running
from tests.support.brokers import eventually
from tests.support.messaging import bodies, numbered
from tests.support.project import Project, command

FULL = {"max-length": 0, "overflow": "reject-publish"}


def test_an_id_counts_within_its_type_and_a_stored_bare_id_for_all(tmp_path):
    connect = partial(sqlite3.connect, tmp_path / "database")
    database = connect()
    database.execute("CREATE TABLE rabbit_setup_handled (message_key CHAR(64) PRIMARY KEY)")
    database.execute("INSERT INTO rabbit_setup_handled VALUES (?)", [hashlib.sha256(b"q\0old").hexdigest()])
    database.commit()
    database.close()

    def is_handled(kind, id, **options):
        try:
            with Idempotent(connect, **options)(Message(id=id, type=kind, queue="q")):
                return True
        except AlreadyHandled:
            return False

    kinds = [None, "Placed", "Cancelled"]
    assert [is_handled(kind, "7") for kind in kinds * 2] == [True] * 3 + [False] * 3
    assert not any(is_handled(kind, "old") for kind in kinds)
    assert [is_handled(kind, "8", key=lambda message: message.id) for kind in kinds] == [True, False, False]


class Login(BaseModel):
    token: SecretStr | list[SecretBytes]


class Revealed(BaseModel):
    token: SecretStr

    @field_serializer("token", when_used="json")
    def reveal(self, token):
        return token.get_secret_value()


def test_a_secret_is_not_sent_as_asterisks():
    publisher, secret = RecordingPublisher(), Login(token=SecretStr("hunter2"))
    for body in (secret, {"logins": [secret]}, Login(token=[SecretBytes(b"hunter2")])):
        with pytest.raises(PublishError, match=r"Login\.token.* is a secret") as failure:
            publisher.publish("x", "k", body)
        assert (failure.value.reason, "hunter2" in str(failure.value)) == ("invalid", False)
    publisher.publish_many("x", "k", [Revealed(token="hunter2"), {"token": "*" * 10}])
    assert [message.json()["token"] for message in publisher.messages] == ["hunter2", "*" * 10]


def test_a_retry_with_no_dead_letter_exchange_is_kept(deploy):
    project = deploy({"q": {}, "parked": {}})
    project.publish("in", "q", [b"x"])
    options = {"park_to": ("in", "parked"), "max_attempts": 3, "max_messages": 1, "time_limit": 60}
    Worker(project.app_url, "q", raising(Retry()), **options).run()
    assert bodies(project.take("parked")) == [b"x"]


def test_a_spool_for_a_misspelt_vhost_is_drained(deploy, tmp_path):
    project = deploy({"q": {}})
    with Publisher(project.app_url + "x", spool=tmp_path, timeout=60) as publisher:
        publisher.publish("in", "q", b"x")
        with pytest.raises(PublishError, match="--from-vhost"):
            publisher.drain()
    drain = ["spool", "drain", tmp_path, "--amqp-url", project.app_url]
    for attempt in (command(*drain), command("spool", "discard", tmp_path, 1)):
        assert (attempt.code, "--from-vhost" in attempt.err) == (1, True)
    assert command(*drain, "--from-vhost", project.vhost + "x").code == 0
    assert bodies(project.take("q")) == [b"x"]


def test_the_notice_names_the_command_that_empties_a_standby(deploy, own_broker, vhost, cable_to, tmp_path):
    project, notices = deploy({"q": {}}), []
    standby, cable = Project(tmp_path, own_broker, vhost).deploy({"q": {}}), cable_to(project)
    cable.cut()
    with Publisher([cable.url, standby.app_url], timeout=60, on_fallback=notices.append) as publisher:
        publisher.publish_many("in", "q", numbered(3))
        cable.mend()
        eventually(lambda: len(notices) == 2)
        assert (notices[1].on_standby, "rabbit-setup migrate --from" in notices[1].reason) == (3, True)
        result = project.run("migrate", "--from", standby.url, "--yes")
    assert result.code == 0, result.text
    assert (bodies(project.take("q")), standby.ready("q")) == (numbered(3), 0)


def test_queues_can_take_turns(deploy, work):
    project, seen = deploy({name: {"error_queue": True} for name in "ab"}), []
    project.publish("in", "a", numbered(200))
    project.publish("in", "b", numbered(5))
    work(project.app_url, ["a", "b"], lambda m: seen.append(m.queue), take_turns=True, max_messages=100)
    assert seen.count("b") == 5


def test_parking_at_the_first_attempt_names_retry_on(deploy, caplog):
    project = deploy({"ladder": {"retry": ["1s"]}, "plain": {"error_queue": True}})
    for queue, error in [("ladder", KeyError()), ("ladder", Park()), ("plain", KeyError())]:
        project.publish("in", queue, [b"x"])
        Worker(project.app_url, queue, raising(error), max_messages=1, time_limit=60).run()
    lines = [record.getMessage() for record in caplog.records if hasattr(record, "outcome")]
    assert ["retry_on" in line for line in lines] == [True, False, False]


def test_a_worker_waits_for_room_in_the_error_queue(deploy, caplog):
    project = deploy({"q": {"error_queue": True, "arguments": {"x-delivery-limit": 0}}})
    broker, vhost = project.broker, project.vhost
    broker.put("policies", vhost, "full", body={"pattern": r"^q\.error$", "priority": 99, "definition": FULL})

    def is_full():
        with Publisher(broker.amqp_url(vhost), timeout=60) as publisher:
            try:
                publisher.publish("", "q.error", b"filler")
            except PublishError:
                return True

    eventually(is_full)
    project.publish("in", "q", [b"x"])
    with running(Worker(project.app_url, "q", raising(Park()))):
        eventually(lambda: "copy was refused; trying again" in caplog.text)
        broker.delete("policies", vhost, "full")
        found = []
        eventually(lambda: found.extend(bodies(project.take("q.error"))) or b"x" in found)
