"""A spool whose disk, file or broker is not as it should be."""

import random
import shutil
import sqlite3
import subprocess
import time
from contextlib import closing

import pytest

from rabbit_setup import Publisher, PublishError
from rabbit_setup._library.publishing import draining
from rabbit_setup._library.publishing.spool import Spool
from rabbit_setup._library.publishing.spool_file import FILE_NAME
from tests.support.brokers import eventually
from tests.support.commands import python
from tests.support.messaging import bodies, numbered
from tests.support.project import Project, command

PAGE = 4096


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    monkeypatch.setattr(draining, "REFUSAL_PAUSE_SECONDS", 0.1)


def spool_these(dead_url, folder, messages, vhost="v"):
    with Publisher(f"{dead_url}/{vhost}", spool=folder) as publisher:
        publisher.publish_many("in", "q", messages)


def spooled(folder):
    return [entry.message.body for entry in Spool(folder).entries()]


def overwrite(folder, place, data):
    with (folder / FILE_NAME).open("r+b") as file:
        file.seek(place)
        file.write(data)


def block_the_journal(folder):
    """As on a full disk, SQLite can then make no journal, and so can commit nothing."""
    (journal := folder / f"{FILE_NAME}-journal").symlink_to(folder / "missing" / "journal")
    return journal


def test_it_drains_with_no_room_on_its_disk(deploy, dead_url, tmp_path):
    project = deploy({"q": {}})
    spool_these(dead_url, tmp_path, numbered(700), project.vhost)
    block_the_journal(tmp_path)
    with Publisher(project.app_url, spool=tmp_path, timeout=60) as publisher:
        eventually(lambda: publisher.health().spool_depth == 0)
    assert bodies(project.take("q")) == numbered(700)


def test_with_no_room_other_entries_are_never_put_at_risk(deploy, dead_url, tmp_path):
    project = deploy({"q": {}})
    spool_these(dead_url, tmp_path, [b"other"])
    spool_these(dead_url, tmp_path, numbered(300), project.vhost)
    journal = block_the_journal(tmp_path)
    with Publisher(project.app_url, spool=tmp_path, timeout=60) as publisher:
        eventually(lambda: project.ready("q") == 300)
        assert len(spooled(tmp_path)) == 301
        journal.unlink(missing_ok=True)
        assert publisher.drain() == 300
    assert spooled(tmp_path) == [b"other"]
    assert bodies(project.take("q")) == numbered(300)


PRELOADED = """
import os, sys
from rabbit_setup import Publisher

publisher = Publisher(sys.argv[1], spool=sys.argv[2], timeout=60)
if not os.fork():
    os.read(0, 1)
    os._exit(0)
os._exit(0)
"""


def test_a_forked_child_that_never_publishes_drains_what_others_spool(deploy, dead_url, tmp_path):
    project = deploy({"q": {}})
    with python("-c", PRELOADED, project.app_url, tmp_path, stdin=subprocess.PIPE) as parent:
        assert parent.wait(60) == 0
        spool_these(dead_url, tmp_path, numbered(50), project.vhost)
        assert bodies(project.take("q", 50)) == numbered(50)


def test_what_a_standby_refuses_waits_for_the_first_broker(deploy, own_broker, vhost, cable_to, tmp_path):
    project = deploy({"q": {}})
    standby, cable = Project(tmp_path, own_broker, vhost).deploy({"q": {}}), cable_to(project)
    own_broker.delete("exchanges", vhost, "in")
    cable.cut()
    with Publisher([cable.url, standby.app_url], timeout=60) as bare, pytest.raises(PublishError) as failure:
        bare.publish("in", "q", b"")
    assert (failure.value.reason, "no exchange 'in'" in str(failure.value)) == ("unavailable", True)
    with Publisher([cable.url, standby.app_url], spool=tmp_path, timeout=60) as publisher:
        assert publisher.publish("in", "q", b"x").status == "spooled"
        with pytest.raises(PublishError, match="still in the spool"):
            publisher.drain()
        assert Spool(tmp_path).depth() == (1, 0)
        cable.mend()
        assert bodies(project.take("q", 1)) == [b"x"]


def test_a_broker_that_returns_before_its_topology(deploy, cable_to, tmp_path):
    project, notices = deploy({"q": {}}), []
    cable = cable_to(project)
    cable.cut()
    with Publisher(cable.url, spool=tmp_path, timeout=60, on_fallback=notices.append) as publisher:
        publisher.publish_many("in", "q", numbered(5))
        project.broker.delete("exchanges", project.vhost, "in")
        cable.mend()
        eventually(lambda: len(notices) == 2)
        assert "no exchange 'in'" in notices[1].reason
        deploy({"q": {}})
        eventually(lambda: len(notices) == 3)
    assert [(bool(n.ended), n.set_aside) for n in notices] == [(False, 0), (False, 5), (True, 0)]
    assert sorted(bodies(project.take("q"))) == numbered(5)


