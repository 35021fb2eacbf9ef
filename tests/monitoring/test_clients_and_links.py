"""`status --clients`, and shovels and upstreams in `status` and `check`."""

import json
from pathlib import Path

import pika

from tests.support.brokers import eventually
from tests.support.project import command

LINKS = """
    exchanges: {events: {type: topic}}
    policies: {federate: {pattern: ^events$, definition: {federation-upstream-set: both}}}
    parameters:
      shovel:
        good: {src-uri: "%(good)s", src-queue: a, dest-uri: "%(good)s", dest-queue: b}
        bad: {src-uri: "%(bad)s", src-queue: c, dest-uri: "%(good)s", dest-queue: d}
      federation-upstream:
        good: {uri: "%(good)s", exchange: amq.topic}
        bad: {uri: "%(bad)s"}
        spare: {uri: "%(good)s"}
      federation-upstream-set:
        both: [{upstream: good}, {upstream: bad}]
"""


def login(broker, vhost, tags):
    name = f"{vhost}-{tags}"
    broker.put("users", name, body={"password": "pw", "tags": tags})
    broker.put("permissions", vhost, name, body=dict.fromkeys(("configure", "write", "read"), ".*"))
    return f"http://{name}:pw@127.0.0.1:{broker.node.http_port}"


def test_a_link_that_is_down_does_not_look_healthy(each_broker, make_project, vhost):
    uris = {"good": each_broker.amqp_url(vhost), "bad": each_broker.amqp_url(vhost, "guest:hunter2")}
    project = make_project(each_broker, LINKS % uris)

    def states():
        links = project.cli("status --format json").json()["links"]
        return {f"{link['kind']} {link['name']}": link["state"] for link in links}

    expected = {"shovel good": "up", "shovel bad": "down", "upstream good": "up", "upstream bad": "down"}
    eventually(lambda: states() == {**expected, "upstream spare": "unused"}, interval=0.5)
    status, check = project.cli("status"), project.cli("check")
    assert 'Shovel "bad" is down: ' in status.out
    assert check.code == 2
    assert f"{vhost}/bad shovel: down" in check.out
    assert f"{vhost}/bad upstream: down: 1 of 1 link" in check.out
    assert "good" not in check.out
    assert "hunter2" not in status.out + check.out

    assert command("check", "--url", login(each_broker, vhost, "monitoring")).code == 2
    blind_url = login(each_broker, vhost, "management")
    blind = command("check", "--url", blind_url)
    assert (blind.code, "needs the monitoring tag" in blind.out) == (3, True)
    assert blind.out.startswith("RABBITMQ UNKNOWN - 1 check passed; 5 links not checked")
    as_json = json.loads(command("check", "--url", blind_url, "--format", "json").out)
    assert [check["alert"] for check in as_json["checks"]] == ["alarm"]
    assert [link["state"] for link in as_json["not_checked"]] == ["UNKNOWN"] * 5

    each_broker.delete("policies", vhost, "federate")
    eventually(lambda: states()["upstream good"] == "down", interval=0.5)
    assert states()["upstream spare"] == "unused"


def test_clients_with_and_without_files(each_broker, make_project, vhost):
    project = make_project(each_broker, "queues: {orders: {type: classic}}")
    url = login(each_broker, vhost, "management")

    def connect(name, user="guest:guest"):
        parameters = pika.URLParameters(each_broker.amqp_url(vhost, user))
        parameters.client_properties = {"connection_name": name}
        return pika.BlockingConnection(parameters)

    def listed():
        (found,) = project.cli("status --clients --format json").json()["clients"]
        is_whole = found["publishers"] and len(found["connected"]) == 3
        return is_whole and [one["unacknowledged"] for one in found["consumers"]] == [2] and found

    with connect("packer") as packer, connect("shop") as shop, connect("old", f"{vhost}-management:pw"):
        channel = packer.channel()
        channel.basic_qos(prefetch_count=2)
        channel.basic_consume("orders", lambda *_: None)
        for channel in [shop.channel()] * 3:
            channel.basic_publish("", "orders", b"")
        found = eventually(listed, interval=1)
        assert project.cli("status --clients").out.startswith(f'Vhost "{vhost}"\nQueue')
        Path("rabbit-setup.yml").unlink()
        rows = [line.split() for line in project.cli("status --clients --vhost", vhost).out.splitlines()[2:]]
        narrow = command("status", "--clients", "--url", url).out

    (consumer,) = found["consumers"]
    assert consumer.pop("address").startswith("127.0.0.1:")
    assert consumer.pop("deliver_rate") >= consumer.pop("publish_rate") == 0
    assert consumer == {
        "queue": "orders",
        "user": "guest",
        "name": "packer",
        "library": f"Pika Python Client Library {pika.__version__}",
        "protocol": "AMQP 0-9-1",
        "prefetch": 2,
        "acknowledges": True,
        "unacknowledged": 2,
    }
    assert ([one["name"] for one in found["publishers"]], found["incomplete"]) == (["shop"], None)
    assert [row[:4] for row in rows] == [
        ["consumes", "orders", "guest", "packer"],
        ["publishes", "-", "guest", "shop"],
        ["connected", "-", f"{vhost}-management", "old"],
    ]
    assert "Not everyone is listed: without the monitoring tag" in narrow
    assert project.cli("status --clients --vhost nowhere").code == 1
