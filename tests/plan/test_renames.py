"""What `renamed_from` plans."""

import json

import pytest

from rabbit_setup._lint import check
from rabbit_setup._plan.against import plan_against
from rabbit_setup._plan.renames import obstacles
from tests.support.plans import EMPTY, broker_like, files, hazards_of, holding, live_plan
from tests.support.project import command


def bound(*keys, **body):
    return {"bindings": [{"exchange": "amq.topic", "routing_key": list(keys)}], **body}


OLD = {"queues": {"old": bound("a", "b", retry=["1s"])}}


def renamed(*keys, **body):
    return {"queues": {"new": bound(*keys, renamed_from="old", **body)}}


def written(steps):
    return sorted((step.action, step.key.name) for step in steps if not step.part_of)


@pytest.mark.parametrize("prune", [False, True])
def test_it_is_one_rename_and_only_prune_drops_a_binding(prune):
    old, new = files(OLD), files(renamed("a", retry=["5s"]))
    expected = [("create", "amq.topic~queue~new~a"), ("delete", "amq.topic~queue~old~b"), ("rename", "new")]

    steps = live_plan(broker_like(old), new, holding(5), prune=prune).steps

    assert written(steps) == (expected if prune else expected[::2])
    assert "moves-messages queue new" in hazards_of(steps)
    assert written(plan_against(old, new).steps) == expected
    assert not any(step.action == "delete" and step.key.kind != "binding" for step in steps)


@pytest.mark.parametrize(
    ("arguments", "counts", "loses"),
    [
        ({"x-message-ttl": 9}, holding(5), True),
        ({"x-message-ttl": 9}, EMPTY, False),
        ({"x-max-length": 1}, holding(5), False),
    ],
)
def test_a_new_ttl_is_a_hazard(arguments, counts, loses):
    plan = live_plan(broker_like(files(OLD)), files(renamed("a", "b", arguments=arguments)), counts)

    assert ("loses-messages queue new" in hazards_of(plan.steps)) == loses


@pytest.mark.parametrize(
    ("arguments", "counts", "is_at_risk"),
    [
        ({"x-delivery-limit": 2}, holding(5), True),
        ({"x-delivery-limit": 2}, EMPTY, False),
        ({"x-delivery-limit": 10}, holding(5), False),
        ({"x-delivery-limit": 2, "x-dead-letter-exchange": "amq.fanout"}, holding(5), False),
    ],
)
def test_a_delivery_limit_that_a_kill_could_use_up_is_told(arguments, counts, is_at_risk):
    queue = {"type": "quorum", "arguments": arguments}
    broker = broker_like(files({"queues": {"old": queue}}))

    rename = live_plan(broker, files({"queues": {"new": {**queue, "renamed_from": "old"}}}), counts)
    (move,) = live_plan(broker, files({"queues": {"old": {"type": "classic"}}}), counts).steps

    assert ("loses-messages queue new" in hazards_of(rename.steps)) == is_at_risk
    assert ("loses-messages queue old" in hazards_of([move])) == is_at_risk


def test_once_the_old_queue_is_gone_the_key_does_nothing():
    access = {"permissions": {"u": {"consume": ["new"]}}}
    without_key = files({"queues": {"new": bound("a")}, **access})

    assert live_plan(broker_like(without_key), files(renamed("a") | access)).steps == []


@pytest.mark.parametrize(
    ("before", "counts", "why"),
    [
        ({"old": {"type": "stream"}}, EMPTY, "cannot be taken out"),
        ({"old": {}}, holding(1, no_amqp="closed"), "no AMQP access"),
        ({"old": {}, "new": {"auto_delete": True}}, EMPTY, "is to be replaced"),
    ],
)
def test_what_cannot_be_renamed_is_an_error(before, counts, why):
    plan = live_plan(broker_like(files({"queues": before})), files(renamed("a")), counts)
    (error,) = obstacles(plan.transition, plan.steps)

    assert why in error.message


@pytest.mark.parametrize(
    ("sources", "fault"),
    [
        ({"a": None, "b": "a"}, "is still declared"),
        ({"b": "a", "c": "a"}, 'is also renamed to "b"'),
        ({"a": "b", "b": "a"}, "cycle"),
        ({"a": "a"}, "cycle"),
        ({"a": "", "b": "x" * 256}, "No queue can have"),
    ],
)
def test_lint_refuses_a_rename_that_cannot_be(sources, fault):
    topology = files({"queues": {name: {"renamed_from": old} for name, old in sources.items()}})

    errors = [found for found in check(topology) if found.severity == "error"]

    assert {(found.rule, fault in found.message, found.line > 1) for found in errors} == {
        ("invalid-rename", True, True)
    }


def test_every_format_names_both_queues(tmp_path):
    for name, sections in (("old", OLD), ("new", renamed("a", "b", retry=["1s"]))):
        (tmp_path / f"{name}.yml").write_text(json.dumps({"vhosts": {"v": sections}}))

    def plan(*flags):
        return command("plan", tmp_path / "new.yml", "--against", tmp_path / "old.yml", *flags)

    [change] = (c for c in plan("--format", "json").json()["changes"] if c["action"] == "rename")

    assert (change["address"], change["renamed_from"]) == ("queue/v/new", "queue/v/old")
    assert '-> queue "new", from "old"' in plan().out
    assert "1 to rename" in plan("--format", "markdown").out
