"""Shorthands come back only where they expand to exactly the objects."""

from dataclasses import replace

import pytest
import yaml

from rabbit_setup._convert.export_writer import write_down
from rabbit_setup._convert.inventory import Inventory
from rabbit_setup._files.topology import load_sources
from rabbit_setup._kinds.binding import make_binding
from rabbit_setup._model.resource import Key
from rabbit_setup._model.topology import Source

LADDER = {"queues": {"q": {"type": "quorum", "retry": ["1s", "90s"]}}}
LIMIT = {"pattern": "^q$", "definition": {"max-length": 5}}


def resources_of(text):
    declared = load_sources({"f": Source(text.encode())})
    assert declared.diagnostics == ()
    return dict(declared.resources)


def expanded(vhost):
    return resources_of(yaml.safe_dump({"vhosts": {"v": vhost}}))


def written(resources):
    written = write_down(Inventory(dict(resources)), with_secrets=False, keeps_faults=False)
    assert written.notes == []
    assert resources_of(written.text()) == resources
    return yaml.safe_load(written.text())["vhosts"]["v"]


def key(kind, name):
    return Key("default", kind, "v", name)


def edited(resources, at, **attributes):
    return resources | {at: replace(resources[at], attributes={**resources[at].attributes, **attributes})}


@pytest.mark.parametrize(
    "vhost",
    [
        LADDER,
        {"queues": {"q": {"type": "classic", "error_queue": True}}},
        {"queues": {"q": {"type": "quorum", "retry": ["200ms"] * 20, "dead_letter_via": "policy"}}},
        {
            "queues": {
                "q": {"type": "classic", "retry": ["2h"], "arguments": {"x-overflow": "reject-publish"}}
            }
        },
        *(
            {
                "queues": {
                    "q": {
                        "type": "quorum",
                        "retry": ["1s"],
                        "arguments": {"x-max-length": 5, "x-overflow": how},
                    }
                }
            }
            for how in ("reject-publish", "drop-head")
        ),
        {
            "queues": {
                "q": {"type": "quorum", "retry": ["1s"], "arguments": {"x-overflow": "reject-publish"}}
            },
            "policies": {"p": LIMIT},
        },
        {
            "queues": {"q": {"type": "quorum", "error_queue": True, "dead_letter_via": "policy"}},
            "policies": {"p": {"pattern": "^q$", "priority": 3, "definition": {"message-ttl": "1m"}}},
            "unroutable": True,
        },
        {"unroutable": {"except": ["a.*", "b?(c|d)"]}, "policies": {"p": LIMIT}},
        {
            "exchanges": {"a|b": {"type": "topic"}},
            "queues": {**LADDER["queues"], "(plain)": {}},
            "permissions": {"u": {"consume": ["(plain)", "q"], "publish": ["", "amq.topic", "a|b"]}},
        },
        {"queues": {**LADDER["queues"], "audit": {"bindings": [{"exchange": "q.error"}]}}},
    ],
)
def test_a_file_comes_back_as_it_was_written(vhost):
    assert written(expanded(vhost)) == vhost


@pytest.mark.parametrize("part", [k for k in expanded(LADDER) if k.kind == "binding"], ids=lambda k: k.name)
def test_a_ladder_that_lacks_a_binding_is_written_out(part):
    resources = expanded(LADDER)
    del resources[part]
    assert "retry" not in written(resources)["queues"]["q"]


@pytest.mark.parametrize(
    ("at", "attributes"),
    [
        (key("queue", "q"), {"arguments": {"x-dead-letter-exchange": "q.dead"}}),
        (key("queue", "q"), {"type": "classic"}),
        (key("queue", "q.error"), {"type": "classic"}),
        (key("exchange", "q.retry.2"), {"internal": True}),
    ],
)
def test_a_ladder_that_was_changed_is_written_out(at, attributes):
    assert "retry" not in written(edited(expanded(LADDER), at, **attributes))["queues"]["q"]


def test_a_binding_to_the_error_queue_is_not_lost():
    binding = make_binding("amq.topic", key("queue", "q.error"), "poison")
    queues = written(expanded(LADDER) | {binding.key: binding})["queues"]
    assert {"exchange": "amq.topic", "routing_key": "poison"} in queues["q.error"]["bindings"]


def test_a_permission_follows_its_ladder_and_other_ladders_stay():
    vhost = {
        "queues": {**LADDER["queues"], "r": LADDER["queues"]["q"]},
        "permissions": {"u": {"consume": ["q"]}},
    }
    result = written(edited(expanded(vhost), key("queue", "q"), type="classic"))
    assert result["permissions"]["u"] == {"consume": ["q"], "publish": ["q.resend"]}
    assert result["queues"]["r"]["retry"] == ["1s", "90s"]


def test_unroutable_is_written_out_if_it_would_change_a_policy():
    resources = expanded({"unroutable": True}) | expanded({"policies": {"p": LIMIT}})
    assert "unroutable" not in written(resources)


@pytest.mark.parametrize("read", ["^q.$", "^(r|q)$", "^missing$", "q", "^(q|r)$\n"])
def test_patterns_of_a_persons_own_stay_patterns(read):
    permission = {"configure": "^$", "write": "^$", "read": read}
    vhost = {"queues": {"q": {}, "r": {}}, "permissions": {"u": permission}}
    assert written(expanded(vhost))["permissions"]["u"] == permission
