"""Swapping a queue under consumers that behave in each of the ways that clients do."""

import json

import pytest

from rabbit_setup._model.names import LadderNames
from tests.support.brokers import eventually
from tests.support.dying import applying
from tests.support.ladders import LiveConsumer, LivePublisher, preload, reject
from tests.support.project import Project, allow
from tests.support.proxy import Proxy

MOVE = allow("moves-messages")
SWAP = allow("moves-messages", "interrupts-consumers", "breaks-redeclare")
CLASSIC = {"x-queue-type": "classic"}
BOUND = {"bindings": [{"exchange": "amq.fanout"}]}


def with_queue(project, default=None, **queue):
    return project.write(default_queue_type=default, queues={"q": {**BOUND, **queue}})


def publishing(project):
    return LivePublisher(project, "amq.fanout", "k", pause=0.05)


def assert_all_arrive(consumer, publisher, bodies=()):
    assert publisher.returned == 0
    eventually(lambda: set(consumer.bodies) >= {*bodies, *publisher.confirmed})


def default_type(project):
    return project.broker.get("vhosts", project.vhost, query="disable_stats=true")["default_queue_type"]


def test_it_takes_both_flags_and_a_consumer_finishes_what_it_holds(each_project):
    project = each_project
    with_queue(project).apply()
    bodies = preload(project, "amq.fanout", "k", 300)

    with LiveConsumer(project, "q", pause=1) as consumer:
        with_queue(project, type="quorum")
        assert f"--allow interrupts-consumers=queue/{project.vhost}/q" in project.refused(*MOVE)
        assert "--allow breaks-redeclare" in project.refused(*MOVE, *allow("interrupts-consumers"))
        with publishing(project) as publisher:
            project.apply(*SWAP)
        consumer.pause = 0
        assert_all_arrive(consumer, publisher, bodies)

    assert (project.queue("q")["type"], consumer.subscriptions) == ("quorum", 2)
    # Had the queue been deleted under a message in hand, or had that been copied too, it would be here twice.
    assert sorted(body for body in consumer.bodies if body in bodies) == sorted(bodies)


@pytest.mark.long
@pytest.mark.parametrize(
    "queue",
    [
        {"type": "quorum", "arguments": {}},
        {"type": "classic", "arguments": {"x-single-active-consumer": True}},
        {"type": "classic", "arguments": {"x-max-length": 10}},
        {"type": "classic", "arguments": {"x-max-length-bytes": 400}},
    ],
    ids=["quorum", "single active consumer", "length limit", "byte limit"],
)
def test_queues_with_rules_of_their_own(project, queue):
    with_queue(project, **queue).apply()

    with LiveConsumer(project, "q") as consumer:
        with publishing(project) as publisher:
            with_queue(project, type="quorum", arguments={**queue["arguments"], "x-team": "a"}).apply(*SWAP)
        assert_all_arrive(consumer, publisher)


@pytest.mark.long
def test_consumers_that_wait_in_line_on_a_quorum_queue_are_seen_to_be_back(project):
    """They come back late, so that apply, which guards the limited queue meanwhile, is the active one."""
    arguments = {"x-single-active-consumer": True, "x-max-length": 1000}
    with_queue(project, type="classic", arguments=arguments).apply()

    def dawdle(channel):
        channel.connection.sleep(1)

    with LiveConsumer(project, "q", setup=dawdle), LiveConsumer(project, "q", setup=dawdle):
        result = with_queue(project, type="quorum", arguments=arguments).apply(*SWAP, "--wait", "30s")

    assert (project.queue("q")["type"], "still lacks" in result.err) == ("quorum", False)


@pytest.mark.long
def test_a_client_that_insists_on_classic_gets_its_old_queue_and_the_old_default_back(project):
    with_queue(project, "classic", declared_by="app").apply()
    project.broker.post("bindings", project.vhost, "e", "amq.topic", "q", "q", body={"routing_key": "by-app"})
    before = project.definitions()

    def declare(channel):
        channel.queue_declare("q", durable=True, arguments={"x-queue-type": "classic"})

    with LiveConsumer(project, "q", setup=declare) as consumer:
        with publishing(project) as publisher:
            result = with_queue(project, "quorum", declared_by="app").run(
                "apply", "--yes", *SWAP, "--wait", "6s"
            )
        assert_all_arrive(consumer, publisher)

    assert result.code == 3
    assert 'did not come back in 6 s. Its consumers were: user "guest" at 127.0.0.1' in result.err
    assert (project.definitions(), default_type(project)) == (before, "classic")


