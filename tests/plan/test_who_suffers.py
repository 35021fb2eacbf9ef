"""Hazards that depend on who uses a queue or a login, and approvals that serve one change."""

import re
import textwrap

import pika
import pytest

from rabbit_setup import Publisher
from tests.support.commands import ROOT
from tests.support.plans import EMPTY, UNKNOWN, broker_like, files, holding, live_plan
from tests.support.project import allow, command


def subscribers(key, through):
    relay = {"relay": {"type": "fanout", "bindings": [{"exchange": "x", "routing_key": key}]}}
    paid = {"exchange": through, "routing_key": key if through == "x" else ""}
    return {
        "exchanges": {"x": {"type": "topic"}, **(relay if through == "relay" else {})},
        "queues": {
            "all": {"bindings": [{"exchange": "x", "routing_key": "#"}]},
            "paid": {"bindings": [paid]},
        },
    }


@pytest.mark.parametrize("through", ["x", "relay"])
@pytest.mark.parametrize(
    ("key", "counts", "reason"),
    [
        ("order.payed", holding(0, 1), '"paid" has consumers, and no longer gets the key "order.paid"'),
        ("order.payed", UNKNOWN, '"paid" may have consumers, and no longer gets the key "order.paid"'),
        ("order.payed", EMPTY, None),
        ("order.*", holding(0, 1), None),
    ],
)
def test_a_catch_all_does_not_hide_a_lost_key(through, key, counts, reason):
    old, new = (files(subscribers(each, through)) for each in ("order.paid", key))

    steps = live_plan(broker_like(old), new, counts).steps

    assert [hazard.reason for step in steps for hazard in step.hazards] == [reason] * bool(reason)


def test_a_real_consumer_keeps_its_key(project):
    project.write(**subscribers("order.paid", "x"), owns="all").apply()
    project.write(**subscribers("order.payed", "x"), owns="all")

    with project.broker.channel(project.vhost) as channel:
        channel.basic_consume("paid", print)
        assert '"paid" has consumers' in project.refused("--prune")


def test_a_reviewed_approval_serves_its_change_and_no_later_one(project, tmp_path):
    approvals, old, saved = tmp_path / "allow.txt", tmp_path / "old.yml", tmp_path / "plan.json"
    project.write(queues={"q": {}}).apply()
    old.write_text(project.path.read_text())
    project.write(queues={"q": {"arguments": {"x-max-priority": 3}}})
    review = command("plan", project.path, "--against", old, "--format", "markdown").out
    approvals.write_text(re.search("moves-messages=.*", review)[0])

    project.run("plan", "--out", saved)
    result = command("apply", "--plan", saved, "--url", project.url, "--yes", "--allow-file", approvals)
    assert result.code == 0, result.text

    project.write(queues={"q": {"arguments": {"x-max-priority": 4}}})
    approvals.write_text(approvals.read_text() + "\nmoves-messages\n")
    refusal = project.refused("--allow-file", approvals)
    approvals.write_text(refusal.partition("This one needs:")[2])
    project.apply("--allow-file", approvals)
    assert project.queue("q")["arguments"]["x-max-priority"] == 4


def test_a_new_password_is_a_hazard_while_its_user_is_connected(project, tmp_path, monkeypatch):
    user, approvals = project.vhost, tmp_path / "allow.txt"
    project.write({"users": {user: {"password": "${APP_PASSWORD}"}}}, permissions={user: {"read": ".*"}})
    for password in ("first-one", "second-one"):
        monkeypatch.setenv("APP_PASSWORD", password)
        project.apply()

    with pika.BlockingConnection(pika.URLParameters(project.broker.amqp_url(user, f"{user}:second-one"))):
        monkeypatch.setenv("APP_PASSWORD", "third-one")
        refusal = project.refused("--allow-file", approvals)
        assert f'with the old one: user "{user}" at 127.0.0.1:' in refusal
        approvals.write_text(refusal.partition("This one needs:")[2])
        project.apply("--allow-file", approvals)
        monkeypatch.setenv("APP_PASSWORD", "fourth-one")
        assert "revokes-access" in project.refused("--allow-file", approvals)
        project.apply(*allow("revokes-access"))

    monkeypatch.delenv("APP_PASSWORD")
    assert "No changes, with 1 secret not compared." in project.run("plan").out


def test_the_runbook_rotates_a_password_with_no_outage(project, monkeypatch):
    recipe = (ROOT / "docs/guides/runbook.md").read_text().partition("## Rotate a password")[2]
    both = textwrap.dedent(recipe.partition("```yml\n")[2].partition("```")[0])
    both = both.replace("post:", f"{project.vhost}:").replace("mailer", project.vhost)
    last_step = re.search("rabbit-setup apply (.*)", recipe)[1].split()

    def write(without="nobody"):
        project.path.write_text(re.sub(f".*{project.vhost}-{without}:.*\n", "", both))

    def client(login):
        return Publisher(project.broker.amqp_url(project.vhost, f"{project.vhost}-{login}:secret-{login}"))

    for login in "ab":
        monkeypatch.setenv(f"MAILER_{login.upper()}_PASSWORD", f"secret-{login}")
    write(without="b")
    project.apply()
    with client("a") as old, client("b") as new:
        old.publish("", "letters", b"1")
        write()
        project.apply()
        old.publish("", "letters", b"2")
        with client("a") as reconnected:
            reconnected.publish("", "letters", b"3")
        new.publish("", "letters", b"4")
        old.close()
        write(without="a")
        result = project.run("apply", *last_step)
        assert result.code == 0, result.text
        new.publish("", "letters", b"5")

    assert project.bodies("letters") == [b"1", b"2", b"3", b"4", b"5"]
    assert project.broker.get("users", f"{project.vhost}-a") is None
