"""`plan --drift`."""

import pytest

from rabbit_setup._plan.converge import Converge
from rabbit_setup._plan.strays import strays
from rabbit_setup._plan.transition import Transition
from tests.support.plans import broker_like
from tests.support.topologies import declared as loaded

OURS = {
    "owns": {"queues": ["mine.*"]},
    "exchanges": {"e": {"type": "topic"}, "ring": {"type": "x-consistent-hash"}},
    "queues": {"q": {}},
    "policies": {"fed": {"pattern": "^e$", "definition": {"federation-upstream-set": "all"}}},
    "root": {"users": {"app": {}}},
}
SHOVEL = {"src-uri": "amqp:///v", "src-queue": "q", "dest-uri": "amqp://127.0.0.1:9/w", "dest-queue": "q"}


def joined(one, other):
    both = isinstance(one, dict) and isinstance(other, dict)
    return (
        {key: joined(one.get(key), other.get(key)) for key in one | other}
        if both
        else one
        if other is None
        else other
    )


def policy(pattern, section="policies", **definition):
    return {section: {"p": {"pattern": pattern, "priority": 1, "definition": definition}}}


def files(sections):
    vhost = {key: value for key, value in sections.items() if key != "root"}
    return loaded(joined(sections["root"], {"vhosts": {"v": vhost}}))


def drift(added, ignore=None):
    declared, snapshot = files(joined(OURS, ignore)), broker_like(files(joined(OURS, added)))
    part = Converge(declared, prune=False).differences(snapshot)
    return [
        "; ".join(
            [
                stray.resource.key.address(),
                *["owned"] * stray.is_owned,
                *stray.acts,
                *(
                    f"{e.subject.name} {e.field.path[0]} {e.field.before} {e.field.after}"
                    for e in stray.effects
                ),
            ]
        )
        for stray in strays(declared, Transition(snapshot, part.steps), part.unmanaged)
    ]


@pytest.mark.parametrize(
    ("added", "expected", "ignore"),
    [
        ({"queues": {"mine.x": {"retry": ["1s"]}}}, "queue/v/mine.x; owned", {"queues": ["mine.x"]}),
        (policy("^q", **{"message-ttl": 9}), "policy/v/p; q message-ttl None 9", {"policies": ["p"]}),
        (
            policy("^e$", **{"max-length": 9}),
            "policy/v/p; e federation-upstream-set all None",
            {"policies": ["p"]},
        ),
        (
            policy("^q", "operator_policies", **{"max-length": 9}),
            "operator_policy/v/p; q max-length None 9",
            {"operator_policies": ["p"]},
        ),
        (
            {"queues": {"q": {"bindings": [{"exchange": "e", "routing_key": "#"}]}}},
            'binding/v/e~queue~q~%23; routes messages from "e" into the queue "q"',
            {"queues": ["q"]},
        ),
        (
            {"queues": {"z": {"bindings": [{"exchange": "ring", "routing_key": "1"}]}}},
            'binding/v/ring~queue~z~1; takes a share of the keys of "ring" from its other queues',
            {"queues": ["z"]},
        ),
        (
            {"permissions": {"x": {"read": "^q"}}},
            'permission/v/x; grants read on "q"',
            {"permissions": ["x"]},
        ),
        (
            {"topic_permissions": {"x": {"e": {"write": "^a", "read": "^a"}}}},
            'topic_permission/v/x~e; limits the keys that "x" may use on the exchange "e"',
            {"topic_permissions": ["x"]},
        ),
        (
            {"parameters": {"shovel": {"s": SHOVEL}}},
            'parameter/v/shovel~s; takes messages from the queue "q"',
            {"parameters": ["s"]},
        ),
        (
            {"root": {"vhosts": {"w": {"parameters": {"shovel": {"s": SHOVEL}}}}}},
            'parameter/w/shovel~s; takes messages from the queue "q"',
            {"vhosts": ["w"]},
        ),
        (
            {"parameters": {"federation-upstream": {"u": {"uri": "amqp://127.0.0.1:9"}}}},
            'parameter/v/federation-upstream~u; brings messages in through the policy "fed"',
            {"parameters": ["u"]},
        ),
        *(
            (
                {"root": {"users": {name: {"tags": ["administrator"]}}}},
                f"user//{name}; has the administrator tag, so it can change all that the files declare",
                {"users": [name]},
            )
            for name in ("boss", "app")
        ),
    ],
)
def test_what_is_owned_or_acts_is_drift_until_it_is_ignored(added, expected, ignore):
    assert drift(added) == [expected]
    assert drift(added, {"root": {"ignore": ignore}} if "root" in added else {"ignore": ignore}) == []


