import shutil
import sqlite3
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from rabbit_setup import Publisher, PublishError, SpoolError
from rabbit_setup._library.publishing.draining import MAX_NACKS
from rabbit_setup._library.publishing.spool import Spool, SpoolRefusal
from rabbit_setup._library.publishing.spool_file import FILE_NAME
from tests.support.brokers import eventually
from tests.support.commands import lines_of, python
from tests.support.messaging import bodies, numbered


def sql(folder, statement, *values):
    with closing(sqlite3.connect(folder / FILE_NAME, timeout=60)) as database, database:
        return database.execute(statement, values).fetchall()


def test_it_drains_in_order_in_the_background(deploy, cable_to, tmp_path):
    project = deploy(
        {"q": {"bindings": [{"exchange": x, "routing_key": "q"} for x in "ab"]}}, {"a": {}, "b": {}}
    )
    cable, notices = cable_to(project), []
    cable.cut()
    with Publisher(cable.url, spool=tmp_path, timeout=60, on_fallback=notices.append) as publisher:
        receipts = [publisher.publish("ab"[n % 2], "q", str(n), headers={"n": n}) for n in range(10)]
        receipts += publisher.publish_many("a", "q", numbered(500, start=10))
        assert {receipt.status for receipt in receipts} == {"spooled"}
        assert sql(tmp_path, "SELECT count(*) FROM entries") == [(510,)]
        with pytest.raises(PublishError, match="still in the spool"):
            publisher.drain()
        cable.mend()
        eventually(lambda: len(notices) == 2)
    taken = project.take("q")
    assert bodies(taken) == numbered(510)
    assert [p.message_id for _, p, _ in taken] == [receipt.message_id for receipt in receipts]
    assert taken[3][1].headers == {"n": 3}
    assert [notice.count for notice in notices] == [1, 510]
    assert sql(tmp_path, "SELECT count(*) FROM entries") == [(0,)]


def test_a_refused_login_spools_and_an_entry_drains_only_to_its_vhost(deploy, tmp_path):
    project = deploy({"q": {}})
    for url in (project.app_url + "-other", project.app_url.replace(":secret@", ":wrong@")):
        with Publisher(url, spool=tmp_path, timeout=60) as publisher:
            assert publisher.publish("in", "q", url.rpartition("/")[2]).status == "spooled"
    with Publisher(project.app_url, spool=tmp_path, timeout=60):
        assert bodies(project.take("q", 1)) == [project.vhost.encode()]
    assert sql(tmp_path, "SELECT vhost FROM entries") == [(f"{project.vhost}-other",)]


def test_refused_entries_are_set_aside_and_block_nothing(deploy, dead_url, tmp_path, caplog):
    full = {"type": "classic", "arguments": {"x-max-length": 0, "x-overflow": "reject-publish"}}
    project = deploy({"q": {}, "full": full})
    with Publisher(f"{dead_url}/{project.vhost}", spool=tmp_path) as publisher:
        for exchange, key in [("in", "nowhere"), ("forbidden", "q"), ("in", "full"), ("in", "q")]:
            publisher.publish(exchange, key, key)

    with Publisher(project.app_url, spool=tmp_path, timeout=60) as publisher:
        assert publisher.drain() == 1
        assert Spool(tmp_path).depth() == (1, 2)
        for _ in range(MAX_NACKS):
            publisher.drain()

    assert bodies(project.take("q")) == [b"q"]
    unroutable, forbidden, nacked = (row[0] for row in sql(tmp_path, "SELECT refusal FROM entries"))
    assert "No queue is bound" in unroutable
    assert "ACCESS_REFUSED" in forbidden
    assert "is full" in nacked
    assert caplog.text.count("Set aside entry") == 3


def test_a_full_spool_raises_and_discards_nothing(deploy, dead_url, tmp_path):
    project = deploy({"q": {}})
    accepted = []
    with Publisher(f"{dead_url}/{project.vhost}", spool=tmp_path, spool_limit=100_000) as publisher:
        with pytest.raises(PublishError, match="is full") as failure:
            for number in range(100):
                accepted.append(publisher.publish("in", "q", bytes([number]) * 5_000).message_id)
        assert failure.value.reason == "spool"
    assert 10 < len(accepted) < 20
    assert (tmp_path / FILE_NAME).stat().st_size <= 100_000
    with Publisher(project.app_url, spool=tmp_path, spool_limit=100_000, timeout=60) as publisher:
        assert publisher.drain() == len(accepted)
    assert [p.message_id for _, p, _ in project.take("q")] == accepted


