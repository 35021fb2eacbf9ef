"""`migrate` without --follow."""

import pytest

from rabbit_setup import Retry, Worker
from tests.support.brokers import eventually
from tests.support.ladders import await_count, reject
from tests.support.messaging import numbered
from tests.support.project import command

CLASSIC = {"type": "classic"}
SHOP = {"shop": {"type": "topic"}}
BOUND = {"bindings": [{"exchange": "shop", "routing_key": "order.*"}]}


def limited(**arguments):
    return {**CLASSIC, "arguments": {f"x-{key.replace('_', '-')}": value for key, value in arguments.items()}}


def taken(project, queue):
    return {body: (method, props) for method, props, body in project.broker.take_all(project.vhost, queue)}


def test_each_queue_goes_to_its_like_with_its_keys_steps_and_counts(between, old_broker, broker, vhost):
    move = between(old_broker, vhost, broker, vhost)
    old, new = move.old, move.new
    others = {"audit": {**CLASSIC, **BOUND}, "order.new": CLASSIC}
    move.declare(
        {
            "orders": {**CLASSIC, **BOUND, "retry": ["50ms", "50ms", "1h"]},
            "mail": {**CLASSIC, "retry": ["1h"]},
        },
        {"orders": {**BOUND, "retry": ["1h", "2h"]}, "mail": {**CLASSIC, "error_queue": True}, **others},
        exchanges=SHOP,
        unroutable=True,
    )
    old.publish("shop", "order.new", [b"waits"])
    reject(old, "orders", 3)
    old.publish("shop", "order.paid", [b"retried"])
    reject(old, "orders", 1)
    await_count(old, "orders", 1)
    old.publish("shop", "order.new", [b"fresh"], expiration="3600000", headers={"trace": "7"})
    parked = {
        "rabbit-setup-queue": "orders",
        "rabbit-setup-failures": 4,
        "rabbit-setup-moved-expiration": "1",
    }
    old.publish("orders.error", "order.bad", [b"parked"], headers=parked)
    old.publish("shop", "nobody.listens", [b"stray"])
    old.publish("", "mail", [b"promised"])
    reject(old, "mail", 1)
    old.publish("", "mail", [b"direct"])
    await_count(old, "mail.retry.1.1h", 1)
    # Whoever listens to the error exchange has seen these messages already.
    broker.post("bindings", vhost, "e", "orders.error", "q", "audit")
    before = new.definitions()

    assert move.counts() == {
        **dict.fromkeys(
            ("orders.retry.3.1h", "orders.error", "unroutable", "mail.retry.1.1h", "mail"), (1, 0)
        ),
        "orders": (2, 0),
    }

    assert new.definitions() == before
    assert [new.ready(queue) for queue in others] == [0, 0]
    method, properties = taken(new, "orders.retry.2.2h")[b"waits"]
    assert (method.routing_key, properties.headers["rabbit-setup-failures"]) == ("order.new", 3)
    method, properties = taken(new, "orders.error")[b"parked"]
    assert (method.routing_key, properties.expiration) == ("order.bad", None)
    assert properties.headers.items() >= {"rabbit-setup-failures": 4}.items()
    method, properties = taken(new, "unroutable")[b"stray"]
    assert (method.routing_key, properties.headers["rabbit-setup-exchange"]) == ("nobody.listens", "shop")
    mail = taken(new, "mail")
    assert mail[b"promised"][1].headers["rabbit-setup-failures"] == 1
    assert mail[b"direct"][0].exchange == ""
    (_, _, retried, _), (_, method, fresh, _) = reject(new, "orders", 2)
    assert retried.headers["rabbit-setup-failures"] == 1
    assert (method.routing_key, fresh.expiration, fresh.headers["trace"]) == ("order.new", "3600000", "7")
    for queue, body in (("orders.retry.1.1h", b"fresh"), ("orders.retry.2.2h", b"retried")):
        await_count(new, queue, 1)
        assert new.bodies(queue) == [body]


def test_a_hand_written_error_queue_goes_to_the_generated_one_with_its_counts(move):
    loop = limited(dead_letter_exchange="", dead_letter_routing_key="jobs.error")
    move.declare({"jobs": loop, "jobs.error": CLASSIC}, {"jobs": {"error_queue": True}})
    move.old.publish("", "jobs", [b"bad"])
    reject(move.old, "jobs", 1)
    await_count(move.old, "jobs.error", 1)

    assert move.counts() == {"jobs.error": (1, 0)}

    headers = taken(move.new, "jobs.error")[b"bad"][1].headers
    assert (headers["rabbit-setup-queue"], headers["rabbit-setup-failures"]) == ("jobs", 1)