def test_what_other_teams_keep_beside_ours_is_no_drift():
    theirs = {
        "queues": {"theirs": {"retry": ["1s"], "bindings": [{"exchange": "e", "routing_key": "#"}]}},
        "permissions": {"them": {"consume": ["theirs"]}},
        "root": {"users": {"them": {"tags": ["management"]}}},
        **policy("^theirs$", **{"message-ttl": 9}),
    }

    assert drift(theirs) == []


def test_a_login_that_can_only_look_finds_drift_and_says_what_it_cannot_see(each_project):
    project, broker, vhost = each_project, each_project.broker, each_project.vhost
    sections = {"exchanges": {"e": {"type": "topic"}}, "queues": {"q": {}}, "permissions": {f"{vhost}-u": {}}}
    users = {"users": {f"{vhost}-u": {"password": "pw"}}}
    project.write(users, **sections).apply()
    login = project.login("monitoring", "^$")

    clean = project.run("plan", "--drift")
    assert (clean.code, clean.err) == (0, "")
    assert f'since "{login}" cannot see them: users, global_parameters, permissions,' in clean.out

    broker.put("policies", vhost, "ttl", body={"pattern": ".*", "definition": {"message-ttl": 60000}})
    broker.post("bindings", vhost, "e", "e", "q", "q", body={"routing_key": "#"})
    before = project.definitions()
    found = project.run("plan", "--drift", "--verbose")
    assert found.code == 2
    assert '+ message-ttl = 60000 (1m)  # in force on "q"' in found.out
    assert 'routes messages from "e" into the queue "q"' in found.out
    assert [word for word in ("PUT", "POST", "DELETE", "amqp") if word in found.err] == []
    assert project.definitions() == before
    report = project.run("plan", "--drift", "--format", "json").json()
    assert sorted(stray["kind"] for stray in report["drift"]) == ["binding", "policy"]
    assert "users" in report["not_visible"][0]["sections"]

    project.write(users, **sections, ignore={"policies": ["ttl"], "queues": ["q"]})
    assert project.run("plan", "--drift").code == 0
    project.write(users, **sections | {"queues": {"q": {"type": "quorum"}}}, ignore="all")
    pending = project.run("plan", "--drift", "--format", "markdown")
    assert (pending.code, pending.out.splitlines()[0]) == (2, "### RabbitMQ drift: 1 to replace")

    broker.delete("permissions", vhost, login)
    blind = project.run("plan", "--drift")
    assert blind.code == 1
    assert f'the vhost "{vhost}"' in blind.out


def test_an_administrator_sees_a_new_administrator(project):
    name = f"{project.vhost}-boss"
    project.write(queues={"q": {}}).apply()
    project.broker.put("users", name, body={"password": "pw", "tags": "administrator"})

    def found(*flags):
        return [
            stray["name"]
            for stray in project.run("plan", "--drift", "--format", "json", *flags).json()["drift"]
        ]

    assert name in found()
    project.write({"ignore": {"users": ["*-boss"]}}, queues={"q": {}})
    assert name not in found() + found("--vhost", project.vhost)


def test_a_limit_that_the_files_leave_out():
    limits = {"limits": {"max-connections": 0}}
    added = {**limits, "root": {"users": {"app": limits}}}
    acts = "has the limit max-connections = 0, which the files leave out"

    assert sorted(drift(added)) == [f"user//app; {acts}", f"vhost/v/v; {acts}"]
    assert drift(added, added) == []
    assert drift(added, {"root": {"ignore": {"users": ["app"], "vhosts": ["v"]}}}) == []
    assert drift({"limits": {"max-connections": -1}}) == []
