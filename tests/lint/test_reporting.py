"""Slips in overlays, repeated findings, and GitLab's report."""

import json

import pytest

from rabbit_setup._files.topology import load_sources
from rabbit_setup._lint import check
from rabbit_setup._model.topology import Source
from tests.support.project import command
from tests.support.topologies import declared

BASE = b"users: {billing: }\nvhosts: {shop: {queues: {orders: , part.1: }}}"


def exchanges(count):
    return "vhosts:\n shop:\n  exchanges:\n" + "".join(f"   e{n}: {{type: topic}}\n" for n in range(count))


@pytest.mark.parametrize(
    ("overlay", "meant"),
    [
        ("vhosts: {shop: {queues: {ordres: {type: classic}}}}", "orders"),
        ("vhosts: {shop: {queues: {ORDERS: ~}}}", "orders"),
        ("vhosts: {shops: {queues: {orders: {}}}}", "shop"),
        ("users: {biling: {}}", "billing"),
        ("users: {biling: {}}  # rabbit-setup: ignore misspelt-in-overlay", None),
        ("vhosts: {shop: {queues: {orders: {}, order: {}}}}", None),
        ("vhosts: {shop: {queues: {orders-eu: {}, part.2: {}, mail: {}}}}", None),
    ],
)
def test_a_name_in_an_overlay_that_is_close_to_a_declared_one(overlay, meant):
    found = check(load_sources({"f": Source(BASE)}, {"o": Source(overlay.encode())}))
    slips = [(d.path, d.help) for d in found if d.rule == "misspelt-in-overlay"]
    assert slips == ([("o", f'Did you mean "{meant}"?')] if meant else [])


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ('connections: {default: {headers: {"X-Key s3cret": a}}}', "a space"),
        ('connections:\n default:\n  headers:\n   "X-Key s3cret": a', "a space"),
        ("connections: {default: {headers: {Authorization: s3cret}}}", "needed for the broker itself"),
        ('users: {u: {password: "{{ s3cret }}"}}', "unrendered-template"),
        ("vhosts: {v: {exchanges: {evt: {alternate_exchange: evts}}}}", "help: Declare it"),
    ],
)
def test_lint_tells_what_would_go_wrong_later_and_shows_no_secret(tmp_path, text, told):
    (tmp_path / "t.yml").write_text(text)
    out = command("lint", tmp_path / "t.yml").out
    assert told in out
    assert "s3cret" not in out


def test_text_tells_a_repeated_finding_once_with_every_line(tmp_path):
    (tmp_path / "t.yml").write_text(exchanges(14))
    out = command("lint", tmp_path / "t.yml").out
    assert out.count("[drops-unroutable]") == 1
    assert "14 times in all" in out
    assert 't.yml:5 ("e1"), 6 ("e2"),' in out
    assert '14 ("e10"), 15, 16, 17.' in out
    assert out.endswith("0 errors, 14 warnings.\n")


def test_findings_with_different_cures_stay_apart(tmp_path):
    (tmp_path / "t.yml").write_text(
        "vhosts: {shop: {queues: {q: {typ: 1, durabl: 1, retyr: 1, bindins: 1}}}}"
    )
    assert command("lint", tmp_path / "t.yml").out.count("Did you mean") == 4


def test_convert_sums_up_its_warnings(tmp_path):
    manifest = (
        "apiVersion: rabbitmq.com/v1beta1\nkind: Queue\nmetadata: {name: qN}\n"
        "spec: {name: qN, deletionPolicy: retain, rabbitmqClusterReference: {name: mq}}\n"
    )
    (tmp_path / "m.yml").write_text("---\n".join(manifest.replace("qN", f"q{n}") for n in range(4)))
    err = command("convert", tmp_path / "m.yml").err
    assert err.count("deletionPolicy") == 1
    assert "4 times in all" in err
    assert "m.yml:9, 14, 19." in err


def test_gitlab_s_fingerprints_are_distinct_and_outlast_a_shift_of_lines(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = exchanges(1) + "  queues:\n   a: {size: 1}\n   b: {size: 1}\n"

    def report(content):
        (tmp_path / "t.yml").write_text(content)
        return json.loads(command("lint", tmp_path / "t.yml", "--format", "gitlab").out)

    before, after = report(text), report(f"\n{text}")
    assert [(e["check_name"], e["severity"], e["location"]) for e in before] == [
        ("drops-unroutable", "minor", {"path": "t.yml", "lines": {"begin": 4}}),
        ("unknown-key", "major", {"path": "t.yml", "lines": {"begin": 6}}),
        ("unknown-key", "major", {"path": "t.yml", "lines": {"begin": 7}}),
    ]
    assert before[1]["description"].startswith('Unknown key "size".')
    assert len({e["fingerprint"] for e in before}) == 3
    assert [e["fingerprint"] for e in before] == [e["fingerprint"] for e in after]
    assert report("vhosts: {shop: }") == []


def test_the_advice_for_unroutable_spares_celery_s_events():
    text = exchanges(1) + "   celeryev: {type: topic}\n   reply.celery.pidbox: {type: direct}\n"
    (found,) = check(declared(text))
    advice = found.help.removeprefix("Add ").partition(" to the vhost")[0]
    assert advice == 'unroutable: {except: ["celeryev", "*.pidbox"]}'
    assert check(declared(f"{text}  {advice}")) == []
    assert "unroutable: true" in check(declared(exchanges(1)))[0].help
