"""Each kind on a real broker: create, plan, export, update, delete."""

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.support.project import Project, allow, command

EVERY_HAZARD = allow(
    "moves-messages", "loses-messages", "drops-consumers", "interrupts-publishers", "revokes-access"
)


@pytest.fixture(params=["4.2", "3.13", "3.10"])
def any_broker(request, start_broker):
    return start_broker("shared", request.param)


def cases(v):
    """By kind: the vhost's sections for a value, where the broker shows the object, and the value in it."""
    user = {"users": {f"{v}-u": {}}}
    upstream = {"uri": "amqp://"}
    return {
        "vhost": (
            lambda n: {"description": f"d{n}", "tags": ["a", f"t{n}"]},
            ["vhosts", v],
            lambda r: r["description"][1:],
        ),
        "vhost limit": (
            lambda n: {"limits": {"max-queues": n}},
            ["vhost-limits", v],
            lambda r: r[0]["value"]["max-queues"],
        ),
        "user": (
            lambda n: {"root": {"users": {f"{v}-u": {"tags": [f"t{n}"]}}}, "permissions": {f"{v}-u": {}}},
            ["users", f"{v}-u"],
            lambda r: r["tags"][0][1:],
        ),
        "user limit": (
            lambda n: {
                "root": {"users": {f"{v}-u": {"limits": {"max-channels": n}}}},
                "permissions": {f"{v}-u": {}},
            },
            ["users", f"{v}-u"],
            lambda r: r["limits"]["max-channels"],
        ),
        "permission": (
            lambda n: {"root": user, "permissions": {f"{v}-u": {"read": f"^{n}"}}},
            ["permissions", v, f"{v}-u"],
            lambda r: r["read"][1:],
        ),
        "topic permission": (
            lambda n: {
                "root": user,
                "permissions": {f"{v}-u": {}},
                "topic_permissions": {f"{v}-u": {"amq.topic": {"write": f"^{n}", "read": ".*"}}},
            },
            ["topic-permissions", v, f"{v}-u"],
            lambda r: r[0]["write"][1:],
        ),
        "policy": (
            lambda n: {
                "policies": {"p": {"pattern": "^a", "apply_to": "queues", "definition": {"max-length": n}}}
            },
            ["policies", v, "p"],
            lambda r: r["apply-to"] == "queues" and r["definition"]["max-length"],
        ),
        "operator policy": (
            lambda n: {
                "operator_policies": {"p": {"pattern": "^a", "priority": n, "definition": {"expires": "1h"}}}
            },
            ["operator-policies", v],  # 3.13 answers 500 for a single one in a vhost that is gone
            lambda r: r[0]["definition"]["expires"] == 3_600_000 and r[0]["priority"],
        ),
        "upstream": (
            lambda n: {"parameters": {"federation-upstream": {"up": {**upstream, "max-hops": n}}}},
            ["parameters", "federation-upstream", v, "up"],
            lambda r: r["value"]["max-hops"],
        ),
        "upstream set": (
            lambda n: {
                "parameters": {
                    "federation-upstream": {f"up{n}": upstream},
                    "federation-upstream-set": {"set": [{"upstream": f"up{n}"}]},
                }
            },
            ["parameters", "federation-upstream-set", v, "set"],
            lambda r: r["value"][0]["upstream"][2:],
        ),
        "shovel": (
            lambda n: {
                "queues": {"a": {}, "b": {}},
                "parameters": {
                    "shovel": {
                        "s": {
                            **dict.fromkeys(("src-uri", "dest-uri"), f"amqp:///{v}"),
                            "src-queue": "a",
                            "dest-queue": "b",
                            "reconnect-delay": n,
                        }
                    }
                },
            },
            ["parameters", "shovel", v, "s"],
            lambda r: r["value"]["reconnect-delay"],
        ),
        "exchange": (
            lambda n: {"exchanges": {"x": {"type": "topic", "internal": True, "arguments": {"n": n}}}},
            ["exchanges", v, "x"],
            lambda r: r["durable"] and r["internal"] and r["arguments"]["n"],
        ),
        **{
            f"{queue_type} queue": (
                lambda n, t=queue_type: {
                    "queues": {"q": {"type": t, "arguments": {"x-max-length-bytes": 10**n}}}
                },
                ["queues", v, "q"],
                lambda r, t=queue_type: r["type"] == t and len(str(r["arguments"]["x-max-length-bytes"])) - 1,
            )
            for queue_type in ("classic", "quorum", "stream")
        },
        "queue binding": (
            lambda n: {"queues": {"q": {"bindings": [{"exchange": "amq.headers", "arguments": {"n": n}}]}}},
            ["bindings", v, "e", "amq.headers", "q", "q"],
            lambda r: len(r) == 1 and r[0]["arguments"]["n"],
        ),
        "exchange binding": (
            lambda n: {"exchanges": {"x": {"bindings": [{"exchange": "amq.topic", "routing_key": n}]}}},
            ["bindings", v, "e", "amq.topic", "e", "x"],
            lambda r: len(r) == 1 and r[0]["routing_key"],
        ),
    }


