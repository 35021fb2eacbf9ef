"""`plan --against`, as JSON and as Markdown."""

import json

import pytest

from tests.support.commands import ROOT
from tests.support.project import command

IF_CONSUMED = ["interrupts-consumers", "breaks-redeclare"]
EXCHANGES = {"e": {"type": "topic"}}


@pytest.fixture
def against(tmp_path):
    def run(old, new, *flags):
        for name, sections in (("old", old), ("new", new)):
            root = sections.get("root", {})
            vhost = {"owns": "all", **{key: value for key, value in sections.items() if key != "root"}}
            (tmp_path / f"{name}.yml").write_text(json.dumps({**root, "vhosts": {"v": vhost}}))
        return command("plan", tmp_path / "new.yml", "--against", tmp_path / "old.yml", *flags)

    return run


def bound(*keys, **more):
    return {"bindings": [{"exchange": "e", "routing_key": key} for key in keys], **more}


def policy(**definition):
    return {"queues": {"q": {}}, "policies": {"p": {"pattern": "^q", "definition": definition}}}


@pytest.mark.parametrize(
    ("old", "new", "change", "hazards"),
    [
        (
            {"queues": {"q": {}}},
            {"queues": {"q": {"retry": ["1s"]}}},
            "replace queue",
            ["moves-messages", *IF_CONSUMED],
        ),
        (
            {"queues": {"q": {}}},
            {"queues": {"q": {"arguments": {"x-max-length": 5}}}},
            "replace queue",
            ["moves-messages", "loses-messages", *IF_CONSUMED],
        ),
        ({"queues": {"q": {}}}, {}, "delete queue", ["loses-messages", "drops-consumers"]),
        ({"exchanges": EXCHANGES}, {"exchanges": {"e": {}}}, "replace exchange", ["interrupts-publishers"]),
        (policy(expires=10**7), policy(expires=10**6), "update policy", ["loses-messages"]),
        (policy(expires=10**6), policy(expires=10**7), "update policy", []),
        (
            {"queues": {"a": {}, "b": {}}, "permissions": {"u": {"consume": ["a", "b"]}}},
            {"queues": {"a": {}, "b": {}}, "permissions": {"u": {"consume": ["a"]}}},
            "update permission",
            ["revokes-access"],
        ),
        (
            {"root": {"users": {"u": {"tags": ["management"], "password": "old-secret"}}}},
            {"root": {"users": {"u": {"tags": [], "password": "new-secret"}}}},
            "update user",
            ["revokes-access"],
        ),
    ],
)
def test_each_change_names_its_possible_hazards(against, old, new, change, hazards):
    result = against(old, new, "--format", "json")
    (found,) = [c for c in result.json()["changes"] if f"{c['action']} {c['kind']}" == change]
    assert [hazard if isinstance(hazard, str) else hazard["name"] for hazard in found["hazards"]] == hazards
    assert "-secret" not in result.text + against(old, new, "--format", "markdown").text


def test_keys_that_no_longer_arrive_are_named(against):
    routes = [{"exchange": "e", "routing_key": "shared.eu", "reaches": ["a", "b"]}]
    old = {
        "exchanges": EXCHANGES,
        "queues": {"a": bound("own.*", "shared.*"), "b": bound("shared.*")},
        "routes": routes,
    }
    result = against(old, {"exchanges": EXCHANGES, "queues": {"a": bound(), "b": bound("shared.*")}})
    assert result.code == 0
    assert result.out.count("! interrupts-publishers") == 2
    assert 'some keys that match "own.*" will reach no queue' in result.out
    assert '"a" may have consumers, and no longer gets some keys that match "shared.*"' in result.out
    assert 'The key "shared.eu" on "e" no longer reaches "a"' in result.err


def test_a_key_of_another_teams_exchange_may_be_stranded(against):
    result = against({"queues": {"q": bound("a")}}, {"queues": {"q": bound("b")}})
    assert 'interrupts-publishers: the key "a" may reach no queue' in result.out


def test_a_new_exchange_type_strands_wildcards(against):
    queues = {"q": bound("a.*", "b")}
    result = against({"exchanges": EXCHANGES, "queues": queues}, {"exchanges": {"e": {}}, "queues": queues})
    assert 'publishers: some keys that match "a.*" will reach no queue' in result.out


def test_a_shorter_ladder_is_cleanup_and_no_hazard(against):
    old, new = ({"queues": {"q": {"retry": delays}}} for delays in (["1s", "2s"], ["1s"]))
    plan = against(old, new, "--format", "json").json()
    assert not any(change["hazards"] for change in plan["changes"])
    assert len(plan["cleanup"]) == 2


