"""Messages that were published over AMQP 1.0, by a real client."""

import uuid
from contextlib import closing, contextmanager

import pytest
from proton import Message
from proton.utils import BlockingConnection

from rabbit_setup._transfers.replace.emptying import Emptier
from tests.support.brokers import eventually
from tests.support.project import Project, allow

MOVE = allow("moves-messages")
ALTER = allow("alters-messages")


@contextmanager
def client(project):
    url = f"amqp://guest:guest@127.0.0.1:{project.broker.node.amqp_port}"
    options = {"allowed_mechs": "PLAIN", "allow_insecure_mechs": True, "timeout": 20}
    with closing(BlockingConnection(url, virtual_host=f"vhost:{project.vhost}", **options)) as connection:
        yield connection


def address(project, queue):
    return f"/queues/{queue}" if project.broker.version >= (4, 0) else f"/amq/queue/{queue}"


def connections(project):
    return [row for row in project.broker.get("vhosts", project.vhost, "connections") if "protocol" in row]


def send(project, queue):
    with client(project) as connection:
        message = Message("text", durable=True, id="a", subject="kept", group_sequence=3)
        connection.create_sender(address(project, queue)).send(message)
    eventually(lambda: not connections(project))


def receive(project, queue):
    with client(project) as connection:
        receiver = connection.create_receiver(address(project, queue))
        message = receiver.receive()
        receiver.accept()
        return message.body, message.subject, message.group_sequence


WHOLE = ("text", "kept", 3)
BOUND = {"bindings": [{"exchange": "amq.fanout"}]}
CHANGES = {"q": {"q": {"type": "quorum", **BOUND}}, "new": {"new": {"renamed_from": "q", **BOUND}}}


@pytest.mark.parametrize(("target", "others"), [("q", 0), ("q", 300), ("new", 0)])
def test_a_move_stops_at_such_a_message_unless_allowed(project, target, others):
    project.write(queues={"q": BOUND}).apply()
    send(project, "q")
    send(project, "q")
    project.fill("q", [b"plain"] * others)

    result = project.write(queues=CHANGES[target]).run("apply", "--yes", *MOVE)
    assert result.code in (1, 3)
    assert "--allow alters-messages" in result.text
    assert ("amq.fanout", "q", "") in project.bindings()
    project.await_ready("q", 2 + others)
    with client(project) as connection:
        receiver = connection.create_receiver(address(project, "q"), credit=0)
        assert receiver.receive().subject == "kept"
        receiver.accept()

    project.apply(*MOVE, *ALTER)
    assert receive(project, target) == ("text", None, 0)


def test_a_connected_client_is_a_hazard_before_any_write(project):
    project.write(queues={"q": BOUND}).apply()
    with client(project):
        eventually(lambda: connections(project))
        for queues in CHANGES.values():
            assert "alters-messages: queue/" in project.write(queues=queues).refused(*MOVE)


def test_a_replay_stops_at_such_a_message_unless_allowed(project):
    project.write(queues={"q": {}, "errors": {}}).apply()
    send(project, "errors")
    replay = f"errors replay {project.path} --queue errors --to q --any-queue"

    assert "--allow alters-messages" in project.cli(replay).text
    assert receive(project, "errors") == WHOLE
    send(project, "errors")
    assert project.cli(replay, *ALTER).code == 0
    assert project.ready("q") == 1


def test_a_migration_stops_at_such_a_message_unless_allowed(project, tmp_path):
    (tmp_path / "old").mkdir()
    old = Project(tmp_path / "old", project.broker, f"{project.vhost}-old")
    for side in (old, project):
        side.write(queues={"q": {}}).apply()
    send(old, "q")
    flags = ("--yes", "--from", old.url, "--from-vhost", old.vhost)

    assert "--allow alters-messages" in project.run("migrate", *flags).text
    assert receive(old, "q") == WHOLE
    send(old, "q")
    project.run("migrate", *flags, *ALTER)
    assert project.ready("q") == 1


def test_rabbitmq_3_keeps_it_whole_with_no_flag(start_broker, tmp_path, unique):
    broker = start_broker("shared", "3.13")
    broker.ctl("enable", "rabbitmq_amqp1_0", program="rabbitmq-plugins")
    project = Project(tmp_path, broker, unique)
    project.write(queues={"q": BOUND}).apply()
    send(project, "q")

    project.write(queues=CHANGES["q"]).apply(*MOVE)
    assert receive(project, "q") == WHOLE
    broker.wipe(unique)


