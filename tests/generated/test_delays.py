"""`max_delay`: the chain in files and plans, and on real brokers with a plain pika client."""

import random
import re
import time

import pika
import pytest

from rabbit_setup._generated import chain
from rabbit_setup._lint import check
from rabbit_setup._model.names import delay_headers
from rabbit_setup._model.version import NEWEST
from rabbit_setup._routing.deaths import journey
from rabbit_setup._routing.messages import RoutedMessage
from rabbit_setup._routing.router import Router
from tests.support.brokers import eventually
from tests.support.commands import ROOT
from tests.support.project import Project, allow, command
from tests.support.topologies import declared

GUIDE = (ROOT / "docs/guides/delays.md").read_text(encoding="utf-8")
EXAMPLE = {"pika": pika}
exec(re.search(r"```python\n(def publish_delayed.*?)```", GUIDE, re.DOTALL)[1], EXAMPLE)
publish_delayed = EXAMPLE["publish_delayed"]


def topology(longest, exchange="", more=""):
    limit = f"max_delay: {longest}, " if longest else ""
    return f"""
exchanges:
  later: {{type: topic, {limit}{exchange}}}
queues:
  mail: {{type: quorum, bindings: [{{exchange: later, routing_key: "good.#"}}]}}
{more}"""


def files(*given, **named):
    return declared("vhosts:\n  shop:" + topology(*given, **named).replace("\n", "\n    "))


def waited(router, exchange, seconds):
    gate = RoutedMessage(exchange.sibling("exchange", "later.delay"), "good", delay_headers(seconds))
    if not (queues := router.trace(gate).queues):
        return None
    deaths = list(journey(router, queues[0], gate, "expired"))
    assert [queue.name for queue in deaths[-1].trace.queues] == ["mail"]
    return sum(router.settings(death.queue)["message-ttl"] for death in deaths) / 1000


@pytest.mark.parametrize("longest", [1, 2, 7, 10, 16, 3600, 604_800, 315_360_000])
def test_each_delay_up_to_the_limit_waits_its_time_and_any_other_is_refused(longest):
    router = Router(files(f"{longest}s").resources, NEWEST)
    exchange = next(key for key in router.resources if key.name == "later")
    sample = random.Random(longest).choices(range(1, 3 * longest), k=60)
    for seconds in (1, longest, longest + 1, *sample):
        assert waited(router, exchange, seconds) == (seconds if seconds <= longest else None)
    assert chain.longest_delay(exchange, router) == longest
    assert chain.recognise(router.resources).keys() == {
        k for k, r in router.resources.items() if r.generated_by
    }
    assert chain.retired_parts(router.resources) == set()


@pytest.mark.parametrize(
    ("longest", "flags", "words"),
    [
        ("1500ms", "", "whole seconds"),
        ("60", "", "no unit"),
        ("1m", "internal: true", "internal"),
        ("1m", "auto_delete: true", "vanish"),
        ("1m", "durable: false", "restart"),
    ],
)
def test_what_cannot_work_is_an_error_at_its_line(longest, flags, words):
    [found] = files(longest, flags).diagnostics
    assert (words in found.message, found.line, found.severity) == (True, 4, "error")


def test_a_policy_that_would_deliver_early_is_an_error():
    found = check(files("1h", more="policies: {short: {pattern: '.*', definition: {message-ttl: 60000}}}"))
    assert "policy-harms-generated-queue" in {d.rule for d in found if d.severity == "error"}


def test_a_declared_policy_keeps_its_effect_on_the_exchange():
    more = "policies: {far: {pattern: '^later$', priority: 3, definition: {federation-upstream-set: all}}}"
    router = Router(files("1m", more=more).resources, NEWEST)
    assert router.settings(next(iter(router.resources)).sibling("exchange", "later")) == {
        "federation-upstream-set": "all",
        "alternate-exchange": "later.delay.unroutable",
    }


def test_a_topic_permission_is_not_undone_by_the_gate():
    def write(more=""):
        resources = files("1m", more=f"permissions: {{app: {{publish: [later]}}}}\n{more}").resources
        return next(r["write"] for key, r in resources.items() if key.kind == "permission")

    assert re.search(write(), "later.delay")
    assert not re.search(
        write("topic_permissions: {app: {later: {write: '^good', read: ''}}}"), "later.delay"
    )


def test_route_follows_a_delay(offline):
    offline.write_text(topology("2m"))
    route = ["route", offline.path, "--exchange", "later", "--routing-key", "good", "--delay"]
    found = command(*route, "100s", "--format", "json").json()
    assert found["waits_in"] == ["later.delay.64s", "later.delay.32s", "later.delay.4s"]
    assert found["queues"] == ["mail"]
    assert "has max_delay: 2m" in command(*route, "121s").err