def test_what_is_not_owned_is_said_to_stay(against):
    assert "leaves it on the broker" in against({"queues": {"q": {}}}, {"owns": {"queues": ["other"]}}).out


def test_equal_files_have_no_changes():
    company = ROOT / "examples/company"
    result = command("plan", company, "--against", company, "--format", "markdown", "--detailed-exitcode")
    assert (result.code, result.out) == (0, "### RabbitMQ plan: no changes\n")


def test_markdown_has_hazards_then_the_changed_part_then_details(against):
    old = {"exchanges": EXCHANGES, "queues": {"changed": bound("a"), "bystander": bound("b")}}
    new = {"exchanges": EXCHANGES, "queues": {"changed": bound("c"), "bystander": bound("b")}}
    text = against(old, new, "--format", "markdown").out
    places = [
        text.index(part) for part in ("1 to create, 1 to delete", "**interrupts", "```mermaid", "<details")
    ]
    assert places == sorted(places)
    assert "bystander" not in text


def test_markdown_is_cut_to_fit_a_comment(against):
    text = against({"queues": {f"{'é' * 60}{n}": {} for n in range(1000)}}, {}, "--format", "markdown").out
    assert 50_000 < len(text.encode()) <= 60_000
    assert "more items" in text
    assert "more lines" in text
    assert text.endswith("```\n\n</details>\n")


def test_a_plan_shows_and_counts_what_people_wrote(against):
    old = {
        "queues": {"q": {"retry": ["5s"]}, "r": {"retry": ["1s"]}},
        "permissions": {"u": {"consume": ["q"]}},
    }
    new = {
        "queues": {"q": {"retry": ["7m"]}, "r": {"error_queue": True}, "n": {"retry": ["1s", "2s"]}},
        "permissions": {"u": {"consume": ["n", "q"], "publish": [""]}},
    }
    text, markdown = against(old, new).out, against(old, new, "--format", "markdown").out
    written, _, generated = markdown.partition("<details><summary>Generated objects")
    for shown in (text, written):
        assert "1 to create, 3 to update" in shown
        for line in ("~ retry: [5s] → [7m]", "- retry: [1s]", "+ error_queue: true", "+ retry: [1s, 2s]"):
            assert line in shown
        assert "~ consume: [q] → [n, q]" in shown
        assert '+ publish: [""]' in shown
        assert "^" not in shown
        assert "n.retry.2.2s" not in shown
    assert '+ queue "n.retry.2.2s"' in generated
    assert '~ read = "^q$" -> "^(n|q)$"' in against(old, new, "--full").out


def test_a_permission_that_only_follows_a_ladder_is_not_counted(against):
    old, new = (
        {"queues": {"q": queue}, "permissions": {"u": {"consume": ["q"]}}}
        for queue in ({}, {"retry": ["1s"]})
    )
    text = against(old, new).out
    assert "Plan: 1 to replace." in text
    assert "~ consume: [q]  # its patterns follow" in text


def test_a_shorthand_that_goes_is_one_change(against):
    text = against({"unroutable": True}, {}).out
    assert "Plan: 1 to update. That takes 4 changes to generated objects." in text
    assert "- unroutable: true" in text


def test_markdown_tells_approved_hazards_from_those_that_need_it_and_from_choices(against):
    old, new = {"queues": {"q": {}, "gone": {"retry": ["1s"]}}}, {"queues": {"q": {"type": "quorum"}}}
    text = against(old, new, "--format", "markdown", "--allow", "loses-messages=queue/v/gone").out
    needed, _, optional = text.partition("**Optional")
    assert '**loses-messages** (approved) `queue "gone"' in needed
    assert "gone.retry" not in needed
    block = needed.partition("```text\n")[2].partition("\n```")[0]
    lines = {line.partition(" for ")[0] for line in block.splitlines()}
    assert {"moves-messages=queue/v/q", "drops-consumers=queue/v/gone"} <= lines
    assert not [
        line for line in lines if line.startswith(("loses-messages=queue/v/gone", "interrupts-consumers"))
    ]
    assert "interrupts-consumers" not in needed
    assert '**interrupts-consumers** `queue "q"' in optional


def test_the_picture_keeps_within_mermaids_edges(against):
    def mesh(size):
        names = [f"{number:x}" for number in range(size)]
        return {"exchanges": {name: {"bindings": [{"exchange": other} for other in names]} for name in names}}

    old = mesh(23)
    new = {"exchanges": {name: {**body, "internal": True} for name, body in old["exchanges"].items()}}
    assert "too large to draw" in against(old, new, "--format", "markdown").out
    assert against({}, mesh(10), "--format", "markdown").out.count("-->") == 100