@pytest.mark.parametrize(("steps", "attempts"), [(0, [3]), (1, [3]), (2, [])])
def test_a_postponed_message_waits_on_if_its_step_is_there_and_is_never_parked_untried(move, steps, attempts):
    def later(message):
        raise Retry(after=600 if message.attempt == 2 else None)

    ladder = {"retry": ["200ms"] * steps} if steps else {"error_queue": True}
    move.declare({"jobs": {**CLASSIC, "retry": ["50ms", "1h"]}}, {"jobs": {**CLASSIC, **ladder}})
    old, new, seen = move.old, move.new, []
    old.publish("", "jobs", [b"limited"])
    Worker(old.broker.amqp_url(old.vhost), "jobs", later, max_messages=2).run()

    assert move.counts() == {"jobs.retry.2.1h": (1, 0)}

    budget = {"max_messages": 1, "time_limit": 15} if attempts else {"time_limit": 1}
    Worker(new.broker.amqp_url(new.vhost), "jobs", seen.append, **budget).run()
    assert ([message.attempt for message in seen], new.ready("jobs.error")) == (attempts, 0)


def test_a_renamed_queue_goes_to_its_new_name(move):
    queue = {**CLASSIC, "error_queue": True}
    move.declare({"jobs": queue}, {"tasks": {**queue, "renamed_from": "jobs"}})
    move.old.publish("", "jobs", [b"fresh"])
    move.old.publish("jobs.error", "key", [b"parked"])

    assert move.counts("--queue", "tasks") == {"jobs": (1, 0), "jobs.error": (1, 0)}

    assert (move.new.bodies("tasks"), move.new.bodies("tasks.error")) == ([b"fresh"], [b"parked"])


def test_it_names_what_it_leaves_behind(move):
    old = move.old
    both = {"jobs": CLASSIC, "log": {"type": "stream"}, "chat": {**CLASSIC, "auto_delete": True}}
    move.declare({**both, "forgotten": CLASSIC}, both)
    for queue in (*both, "forgotten"):
        old.publish("", queue, numbered(3))

    with old.broker.channel(old.vhost) as channel:
        channel.basic_get("jobs")
        preview = move.run("--dry-run")
        assert (preview.code, old.ready("jobs")) == (0, 2)
        assert "To move: 2 messages, from 1 of 1 queue." in preview.out
        assert "not a terminal" in move.run().err
        counts = move.counts(code=3)

    assert counts.pop("log") in [(0, 3), (0, None)]
    assert counts == {"jobs": (2, 1), "chat": (0, 3), "forgotten": (0, 3)}
    assert move.rows["jobs"]["unacknowledged"] == 1
    for queue, reason in (("log", "stream"), ("chat", "auto-delete"), ("forgotten", "files lack")):
        assert reason in move.rows[queue]["reason"]
        assert reason in preview.out
    result = move.run("--yes", "--queue", "j*")
    assert (result.code, result.out.splitlines()[-1]) == (0, "Moved 1 message. Nothing remains.")
    assert move.new.bodies("jobs") == [b"1", b"2", b"0"]


def test_it_refuses_a_missing_queue_too_little_room_and_a_shorter_life(move):
    names = ("absent", "small", "brief")
    move.declare(
        dict.fromkeys(names, CLASSIC), {"small": limited(max_length=2), "brief": limited(message_ttl="1h")}
    )
    for queue in names:
        move.old.publish("", queue, numbered(3))
    move.new.write(queues=dict.fromkeys(names, CLASSIC))

    result = move.run("--yes")

    assert result.code == 1
    assert 'The new side lacks "absent"' in result.err
    assert '"small" has max-length 2, and needs 3' in result.err
    assert '"brief" may discard messages: its message-ttl is new' in result.err
    assert [move.old.ready(queue) for queue in names] == [3, 3, 3]
    assert move.counts("--queue", "brief", "--allow", "loses-messages") == {"brief": (3, 0)}


def test_it_refuses_one_vhost_under_two_addresses(project):
    project.write(queues={"jobs": CLASSIC}).apply()
    project.publish("", "jobs", [b"one"])
    admin, project.url = project.url, project.url + "/api"

    assert "moved to itself" in project.refused("--from", admin, name="migrate")
    project.login(["monitoring"], "^jobs$")
    reader, project.url = project.url, admin
    assert "moved to itself" in project.refused("--from", reader, name="migrate")