def send(project, delays, key="good.one", login="guest:guest"):
    """Each body holds the earliest time at which it may arrive."""
    with project.broker.channel(project.vhost, login) as channel:
        for number, seconds in enumerate(delays):
            publish_delayed(channel, "later", key, f"{time.time() + seconds} {number}", seconds)


def arrivals(project, count, timeout=40):
    """How late each was, with its delivery."""
    found = []
    with project.broker.channel(project.vhost) as channel:
        for method, _, body in channel.consume("mail", auto_ack=True, inactivity_timeout=timeout):
            assert method, f"only {len(found)} of {count} arrived"
            found.append((time.time() - float(body.split()[0]), method, body))
            if len({body for _, _, body in found}) == count:
                break
    return found


def test_a_plain_client_delays_and_unroutable_messages_block_nothing(each_project):
    project = each_project
    more = f"permissions: {{{project.vhost}: {{publish: [later]}}}}"
    text = topology("5s", more=more).replace(
        "queues:", "  onward: {bindings: [{exchange: later, routing_key: far}]}\nqueues:"
    )
    project.write_text(text, f"users: {{{project.vhost}: {{password: pw}}}}")
    shown = project.run("plan").out
    assert "max_delay" in shown and "later.delay.4s" not in shown
    project.apply()
    for key in ("nowhere", "far"):
        send(project, [1] * 40, key)
    send(project, [1, 2, 3, 4, 5], login=f"{project.vhost}:pw")
    found = arrivals(project, 5)
    assert min(late for late, _, _ in found) >= 0
    assert {(method.exchange, method.routing_key) for _, method, _ in found} == {("later", "good.one")}
    for seconds in (6, 7, 8, 1000):
        with pytest.raises(pika.exceptions.UnroutableError):
            send(project, [seconds])
    with pytest.raises(pika.exceptions.UnroutableError), project.broker.channel(project.vhost) as channel:
        channel.basic_publish("later", "nowhere", b"", mandatory=True)
    exported = project.cli("export --vhost", project.vhost).tree["vhosts"][project.vhost]
    assert exported["exchanges"]["later"] == {"type": "topic", "max_delay": "5s"}
    assert (list(exported["queues"]), exported.get("policies")) == (["mail"], None)
    assert exported["permissions"][project.vhost] == {"publish": ["later"]}
    assert (
        project.run(
            "destroy", "--yes", *allow("loses-messages", "interrupts-publishers", "revokes-access")
        ).code
        == 0
    )
    assert project.definitions() is None


def test_unroutable_catches_what_is_due_and_status_counts_what_waits(project):
    project.write_text(topology("1m", more="unroutable: true")).apply()
    send(project, [1], "nowhere")
    send(project, [40, 60])
    assert [method.routing_key for method, _, _ in project.take("unroutable", 1)] == ["nowhere"]
    eventually(lambda: project.run("status", "--format", "json").json()["delays"][0]["waiting"] == 2)
    assert 'Delayed for "later": 2' in project.run("status").out
    project.write_text(topology("1m", "arguments: {a: 1}", "unroutable: true"))
    assert "delayed messages may wait" in project.refused(*allow("interrupts-publishers"))


@pytest.mark.parametrize("then", ["3s", None])
def test_waiting_messages_outlive_a_lower_limit(project, then):
    project.write_text(topology("15s")).apply()
    send(project, [7, 12, 15])
    send(project, [9] * 40, "nowhere")
    project.write_text(topology(then, more="owns: all"))
    assert "will fail" in project.refused()
    project.apply(*allow("interrupts-publishers"))
    project.apply("--prune")
    with pytest.raises(pika.exceptions.UnroutableError):
        send(project, [4])
    exported = project.cli("export --vhost", project.vhost).tree["vhosts"][project.vhost]
    assert (exported["exchanges"]["later"].get("max_delay"), list(exported["queues"])) == (then, ["mail"])
    assert min(late for late, _, _ in arrivals(project, 3)) >= 0
    project.apply_until_clean()
    left = {"1s", "2s", "due", "unroutable"} if then else ()
    assert project.names("queues") == {"mail", *(f"later.delay.{name}" for name in left)}
    assert then or (project.names("exchanges"), project.names("policies")) == ({"later"}, set())


