"""A broker as a provider runs one: locked operator policies, objects of its own, and an access proxy."""

import pytest
import yaml

from tests.support.brokers import eventually
from tests.support.project import Project, allow, command
from tests.support.proxy import Proxy

OPERATOR_POLICY = "default_operator_policy_AWS_managed"
CATCH_ALL = "AWS-DEFAULT-POLICY-SINGLE-INSTANCE"
CONFIG = f"""
management.restrictions.operator_policy_changes.disabled = true
default_policies.operator.{OPERATOR_POLICY}.vhost_pattern = .*
default_policies.operator.{OPERATOR_POLICY}.queue_pattern = ^capped
default_policies.operator.{OPERATOR_POLICY}.max_length = 1000
default_policies.operator.expiry.vhost_pattern = -expiring$
default_policies.operator.expiry.message_ttl = 60s
"""
PASS = "pass-7c1e9"
FULL_ACCESS = dict.fromkeys(("configure", "write", "read"), ".*")


@pytest.fixture
def broker(start_broker):
    return start_broker("hosted", config=CONFIG)


def provide(project):
    broker, vhost = project.broker, project.vhost
    broker.put("vhosts", vhost)
    broker.put("policies", vhost, CATCH_ALL, body={"pattern": ".*", "definition": {"max-length": 500_000}})
    broker.put("users", f"{vhost}-watcher", body={"password": "theirs", "tags": "monitoring,protected"})
    broker.put("permissions", vhost, f"{vhost}-watcher", body=FULL_ACCESS)
    return project


@pytest.fixture
def proxy(broker):
    def demand_the_header(request):
        return request.headers.get("X-Access") != PASS and request.answer(403, b"<html>Sign in</html>")

    with Proxy(broker.node.http_port, demand_the_header) as proxy:
        yield proxy


@pytest.fixture
def hosted(tmp_path, broker, unique, proxy, monkeypatch):
    """Not through the fixture `vhost`, which would try to delete the protected user."""
    monkeypatch.setenv("RABBIT_SETUP_HTTP_HEADERS", f"X-Access: {PASS}\n")
    project = provide(Project(tmp_path, broker, unique))
    project.url = proxy.url
    yield project
    broker.delete("vhosts", unique)


def test_export_and_prune_leave_what_is_the_providers(hosted):
    broker, vhost, watcher = hosted.broker, hosted.vhost, f"{hosted.vhost}-watcher"
    hosted.write(queues={"kept": {}, "old": {}}).apply()
    broker.put("users", f"{vhost}-old", body={"password": "x", "tags": ""})

    exported = command("export", "--url", hosted.url, "--vhost", vhost)
    assert yaml.safe_load(exported.out)["vhosts"][vhost]["queues"].keys() == {"kept", "old"}
    assert not any(name in exported.out for name in (CATCH_ALL, OPERATOR_POLICY, watcher))

    hosted.write({"owns": {"users": [f"{vhost}-*"]}}, owns="all", queues={"kept": {}})
    hosted.apply("--prune", *allow("revokes-access"))
    assert (hosted.names("queues"), broker.get("users", f"{vhost}-old")) == ({"kept"}, None)
    assert (hosted.names("policies"), hosted.names("operator-policies")) == ({CATCH_ALL}, {OPERATOR_POLICY})
    assert broker.get("permissions", vhost, watcher)["read"] == ".*"

    destroyed = hosted.write({"users": {watcher: {}}}, queues={"kept": {}}).run("destroy", "--yes")
    assert (destroyed.code, "it is protected" in destroyed.text) == (0, True)
    assert broker.get("vhosts", vhost) is None


def test_what_is_locked_is_refused_before_any_write(hosted, proxy):
    policy = {"pattern": "^q", "apply_to": "queues", "definition": {"max-length": 5}}
    for name in ("mine", OPERATOR_POLICY):
        hosted.write(queues={"q": {}}, operator_policies={name: policy})
        assert "locks operator policies" in hosted.refused()
    hosted.write({"users": {f"{hosted.vhost}-watcher": {"tags": ["management"]}}}, queues={"q": {}})
    assert "has the tag protected" in hosted.refused()
    assert proxy.writes == []


def test_a_queue_is_replaced_under_the_providers_policies(hosted):
    hosted.write(queues={"q": {"type": "classic"}}).apply()
    hosted.publish("", "q", [b"kept"])
    hosted.write(queues={"q": {"type": "quorum"}}).apply(*allow("moves-messages"))
    assert (hosted.queue("q")["type"], hosted.bodies("q")) == ("quorum", [b"kept"])
    assert hosted.names("policies") == {CATCH_ALL}


def test_a_replacement_that_needs_an_operator_policy_is_refused(hosted, proxy):
    hosted.vhost += "-expiring"
    hosted.write(queues={"q": {"type": "classic"}}).apply()
    proxy.requests.clear()
    refusal = hosted.write(queues={"q": {"type": "quorum"}}).refused(*allow("moves-messages"))
    assert ('operator policy "expiry"' in refusal, proxy.writes) == (True, [])


