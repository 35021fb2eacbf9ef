"""`--scope`."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rabbit_setup import Broker, RefusedError, lint, load
from rabbit_setup._model.topology import matches_glob
from rabbit_setup._routing.patterns import matches
from rabbit_setup._scope.pattern_reach import beyond
from tests.support.project import allow, command

OURS = {section: ["orders.*"] for section in ("queues", "exchanges", "policies", "parameters")}
OURS |= {"queues": ["orders.*", "exact"], "permissions": ["orders-*"], "may_write": ["events"]}
SCOPE = {"users": ["orders-*"], "tags": ["management"], "vhosts": {"v": OURS, "own-*": "all"}}
SCOPE |= {"addresses": ["amqp://host"], "variables": ["UNSET"]}


def policy(pattern, name="orders.cap", **more):
    return {"policies": {name: {"pattern": pattern, "definition": {"max-length": 5}, **more}}}


def permission(**rights):
    return {"permissions": {"orders-app": rights}}


def shovel(queue):
    value = {"src-uri": "amqp:///v", "src-queue": queue, "dest-uri": "amqp:///v", "dest-queue": "orders.in"}
    return {"parameters": {"shovel": {"orders.s": value}}}


def link(component="shovel", **changes):
    value = shovel("orders.out")["parameters"]["shovel"]["orders.s"] if component == "shovel" else {}
    value |= {key.replace("_", "-"): given for key, given in changes.items()}
    return {"parameters": {component: {"orders.s": {k: v for k, v in value.items() if v is not None}}}}


def upstream_set(**entry):
    return {"parameters": {"federation-upstream-set": {"orders.set": [{"upstream": "orders.s", **entry}]}}}


def queue(exchange=None, key="k", **arguments):
    bindings = [{"exchange": exchange, "routing_key": key}] if exchange else []
    named = {f"x-{name.replace('_', '-')}": value for name, value in arguments.items()}
    return {"queues": {"orders.q": {"bindings": bindings, "arguments": named}}}


def under(definition):
    return policy(r"^orders\.", definition=definition)


FULL = {"max_length": 1, "overflow": "reject-publish"}
RELAY = {"exchanges": {"orders.x": {"bindings": [{"exchange": "events"}]}}}


@pytest.mark.parametrize(
    ("sections", "finding"),
    [
        (queue("events", "100"), "has a weight"),
        (queue("theirs.dead"), "other teams' messages"),
        (queue("amq.rabbitmq.trace", "#"), "other teams' messages"),
        (queue("amq.topic", "100"), None),
        (queue(dead_letter_exchange="events"), None),
        (queue(dead_letter_exchange="theirs"), 'to exchange "theirs"'),
        (queue(dead_letter_exchange=""), "any queue"),
        (queue(dead_letter_exchange="", dead_letter_routing_key="theirs"), 'to queue "theirs"'),
        (queue(dead_letter_exchange="", dead_letter_routing_key="exact"), None),
        (
            queue(dead_letter_routing_key="theirs")
            | under({"dead-letter-exchange": "", "dead-letter-routing-key": "exact"}),
            'to queue "theirs"',
        ),
        (under({"alternate-exchange": "theirs"}), 'to exchange "theirs"'),
        ({"exchanges": {"orders.x": {"alternate_exchange": "theirs"}}}, 'to exchange "theirs"'),
        (queue(**FULL), None),
        (queue("events", max_length=1), None),
        (queue("events", **FULL), 'refuse what others publish to "events"'),
        (queue("orders.x", **FULL) | RELAY, 'refuse what others publish to "events"'),
        (queue("events", max_length=1) | under({"overflow": "reject-publish-dlx"}), "refuse what others"),
        (link(dest_queue=None, dest_exchange="events"), None),
        (link(dest_queue=None, dest_exchange="theirs"), 'to exchange "theirs"'),
        (link(dest_queue=None, dest_exchange="", dest_exchange_key="theirs"), 'to queue "theirs"'),
        (link(dest_queue=None), "may reach any queue"),
        (link(dest_queue_args={"x-dead-letter-exchange": "theirs"}), 'to exchange "theirs"'),
        (link(src_uri="amqp://host/v", src_queue="theirs"), "uses queue/v/theirs"),
        (link(src_uri="amqp://host/far", src_queue="theirs"), None),
        (link("federation-upstream", uri="amqp:///other"), "may reach any queue"),
        (link("federation-upstream", uri="amqp://host/v"), None),
        (link(dest_uri="amqp://u:p@other:5673/far"), 'connect to "amqp://other:5673"'),
        (link(dest_uri=["amqp://host/far", "amqp://other/far"]), 'connect to "amqp://other"'),
        (link(dest_uri="amqp://u:${UNSET}@other/far"), 'connect to "amqp://other"'),
        (link(dest_uri="amqp://u:${UNSET}@host/far?heartbeat=5"), None),
        (link(dest_uri="amqp://host/far?keyfile=/k.pem"), 'connect to "amqp://host?"'),
        (link(src_uri="amqp://u:${UNSET}@/other"), "uses queue/other/orders.out"),
        (link("federation-upstream", uri="amqp://other/v"), 'connect to "amqp://other"'),
        (link(dest_protocol="amqp10", dest_uri="amqp://host/v", dest_address="/queues/x"), "may reach any"),
        (upstream_set(queue="theirs"), "uses queue/v/theirs"),
        (upstream_set(queue="exact"), None),
        (upstream_set(exchange="theirs.dead"), "other teams' messages"),
        ({"queues": {"orders.q": {"error_queue": "theirs"}}}, 'take over "theirs"'),
        ({"owns": {"queues": ["orders.a*", "exact"]}}, None),
        ({"owns": {"queues": ["order*"]}}, 'delete the queues "order*"'),
        ({"owns": "all"}, "delete everything"),
        ({"queues": {"exact": {"retry": ["1s"], "bindings": [{"exchange": "events"}]}}}, None),
        ({"queues": {"exact": {"retry": ["1s"], "dead_letter_via": "policy"}}}, None),
        (
            {"queues": {"theirs": {"retry": ["1s"], "bindings": [{"exchange": "e"}]}}},
            'queue "theirs" in "v" is',
        ),
        ({"exchanges": {"amq.topic": {"bindings": [{"exchange": "orders.x"}]}}}, "binding"),
        (policy(r"^orders\."), None),
        (policy(r"^orders\.", "cap"), 'policy "cap" in "v" is outside'),
        (policy(".*"), 'any name like "*"'),
        (policy(r"orders\."), 'any name like "*orders.*"'),
        (policy("^orders."), 'any name like "orders?*"'),
        (policy(r"^orders\.|billing"), 'any name like "*billing*"'),
        (policy("^exact$", apply_to="exchanges"), 'any name like "exact"'),
        (permission(consume=["exact"], publish=["events", "orders.x"]), None),
        (permission(publish=[""]), 'grants write beyond the scope: any name like "amq.default"'),
        (permission(read="^events$"), 'any name like "events"'),
        (permission(configure=".*"), 'with ".*"'),
        ({"permissions": {"admin": {}}}, 'permission of "admin"'),
        ({"queues": {"orders.new": {"renamed_from": "orders.old"}}}, None),
        ({"queues": {"orders.new": {"renamed_from": "theirs"}}}, 'take over "theirs"'),
        (shovel("orders.out"), None),
        (shovel("theirs"), "uses queue/v/theirs"),
        ({"root": {"users": {"orders-app": {"tags": ["management"]}}}}, None),
        ({"root": {"users": {"orders-app": {"tags": ["administrator"]}}}}, 'not list: "administrator"'),
        ({"root": {"users": {"admin": {}}}}, 'user "admin" is outside'),
        ({"root": {"global_parameters": {"cluster_name": "x"}}}, "global parameter"),
        ({"root": {"vhosts": {"own-1": {"unroutable": True, **policy(".*", "any")}}}}, None),
        ({"root": {"vhosts": {"other": {"queues": {"orders.q": {}}}}}}, 'vhost "other" is outside'),
    ],
)
def test_lint_finds_what_goes_beyond_the_scope(tmp_path, sections, finding):
    root, path, scope = sections.get("root", {}), tmp_path / "team.yml", tmp_path / "scope.yml"
    vhost = {key: value for key, value in sections.items() if key != "root"}
    path.write_text(json.dumps({**root, "vhosts": {"v": vhost, **root.get("vhosts", {})}}))
    scope.write_text(json.dumps(SCOPE))

    found = [d for d in lint(load(path), scope=scope) if d.rule == "outside-scope"]

    assert [(finding in d.message, d.severity, d.path) for d in found] == [(True, "error", str(path))] * bool(
        finding
    )
    assert ("outside-scope" in command("lint", path, "--scope", scope).out) == bool(finding)
    (tmp_path / "old.yml").write_text("vhosts: {v: {}}")
    assert command("plan", path, "--against", tmp_path / "old.yml", "--scope", scope).code == bool(finding)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "vhosts: {v: {queus: [a]}}",
            'scope.yml:1:14: error[unknown-key]: Unknown key "queus". Did you mean',
        ),
        ("vhosts: {v: everything}", "is not a scope"),
        ("", "A scope file is one map"),
        ("users: [a]\n---\nusers: [b]", "A scope file is one map"),
        ("users: [", "yaml-syntax"),
        ('users: ["${MINE}"]', "A variable stands here. A scope takes no variables."),
        (None, "Cannot read"),
    ],
)
def test_a_faulty_scope_file_stops_the_command(tmp_path, text, message):
    (tmp_path / "team.yml").write_text("vhosts: {v: {}}")
    if text is not None:
        (tmp_path / "scope.yml").write_text(text)

    result = command("lint", tmp_path / "team.yml", "--scope", tmp_path / "scope.yml", "--var", "MINE=*")

    assert result.code == 1
    assert message in result.err
    assert not result.err.startswith("error: ")


@pytest.mark.parametrize(
    "pattern",
    [
        r"^a\.(x|y)+$",
        r"^(a\.x|b)$",
        r"^t-[a-z]+\.q$",
        r"^(?:a\.)(?!x)",
        "^$",
        r"^(a\.|b$)",
        "^a[.]",
        r"^t[-]x[\.]q$",
    ],
)
def test_patterns_that_keep_within(pattern):
    assert beyond(pattern, ["a.*", "b", "t-*.q"]) is None


PIECES = [
    "a",
    "b",
    r"\.",
    ".",
    "^",
    "$",
    "|",
    "(",
    ")",
    "(?!",
    "(?i)",
    "*",
    "?",
    "+",
    "{0}",
    "[ab]",
    "[.]",
    "[^a]",
    r"\w",
]


@settings(max_examples=500)
@given(st.lists(st.sampled_from(PIECES), max_size=6), st.sampled_from(["^a", r"^a\.", r"^(a\."]))
def test_a_pattern_that_passes_matches_no_other_name(pieces, start):
    pattern, globs = start + "".join(pieces), ["a.*", "a", "ab?"]
    names = [x + y + z for x in "abA." for y in ("", *"ab.") for z in ("", *"ab.", "ab")]
    strangers = [name for name in names if not any(matches_glob(glob, name) for glob in globs)]

    assert beyond(pattern, globs) or not [name for name in strangers if matches(pattern, name)]


def test_no_command_writes_beyond_the_scope(project, tmp_path):
    scope, saved = tmp_path / "scope.yml", tmp_path / "plan.json"
    scope.write_text(json.dumps({"vhosts": {project.vhost: OURS}}))
    shared = {"exchanges": {"events": {"type": "topic"}}}
    project.write(**shared, queues={"billing": {}}).apply()
    mine = {"orders.q": {"bindings": [{"exchange": "events", "routing_key": "#"}]}}

    project.write(**shared, queues=mine, **policy(".*", apply_to="queues"))
    assert 'with ".*": queue "billing"' in project.refused("--scope", scope)
    assert project.run("plan", "--scope", scope).code == 1
    markdown = project.run("plan", "--out", saved, "--format", "markdown").out
    assert 'do not declare**\n\n- `policy "orders.cap"' in markdown
    assert '`+ max-length = 5` on `queue "billing"`' in markdown
    result = command("apply", "--plan", saved, "--url", project.url, "--yes", "--scope", scope)
    assert (result.code, "outside-scope" in result.err) == (1, True)
    with Broker(project.url) as broker:
        with pytest.raises(RefusedError, match="outside-scope"):
            broker.apply(broker.plan(load(project.path)), scope=scope)
        with pytest.raises(RefusedError, match="outside-scope"):
            broker.destroy(load(project.path), allow="interrupts-publishers", scope=scope)
    assert (project.names("queues"), project.names("policies")) == ({"billing"}, set())

    project.write(**shared, queues=mine, owns="all")
    assert '"billing"' in project.refused("--prune", "--scope", scope, *allow("loses-messages"))
    project.apply("--scope", scope)
    assert project.bindings() == {("events", "orders.q", "#")}
    assert 'exchange "events"' in project.refused(
        "--scope", scope, *allow("interrupts-publishers"), name="destroy"
    )


def test_lint_warns_of_an_exchange_that_neither_the_files_nor_the_scope_know(tmp_path):
    (tmp_path / "team.yml").write_text(json.dumps({"vhosts": {"v": queue("theirs")}}))
    (tmp_path / "scope.yml").write_text(json.dumps(SCOPE))

    found = lint(load(tmp_path / "team.yml"), scope=tmp_path / "scope.yml")

    assert [d.severity for d in found if d.rule == "outside-scope"] == ["warning"]


def review(tmp_path, before, after):
    for name, sections in (("old", before), ("new", after)):
        (tmp_path / f"{name}.yml").write_text(json.dumps({"vhosts": {"v": sections}}))
    (tmp_path / "scope.yml").write_text(json.dumps(SCOPE))
    return command(
        "plan", tmp_path / "new.yml", "--against", tmp_path / "old.yml", "--scope", tmp_path / "scope.yml"
    )


@pytest.mark.parametrize(
    "definition",
    [
        {"federation-upstream": "orders.s"},
        {"federation-upstream-set": "all"},
        {"federation-upstream-pattern": "^o"},
    ],
)
def test_federation_through_a_policy(tmp_path, definition):
    theirs = policy("^theirs$", "theirs", definition=definition)
    upstream = link("federation-upstream", uri="amqp://host/v")
    assert 'the policy "theirs" federates' in review(tmp_path, theirs, theirs | upstream).text
    upstream = link("federation-upstream", uri="amqp://host/v", queue="theirs")
    assert "uses queue/v/theirs" in review(tmp_path, upstream, upstream | under(definition)).text


@pytest.mark.parametrize(
    ("before", "after", "is_refused"),
    [
        (queue(**FULL), queue("events"), True),
        (under({"overflow": "reject-publish"}), queue("events", max_length=1), True),
        (queue("events", max_length=1), under({"overflow": "reject-publish"}), True),
        (
            queue() | under({"overflow": "reject-publish", "max-length": 1}),
            queue("events") | under({"max-length": 1}),
            False,
        ),
        (queue("events", **FULL), queue("events", max_length=1), False),
    ],
)
def test_a_review_judges_the_states_on_the_way(tmp_path, before, after, is_refused):
    assert ("in two runs" in review(tmp_path, before, after).text) == is_refused


def test_a_queue_never_refuses_shared_messages_in_the_middle_of_a_change(project, tmp_path):
    scope = tmp_path / "scope.yml"
    scope.write_text(json.dumps({"vhosts": {project.vhost: OURS}}))
    shared = {"exchanges": {"events": {}}, "owns": {"queues": ["orders.*"], "policies": ["orders.*"]}}
    bound, apart = queue("events", max_length=1), queue(max_length=1)
    refusing = apart | under({"overflow": "reject-publish"})
    flags = ("--prune", "--scope", scope, *allow("interrupts-publishers", "loses-messages"))
    project.write(**shared, **bound).apply()
    for wanted in (refusing, bound):
        assert "in two runs" in project.write(**shared, **wanted).refused(*flags)
        project.write(**shared, **apart).apply(*flags)
        project.write(**shared, **wanted).apply(*flags)


def test_what_others_use_cannot_be_deleted_and_may_write_opens_no_ring(project, tmp_path):
    scope = tmp_path / "scope.yml"
    scope.write_text(json.dumps({"vhosts": {project.vhost: OURS}}))
    exchanges = {"orders.x": {}, "orders.y": {}, "events": {"type": "x-consistent-hash"}}
    bound, dying = (
        {"bindings": [{"exchange": "orders.x"}]},
        {"arguments": {"x-dead-letter-exchange": "orders.y"}},
    )
    project.write(exchanges=exchanges, queues={"bound": bound, "dying": dying}).apply()

    project.write(owns={"exchanges": ["orders.*"]})
    refusal = project.refused("--prune", "--scope", scope, *allow("interrupts-publishers", "loses-messages"))
    assert 'messages of queue "bound"' in refusal
    assert 'messages of queue "dying"' in refusal
    assert "take a share" in project.write(**queue("events")).refused("--scope", scope)


def test_effects_that_only_the_broker_shows(project, tmp_path):
    scope, saved = tmp_path / "scope.yml", tmp_path / "plan.json"
    scope.write_text(json.dumps({"vhosts": {project.vhost: OURS}}))
    exchanges = {"ring": {"type": "x-consistent-hash"}, "news": {"type": "topic"}, "orders.x": {}}
    billing = {"bindings": [{"exchange": "orders.x"}]}
    project.write(exchanges=exchanges, queues={"billing": billing}).apply()

    assert "take a share" in project.write(**queue("ring", "100")).refused("--scope", scope)
    project.write(**queue("news", "100", max_length=1)).apply("--scope", scope)
    project.write(**under({"overflow": "reject-publish"}))
    assert 'refuse what others publish to "news"' in project.refused("--scope", scope)
    project.write(exchanges={"orders.x": {"type": "headers"}})
    assert 'messages of queue "billing"' in project.refused("--scope", scope, *allow("interrupts-publishers"))

    project.write(queues={"orders.new": {"renamed_from": "billing"}}).run("plan", "--out", saved)
    saved.write_text(json.dumps(json.loads(saved.read_text()) | {"cleanup": []}))
    result = command("apply", "--plan", saved, "--url", project.url, "--yes", "--scope", scope)
    assert (result.code, 'take over "billing"' in result.err) == (1, True), result.text