def test_waiting_messages_outlive_the_chain_that_dropped_for_two(project):
    def both(longest):
        other = "  other: {type: fanout, max_delay: 1s}\nqueues:"
        return topology(longest, "bindings: [{exchange: other, routing_key: '#'}]").replace("queues:", other)

    project.write_text(both("15s")).apply()
    send(project, [12] * 40, "nowhere")
    send(project, [13])
    project.write_text(both(None)).apply(*allow("interrupts-publishers"))
    assert arrivals(project, 1, timeout=25)[0][0] >= 0
    project.apply_until_clean()
    assert not [name for name in project.names("queues") if name.startswith("later.delay")]


def test_audit_knows_a_chain_also_under_a_policy_that_outranks_its_own(project):
    def audited():
        found = project.cli("audit --format json --vhost", project.vhost).json()["findings"]
        return {finding["rule"]: str(finding) for finding in found}

    project.write_text(topology("1m")).apply()
    send(project, [60])
    eventually(lambda: "unused-queue" in audited())
    assert "unused-exchange" not in audited()
    policy = {"pattern": ".*", "definition": {"message-ttl": 20_000}}
    project.broker.put("policies", project.vhost, "short", body=policy)
    found = audited()
    assert "later.delay.32s" in found["policy-harms-generated-queue"]
    assert "unused-exchange" not in found


def test_migrate_carries_the_rest_of_a_delay(project, tmp_path):
    project.write_text(topology("1h")).apply()
    (tmp_path / "new").mkdir()
    new = Project(tmp_path / "new", project.broker, f"{project.vhost}-new").write_text(topology("1h"))
    new.apply()
    send(project, [17, 18])
    with project.broker.channel(project.vhost) as channel:
        due = time.time() + 20  # as if most of its step were over
        headers = {**delay_headers(2048), "rabbit-setup-delay-due": int(due * 1000) + 1}
        channel.basic_publish("later.delay", "good", f"{due} 2", pika.BasicProperties(headers=headers))
    result = new.run("migrate", "--from", project.url, "--from-vhost", project.vhost, "--yes")
    assert result.code == 0, result.text
    found = arrivals(new, 3)
    assert min(late for late, _, _ in found) >= 0
    assert {method.exchange for _, method, _ in found} == {"later"}


def test_a_killed_broker_loses_no_delayed_message(own_broker, tmp_path, vhost):
    project = Project(tmp_path, own_broker, vhost).write_text(topology("15s"))
    project.apply()
    time.sleep(2)  # a quorum queue that is killed in its first moments never comes back
    with own_broker.prompt_forwarder():
        send(project, [1, 2, 3, 5, 7, 11] * 50)
        own_broker.kill()
        own_broker.start()
        assert min(late for late, _, _ in arrivals(project, 300)) >= 0


def sharing(later, other):
    """Two exchanges with one dead end."""
    more = f"max_delay: {other}, " if other else ""
    exchanges = f"  other: {{type: topic, {more}alternate_exchange: rest}}\n  rest: {{type: direct}}\nqueues:"
    return topology(later, "alternate_exchange: rest").replace("queues:", exchanges)


def test_waiting_messages_outlive_a_move_of_the_limit_to_another_exchange(project):
    project.write_text(sharing("15s", None)).apply()
    send(project, [10] * 40, "nowhere")
    send(project, [11])
    project.write_text(sharing(None, "1s")).apply(*allow("interrupts-publishers"))
    exported = project.cli("export --vhost", project.vhost).tree["vhosts"][project.vhost]
    assert (exported["exchanges"]["other"]["max_delay"], list(exported["queues"])) == ("1s", ["mail"])
    assert arrivals(project, 1, timeout=20)[0][0] >= 0
    project.apply_until_clean()
    assert not [name for name in project.names("queues") if name.startswith("later.delay")]


def test_an_export_folds_a_chain_whose_exchange_is_no_longer_a_dead_end(project):
    fanout = {"later": {"type": "fanout", "max_delay": "1s"}}
    project.write(exchanges=fanout).apply()
    project.write(exchanges=fanout, queues={"mail": {"bindings": [{"exchange": "later"}]}}).apply()
    assert project.cli("export --vhost", project.vhost).tree["vhosts"][project.vhost]["exchanges"] == fanout


def test_an_empty_chain_stays_while_it_drops_for_one_that_is_not(project):
    project.write_text(sharing("1s", "1h")).apply()
    with project.broker.channel(project.vhost) as channel:
        publish_delayed(channel, "other", "nowhere", b"", 3000)
    project.write_text(sharing(None, None)).apply(*allow("interrupts-publishers"))
    project.apply()
    assert len(project.names("policies")) == 1
    assert "later.delay.unroutable" in project.names("exchanges")
    with project.broker.channel(project.vhost) as channel:
        channel.queue_purge("other.delay.2048s")
    project.apply_until_clean()
    assert (project.names("queues"), project.names("policies")) == ({"mail"}, set())