def test_unroutable_catches_beside_a_catch_all_or_says_that_it_does_not(hosted):
    sections = {"unroutable": True, "exchanges": {"events": {"type": "topic"}}}
    hosted.write(**sections).apply()
    hosted.publish("events", "nobody", [b"caught"])
    assert hosted.bodies("unroutable") == [b"caught"]
    exported = command("export", "--url", hosted.url, "--vhost", hosted.vhost)
    assert yaml.safe_load(exported.out)["vhosts"][hosted.vhost]["unroutable"] is True
    eventually(lambda: hosted.run("check").code == 0, interval=2)

    federating = {"pattern": ".*", "priority": 5, "definition": {"federation-upstream-set": "all"}}
    hosted.broker.put("policies", hosted.vhost, "theirs", body=federating)
    checked = hosted.run("check")
    assert (checked.code, 'the policy "theirs" outranks' in checked.out) == (1, True)
    assert "unroutable-not-caught" in [found["rule"] for found in hosted.plan()["diagnostics"]]

    hosted.write(**sections, policies={"theirs": federating}).apply()
    hosted.publish("events", "nobody", [b"caught again"])
    assert hosted.bodies("unroutable") == [b"caught again"]


def test_headers_come_from_the_files_or_a_flag_and_are_never_shown(hosted, monkeypatch, tmp_path):
    monkeypatch.delenv("RABBIT_SETUP_HTTP_HEADERS")
    connection = {"url": hosted.url.replace("guest:guest@", ""), "headers": {"X-Access": "${ACCESS}"}}
    hosted.write({"connections": {"default": connection}}, queues={"q": {}})
    assert "--http-header" in hosted.refused()  # --url takes none of the files' secrets elsewhere
    assert "needs ACCESS" in command("plan", hosted.path).err
    flagged = command("plan", hosted.path, "--verbose", "--http-header", f"x-access: {PASS}")

    monkeypatch.setenv("ACCESS", PASS)
    saved = tmp_path / "plan.json"
    planned = command("plan", hosted.path, "--verbose", "--out", saved)
    applied = command("apply", "--plan", saved, "--yes", "--verbose")

    assert (flagged.code, planned.code, applied.code, hosted.names("queues")) == (0, 0, 0, {"q"})
    assert PASS not in flagged.text + planned.text + applied.text + saved.read_text()
    connection["headers"]["X-Access"] = PASS
    hosted.write({"connections": {"default": connection}})
    assert "holds no secrets" in command("plan", hosted.path, "--out", saved).err


def test_migrate_reads_an_old_broker_behind_a_proxy(hosted, monkeypatch):
    old, old_url = hosted.vhost, hosted.url
    hosted.write(queues={"q": {"type": "classic"}}).apply()
    hosted.publish("", "q", [b"moved"])
    hosted.vhost, hosted.url = f"{old}-new", hosted.broker.url
    hosted.write(queues={"q": {"type": "classic"}}).apply()
    flags = ("--from", old_url, "--from-vhost", old, "--yes")
    assert "HTTP 403" in hosted.run("migrate", *flags).err  # the new side's headers are not sent there

    monkeypatch.setenv("RABBIT_SETUP_FROM_HTTP_HEADERS", f"X-Access: {PASS}")
    assert (hosted.run("migrate", *flags).code, hosted.bodies("q")) == (0, [b"moved"])
    monkeypatch.setenv("RABBIT_SETUP_FROM_TOKEN_COMMAND", "exit 7")
    assert hosted.run("migrate", *flags).code == 0  # the password in --from beats the environment
    no_login = ("--from", f"http://{old_url.rpartition('@')[2]}", *flags[2:])
    assert "token command failed with exit code 7" in hosted.run("migrate", *no_login).err


def test_with_no_statistics_a_classic_queue_is_replaced_and_a_quorum_queue_refused(
    own_broker, tmp_path, unique
):
    project = Project(tmp_path, own_broker, unique)
    project.write(queues={"q": {"type": "classic"}}).apply()
    project.publish("", "q", [b"kept"])
    flags = ("--amqp-url", own_broker.amqp_url(unique), *allow("moves-messages"))
    switch = "application:set_env(rabbitmq_management_agent, disable_metrics_collector, {})."
    own_broker.ctl("eval", switch.format("true"))
    try:
        project.write(queues={"q": {"type": "quorum"}}).apply(*flags)
        refusal = project.write(queues={"q": {"type": "classic"}}).refused(*flags)
        assert ("no-statistics" in refusal, project.bodies("q")) == (True, [b"kept"])
    finally:
        own_broker.ctl("eval", switch.format("false"))
        own_broker.delete("vhosts", unique)