@pytest.mark.long
def test_when_one_queue_goes_back_so_do_the_default_and_the_queues_that_need_it(project):
    def write(default):
        queues = {name: {"declared_by": "app", "error_queue": True} for name in ("goes", "stays")}
        return project.write(default_queue_type=default, queues=queues)

    def strategy(name):
        policy = project.broker.get("policies", project.vhost, LadderNames(name).policy)
        return policy["definition"].get("dead-letter-strategy")

    write("classic").apply()
    with LiveConsumer(project, "stays", only_once=True):
        result = write("quorum").run("apply", "--yes", *SWAP, "--wait", "2s")

    assert (result.code, default_type(project)) == (3, "classic")
    assert (strategy("goes"), strategy("stays")) == (None, None)
    with project.broker.channel(project.vhost) as channel:
        for name in ("goes", "stays"):
            channel.queue_declare(name, durable=True)
    project.publish("", "stays", [b"rejected"])
    reject(project, "stays", 1)
    eventually(lambda: b"rejected" in project.bodies("stays.error"))


@pytest.mark.long
def test_the_run_after_a_kill_still_waits_for_the_consumers_and_puts_all_back(project):
    with_queue(project, "classic").apply()
    before = project.definitions()

    def insist_on_classic(channel):
        channel.queue_declare("q", durable=True, passive=not project.queue("q"), arguments=CLASSIC)

    with LiveConsumer(project, "q", setup=insist_on_classic) as consumer:
        with publishing(project) as publisher:
            with_queue(project, "quorum", type="quorum", retry=["1s"])
            with applying(project, *SWAP) as process:
                eventually(lambda: (project.queue("q") or {}).get("type") == "quorum")
                process.kill()
            result = project.run("apply", "--yes", *SWAP, "--wait", "2s")
        assert_all_arrive(consumer, publisher)

    assert (result.code, "The old queue is back" in result.err) == (3, True)
    assert (project.definitions(), default_type(project)) == (before, "classic")


@pytest.mark.long
def test_the_connection_of_a_silent_consumer_is_closed_and_one_that_is_gone_is_named(project):
    with_queue(project).apply()
    with_queue(project, type="quorum")

    ended = LiveConsumer(project, "q", only_once=True)
    with LiveConsumer(project, "q", is_deaf=True) as deaf, ended:
        text = project.apply(*SWAP, "--wait", "12s").err

    assert deaf.subscriptions == 2
    assert 'Closed the connection of user "guest"' in text
    assert 'still lacks 1 of its 2 consumers: user "guest"' in text


def test_a_consumer_that_never_finishes_keeps_its_queue_and_holds_up_no_other(project):
    def write(queue_type):
        return project.write(queues={name: {**BOUND, "type": queue_type} for name in ("q", "other")})

    write("classic").apply()
    project.publish("amq.fanout", "k", [b"held"])

    with project.broker.channel(project.vhost) as channel:
        next(channel.consume("q"))
        result = write("quorum").run("apply", "--yes", *SWAP, "--wait", "3s")

    assert (result.code, "have not finished 1 message" in result.err) == (3, True)
    assert [project.queue(name)["type"] for name in ("q", "other")] == ["classic", "quorum"]
    eventually(lambda: project.ready("q"))
    assert (project.bodies("q"), project.bodies("other"), len(project.bindings())) == (
        [b"held"],
        [b"held"],
        2,
    )


@pytest.mark.parametrize(("times", "code", "queue_type"), [(1, 0, "quorum"), (99, 3, "classic")])
def test_a_client_that_declares_the_queue_in_the_gap_loses_nothing(project, times, code, queue_type):
    with_queue(project).apply()
    bodies = preload(project, "amq.fanout", "k", 10)

    def declare_first(request):
        if request.command == "PUT" and request.path.endswith("/q") and len(bodies) < 10 + times:
            with project.broker.channel(project.vhost) as channel:
                channel.queue_declare("q", durable=True)
                channel.queue_bind("q", "amq.topic", "by-app")
                bodies.append(b"gap-%d" % len(bodies))
                channel.basic_publish("amq.topic", "by-app", bodies[-1])

    with Proxy(project.broker.node.http_port, declare_first) as proxy:
        project.url = proxy.url
        assert with_queue(project, type="quorum").run("apply", "--yes", *MOVE).code == code

    assert (project.queue("q")["type"], project.names("queues"), len(project.bindings())) == (
        queue_type,
        {"q"},
        2,
    )
    assert set(project.bodies("q")) == set(bodies)


