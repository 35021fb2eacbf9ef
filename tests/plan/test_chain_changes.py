"""Plans that change what is around a delay chain."""

from dataclasses import replace

import pytest

from rabbit_setup._model.version import NEWEST
from rabbit_setup._plan.output.text import plan_lines
from rabbit_setup._plan.planner import changeset_of
from rabbit_setup._plan.transition import resources_after
from rabbit_setup._routing.messages import RoutedMessage
from rabbit_setup._routing.router import Router
from tests.support.plans import broker_like, files, live_plan

DELAYS = {"max_delay": "3s"}
TO_REST = {"alternate_exchange": "rest"}


def bound_to(*names):
    return {"bindings": [{"exchange": name, "routing_key": "#"} for name in names]}


def lines_of(snapshot, new):
    changeset = changeset_of([live_plan(snapshot, new)], several_connections=False)
    return [line.text.strip() for line in plan_lines(changeset)]


def test_a_new_binding_leaves_max_delay_as_it_is():
    old, new = (files({"exchanges": {"a": DELAYS, "b": DELAYS | more}}) for more in ({}, bound_to("a")))
    lines = [line for line in lines_of(broker_like(old), new) if line[2:].startswith("max_delay")]
    assert lines == ["~ max_delay: 3s  # adds 1 binding"] * 2


@pytest.mark.parametrize(
    ("sections", "line"),
    [
        ({"exchanges": {"a": DELAYS}}, "max_delay: 3s"),
        ({"queues": {"q": {"retry": ["1s"]}}}, "retry: [1s]"),
        ({"unroutable": True}, "unroutable: true"),
    ],
)
def test_a_shorthand_that_is_only_repaired_is_not_new(sections, line):
    whole = broker_like(files(sections))
    lost = max(key for key in whole.resources if key.kind == "binding")
    damaged = replace(whole, resources={key: r for key, r in whole.resources.items() if key != lost})
    assert lines_of(damaged, files(sections))[2] == f"~ {line}  # adds 1 binding"


def is_dropped(resources, name):
    """Whether a due message that matches no queue's binding still leaves its chain."""
    exchange = next(key for key in resources if (key.kind, key.name) == ("exchange", name))
    due = RoutedMessage(exchange, "nowhere", {"x-last-death-queue": f"{name}.delay.due"})
    return [queue.name for queue in Router(resources, NEWEST).trace(due).queues] == [
        f"{name}.delay.unroutable"
    ]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"m": DELAYS | TO_REST, "z": TO_REST}, {"m": TO_REST, "z": DELAYS | TO_REST}),
        ({"m": DELAYS | TO_REST}, {"m": DELAYS | TO_REST, "a": DELAYS | TO_REST}),
        ({"m": DELAYS | TO_REST}, {"z": DELAYS | TO_REST}),
        ({"m": DELAYS | TO_REST, "a": DELAYS | TO_REST}, {"m": TO_REST, "a": DELAYS}),
        ({"m": DELAYS, "z": bound_to("m")}, {"m": {}, "z": DELAYS | bound_to("m")}),
        ({"m": DELAYS, "z": {}}, {"m": {}, "z": bound_to("m")}),
    ],
    ids=["moved", "joined", "left unpruned", "left alone at the end", "moved onward", "bound onward"],
)
def test_due_messages_have_a_way_out_after_each_step(old, new):
    old, new = (
        files({"exchanges": {name: {"type": "topic", **body} for name, body in {**side, "rest": {}}.items()}})
        for side in (old, new)
    )
    snapshot = broker_like(old)
    steps = live_plan(snapshot, new, prune=False).steps
    for done in range(len(steps) + 1):
        assert is_dropped(resources_after(snapshot.resources, steps[:done]), "m"), steps[done - 1].key
    after = replace(snapshot, resources=resources_after(snapshot.resources, steps))
    assert live_plan(after, new, prune=False).steps == []