def test_it_refuses_under_an_alarm_and_an_amqp_address_of_another_cluster(between, broker, own_broker, vhost):
    move = between(broker, vhost, own_broker, vhost)
    move.declare({"jobs": CLASSIC})
    move.old.publish("", "jobs", [b"one"])

    astray = move.run("--yes", "--from-amqp-url", own_broker.amqp_url(vhost))
    own_broker.ctl("set_vm_memory_high_watermark", "0")
    try:
        eventually(lambda: own_broker.get("nodes")[0].get("mem_alarm"))
        alarmed = move.run("--yes")
    finally:
        own_broker.ctl("set_vm_memory_high_watermark", "0.6")

    assert (astray.code, alarmed.code) == (1, 1)
    assert "--from-amqp-url" in astray.err
    assert "has an alarm: memory" in alarmed.err
    assert move.old.ready("jobs") == 1


def test_narrow_logins_are_enough_and_their_passwords_stay_secret(move, monkeypatch):
    old, new, broker = move.old, move.new, move.new.broker
    move.declare({"jobs": CLASSIC, "private": CLASSIC})
    for queue in ("jobs", "private"):
        old.publish("", queue, [b"one"])
    reader = old.login(["monitoring"], None)
    broker.put("users", reader, body={"password": "s3cret", "tags": ["monitoring"]})
    broker.put("permissions", old.vhost, reader, body={"configure": "^$", "write": "^$", "read": "^jobs$"})
    monkeypatch.setenv("RABBIT_SETUP_FROM_URL", old.url.replace(":pw", ""))
    monkeypatch.setenv("RABBIT_SETUP_FROM_PASSWORD", "s3cret")
    flags = ("--from-vhost", old.vhost, "--verbose")

    new.login(["monitoring"], "^jobs$")
    assert r"Add ^rabbit-setup\.move\." in new.refused(*flags, name="migrate")
    new.login(["monitoring"], r"^(jobs|private|rabbit-setup\.move\..*)$")
    result = new.run("migrate", "--yes", *flags)

    assert result.code == 3
    assert "ACCESS_REFUSED" in result.out
    assert "s3cret" not in result.text
    assert (new.bodies("jobs"), old.ready("private")) == ([b"one"], 1)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "RABBIT_SETUP_FROM_URL"),
        (["--from", "amqp://me:s3cret@127.0.0.1:1"], "--from: The management URL must start with http"),
        (["--from", "http://127.0.0.1:1", "--from-vhost", "x"], "--from-vhost is for one vhost"),
        (["--from", "http://127.0.0.1:1", "--queue", "job"], '"job" matches no declared queue'),
    ],
)
def test_wrong_options(tmp_path, flags, words):
    (path := tmp_path / "files.yml").write_text("vhosts: {a: {queues: {jobs: {}}}, b: {}}")

    result = command("migrate", path, "--url", "http://127.0.0.1:1", *flags)

    assert result.code == 64
    assert words in result.err
    assert "s3cret" not in result.text


def test_an_empty_queue_is_not_done_while_something_feeds_it(move):
    dead_lettering = limited(dead_letter_exchange="", dead_letter_routing_key="to.dead")
    queues = {
        "to.shovel": CLASSIC,
        "to.shop": {**CLASSIC, **BOUND},
        "to.dead": CLASSIC,
        "to.drained": CLASSIC,
    }
    move.declare({**queues, "feed": CLASSIC, "dying": dead_lettering}, exchanges=SHOP)
    old, uri = move.old, f"amqp:///{move.old.vhost}"
    old.publish("", "dying", [b"m"])
    for name, ends in {
        "in": {"src-queue": "feed", "dest-queue": "to.shovel"},
        "out": {"src-queue": "to.drained", "dest-exchange": "shop"},
    }.items():
        value = {"src-uri": uri, "dest-uri": uri, **ends}
        old.broker.put("parameters", "shovel", old.vhost, name, body={"value": value})

    assert move.counts("--queue", "to.*", code=3) == {}

    assert {name: row["fed_by"] for name, row in move.rows.items()} == {
        "to.shovel": ['the shovel "in"'],
        "to.shop": ['the shovel "out"'],
        "to.dead": ['the dead letters of "dying"'],
        "to.drained": [],
    }
    assert 'The old "to.shop" may still be fed by the shovel "out".' in move.run("--dry-run").out