def test_an_exclusive_consumer_and_a_global_prefetch_are_foreseen(start_broker, vhost, tmp_path):
    project = Project(tmp_path, start_broker("shared", "3.13"), vhost)
    project.write(queues={"a": {}, "b": {}}).apply()

    def global_prefetch(channel):
        channel.basic_qos(prefetch_count=5, global_qos=True)

    with LiveConsumer(project, "a", exclusive=True), LiveConsumer(project, "b", setup=global_prefetch):
        project.write(queues={name: {"type": "quorum"} for name in "ab"})
        eventually(lambda: "a global prefetch" in project.run("plan").out)
        text = project.refused(*SWAP)

    assert ("its exclusive consumer" in text, "a global prefetch" in text) == (True, True)
    project.broker.delete("vhosts", vhost)


def test_too_little_disk_is_foreseen(project):
    with_queue(project).apply()
    project.publish("amq.fanout", "k", [b"m" * 2_000_000])
    eventually(lambda: project.broker.get("queues", project.vhost, "q").get("message_bytes"))
    nodes = json.dumps(
        [{"name": "n", "running": True, "disk_free": 51_000_000, "disk_free_limit": 50_000_000}]
    ).encode()

    with Proxy(project.broker.node.http_port, lambda r: "/nodes" in r.path and r.answer(200, nodes)) as proxy:
        project.url = proxy.url
        text = with_queue(project, type="quorum").refused(*MOVE)

    assert "takes about 2 MB, and a node has 1 MB left" in text


def test_relaxed_checks_are_found_out_from_a_quorum_queue_that_is_there(own_broker, vhost, tmp_path):
    project = Project(tmp_path, own_broker, vhost)
    other = {"other": {"retry": ["1s"]}}
    old = {"x-queue-type": "classic", "x-max-priority": 5}
    project.write(queues={"q": {"arguments": old}, **other}).apply()
    project.write(queues={"q": {"declared_by": "app", "type": "quorum"}, **other})
    assert "--allow breaks-redeclare" in project.refused(*MOVE)

    relax = "application:set_env(rabbit, quorum_relaxed_checks_on_redeclaration, {})."
    own_broker.ctl("eval", relax.format("true"))
    try:
        project.apply(*MOVE)
        with own_broker.channel(vhost) as channel:
            channel.queue_declare("q", durable=True, arguments=old)
    finally:
        own_broker.ctl("eval", relax.format("false"))


def test_consume_and_publish_grant_what_the_declarations_need_and_no_more(each_project):
    project, user = each_project, f"{each_project.vhost}-u"
    arguments = {"x-dead-letter-exchange": "dead"}
    project.write(
        {"users": {user: {"password": "pw"}}},
        exchanges={"in": {"declared_by": "app"}, "out": {"declared_by": "app"}, "dead": {}},
        queues={"q": {"declared_by": "app", "arguments": arguments, "bindings": [{"exchange": "in"}]}},
        permissions={user: {"consume": ["q"], "publish": ["out"]}},
    ).apply()
    project.broker.delete("queues", project.vhost, "q")

    with project.broker.channel(project.vhost, f"{user}:pw") as channel:
        for exchange in ("in", "out"):
            channel.exchange_declare(exchange, durable=True)
        channel.queue_declare("q", durable=True, arguments=arguments)
        channel.queue_bind("q", "in", "")

    granted = project.broker.get("permissions", project.vhost, user)
    assert [granted[right] for right in ("configure", "write", "read")] == [
        "^(in|out|q)$",
        "^(dead|out|q)$",
        "^(in|q)$",
    ]
    assert project.plan()["changes"] == []


def test_a_pruned_quorum_queue_keeps_a_message_that_its_consumer_has_only_just_got(project):
    with_queue(project, type="quorum").apply()
    listings = []

    def publish_as_the_proof_ends(request):
        if proxy.writes and "message_stats" in request.path:
            listings.append(request)
            if len(listings) == 12:
                project.publish("amq.fanout", "k", [b"late"])

    with (
        LiveConsumer(project, "q", pause=600),
        Proxy(project.broker.node.http_port, publish_as_the_proof_ends) as proxy,
    ):
        project.url = proxy.url
        flags = allow("drops-consumers", "interrupts-publishers")
        result = project.write(owns="all", queues={"new": {}}).run("apply", "--yes", "--prune", *flags)

    assert (result.code, "holds 1 message now" in result.err) == (3, True)
    assert project.queue("q")
