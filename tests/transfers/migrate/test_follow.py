"""`migrate --follow` as docs/guides/migrate.md tells it, and through kills of the tool and both brokers."""

import json
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest
import yaml

from rabbit_setup import Publisher, Retry, Worker
from tests.support.brokers import eventually
from tests.support.commands import COMMAND, ROOT
from tests.support.ladders import LivePublisher
from tests.support.messaging import numbered
from tests.support.project import command
from tests.support.transcripts import shown
from tests.transfers.migrate import dying


def arguments(move):
    old, new = move.old, move.new
    return ["migrate", new.path, "--url", new.url, "--from", old.url, "--from-vhost", old.vhost, "--yes"]


@contextmanager
def following(move, given=None):
    """The process. Its `said()` is its standard error so far."""
    log = move.new.path.with_name("follow.log")
    with log.open("w") as errors:
        line = [*COMMAND, *(given or [*arguments(move), "--follow"]), "--format", "json"]
        with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=errors, text=True) as process:
            process.said = log.read_text
            try:
                yield process
            finally:
                process.kill()
                print(process.said())


@contextmanager
def working(project, handle):
    worker = Worker(project.broker.amqp_url(project.vhost), "orders", handle, prefetch=1)
    (thread := threading.Thread(target=worker.run)).start()
    try:
        yield
    finally:
        worker.stop()
        thread.join()


class Shop(threading.Thread):
    """Publishes numbered orders to whichever project `place` is."""

    def __init__(self, place):
        super().__init__(daemon=True)
        self.place, self.sent = place, 0
        self.stopping = threading.Event()

    def run(self):
        while not self.stopping.is_set():
            place = self.place
            with Publisher(place.broker.amqp_url(place.vhost), name="shop", timeout=60) as publisher:
                while self.place is place and not self.stopping.wait(0.05):
                    publisher.publish("shop", "order.new", {"id": self.sent})
                    self.sent += 1


@pytest.mark.long
def test_mirrored_queues_on_3_13_become_quorum_queues_on_4_2_under_load(
    between, old_broker, broker, vhost, monkeypatch
):
    move = between(old_broker, vhost, broker, vhost)
    old, new = move.old, move.new
    bindings = [{"exchange": "shop", "routing_key": "order.*"}]
    old.write(
        exchanges={"shop": {"type": "topic"}},
        queues={"orders": {"type": "classic", "retry": ["2s"], "bindings": bindings}},
    ).apply()
    mirrored = {"pattern": "^orders$", "apply-to": "queues", "definition": {"ha-mode": "all"}}
    old_broker.put("policies", vhost, "mirrored", body=mirrored)
    handled = {"old": set(), "new": set()}

    def handler(side):
        def handle(message):
            assert message.routing_key == "order.new"
            if message.json()["id"] % 5 == 0 and message.attempt == 1:
                raise Retry("not yet")
            handled[side].add(message.json()["id"])

        return handle

    def from_the_guide(words):
        ours = {"shop": vhost, "https://deploy@old.example.com": old.url}
        return [ours.get(word, word) for word in shown("migrate", words)]

    monkeypatch.chdir(new.path.parent)
    new.path = new.path.with_name("rabbit-setup.yml")
    monkeypatch.setenv("RABBIT_SETUP_URL", old.url)
    assert command(*from_the_guide("export")).code == 0
    linted = command(*from_the_guide("lint"))
    assert linted.code == 1
    assert "ha-mode" in linted.text
    document = yaml.safe_load(new.path.read_text())
    document["rabbitmq"] = "4.2"
    del document["vhosts"][vhost]["policies"]
    document["vhosts"][vhost]["queues"]["orders"]["type"] = "quorum"
    new.path.write_text(yaml.safe_dump(document))
    assert command(*from_the_guide("lint")).code == 0
    monkeypatch.setenv("RABBIT_SETUP_URL", new.url)
    assert command(*from_the_guide("apply"), "--yes").code == 0

    (shop := Shop(old)).start()
    try:
        with following(move, [*from_the_guide("--follow"), "--yes"]) as migration:
            with working(old, handler("old")):
                eventually(lambda: '"shop" of user "guest"' in migration.said() and handled["old"])
            with working(new, handler("new")):
                stopped_at = shop.sent
                eventually(lambda: max(handled["new"], default=0) > stopped_at + 40)
                assert migration.poll() is None
                shop.place, switched_at = new, shop.sent
                eventually(lambda: shop.sent > switched_at + 20)
                shop.stopping.set()
                report = json.loads(migration.communicate(timeout=200)[0])
                eventually(lambda: handled["old"] | handled["new"] == set(range(shop.sent)))
    finally:
        shop.stopping.set()

    assert migration.returncode == 0
    assert report["clients"] == []
    assert {row["remaining"] for row in report["queues"]} == {0}
    assert new.queue("orders")["type"] == "quorum"
    assert new.ready("orders.error") == old.ready("orders") == 0


def test_a_kill_of_the_tool_at_each_step_loses_nothing(move):
    old, new = move.old, move.new
    move.declare({"jobs": {"type": "classic"}}, {"jobs": {"type": "quorum"}})
    before, sent = new.definitions(), []

    for step in dying.STEPS:
        old.broker.fill(old.vhost, "jobs", batch := numbered(600, start=len(sent)))
        sent += batch
        line = [sys.executable, "-m", dying.__name__, step, *arguments(move)]
        assert subprocess.run(line, cwd=ROOT, capture_output=True).returncode == -signal.SIGKILL

    assert new.definitions() != before
    assert new.plan()["unmanaged"] == []
    assert move.counts() == {}
    assert new.definitions() == before
    assert old.names("queues") == {"jobs"}
    assert set(new.bodies("jobs")) == set(sent)


@pytest.mark.long
@pytest.mark.soak
def test_following_outlasts_a_kill_of_either_broker(between, own_old_broker, own_broker, vhost):
    move = between(own_old_broker, vhost, own_broker, vhost)
    old, new = move.old, move.new
    move.declare({"jobs": {"type": "quorum"}})
    sent = []

    with following(move) as migration:
        with LivePublisher(old, "", "jobs", pause=0.1) as publisher:
            for outages, victim in enumerate((new.broker, old.broker), 1):
                old.broker.fill(vhost, "jobs", batch := numbered(5_000, start=len(sent)))
                sent += batch
                eventually(lambda: new.ready("jobs") > len(sent) - 4_500, interval=0.01)  # noqa: B023
                victim.kill()
                victim.start()
                eventually(lambda: migration.said().count("Both sides answer again") >= outages)  # noqa: B023
        migration.communicate(timeout=300)

    assert migration.returncode == 0
    assert set(new.bodies("jobs")) >= {*sent, *publisher.confirmed}


def test_sigterm_ends_it_with_a_report(between, broker, vhost):
    move = between(broker, vhost, broker, f"{vhost}-new")
    move.declare({"jobs": {}})

    with LivePublisher(move.old, "", "jobs", pause=0.1), following(move) as migration:
        eventually(lambda: move.new.ready("jobs"))
        migration.terminate()
        report = json.loads(migration.communicate(timeout=60)[0])

    assert (report["format"], "Run it again" in migration.said()) == (1, True)
    assert not any(name.endswith(".carry") for name in move.new.names("exchanges"))
