"""The `route` command and function, and stranded bindings."""

import re

import pytest

from rabbit_setup import RabbitSetupError, Topology, route
from rabbit_setup._model.version import NEWEST
from rabbit_setup._routing.router import Router
from rabbit_setup._routing.stranded import stranded_message
from tests.support.commands import ROOT
from tests.support.project import command
from tests.support.topologies import declared, in_vhost

MANUAL = (ROOT / "docs/guides/routing.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("line", "shown"), re.findall(r"\$ rabbit-setup (route .*?)\n(.*?)```", MANUAL, re.DOTALL)
)
def test_the_manual_shows_what_the_command_prints(line, shown, monkeypatch):
    monkeypatch.chdir(ROOT)
    assert command(*line.split()).out.startswith(shown)


def test_headers_are_typed_and_json_names_the_queues(tmp_path):
    file = tmp_path / "t.yml"
    file.write_text("""vhosts: {v: {queues: {
        number: {bindings: [{exchange: amq.match, arguments: {n: 1}}]},
        text: {bindings: [{exchange: amq.match, arguments: {n: "1"}}]}}}}""")
    for header, queues in (("n=1", ["number"]), ('n="1"', ["text"]), ("n=true", [])):
        result = command("route", file, "--exchange", "amq.match", "--header", header, "--format", "json")
        assert (result.code, result.json()["queues"]) == (0, queues)


def test_a_plugins_exchange_is_not_guessed_at(tmp_path):
    file = tmp_path / "t.yml"
    file.write_text("""vhosts: {v: {exchanges: {e: {type: x-consistent-hash}},
        queues: {a: {bindings: [{exchange: e, routing_key: 1}]}}}}""")
    assert "cannot know" in command("route", file, "--exchange", "e").out
    result = route(Topology(declared(file.read_text())), "e", "k")
    assert (result.queues, result.possible_queues) == ((), ("a",))


def test_the_exchange_must_be_one():
    topology = Topology(declared({"vhosts": {name: {"exchanges": {"events": {}}} for name in "ab"}}))
    with pytest.raises(RabbitSetupError, match='Did you mean "events"'):
        route(topology, "evnts")
    with pytest.raises(RabbitSetupError, match="Choose the vhost"):
        route(topology, "events")
    assert route(topology, "events", vhost="a").queues == ()


def stranded(before, after):
    old, new = (in_vhost(unroutable=True, **sections).resources for sections in (before, after))
    removed = [resource for key, resource in old.items() if key.kind == "binding" and key not in new]
    return [
        binding["routing_key"]
        for binding in removed
        if stranded_message(binding, Router(old, NEWEST), Router(new, NEWEST))
    ]


@pytest.mark.parametrize(
    ("old", "new", "is_stranded"),
    [
        ("a.#", "b.#", True),
        ("a.#", "a.*", True),
        ("a.*", "a.b", True),
        ("a.*", "a.#", False),
        ("a.b", "#", False),
    ],
)
def test_a_binding_is_stranded_unless_another_covers_all_of_it(old, new, is_stranded):
    def bound(key):
        return {
            "exchanges": {"e": {"type": "topic"}},
            "queues": {"q": {"bindings": [{"exchange": "e", "routing_key": key}]}},
        }

    assert stranded(bound(old), bound(new)) == ([old] if is_stranded else [])


def test_a_binding_between_exchanges_is_stranded_only_if_a_queue_was_behind_it():
    def linked(links, queues):
        return {"exchanges": {"all": {"type": "fanout"}, "some": {"bindings": links}}, "queues": queues}

    queues = {"q": {"bindings": [{"exchange": "some", "routing_key": "k"}]}}
    assert stranded(linked([{"exchange": "all"}], queues), linked([], queues)) == [""]
    assert stranded(linked([{"exchange": "all"}], {}), linked([], {})) == []