def test_one_that_arrives_during_a_replacement_waits_for_consent(project, monkeypatch):
    project.write(queues={"q": BOUND}).apply()
    tap = Emptier.tap

    def publish_then_tap(*arguments):
        with client(project) as connection:
            connection.create_sender("/exchanges/amq.fanout").send(Message("text", subject="kept"))
        tap(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Emptier, "tap", publish_then_tap)
        result = project.write(queues=CHANGES["q"]).run("apply", "--yes", *MOVE)
    assert (result.code, "apply again with --allow alters-messages" in result.text) == (3, True)
    assert project.ready("q") == 0

    project.apply(*ALTER)
    assert receive(project, "q") == ("text", None, 0)


def test_a_login_that_sees_no_connections_doubts_only_what_the_counts_do_not_explain(project):
    classic, quorum = {"type": "classic", **BOUND}, {"type": "quorum", **BOUND}
    project.write(queues={"plain": classic, "linked": {"type": "classic"}}).set_up()
    login = project.login("management,policymaker")
    flags = (*MOVE, "--amqp-url", project.broker.amqp_url(project.vhost, f"{login}:pw"))
    project.publish("amq.fanout", "", [b"m"] * 5)
    send(project, "linked")
    eventually(lambda: project.broker.get("queues", project.vhost, "linked").get("messages"))

    refusal = project.write(queues={"plain": classic, "linked": {"type": "quorum"}}).refused(*flags)
    assert "more messages than the broker counted" in " ".join(refusal.split())
    result = project.write(queues={"plain": quorum, "linked": {"type": "classic"}}).run(
        "apply", "--yes", *flags
    )
    assert result.code == 0, result.text
    assert project.bodies("plain") == [b"m"] * 5


def test_such_a_login_still_sees_a_consumer(project):
    project.write(queues={"q": BOUND}).set_up()
    login = project.login("management,policymaker")
    flags = (*MOVE, "--amqp-url", project.broker.amqp_url(project.vhost, f"{login}:pw"))
    with client(project) as connection:
        receiver = connection.create_receiver(address(project, "q"))
        eventually(lambda: project.broker.get("consumers", project.vhost))
        eventually(lambda: project.broker.get("queues", project.vhost)[0].get("consumers"))
        refusal = project.write(queues=CHANGES["q"]).refused(*flags, *allow("interrupts-consumers"))
        renaming = project.write(queues=CHANGES["new"]).refused(*flags)
        receiver.close()
    assert "alters-messages: queue/" in refusal
    assert "alters-messages: queue/" in renaming
    assert "consumed by clients that the broker does not name" in " ".join(renaming.split())
    assert "AMQP 1.0 clients use the vhost" in " ".join(refusal.split())


def test_a_message_that_the_broker_cannot_convert_is_named_and_nothing_is_lost(project):
    project.write(queues={"q": BOUND}).set_up()
    with client(project) as connection:
        message = Message(b"x", inferred=True, durable=True, properties={"id": uuid.uuid4()})
        connection.create_sender("/queues/q").send(message)
    project.fill("q", [b"before"])

    result = project.write(queues=CHANGES["q"]).run("apply", "--yes", *MOVE, *ALTER)
    assert (result.code, "with a UUID" in " ".join(result.text.split())) == (3, True)
    project.publish("amq.fanout", "", [b"meanwhile"])
    receive(project, "q")
    project.apply(*MOVE, *ALTER)
    assert sorted(project.bodies("q")) == [b"before", b"meanwhile"]


def test_a_replay_from_a_file_needs_the_same_consent(project):
    project.write(queues={"q": {}, "errors": {}}).set_up()
    send(project, "errors")
    saved = project.path.with_name("parked.jsonl")
    assert project.cli(f"errors export {project.path} --queue errors -o {saved}").code == 0
    replay = f"errors replay {project.path} --from-file {saved} --to q"

    assert "--allow alters-messages" in project.cli(replay).text
    assert project.ready("q") == 0
    assert project.cli(replay, *ALTER).code == 0
    assert project.ready("q") == 1


def test_such_a_login_finishes_a_rename(project):
    project.write(queues={"q": BOUND}).set_up()
    login = project.login("management,policymaker")
    flags = (*MOVE, "--amqp-url", project.broker.amqp_url(project.vhost, f"{login}:pw"))
    project.publish("amq.fanout", "", [b"m"] * 5)
    project.write(queues=CHANGES["new"])

    def is_finished():
        assert project.run("apply", "--yes", *flags).code == 0
        return project.names("queues") == {"new"}

    eventually(is_finished, interval=2)
    assert project.bodies("new") == [b"m"] * 5