def test_a_damaged_header_stops_no_publisher_and_loses_nothing(dead_url, tmp_path, caplog):
    sizes = [0, 1, 3_950, 4_000, 4_100, 8_200, 100_000, *range(3_900, 4_100, 7)]
    messages = [random.Random(size).randbytes(size) for size in sizes]
    spool_these(dead_url, tmp_path, messages)
    before = [entry.message for entry in Spool(tmp_path).entries()]
    overwrite(tmp_path, 0, b"\xff" * PAGE)
    damaged = (tmp_path / FILE_NAME).read_bytes()
    result = command("spool", "list", str(tmp_path))
    assert result.code == 1
    assert "spool salvage" in result.err

    with Publisher(dead_url, spool=tmp_path) as publisher:
        assert publisher.publish("in", "q", b"new").status == "spooled"
        assert publisher.health().spool_damaged
    assert "The spool is damaged" in caplog.text
    [name] = command("spool", "list", str(tmp_path), "--format", "json").json()["damaged"]
    assert (tmp_path / name).read_bytes() == damaged

    first, second = (command("spool", "salvage", str(tmp_path)) for _ in range(2))
    assert (first.code, second.code) == (0, 0)
    assert f"Saved {len(messages)} messages" in first.out
    assert [(e.vhost, e.message) for e in Spool(tmp_path).entries()][1:] == [("v", m) for m in before]
    assert [path.read_bytes() for path in tmp_path.glob("salvaged-*")] == [damaged]


@pytest.mark.parametrize("place", [18, 47, 60, 61, 62, 63])
def test_damage_that_sqlite_does_not_call_so_stops_no_publisher(dead_url, tmp_path, place):
    spool_these(dead_url, tmp_path, [b"old"])
    overwrite(tmp_path, place, b"\xff")
    spool_these(dead_url, tmp_path, [b"new"])
    assert command("spool", "salvage", str(tmp_path)).code == 0
    assert spooled(tmp_path) == [b"new", b"old"]


def test_a_damaged_page_costs_only_its_own_entries(deploy, dead_url, tmp_path):
    project, messages = deploy({"q": {}}), [b"<%04d>" % n + b"." * 200 for n in range(1_000)]
    spool_these(dead_url, tmp_path, messages, project.vhost)
    data = (tmp_path / FILE_NAME).read_bytes()
    start = data.index(b"<0300>") // PAGE * PAGE
    overwrite(tmp_path, start, bytes(PAGE))
    drain = ["spool", "drain", str(tmp_path), "--amqp-url", project.app_url]
    assert [command(*drain).code, command("spool", "salvage", str(tmp_path)).code, command(*drain).code] == [
        3,
        0,
        0,
    ]
    assert set(bodies(project.take("q"))) == {m for m in messages if m not in data[start : start + PAGE]}


@pytest.mark.parametrize("seed", range(12))
def test_salvage_bears_any_damage(dead_url, tmp_path, seed):
    chance = random.Random(seed)
    spool_these(dead_url, tmp_path, [bytes(chance.choice([10, 500, 9_000])) for _ in range(60)])
    size = (tmp_path / FILE_NAME).stat().st_size
    for place in [0, *chance.sample(range(0, size, PAGE), 5)]:
        overwrite(tmp_path, place + chance.choice([1, 4, 9]), chance.randbytes(30))
    assert command("spool", "salvage", str(tmp_path)).code == 0
    assert len(spooled(tmp_path)) >= 25


def test_a_deleted_folder_is_made_again_and_old_numbers_delete_nothing(dead_url, tmp_path):
    folder = tmp_path / "spool"
    with Publisher(dead_url, spool=folder) as publisher:
        publisher.publish("in", "q", b"old")
        [old] = Spool(folder).entries()
        shutil.rmtree(folder)
        assert publisher.publish("in", "q", b"new").status == "spooled"
    Spool(folder).record([old.key], {}, {})
    assert spooled(folder) == [b"new"]


def test_a_reader_holds_a_publish_up_no_longer_than_its_timeout(dead_url, tmp_path):
    with Publisher(dead_url, spool=tmp_path, timeout=0.5) as publisher:
        with closing(sqlite3.connect(tmp_path / FILE_NAME)) as reader:
            reader.executescript("BEGIN; SELECT * FROM entries")
            start = time.monotonic()
            with pytest.raises(PublishError, match=r"held the spool .* for 0\.5 s"):
                publisher.publish("in", "q", b"refused")
            assert time.monotonic() - start < 20
        publisher.publish("in", "q", b"taken")
    assert spooled(tmp_path) == [b"taken"]
