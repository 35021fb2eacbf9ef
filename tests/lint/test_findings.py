"""Where findings point, what silences them, and what a plan makes of them."""

import pytest

from rabbit_setup._files.topology import load_sources
from rabbit_setup._lint import check
from rabbit_setup._model.topology import Source
from rabbit_setup._model.version import Version
from tests.support.topologies import as_live, declared, in_vhost

V4_2 = Version(4, 2)
TWO_QUEUES = """\
vhosts:
  v:{vhost}
    queue_defaults:
      arguments: {{x-mesage-ttl: 5}}{defaults}
    queues:
      a: {{}}{a}
      b: {{}}
"""
IGNORE = "  # rabbit-setup: ignore unknown-argument"


def two_queues(**comments):
    return check(declared(TWO_QUEUES.format(**{"vhost": "", "defaults": "", "a": "", **comments})))


def test_faults_of_shape_and_of_arguments_come_in_one_run():
    found = check(
        declared("vhosts:\n v:\n  queues:\n   q:\n    durabel: true\n    arguments: {x-mesage-ttl: 5}")
    )
    assert [(d.line, d.rule) for d in found] == [(5, "unknown-key"), (6, "unknown-argument")]
    assert "durable" in found[0].help
    assert "x-message-ttl" in found[1].help


@pytest.mark.parametrize(
    ("name", "cure"),
    [
        ("message-ttl", "x-message-ttl"),
        ("x_max_length", "x-max-length"),
        ("X-Expires", "x-expires"),
        ("x-ha-mode", "policy"),
        ("alternate-exchange", "an exchange"),
        ("x-team", None),
        ("x-owner", None),
        ("x-message-deduplication", None),
    ],
)
def test_only_near_misses_are_unknown_arguments(name, cure):
    helps = [d.help for d in check(in_vhost(queues={"q": {"arguments": {name: "a"}}}))]
    assert [cure in text for text in helps] == ([True] if cure else [])


def test_a_line_that_serves_many_queues_gives_one_finding_about_them_all():
    (finding,) = two_queues()
    assert (finding.line, [key.name for key in finding._subjects]) == (4, ["a", "b"])


def test_a_silencer_covers_its_line_its_object_and_what_is_nested_under_it():
    assert two_queues(defaults=IGNORE) == two_queues(vhost=IGNORE) == []
    assert [key.name for key in two_queues(a=IGNORE)[0]._subjects] == ["b"]


@pytest.mark.parametrize(
    "words", ["ignore unknown-argumnet", "ignroe unknown-argument", "ignore", "ignore unknown-key"]
)
def test_a_faulty_silencer_is_reported_and_silences_nothing(words):
    found = two_queues(vhost=f" # rabbit-setup: {words}")
    assert [(d.line, d.rule) for d in found] == [(2, "invalid-silencer"), (4, "unknown-argument")]


def test_text_that_looks_like_a_silencer_is_none():
    found = two_queues(vhost='\n    description: "a # rabbit-setup: ignore-everywhere unknown-argument"')
    assert [d.rule for d in found] == ["unknown-argument"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_silencer_works_however_the_file_is_saved(encoding):
    text = "# rabbit-setup: ignore-everywhere empty-policy\r\nvhosts: {v: {policies: {p: {}}}}\r\n"
    topology = load_sources({"f.yml": Source(text.encode(encoding))})
    assert (len(topology.diagnostics), check(topology)) == (1, [])


def severities(topology, live=None):
    return [d.severity for d in check(topology, V4_2, live)]


def test_a_reference_is_judged_by_what_the_files_own_and_the_broker_has():
    queues = {"mine.q": {"bindings": [{"exchange": "theirs"}]}}
    team = in_vhost(queues=queues, owns={"exchanges": ["mine.*"]})
    assert severities(in_vhost(queues=queues)) == severities(in_vhost(queues=queues, owns="all")) == ["error"]
    assert severities(team) == ["warning"]
    assert severities(team, {}) == ["error"]
    assert severities(team, as_live(in_vhost(exchanges={"theirs": {}}))) == []


def test_a_user_is_missing_only_if_users_could_be_read():
    topology = in_vhost(permissions={"app": {"read": ".*"}})
    assert severities(topology, {}) == severities(topology, as_live(declared({"users": {"app": {}}}))) == []
    assert severities(topology, as_live(declared({"users": {"other": {}}}))) == ["error"]


def test_a_user_is_missing_also_where_all_the_others_are_declared():
    topology = declared({"users": {"deploy": {}}, "vhosts": {"v": {"permissions": {"app": {"read": ".*"}}}}})
    assert severities(topology, {}) == ["error"]


def test_nothing_dangles_while_a_file_cannot_be_read():
    files = {"a.yml": b"vhosts: {v: {queues: {q: {bindings: [{exchange: e}]}}}}", "b.yml": b"vhosts: ["}
    assert [d.rule for d in check(load_sources({n: Source(data) for n, data in files.items()}))] == [
        "yaml-syntax"
    ]


def test_a_written_secret_is_reported_and_not_repeated():
    topology = declared(
        """
        connections: {default: {url: "https://deploy:hunter2@127.0.0.1:9"}}
        users: {a: {password: "${UNSET_FOR_THIS_TEST:-hunter2}"}, b: {password_hash: HASH}}
        vhosts:
          v: {parameters: {federation-upstream: {u: {uri: "amqp://u:hunter2@127.0.0.1:9"}}}}
          w: {parameters: {federation-upstream: {u: {uri: "amqp://u:${SECRET}@127.0.0.1:9"}}}}
    """.replace("HASH", "abcd" * 12)
    )
    found = check(topology)
    assert [(d.line, d.rule) for d in found] == [(line, "password-in-file") for line in (2, 3, 5)]
    assert "hunter2" not in str(found)


def test_an_expectation_is_exact_but_passes_over_what_it_cannot_know():
    def found(reaches, exchange_type="topic", **more):
        queues = {name: {"bindings": [{"exchange": "e", "routing_key": "1"}]} for name in ("a", "b")}
        routes = [{"exchange": "e", "routing_key": "1", "reaches": reaches}]
        topology = in_vhost(
            unroutable=True, exchanges={"e": {"type": exchange_type}}, queues=queues, routes=routes, **more
        )
        return [d.message.partition('"1" ')[2] for d in check(topology)]

    assert found(["a", "b"]) == found(["a"], "x-consistent-hash") == []
    assert found(["a"]) == ['also reaches "b".']
    assert found(["a", "b", "c"]) == ['does not reach "c".']
    assert found(["a", "b", "c"], owns={"queues": ["a", "b"]}) == []