@pytest.mark.parametrize("kind", cases("v"))
def test_round_trip(kind, any_broker, vhost, tmp_path):
    project = Project(tmp_path, any_broker, vhost)
    sections, place, value_in = cases(vhost)[kind]

    project.write(**sections(7)).apply()
    assert str(value_in(any_broker.get(*place))) == "7"

    exported = tmp_path / "exported.yml"
    exported.write_text(command("export", "--url", project.url, "--vhost", vhost).out)
    plan = command("plan", exported, "--url", project.url, "--format", "json").json()
    assert (plan["changes"], plan["unmanaged"]) == ([], [])

    project.write(owns="all", **sections(8)).apply("--prune", *EVERY_HAZARD)
    assert str(value_in(any_broker.get(*place))) == "8"

    result = project.run("destroy", "--yes", *EVERY_HAZARD)
    assert result.code == 0, result.text
    assert not any_broker.get(*place)
    assert any_broker.get("vhosts", vhost) is None


def test_global_parameter(any_broker, vhost, tmp_path):
    project = Project(tmp_path, any_broker, vhost)
    for value in ({"a": [1, 1.0, True]}, {}, "text"):
        project.write({"global_parameters": {vhost: value}}).apply()
        assert any_broker.get("global-parameters", vhost)["value"] == (value or [])
    assert project.run("destroy", "--yes").code == 0
    assert any_broker.get("global-parameters", vhost) is None


def test_left_out_attributes_keep_their_live_value(each_project):
    project, user = each_project, f"{each_project.vhost}-u"
    root = {"users": {user: {"password": "pw", "tags": "management"}}}
    project.write(root, description="kept", default_queue_type="quorum", limits={"max-queues": 5}).apply()

    project.write({"users": {user: {"limits": {"max-connections": 3}}}}, tags=["new"]).apply()

    live = project.broker.get("vhosts", project.vhost)
    assert (live["description"], live["default_queue_type"], live["tags"]) == ("kept", "quorum", ["new"])
    assert project.broker.get("vhost-limits", project.vhost)[0]["value"] == {"max-queues": 5}
    assert project.broker.request("GET", "whoami", login=f"{user}:pw")["tags"] == ["management"]


ALPHABET = "ab01 /%#+?\\~.*:&=\"'$[]{}\té漢😀"
names = st.text(ALPHABET, min_size=1, max_size=8).filter(lambda name: name.strip("."))
scalars = st.one_of(st.booleans(), st.integers(-(2**40), 2**40), st.sampled_from([1.0, 0.3, -2.5]), names)
tables = st.dictionaries(names, st.one_of(scalars, st.lists(scalars, min_size=1, max_size=2)), max_size=2)
keys = st.one_of(st.sampled_from(["", ".", "..", "~", "%41", "a+b", "404", "no"]), names)


def test_awkward_names_and_arguments(each_project):
    project = each_project

    @settings(max_examples=12, phases=[Phase.generate])
    @given(st.lists(st.tuples(names, names, keys, tables, tables), min_size=2, max_size=4))
    def apply_then_prune(rows):
        exchanges = {exchange: {"arguments": arguments} for _, exchange, _, arguments, _ in rows}
        queues = {
            queue: {
                "arguments": arguments,
                "bindings": [
                    {"exchange": exchange, "routing_key": key, "arguments": {} if "~" in key else match}
                ],
            }
            for queue, exchange, key, arguments, match in rows
        }

        def write(queues):
            project.write(owns="all", exchanges=exchanges, queues=queues)
            project.path.write_text(project.path.read_text().replace("${", "$${"))
            return project

        write(queues).apply()
        assert (project.names("queues"), project.names("exchanges")) == (set(queues), set(exchanges))
        for name, queue in queues.items():
            live = {k: v for k, v in project.queue(name)["arguments"].items() if k != "x-queue-type"}
            assert repr(sorted(live.items())) == repr(sorted(queue["arguments"].items()))
        assert len(project.bindings()) == len(queues)

        write({name: {"arguments": queue["arguments"]} for name, queue in queues.items()})
        project.apply("--prune", *EVERY_HAZARD)
        assert project.bindings() == set()
        project.broker.delete("vhosts", project.vhost)

    apply_then_prune()