SPOOLING = """
import itertools, sys, time
from rabbit_setup import Publisher

publisher = Publisher(sys.argv[1], spool=sys.argv[2])
for number in itertools.count():
    publisher.publish("in", "q", f"{sys.argv[3]} {number}")
    print(sys.argv[3], number, flush=True)
    time.sleep(0.005)
"""


def test_killed_processes_that_share_a_spool_lose_nothing(deploy, dead_url, tmp_path):
    project, spool = deploy({"q": {}}), tmp_path / "spool"
    logs = [tmp_path / name for name in "abc"]
    with ExitStack() as stack:
        for log in logs:
            output = stack.enter_context(log.open("w"))
            stack.enter_context(
                python("-c", SPOOLING, f"{dead_url}/{project.vhost}", spool, log.name, stdout=output)
            )
        eventually(lambda: all(len(lines_of(log)) >= 30 for log in logs), timeout=120)

    with (
        Publisher(project.app_url, spool=spool, timeout=60) as one,
        Publisher(project.app_url, spool=spool, timeout=60) as two,
    ):
        count = one.drain() + two.drain()

    received = [body.decode() for body in bodies(project.take("q"))]
    assert len(received) == len(set(received)) == count
    for log in logs:
        accepted = lines_of(log)
        assert [line for line in received if line.startswith(log.name)][: len(accepted)] == accepted


def test_the_turn_of_a_killed_drainer_lapses(tmp_path):
    spool = Spool(tmp_path)
    assert spool.claim("/", "killed", 600)
    assert not spool.claim("/", "next", 600)
    sql(tmp_path, "UPDATE drains SET renewed = renewed - 601")
    assert spool.claim("/", "next", 600)


def test_a_spool_of_format_1_drains(deploy, tmp_path):
    project = deploy({"q": {}})
    shutil.copy(Path(__file__).with_name("fixtures") / "spool-1.sqlite3", tmp_path / FILE_NAME)
    sql(tmp_path, "UPDATE entries SET vhost = ?", project.vhost)
    with Publisher(project.app_url, spool=tmp_path, timeout=60) as publisher:
        assert publisher.drain() == 1
    [(_, properties, body)] = project.take("q")
    assert (properties.message_id, properties.headers, body) == ("first", {"n": 1}, b'{"id":42}')


@pytest.mark.parametrize("is_curable", [True, False])
@pytest.mark.parametrize("nacks", [0, 9])
def test_whether_an_entry_is_offered_again_does_not_depend_on_the_words(tmp_path, is_curable, nacks):
    shutil.copy(Path(__file__).with_name("fixtures") / "spool-1.sqlite3", tmp_path / FILE_NAME)
    sql(tmp_path, "UPDATE entries SET nacks = ?", nacks)
    spool = Spool(tmp_path)
    [entry] = spool.entries()
    refusal = SpoolRefusal("Any words." if is_curable else "No queue is bound for it.", is_curable)

    spool.record([], {}, {entry.key: refusal})

    assert [entry.refusal for entry in spool.entries()] == [refusal]
    assert len(spool.to_send(entry.vhost, after=0, due_by=0, with_curable=True)) == is_curable
    assert spool.refused_since(entry.vhost, 0) == (1, refusal.text if is_curable else None)


@pytest.mark.parametrize(
    ("refusal", "nacks", "sent"),
    [
        ('No queue is bound for routing key "q" on exchange "".', 0, 1),
        ('A queue behind routing key "q" on exchange "" is full or unavailable.', 9, 0),
    ],
)
def test_what_an_earlier_release_set_aside_is_offered_again_if_curable(
    deploy, tmp_path, refusal, nacks, sent
):
    project = deploy({"q": {}})
    shutil.copy(Path(__file__).with_name("fixtures") / "spool-1.sqlite3", tmp_path / FILE_NAME)
    sql(tmp_path, "UPDATE entries SET vhost = ?, refusal = ?, nacks = ?", project.vhost, refusal, nacks)
    with Publisher(project.app_url, spool=tmp_path, timeout=60) as publisher:
        assert publisher.drain() == sent
    assert len(project.take("q")) == sent


def test_a_spool_that_cannot_be_used_is_named_at_once_and_left_alone(tmp_path, dead_url):
    Spool(tmp_path)
    sql(tmp_path, "PRAGMA user_version = 2")
    with pytest.raises(SpoolError, match="later rabbit-setup"):
        Publisher(dead_url, spool=tmp_path)
    (tmp_path / FILE_NAME).write_text("someone's notes, which are not a database")
    with pytest.raises(SpoolError, match="not a database"):
        Spool(tmp_path)
    with pytest.raises(SpoolError, match="Cannot make the spool folder"):
        Publisher(dead_url, spool=tmp_path / FILE_NAME)
    assert (tmp_path / FILE_NAME).read_text().startswith("someone's notes")
