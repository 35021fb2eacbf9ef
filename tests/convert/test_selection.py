"""Exporting a broker that applications have filled."""

import yaml
from celery import Celery

from rabbit_setup import Broker, load
from tests.convert.test_export import apply, changes
from tests.support.project import command

UUID = "0b5c1f0e-8a53-3c7e-9d55-2f6f4e1a7b90"
RANDOM = "MRBv9sqISkuCiPfOYfpo4g"


def test_queues_of_one_process_are_left_out_and_reported(broker, vhost, write):
    broker.put("vhosts", vhost)
    lasting = ["celery", "logins.anonymous.failed", f"orders.{UUID}", "rpc.reply-audit"]
    short = [f"spring.gen-{RANDOM}", f"orders.anonymous.{RANDOM}", f"rpc.reply-shop-{UUID}"]
    for name in lasting + short:
        broker.put("queues", vhost, name, body={"durable": True})
    with Celery(broker=broker.amqp_url(vhost), backend="rpc://") as app, app.connection() as connection:
        app.conf.update(control_queue_exclusive=False, event_queue_exclusive=False)
        app.conf.update(control_queue_durable=True, event_queue_durable=True)
        mailbox = app.control.mailbox
        events = app.events.Receiver(connection).queue
        for queue in (mailbox.get_queue("celery@host"), mailbox.reply_queue, events, app.backend.binding):
            queue(connection.default_channel).declare()
        assert len(broker.get("queues", vhost)) == 11
        result = command("export", "--url", broker.url, "--vhost", vhost)
        with Broker(broker.url) as ours:
            assert "# Left out 3 queues, since Celery" in ours.export(vhost=vhost)

    assert list(yaml.safe_load(result.out)["vhosts"][vhost]["queues"]) == lasting
    assert all(name in result.err for name in [*short, events.name, "celery@host.celery.pidbox"])
    assert "warning" not in result.err
    assert changes(broker.url, write("e.yml", result.out)) == []


def test_excluding_and_marking(broker, vhost, write):
    bound = [{"exchange": "tmp.in"}, {"exchange": "jobs"}]
    queues = {
        "tmp.work": {"retry": ["1s"], "bindings": bound},
        "celery": {"declared_by": "app", "retry": ["1s"], "bindings": bound},
        "mail": {"retry": ["1s"]},
    }
    body = {"exchanges": {"tmp.in": {"type": "fanout"}, "jobs": {"type": "direct"}}, "queues": queues}
    apply(broker, write("t.yml", yaml.safe_dump({"vhosts": {vhost: body}})))

    options = [
        "--exclude",
        "tmp.*",
        "--exclude",
        "tpm",
        "--declared-by-app",
        "cel*",
        "--declared-by-app",
        "jobs",
    ]
    result = command("export", "--url", broker.url, "--vhost", vhost, *options)
    exported = yaml.safe_load(result.out)["vhosts"][vhost]
    assert exported["exchanges"] == {"jobs": {"declared_by": "app", "type": "direct"}}
    assert {name: (q.get("declared_by"), q["retry"]) for name, q in exported["queues"].items()} == {
        "celery": ("app", ["1s"]),
        "mail": (None, ["1s"]),
    }
    assert "tmp." not in result.out
    assert f'as asked: "tmp.in" in "{vhost}", "tmp.work' in result.err
    assert 'matches "tpm"' in result.err
    path = write("e.yml", result.out)
    assert changes(broker.url, path) == []

    rest = command(
        "export", "--url", broker.url, "--vhost", vhost, "--unmanaged", path, "--exclude", "tmp.work"
    )
    assert list(yaml.safe_load(rest.out)["vhosts"][vhost]) == ["exchanges"]
    assert "warning" not in rest.err
    with Broker(broker.url) as ours:
        text = ours.export(vhost=vhost, declared_by_app="*")
        assert yaml.safe_load(text)["vhosts"][vhost]["queues"]["tmp.work"]["declared_by"] == "app"
        assert ours.plan(load(write("all.yml", text))).changes == ()
